"""The digests that tie each output to the data, models, code and settings that it was computed from.

An output's digests are a flat mapping. It inherits these entries from its inputs and from its job's parameters:

    data/DATASET, file/PATH, law/CODE    the series that it is based on
    model/KEY, revision/KEY              a model's source and weights, and the revision that was fetched
    code/NAME                            a script, table, figure or model adapter, with the modules that it imports

The entry "job" covers all parameters and all digests of all inputs, so it alone decides whether an output is current.
Every output has a record of its digests in `RECORD_DIRECTORY`. A netCDF file also holds them in an attribute, which
takes longer to read.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from dynaprobe.core.checksums import describe_trailer
from dynaprobe.core.digests import compute_content_digest
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.result_format import FORMAT_VERSION, read_attributes, validate_format_version
lazy from dynaprobe.core.store import replace_atomically

type Digests = dict[str, str]

JOB_KEY = "job"
DIGESTS_ATTRIBUTE = "digests"
# It is inside results/, so that a copy of that directory includes it.
RECORD_DIRECTORY = Path("results/.dynaprobe")
KIND_NAMES = {
    "data": "data set",
    "file": "file",
    "law": "law",
    "model": "model",
    "revision": "revision of the model",
    "code": "code of",
}


class FileRecord(TypedDict):
    """The record of an output. `content` identifies the bytes that were written."""

    content: str
    digests: Digests


def compute_value_digest(value: object) -> str:
    """Return a short digest of a value that can be serialized as JSON."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def compute_job_digest(output: str, params: Mapping[str, object], inputs: Mapping[str, Digests]) -> str:
    """Return the entry "job" for a job with this first output, these parameters and these digests by input path."""
    return compute_value_digest([output, params, inputs])


def compute_digests(output: str, params: Mapping[str, object], inputs: Mapping[str, Digests]) -> Digests:
    """Return the digests of a job's outputs. The arguments are those of `compute_job_digest`.

    Raises:
        DynaprobeError: Two inputs, or an input and the parameters, have different digests for the same entry.
    """
    merged: Digests = {}
    origins: dict[str, str] = {}
    for origin, digests in {**inputs, "the current settings": dict(iterate_param_digests(params))}.items():
        for key, digest in digests.items():
            if merged.setdefault(key, digest) != digest and key != JOB_KEY:
                raise DynaprobeError(
                    f"{output} would mix results of different identities: {describe_entry(key)} differs between "
                    f"{origins[key]} and {origin}. Run the workflow again without --allowed-rules."
                )
            origins.setdefault(key, origin)
    return dict(sorted(merged.items())) | {JOB_KEY: compute_job_digest(output, params, inputs)}


def iterate_param_digests(params: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """Yield the entries in the parameter `code`, and in the "digests" of every parameter that has that key."""
    for name, value in params.items():
        if name == "code":
            code_name, _, fingerprint = str(value).rpartition(":")
            yield f"code/{code_name}", fingerprint
        elif isinstance(value, dict):
            yield from value.get("digests", {}).items()


def describe_entry(key: str) -> str:
    """Return the subject of an entry for a message, such as "the model chronos-2"."""
    kind, _, name = key.partition("/")
    return f"the {KIND_NAMES[kind]} {name}"


def read_digests(path: str) -> Digests:
    """Return the digests that an output records. They are empty if it has none, or if it was modified."""
    if (record := read_record(path)) and is_unmodified(path, record):
        return record["digests"]
    if path.endswith(".nc"):
        attributes = read_attributes(path)
        if "format_version" in attributes:
            validate_format_version(path, attributes)
        return json.loads(attributes.get(DIGESTS_ATTRIBUTE, "{}"))
    return {}


def is_unmodified(path: str, record: FileRecord) -> bool:
    return record["content"] == _describe_content(path)


def read_record(path: str) -> FileRecord | None:
    with suppress(OSError, ValueError):
        return json.loads(_get_record_file(path).read_bytes())
    return None


def write_record(path: str, digests: Digests) -> None:
    record = FileRecord(content=_describe_content(path), digests=digests)
    with replace_atomically(_get_record_file(path)) as temporary_path:
        temporary_path.write_text(json.dumps(record))


def delete_record(path: str) -> None:
    _get_record_file(path).unlink(missing_ok=True)


def _describe_content(path: str) -> str:
    """A netCDF result ends in a checksum of its content, so the rest of it is not read."""
    if path.endswith(".nc"):
        with suppress(OSError):
            return f"format {FORMAT_VERSION}, {describe_trailer(path)}"
        return ""
    return compute_content_digest([Path(path)])


def _get_record_file(path: str) -> Path:
    return RECORD_DIRECTORY / f"{path.removeprefix('results/')}.json"
