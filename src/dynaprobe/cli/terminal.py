"""Terminal output of the commands."""

import re
import shutil
import sys
import textwrap
import time
from collections.abc import Sequence
from typing import TextIO

SECONDS_BETWEEN_LINES = 15


def _escape_control_characters(text: str) -> str:
    """Escape control characters, which can come from users' files and would be run by a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def print_message(text: str = "", indent: str = "", file: TextIO | None = None) -> None:
    """Print `text`, wrapped on a terminal and as one line in a pipe."""
    file, text = file or sys.stdout, indent + _escape_control_characters(text)
    if file.isatty() and "\n" not in text:
        width = min(shutil.get_terminal_size().columns, 110)
        text = textwrap.fill(
            text, width, subsequent_indent=indent + indent, break_long_words=False, break_on_hyphens=False
        )
    encoding = file.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=file, flush=True)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    rows = [list(map(_escape_control_characters, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


class StatusLine:
    """Progress on standard error: one line that is updated on a terminal, or periodic lines in a log."""

    def __init__(self) -> None:
        self.is_terminal, self.last_print_time = sys.stderr.isatty(), time.monotonic()

    def show(self, text: str) -> None:
        if self.is_terminal:
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{_escape_control_characters(text)[:width]}\x1b[K", end="", file=sys.stderr, flush=True)
        elif time.monotonic() - self.last_print_time > SECONDS_BETWEEN_LINES:
            self.last_print_time = time.monotonic()
            print_message(text, file=sys.stderr)

    def keep(self, text: str) -> None:
        self.clear()
        print_message(text, file=sys.stderr)

    def clear(self) -> None:
        if self.is_terminal:
            self.show("")
