"""The stage that proposes concepts: from a language model, from the bundled file, or from templates."""

import xarray as xr

from dynaprobe.studies.concepts.batch_prompts import ConceptRequest, build_batch_requests, build_object_schema
from dynaprobe.studies.concepts.labels import DEFAULT_CONCEPT_COUNTS, POSITIVE_RATE_RANGE
from dynaprobe.studies.concepts.profiles import build_prompt
from dynaprobe.studies.concepts.sources import BEIJING_CONCEPT_FILE, ChatServer
from dynaprobe.studies.concepts.summaries import SCOPES
from dynaprobe.studies.concepts.templates import build_template_concepts
from dynaprobe.studies.concepts.vocabulary import FIELDS, Vocabulary, read_vocabulary
lazy from dynaprobe.studies.concepts.proposer import request_concepts

BEIJING_CHANNELS = ("PM2.5", "PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "RAIN", "WSPM")
CONCEPT_SCHEMA = build_object_schema({field: {"type": "string"} for field in FIELDS})
FREE_FORM_SCHEMA = build_object_schema(
    {scope: {"type": "array", "items": CONCEPT_SCHEMA} for scope in SCOPES}
)


def build_requests(profiles: xr.Dataset, description: str, free_form: bool) -> list[ConceptRequest]:
    """Return the first message of each exchange with a server. Later messages only add the errors in its replies."""
    if not free_form:
        return build_batch_requests(profiles, DEFAULT_CONCEPT_COUNTS, description)
    prompt = build_prompt(profiles, DEFAULT_CONCEPT_COUNTS, POSITIVE_RATE_RANGE, description)
    return [ConceptRequest(prompt, FREE_FORM_SCHEMA)]


def propose_vocabulary(
    profiles: xr.Dataset, server: ChatServer | None, description: str = "", in_beijing: bool = False
) -> Vocabulary:
    """Return unfiltered concepts from `server`, else from the bundled file if `in_beijing`, else from templates."""
    channels = list(map(str, profiles["channel"].values))
    if server:
        return request_concepts(server, build_requests(profiles, description, server.free_form), channels)
    if in_beijing:
        bundled = read_vocabulary(BEIJING_CONCEPT_FILE, BEIJING_CHANNELS)
        return bundled.with_concepts(
            concept for concept in bundled.concepts if concept.channels <= set(channels)
        )
    return build_template_concepts(profiles)
