"""Keeps a run from deleting or replacing a file that dynaprobe did not write, or that the run itself reads."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.pipeline.planned_job import PlannedJob
from dynaprobe.pipeline.provenance import is_unmodified, read_record
from dynaprobe.series.beijing import ARCHIVE as STATION_ARCHIVE
from dynaprobe.series.datasets import DATASETS
lazy from dynaprobe.core.result_format import read_attributes

MAX_SIGNATURE_BYTES = 1 << 24
# Version 0.1 kept no records, so its files are recognized by their content.
SIGNATURES = {
    ".html": rb"\s*<!DOCTYPE html>.{0,400}<title>dynaprobe report</title>",
    # Matplotlib writes a creation date unless it is told not to.
    ".pdf": rb"(?!.*/CreationDate)%PDF.*/Creator \(Matplotlib",
    # A palette image of 200 dots per inch, which is 0x1ec2 per meter. Later versions name their software instead.
    ".png": rb"\x89PNG.{21}(\x03.{0,1000}pHYs\0\0\x1e\xc2|.{0,20}tEXtSoftware\0dynaprobe)",
    ".csv": rb"model,parameter,parameter_name,parameter_law,parameter_law_name,",
    ".yaml": rb"format_version: 1\norigin: ",
    ".txt": rb"Propose concepts from which a model will forecast ",
    ".json": rb'\{"architectures": \["Totem"\]\}\Z',
    ".safetensors": rb'.{8}\{.*"dynaprobe concept forecaster"',
    ".log": rb"\Z|[^\n]*: done in [\d.]+ s on \d+ threads\n\Z|.*Traceback \(most recent call last\)",
    ".tsv": rb"\Z|s\th:m:s\t",
}


def reject_inputs_among_outputs(jobs: Sequence[PlannedJob], source_files: Iterable[Path]) -> None:
    """Raise a DynaprobeError if one of the user's `source_files` is an output of any job."""
    sources = {_get_file_id(file): file for file in source_files if file.exists()}
    for path in (path for job in jobs for path in job.outputs) if sources else ():
        if Path(path).exists() and (source := sources.get(_get_file_id(Path(path)))):
            raise DynaprobeError(
                f"{source} is an input of this run, and the run would replace it with its output {path}. "
                "Move the file out of results/, or use another --directory."
            )


def reject_foreign_outputs(
    jobs: Sequence[PlannedJob], is_untouched: Callable[[PlannedJob, str], bool]
) -> None:
    """Raise a DynaprobeError if an output or log of `jobs` is a file that dynaprobe did not write.

    Args:
        jobs: The jobs whose files Snakemake is about to delete.
        is_untouched: Returns whether Snakemake's own record says that the job wrote the file as it is now.
    """
    foreign_paths = [
        path
        for job in jobs
        for path in (*job.outputs, *job.logs)
        if os.path.lexists(path) and not is_untouched(job, path) and not is_written_by_dynaprobe(path)
    ]
    if foreign_paths:
        raise DynaprobeError(
            f"This run would replace {', '.join(foreign_paths)}, which dynaprobe did not write, or which changed "
            f"afterwards. Move or delete {'it' if len(foreign_paths) == 1 else 'them'}, or use another --directory."
        )


def is_written_by_dynaprobe(path: str) -> bool:
    """Return whether the file at the output path `path` was written by this version's workflow or by version 0.1's."""
    file = Path(path)
    if not file.is_file():
        return False
    if file.suffix == ".nc":
        return '"dynaprobe"' in str(read_attributes(path).get("versions"))
    if record := read_record(path):
        return is_unmodified(path, record)
    if file.parent.name == "downloads":
        return _is_public_download(file)
    return _has_signature(file.with_name("config.json") if file.name == "model.safetensors" else file)


def _has_signature(file: Path) -> bool:
    if file.suffix not in SIGNATURES or not file.is_file():
        return False
    with file.open("rb") as stream:
        return re.match(SIGNATURES[file.suffix], stream.read(MAX_SIGNATURE_BYTES), re.DOTALL) is not None


def _is_public_download(file: Path) -> bool:
    with file.open("rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
    return any(download.sha256 == checksum for download in (*DATASETS.values(), STATION_ARCHIVE))


def _get_file_id(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino
