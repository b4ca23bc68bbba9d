"""The audit's result. The JSON file, the terminal output and the report all show this one object.

`python -m dynaprobe.studies.audit.schema` prints its JSON Schema. Adding a field keeps `SCHEMA_VERSION`. Removing
one, or changing its meaning, raises it.
"""

import json
from math import nan
from typing import Annotated, Final, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, WithJsonSchema

SCHEMA_VERSION: Final = 1

# An undefined number is NaN in Python and null in JSON.
Number = Annotated[
    float,
    BeforeValidator(lambda value: nan if value is None else value),
    WithJsonSchema({"type": ["number", "null"]}),
]


class Record(BaseModel):
    """The base class of all parts of the result."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Interval(Record):
    """An estimate with its 95% confidence interval."""

    value: Number
    low: Number
    high: Number


class Comparison(Record):
    """One model against another, on the same windows."""

    relative_difference: Interval
    """The first model's MASE minus the other's, with the paired interval, as a fraction of the other's MASE."""
    outcome: Literal["better", "worse", "unclear", "unknown"]
    """The side of 0 on which that interval lies. It is unknown without an interval."""
    win_rate: Number
    """The fraction of series in which the first model has the lower MASE."""


class Calibration(Record):
    """How often one central forecast band contained the actual value."""

    level: float
    """The nominal coverage, such as 0.8."""
    coverage: Interval
    """The coverage on all windows."""
    uncorrected_coverage: Interval
    """The coverage on the later windows."""
    conformal_coverage: Interval
    """The coverage on the later windows, after a conformal correction that was fitted on the earlier ones."""
    horizon_coverage: list[Number]
    """The coverage at each horizon step."""


class CovariateImportance(Record):
    """The effect of removing one covariate, on a sample of windows."""

    effect: str
    """One of helps, hurts, unclear, not read and not measured."""
    mase_change: Interval
    """The MASE without the covariate, minus the MASE with all covariates."""
    reason: str
    """Why the change or its interval is undefined."""


class ContextScore(Record):
    """The error and the time at one context length, on a sample of windows."""

    context: int
    mase: Interval
    seconds: Number


class InjectionScore(Record):
    """How much of a component that was added to the series appears in the forecast."""

    component: Literal["trend", "sinusoid", "season"]
    period: int | None
    """The period of a season, in steps."""
    strength: float
    """The component's RMS, in standard deviations of the context."""
    raw_gain: Interval
    """The fraction of the component that the forecast follows."""
    gain: Interval
    """The same after subtracting the mean over the horizon, which scores only the shape."""
    text: str
    is_risk: bool


class ModelResult(Record):
    """Everything about one model except its pooled metrics."""

    is_baseline: bool
    is_automatic: bool
    """Whether the audit added the model itself. Such a model never trips the gate."""
    checkpoint: str
    revision: str
    licence: str
    """The licence of a model from `dynaprobe models`, or of the models of its architecture. Otherwise empty."""
    context: int
    """The number of steps that the model reads."""
    forecast_seconds: Number
    ignored_inputs: list[str]
    """The kinds of covariate that the model cannot read."""
    padded_window_count: int
    """The windows whose history is shorter than the model's fixed context, and was padded with a constant."""
    frequency_mismatch: str
    """A warning if the checkpoint was not pretrained on the data's frequency."""
    notes: list[str]
    """Why metrics are undefined, and how the model's input differed from the data."""
    horizon_mase: list[Number]
    comparisons: dict[str, Comparison]
    """By the other model."""
    calibration: list[Calibration]
    covariates: dict[str, CovariateImportance]
    context_sweep: list[ContextScore]
    sufficient_context: int | None
    """The shortest context that is not clearly worse than the best."""
    injection: list[InjectionScore]
    injection_reason: str
    """Why the injection test was left out."""


