"""The input, params and resource functions of the rules `extract_forecasts` and `aggregate_table`."""

# Snakemake calls inspect.signature on these functions, which would evaluate the TYPE_CHECKING names.
from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, Protocol, TypedDict

from dynaprobe.studies.common.spec import Study

if TYPE_CHECKING:
    from dynaprobe.pipeline.context import Params, Wildcards, WorkflowContext

# The kind of result, the model name, the law code or data set name, and the path.
type ResultFile = tuple[str, str, str, str]

# The context plus horizon at which the jobs' memory and run time were measured.
MEASURED_WINDOW_LENGTH = 576


class TableLayout(TypedDict):
    """The inputs and the axis labels of a table. An axis that it lacks is empty, so that it causes no rerun."""

    files: list[ResultFile]
    models: list[str]
    laws: list[str]
    datasets: list[str]


class StudyWorkflow(Protocol):
    """What the shared rules need from a study.

    Attributes:
        study: Its registration.
        source_directory: The first component of the wildcard `source` in the paths of its series.
    """

    study: Study
    source_directory: str

    def build_table_layout(self, name: str) -> TableLayout: ...

    def count_forecasts(self, source_key: str) -> int: ...


class SharedRules:
    """Dispatches the functions of the shared rules to the study that a job belongs to."""

    def __init__(self, context: WorkflowContext) -> None:
        self._context = context
        self._by_table: dict[str, StudyWorkflow] = {}
        self._by_source_directory: dict[str, StudyWorkflow] = {}

    def register_workflow(self, workflow: StudyWorkflow) -> None:
        self._by_table |= dict.fromkeys(workflow.study.tables, workflow)
        self._by_source_directory[workflow.source_directory] = workflow

    def count_forecasts(self, wildcards: Wildcards) -> int:
        directory, _, source_key = wildcards.source.partition("/")
        return self._by_source_directory[directory].count_forecasts(source_key)

    def build_table_layout(self, wildcards: Wildcards) -> TableLayout:
        return self._by_table[wildcards.table].build_table_layout(wildcards.table)

    def list_table_inputs(self, wildcards: Wildcards) -> list[str]:
        return [path for *_, path in self.build_table_layout(wildcards)["files"]]

    def select_table_settings(self, wildcards: Wildcards) -> Params:
        return self._context.select_settings(
            *self._by_table[wildcards.table].study.tables[wildcards.table].settings
        )


def list_result_files(
    context: WorkflowContext, kind: str, pattern: str, sources: Mapping[str, str]
) -> list[ResultFile]:
    """Return the result file of one `kind` for each model and source.

    Args:
        context: Supplies the models, unless `pattern` has no placeholder for one.
        kind: The key of `pattern` in `Study.result_paths`.
        pattern: The path below results/, without the suffix.
        sources: The name of each law or data set, by its key in paths.
    """
    models = (
        {key: entry.name for key, entry in context.plan.models.items()} if "{model}" in pattern else {"": ""}
    )
    return [
        (
            kind,
            models[model],
            sources[key],
            f"results/{pattern.format(model=model, law=key, joint=key, dataset=key)}.nc",
        )
        for model, key in product(models, sources)
    ]


def list_model_names(files: list[ResultFile]) -> list[str]:
    """Return the distinct models that `files` are results of, in order."""
    return list(dict.fromkeys(model for _, model, _, _ in files if model))
