"""Request concepts from a language model. Invalid concepts are sent back with their errors."""

import json
from collections.abc import Sequence
from dataclasses import replace

from openai.types.chat import ChatCompletionMessageParam

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.progress import track_progress
from dynaprobe.studies.concepts.batch_prompts import ConceptRequest
from dynaprobe.studies.concepts.chat import MAX_QUOTE_LENGTH, request_reply
from dynaprobe.studies.concepts.sources import MODEL_ORIGIN, ChatServer
from dynaprobe.studies.concepts.summaries import SCOPES
from dynaprobe.studies.concepts.vocabulary import FIELDS, MAX_CONCEPTS, Concept, Vocabulary, make_unique_name

MAX_ROUNDS = 3
MAX_ERRORS_SENT = 30
CORRECTION_REQUEST = "Reply in the same JSON form, with corrections of these alone:"


def request_concepts(
    server: ChatServer, requests: Sequence[ConceptRequest], channels: Sequence[str]
) -> Vocabulary:
    """Return the valid concepts in the replies to `requests`. `channels` starts with the target.

    The origin states how many of the proposed concepts are valid, unless all are.
    """
    concepts: dict[str, Concept] = {}
    invalid_count = sum(
        _request_batch(server, request, channels, concepts)
        for request in track_progress(requests, "requests")
    )
    origin = f"{MODEL_ORIGIN}, by {server.model}"
    if invalid_count:
        origin += f"; only {len(concepts)} of its {len(concepts) + invalid_count} concepts are valid"
    return Vocabulary(
        tuple(sorted(concepts.values(), key=lambda concept: SCOPES.index(concept.scope))), origin
    )


def _request_batch(
    server: ChatServer, request: ConceptRequest, channels: Sequence[str], concepts: dict[str, Concept]
) -> int:
    """Add the valid concepts of up to MAX_ROUNDS replies to `concepts`, and return the number of invalid ones."""
    messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": request.prompt}]
    proposed_count, errors = 0, list[str]()
    for _ in range(MAX_ROUNDS):
        reply = request_reply(server, messages, request.schema)
        try:
            entries = _parse_entries(reply)
        except DynaprobeError as error:
            # The model must repeat its answer to the last request. Asking for a correction would get only a part.
            last_error = str(error)
            instruction = [
                last_error,
                CORRECTION_REQUEST if errors else "Reply with all concepts, as JSON alone.",
            ]
        else:
            errors = _add_valid_concepts(entries, channels, concepts)
            proposed_count = proposed_count or len(concepts) + len(errors)
            if not errors:
                break
            last_error, instruction = errors[0], [CORRECTION_REQUEST]
        # Only the last exchange is repeated, so that the length of a request is bounded.
        messages[1:] = [
            {"role": "assistant", "content": reply or "(nothing)"},
            {"role": "user", "content": "\n".join([*instruction, *errors[:MAX_ERRORS_SENT]])},
        ]
    else:
        if not concepts or not proposed_count:
            raise DynaprobeError(
                f"{server.model} gave no valid concept in {MAX_ROUNDS} replies. The last error: {last_error} Use a "
                'larger model, or a server that enforces JSON schemas, such as llama.cpp, without "free_form". '
                'Unset "server" to get concepts from templates.'
            )
    return max(proposed_count - len(concepts), 0)


def _parse_entries(reply: str) -> list[tuple[str, object]]:
    """Return each entry of the reply's JSON object with its scope."""
    try:
        # If the server ignores the schema, the model may put text around the JSON.
        document = json.JSONDecoder().raw_decode(reply, reply.index("{"))[0]
    except ValueError, RecursionError:
        raise DynaprobeError("The reply was not valid JSON.") from None
    entries = [
        (scope, entry)
        for scope in SCOPES
        if isinstance(document.get(scope), list)
        for entry in document[scope]
    ]
    if not entries:
        raise DynaprobeError(f"The reply had no list of concepts under {', '.join(SCOPES)}.")
    return entries


def _add_valid_concepts(
    entries: Sequence[tuple[str, object]], channels: Sequence[str], concepts: dict[str, Concept]
) -> list[str]:
    """Add the valid entries to `concepts`, and return an error message for each invalid one."""
    errors = []
    for scope, entry in entries:
        try:
            if not (isinstance(entry, dict) and all(isinstance(entry.get(field), str) for field in FIELDS)):
                raise DynaprobeError(f"A concept needs the strings {', '.join(FIELDS)}.")
            concept = Concept.parse(
                scope, entry["name"], entry["definition"][:MAX_QUOTE_LENGTH], entry["rule"], channels
            )
            is_new = all((other.scope, other.tree) != (scope, concept.tree) for other in concepts.values())
            if is_new and len(concepts) < MAX_CONCEPTS:
                name = make_unique_name(concept.name, concepts)
                concepts[name] = replace(concept, name=name)
        except DynaprobeError as error:
            errors.append(f"{json.dumps(entry)[:MAX_QUOTE_LENGTH]} under {scope}: {error}")
    return errors
