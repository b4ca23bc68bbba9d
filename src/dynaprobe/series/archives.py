"""Extract files from a zip archive, and from the archives inside it."""

import io
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import BadZipFile, ZipFile

from dynaprobe.core.errors import DynaprobeError


def extract_files(archive: Path, pattern: str) -> dict[str, bytes]:
    """Return the contents of the members whose base names match the glob `pattern`. Nothing is written to disk."""
    try:
        files = dict(_iterate_matches(archive, pattern))
    except (BadZipFile, OSError) as error:
        raise DynaprobeError(f"{archive} is damaged ({error}). Delete it, and run again.") from error
    if not files:
        raise DynaprobeError(f"{archive} holds no file named {pattern}. Delete it, and run again.")
    return files


def _iterate_matches(archive: Path | IO[bytes], pattern: str) -> Iterator[tuple[str, bytes]]:
    with ZipFile(archive) as zip_file:
        for member in zip_file.infolist():
            name = PurePosixPath(member.filename).name
            if fnmatchcase(name, pattern) and not member.is_dir():
                yield name, zip_file.read(member)
            elif name.endswith(".zip"):
                yield from _iterate_matches(io.BytesIO(zip_file.read(member)), pattern)
