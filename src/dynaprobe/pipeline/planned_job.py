"""A job of the workflow, independent of Snakemake's classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dynaprobe.pipeline.wildcards import Wildcards


@dataclass(frozen=True, kw_only=True, eq=False)
class PlannedJob:
    """One application of a rule that writes files.

    Attributes:
        title: The rule's name, followed by the values of the wildcards.
        temporary_outputs: The outputs that are deleted once their readers have finished.
        logs: Its log and benchmark files.
        may_use_gpu: Whether the rule declares the resource `gpu_jobs`, which every model job does.
        is_pending: Whether this run executes the job.
    """

    rule_name: str
    title: str
    wildcards: Wildcards
    inputs: Sequence[str]
    outputs: Sequence[str]
    temporary_outputs: Sequence[str]
    logs: Sequence[str]
    params: Mapping[str, object]
    script: Path
    may_use_gpu: bool
    is_pending: bool
