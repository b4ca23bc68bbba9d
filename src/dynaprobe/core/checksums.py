"""The checksum that ends each result file. netCDF readers ignore it, and other writers remove it.

It covers the entire file, because HDF5's own checksums cover neither strings nor the index of the chunks.
"""

import os
import zlib
from pathlib import Path
from typing import BinaryIO

MARKER = b"dynaprobe-crc32:"
TRAILER_SIZE = len(MARKER) + 4
BLOCK_SIZE = 1 << 20
# An HDF5 superblock of version 2, which netCDF-4 writes, has the size of the HDF5 content in bytes 28 to 35.
SUPERBLOCK_PREFIX = b"\x89HDF\r\n\x1a\n\x02"
CONTENT_SIZE_FIELD = slice(28, 36)


def append_checksum(path: Path) -> None:
    with path.open("r+b") as stream:
        stream.write(_compute_trailer(stream, path.stat().st_size))


def has_checksum_mismatch(path: str | os.PathLike[str]) -> bool:
    """Return whether the file has a checksum that differs from its content's. Version 0.1 wrote none."""
    with Path(path).open("rb") as stream:
        header = stream.read(CONTENT_SIZE_FIELD.stop)
        content_size = int.from_bytes(header[CONTENT_SIZE_FIELD], "little")
        trailer_size = stream.seek(0, os.SEEK_END) - content_size
        if not header.startswith(SUPERBLOCK_PREFIX) or trailer_size != TRAILER_SIZE:
            return False
        return _compute_trailer(stream, content_size) != stream.read()


def describe_trailer(path: str | os.PathLike[str]) -> str:
    """Return the file's size and last bytes. They identify its content, unless `has_checksum_mismatch`."""
    with Path(path).open("rb") as stream:
        position = stream.seek(-TRAILER_SIZE, os.SEEK_END)
        return f"{position}:{stream.read().hex()}"


def _compute_trailer(stream: BinaryIO, content_size: int) -> bytes:
    """Read the first `content_size` bytes of `stream`, and return the trailer that belongs after them."""
    stream.seek(0)
    checksum = 0
    for start in range(0, content_size, BLOCK_SIZE):
        checksum = zlib.crc32(stream.read(min(BLOCK_SIZE, content_size - start)), checksum)
    return MARKER + checksum.to_bytes(4)