class Backtest(Record):
    """The protocol that was run."""

    horizon: int
    context: int
    season: int
    step: int
    window_count: int
    inferred_settings: list[str]
    """The settings that were chosen from the data."""
    frequency: str
    """The pandas alias of the time step, or empty if it is unknown."""
    test_start: str
    period_start: str
    """The first time that was scored."""
    period_end: str
    series_count: int
    skipped_series_count: int
    """The series that were too short for one window."""
    scored_window_count: int
    unscaled_window_count: int
    """The windows that MASE and SQL exclude, because their scale is 0."""
    sampled_window_count: int
    """The windows that covariate importance and the context sweep use."""
    targets_inferred: bool
    """Whether every numeric column was taken as a target."""
    known_covariates: list[str]
    past_covariates: list[str]
    interval_method: str
    interval_reason: str
    """Why there are no confidence intervals."""
    conformal_start: str
    """The start of the windows on which the conformal correction was scored."""
    conformal_reason: str
    """Why there is no conformal correction."""
    injection_notes: str
    notes: list[str]


class Recommendation(Record):
    """The decision, in words and as flags. A flag is null if there is no interval, or nothing to compare."""

    headline: str
    statements: list[str]
    runner_up: str | None
    lead_is_clear: bool | None
    """Whether the recommended model is clearly better than the runner-up."""
    beats_baselines: bool | None
    """Whether the best model that is not a baseline is clearly better than every baseline."""
    caveats: list[str]
    """The licence, and the ways in which the backtest may be optimistic."""


class TargetResult(Record):
    """The scores of one target column."""

    exclusion_reason: str
    """Why the column is not in the pooled metrics."""
    metrics: dict[str, dict[str, Number]]


class SeriesResult(Record):
    """The scores of one series."""

    window_count: int
    is_pooled: bool
    mase: dict[str, Number]


class ExampleForecast(Record):
    """The median, and the quantiles 0.1 and 0.9, at each horizon step."""

    mase: Number
    median: list[Number]
    low: list[Number]
    high: list[Number]


class Example(Record):
    """One window, in the data's units. `times` and `actual` hold some history, followed by the horizon."""

    kind: Literal["typical", "worst"]
    series: str
    times: list[str]
    actual: list[Number]
    forecasts: dict[str, ExampleForecast]


class Reading(Record):
    """How the file was read."""

    summary: dict[str, str]
    columns: list[list[str]]
    """A header, and one row for each column."""
    notes: list[str]


class ExcludedModel(Record):
    """A model that has no scores."""

    reason: str
    is_failure: bool
    """Whether it failed to load or raised an error, as opposed to not fitting the data."""


class DatasetResult(Record):
    """The audit of one file. Models are ordered by MASE, the lowest first."""

    recommended_model: str | None
    """The model with the lowest MASE. It is null if no MASE is defined."""
    recommendation: Recommendation
    risks: list[str]
    """The weaknesses of the recommended model, the most important first."""
    metrics: dict[str, dict[str, Number]]
    """By model: mase, sql, wql, mae, mse and bias, each also with the suffixes _low and _high."""
    models: dict[str, ModelResult]
    excluded_models: dict[str, ExcludedModel]
    backtest: Backtest
    targets: dict[str, TargetResult]
    series: dict[str, SeriesResult]
    examples: list[Example]
    reading: Reading


class GateCheck(Record):
    """One named model against the baseline, on one data set."""

    dataset: str
    model: str
    regression: Number
    """The model's MASE divided by the baseline's, minus 1."""
    status: Literal["passed", "regressed", "error"]
    text: str


class Gate(Record):
    """The outcome of --baseline and --max-regression."""

    baseline: str
    max_regression: float
    exit_status: Literal[0, 1, 3]
    checks: list[GateCheck]


class AuditResult(Record):
    """The result of `dynaprobe audit`."""

    schema_version: Literal[1] = SCHEMA_VERSION
    dynaprobe_version: str
    datasets: dict[str, DatasetResult]
    gate: Gate | None = None
    """It is null without --baseline."""


if __name__ == "__main__":
    print(json.dumps(AuditResult.model_json_schema(), indent=1))
