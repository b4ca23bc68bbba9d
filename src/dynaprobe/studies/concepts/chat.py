"""One request to an OpenAI-compatible chat server."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import openai
from openai.types.chat import ChatCompletionMessageParam
from openai.types.chat.chat_completion import Choice

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.studies.concepts.sources import KEY_VARIABLE, ChatServer, read_api_key

if TYPE_CHECKING:
    import httpx2

# The client retries a request after a timeout, a rate limit or a server error, and honors Retry-After.
MAX_RETRIES = 3
# Local servers accept any placeholder key, and redacting a key such as "x" would corrupt the rules.
MIN_SECRET_LENGTH = 8
MAX_QUOTE_LENGTH = 300
ALLOWED_HEADERS = {
    "host",
    "accept",
    "accept-encoding",
    "authorization",
    "content-length",
    "content-type",
    "user-agent",
}
# Some chat templates put the opening tag in the prompt, so a reply can contain only the closing one.
REASONING = re.compile(r"\A\s*(?:<think>.*?(?:</think>|\Z)|(?![\s{]).*?</think>)", re.DOTALL)


def request_reply(
    server: ChatServer, messages: list[ChatCompletionMessageParam], schema: dict[str, object]
) -> str:
    """Return the model's complete answer to `messages`, without its reasoning. `schema` is the answer's JSON schema.

    Raises:
        DynaprobeError: If the request fails, if the model refuses, or if the reply is truncated or filtered.
    """
    key = read_api_key()

    def restrict_headers(request: httpx2.Request) -> None:
        """Remove the account and headers of the OPENAI_… variables, which are meant for another server."""
        for name in set(request.headers) - ALLOWED_HEADERS | {"authorization"}:
            request.headers.pop(name, None)
        if key:
            request.headers["authorization"] = f"Bearer {key}"

    def redact_key(text: str) -> str:
        return text.replace(key, "[key]") if len(key) >= MIN_SECRET_LENGTH else text

    is_local = urlsplit(server.address).hostname in ("localhost", "127.0.0.1", "::1")
    transport = openai.DefaultHttpxClient(
        follow_redirects=False, trust_env=not is_local, event_hooks={"request": [restrict_headers]}
    )
    try:
        with openai.OpenAI(
            base_url=server.address,
            api_key="-",
            timeout=server.timeout,
            max_retries=MAX_RETRIES,
            http_client=transport,
        ) as client:
            completion = client.chat.completions.create(
                model=server.model,
                messages=messages,
                response_format={
                    "type": "json_schema",
                    "json_schema": {"name": "concepts", "strict": True, "schema": schema},
                },
                max_completion_tokens=server.reply_tokens or openai.omit,
            )
        choice = completion.choices[0]
        if not (problem := _describe_incomplete_reply(choice, server, redact_key)):
            return _strip_reasoning(
                redact_key(choice.message.content or "").encode(errors="replace").decode()
            )
    except openai.APITimeoutError:
        problem = f'did not answer within {server.timeout:g} s, {1 + MAX_RETRIES} times. Raise "timeout".'
    except openai.APIConnectionError:
        problem = 'cannot be reached. Start it, or check "server".'
    except openai.APIStatusError as error:
        remedies = {401: f"Check {KEY_VARIABLE}.", 403: f"Check {KEY_VARIABLE}.", 429: "Try again later."}
        body = _shorten(redact_key(error.response.text))
        body = "" if error.status_code in (401, 403) else f" ({body})"  # These may quote a part of the key.
        remedy = remedies.get(error.status_code, 'Check "server" and "language_model".')
        problem = f"answered with status {error.status_code}{body}. {remedy}"
    except openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError:
        problem = 'sent something other than a chat completion. Check "server", which usually ends in /v1.'
    raise DynaprobeError(f"The server {server.address} {problem}")


def _describe_incomplete_reply(choice: Choice, server: ChatServer, redact_key: Callable[[str], str]) -> str:
    """Return why the reply is not a complete answer and what to do, or "" if it is one."""
    if refusal := choice.message.refusal:
        return (
            f"reports that {server.model} refused the request: {_shorten(redact_key(refusal))!r}. "
            'Check "about" and the column names, or choose another "language_model".'
        )
    if choice.finish_reason == "content_filter":
        return 'withheld the reply because of its content filter. Check "about" and the column names.'
    if choice.finish_reason == "length":
        limit = (
            f'"reply_tokens" is {server.reply_tokens}' if server.reply_tokens else '"reply_tokens" is not set'
        )
        return (
            f"truncated the reply at a token limit ({limit}). Raise "
            '"reply_tokens", which also counts reasoning, or start the server with a longer context.'
        )
    return ""


def _strip_reasoning(reply: str) -> str:
    return REASONING.sub("", reply).strip()


def _shorten(text: str) -> str:
    return " ".join(text.split())[:MAX_QUOTE_LENGTH]
