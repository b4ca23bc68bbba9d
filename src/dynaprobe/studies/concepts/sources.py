"""The sources of concepts that settings can name: the bundled file, and a chat server, which has no default."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from dynaprobe.core.errors import DynaprobeError

BEIJING_CONCEPT_FILE = Path(__file__).with_name("beijing.yaml")
# The start of the `origin` of the concept files that dynaprobe writes.
MODEL_ORIGIN = "model-proposed"
TEMPLATE_ORIGIN = "templates over the training quantiles"
KEY_VARIABLE = "DYNAPROBE_API_KEY"


@dataclass(frozen=True)
class ChatServer:
    """An OpenAI-compatible chat server.

    Attributes:
        timeout: In seconds per request.
        reply_tokens: The maximum length of a reply.
        free_form: Whether the model writes its own rules in one reply, instead of choosing rules in small batches.
    """

    address: str
    model: str
    timeout: float = 600.0
    reply_tokens: int | None = None
    free_form: bool = False

    @classmethod
    def from_options(
        cls,
        address: str | None,
        model: str | None,
        timeout: float | None = None,
        reply_tokens: int | None = None,
        free_form: bool = False,
    ) -> Self | None:
        """Return the server, or None if neither `address` nor `model` is set.

        No error message repeats the address, because it may contain a secret.
        """
        if not address and not model:
            return None
        if not address or not model:
            raise DynaprobeError('Set both "server" and "language_model", or neither. There is no default.')
        try:
            url = urlsplit(address)
            valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            valid = False
        if not valid or not address.isprintable():
            raise DynaprobeError('"server" is not a web address. Give one such as http://localhost:8000/v1.')
        if "@" in url.netloc or url.query or url.fragment:
            raise DynaprobeError(
                f'"server" is recorded with the results, so it cannot hold a password or a query. Put the key in '
                f"the environment variable {KEY_VARIABLE}."
            )
        if timeout is not None and not timeout > 0:
            raise DynaprobeError(f'"timeout" cannot be {timeout}. Give a positive number of seconds.')
        if reply_tokens is not None and reply_tokens < 1:
            raise DynaprobeError(f'"reply_tokens" cannot be {reply_tokens}. Give a positive integer.')
        return cls(address, model, cls.timeout if timeout is None else timeout, reply_tokens, free_form)


def is_proposal_file(path: Path) -> bool:
    """Return whether `path` starts as the concept files that dynaprobe writes do."""
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            start = file.read(100)
    except OSError:
        return False
    return bool(re.match(rf"format_version: \d+\norigin: ['\"]?({MODEL_ORIGIN}|{TEMPLATE_ORIGIN})", start))


def read_api_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise DynaprobeError(
            f"{KEY_VARIABLE} holds a line break or another non-printable or non-ASCII character. Set it again."
        )
    return key
