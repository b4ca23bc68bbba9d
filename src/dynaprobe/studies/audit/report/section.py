"""Builds what audit.html shows from the audit's table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isfinite, isnan
from typing import TYPE_CHECKING

import numpy as np

from dynaprobe.studies.audit import wording
from dynaprobe.studies.audit.config import REFERENCE_MODEL
from dynaprobe.studies.audit.report.charts import Chart, Line, build_chart, compute_ticks
from dynaprobe.studies.audit.schema import DatasetResult, Example, Interval, ModelResult, SeriesResult
from dynaprobe.studies.common.report_elements import CustomContent, ReportSection

if TYPE_CHECKING:
    from dynaprobe.report.sources import ResultStore

QUESTION = "Which model should forecast this data, and what are its risks?"
MAX_LISTED_SERIES = 500
MAX_LISTED_TARGETS = 50
# The style sheet has the classes color-0 to color-5, and baseline-0 and baseline-1.
COLOR_COUNT, BASELINE_COLOR_COUNT = 6, 2


def build_section(result_store: ResultStore) -> ReportSection | None:
    source = result_store.select_table("audit")
    if source is None:
        return None
    views = [
        DatasetView(name, DatasetResult.model_validate_json(document))
        for name, document in zip(source.get_labels("dataset"), source.table["result"].values, strict=True)
    ]
    content = CustomContent("studies/audit/report/audit", {"views": views, "wording": wording})
    return ReportSection(source, QUESTION, findings=[], content=content)


@dataclass(frozen=True)
class DatasetView:
    """One data set's result, with the charts and the selections that the template needs."""

    name: str
    result: DatasetResult

    @cached_property
    def best(self) -> str:
        return self.result.recommended_model or next(iter(self.result.models))

    @cached_property
    def colors(self) -> dict[str, str]:
        """The CSS class of each model."""
        models = self.result.models
        baselines = [name for name in models if models[name].is_baseline and name != self.best]
        other_models = [name for name in models if name not in baselines]
        return {name: f"color-{index % COLOR_COUNT}" for index, name in enumerate(other_models)} | {
            name: f"baseline-{index % BASELINE_COLOR_COUNT}" for index, name in enumerate(baselines)
        }

    @cached_property
    def max_mase(self) -> float:
        """The value at the right end of the leaderboard's bars."""
        values = [metrics[key] for metrics in self.result.metrics.values() for key in ("mase", "mase_high")]
        return max(filter(isfinite, values), default=0) or 1

    @cached_property
    def listed_series(self) -> list[tuple[str, SeriesResult]]:
        """The series with the best model's highest MASE. Those outside the pooled score, or without one, come last."""

        def get_sort_key(item: tuple[str, SeriesResult]) -> tuple[bool, bool, float]:
            mase = item[1].mase[self.best]
            return not item[1].is_pooled, isnan(mase), 0 if isnan(mase) else -mase

        return sorted(self.result.series.items(), key=get_sort_key)[:MAX_LISTED_SERIES]

    @property
    def listed_targets(self) -> list[str]:
        return list(self.result.targets)[:MAX_LISTED_TARGETS]

    @property
    def compared_model(self) -> str | None:
        """The model that the examples show beside the best one."""
        return self.result.recommendation.runner_up

    @property
    def covariates(self) -> list[str]:
        return list(dict.fromkeys(name for model in self.result.models.values() for name in model.covariates))

    def select_models(self, field: str) -> dict[str, ModelResult]:
        """Return the models whose `field` is not empty."""
        return {name: model for name, model in self.result.models.items() if getattr(model, field)}

    def get_metric(self, model: str, name: str) -> Interval:
        metrics = self.result.metrics[model]
        return Interval(value=metrics[name], low=metrics[f"{name}_low"], high=metrics[f"{name}_high"])

    def get_reference_change(self, model: str) -> Interval | None:
        """Return the relative change of MASE from seasonal naive to `model`."""
        comparison = self.result.models[model].comparisons.get(REFERENCE_MODEL)
        return comparison.relative_difference if comparison else None

    def build_example_chart(self, example: Example) -> Chart:
        forecast, steps = example.forecasts[self.best], np.arange(len(example.actual))
        future = steps[-len(forecast.median) :]
        lines = [Line(f"band {self.colors[self.best]}", future, forecast.low, forecast.high)]
        if other := self.compared_model:
            lines.append(Line(f"dashed {self.colors[other]}", future, example.forecasts[other].median))
        lines += [
            Line("actual", steps, example.actual),
            Line(self.colors[self.best], future, forecast.median),
        ]
        ticks = [(float(index), wording.format_time(example.times[index])) for index in (0, steps[-1])]
        return build_chart(lines, ticks, shaded_from=future[0] - 0.5)

    def build_horizon_chart(self) -> Chart:
        return self._build_step_chart(lambda model: model.horizon_mase, y_includes=[0])

    def build_coverage_chart(self) -> Chart:
        level = self.result.models[self.best].calibration[-1].level
        target = Line("target", [1, self.result.backtest.horizon], [level, level])
        return self._build_step_chart(
            lambda model: model.calibration[-1].horizon_coverage, [target], y_includes=[0, 1], y_format=".0%"
        )

    def build_context_chart(self) -> Chart:
        sweeps = {name: model.context_sweep for name, model in self.select_models("context_sweep").items()}
        lines = [
            Line(
                self.colors[name],
                np.log([score.context for score in sweep]),
                [score.mase.value for score in sweep],
            )
            for name, sweep in sweeps.items()
        ]
        contexts = sorted({score.context for sweep in sweeps.values() for score in sweep})
        min_distance = np.log(contexts[-1] / contexts[0]) / 7
        ticks: list[tuple[float, str]] = []
        for context in reversed(contexts):
            if not ticks or ticks[-1][0] - np.log(context) >= min_distance:
                ticks.append((float(np.log(context)), f"{context:,}"))
        return build_chart(lines[::-1], ticks[::-1], y_includes=[0])

    def _build_step_chart(
        self,
        get_values: Callable[[ModelResult], Sequence[float]],
        other_lines: Sequence[Line] = (),
        *,
        y_includes: Sequence[float],
        y_format: str = ",.12g",
    ) -> Chart:
        horizon = self.result.backtest.horizon
        steps = np.arange(1, horizon + 1)
        lines = [
            Line(self.colors[name], steps, get_values(model)) for name, model in self.result.models.items()
        ]
        round_steps = compute_ticks(np.array([0, horizon]))
        ticks = [1, *(step for step in round_steps if 1 < step <= horizon and float(step).is_integer())]
        return build_chart(
            [*other_lines, *reversed(lines)],
            [(step, f"{step:g}") for step in ticks],
            y_includes=y_includes,
            y_format=y_format,
        )
