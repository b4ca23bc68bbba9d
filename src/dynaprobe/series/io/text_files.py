"""Open a text file, which may be compressed, and measure it without parsing it."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from dynaprobe.core.errors import DynaprobeError

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".zst", ".lz4")
CHUNK_CHARACTERS = 2**20

type TextOpener = Callable[[], TextIO]


def open_text(path: Path, encoding: str, errors: str = "strict") -> TextIO:
    try:
        return io.TextIOWrapper(pa.input_stream(path, compression="detect"), encoding=encoding, errors=errors)
    except LookupError:
        raise DynaprobeError(f'"encoding" is "{encoding}", which is unknown. Try "cp1252".') from None


def count_character(open_file: TextOpener, character: str) -> Iterator[int]:
    """Yield the running count of `character` after each chunk, so that a caller can stop at a limit."""
    count = 0
    with open_file() as file:
        while chunk := file.read(CHUNK_CHARACTERS):
            count += chunk.count(character)
            yield count
