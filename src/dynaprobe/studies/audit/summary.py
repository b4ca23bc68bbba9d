"""The stage that converts the scores of each data set into the audit's result."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from math import isfinite, isnan
from pathlib import Path
from typing import Literal, TypedDict

import numpy as np
import xarray as xr

from dynaprobe.core.store import build_dataset, replace_atomically
from dynaprobe.series.panel import Panel
from dynaprobe.series.summary import summarize_columns, summarize_panel
from dynaprobe.studies.audit import schema
from dynaprobe.studies.audit.recommendation import build_recommendation
from dynaprobe.studies.audit.risks import describe_injection, list_risks, name_component
from dynaprobe.studies.audit.wording import finish_sentence, format_quantity, format_steps
from dynaprobe.studies.common.formatting import group_by_answer
from dynaprobe.studies.common.thresholds import Thresholds

METRICS = [
    f"{name}{suffix}"
    for name in ("mase", "sql", "wql", "mae", "mse", "bias")
    for suffix in ("", "_low", "_high")
]
BAND_QUANTILES = {"low": 0.1, "median": 0.5, "high": 0.9}
MAX_LISTED_TARGETS = 50


class ModelInfo(TypedDict):
    """What the settings and the catalogue say about a model."""

    checkpoint: str
    licence: str
    is_baseline: bool
    is_automatic: bool
    is_local: bool


def summarize_dataset(
    panel: Panel,
    scores: xr.Dataset,
    pairs: xr.Dataset,
    injections: Mapping[str, xr.Dataset],
    *,
    model_info: Mapping[str, ModelInfo],
    failed_models: Mapping[str, str],
    is_public: bool,
    thresholds: Thresholds,
) -> schema.DatasetResult:
    """Return the audit of one data set.

    Args:
        panel: The data.
        scores: The result of `score_backtest`.
        pairs: The result of `build_audit_pairs`. It may have only the attribute `not_applicable`.
        injections: By model, the result of `measure_audit_injection`, or likewise that attribute.
        model_info: By model.
        failed_models: The reason for each requested model that was removed from the run.
        is_public: Whether the data is one of the public data sets.
        thresholds: The limits of a gain that is no risk.
    """
    scores = scores.isel(model=np.argsort(scores["mase"].values, kind="stable"))
    backtest = _read_backtest(scores, pairs)
    by_model = {name: scores.sel(model=name) for name in scores["model"].values.tolist()}
    metrics = {name: {key: float(row[key]) for key in METRICS} for name, row in by_model.items()}
    models = {
        name: _read_model(row, metrics, injections[name], model_info[name], backtest, thresholds)
        for name, row in by_model.items()
    }
    ranking = [name for name in models if not isnan(metrics[name]["mase"])]
    best, targets = next(iter(ranking), None), _read_targets(scores)
    examples = [_read_example(scores.isel(example=index)) for index in range(scores.sizes["example"])]
    windows = [
        (example.forecasts[best].mase, example.series, example.times[-backtest.horizon])
        for example in examples
        if best
    ]
    local_models = [name for name in models if model_info[name]["is_local"]]
    return schema.DatasetResult(
        recommended_model=best,
        recommendation=build_recommendation(
            ranking, models, backtest, is_public=is_public, local_models=local_models
        ),
        risks=list_risks(models[best], metrics[best], backtest, windows, len(targets)) if best else [],
        metrics=metrics,
        models=models,
        excluded_models=_read_exclusions(scores, failed_models),
        backtest=backtest,
        targets=targets,
        series=_read_series(scores, targets),
        examples=examples,
        reading=schema.Reading(
            summary={row[0]: row[1] for row in summarize_panel(panel)},
            columns=list(map(list, summarize_columns(panel, MAX_LISTED_TARGETS))),
            notes=list(panel.report.notes),
        ),
    )


def write_audit_json(datasets: Mapping[str, schema.DatasetResult], path: str | Path) -> None:
    result = schema.AuditResult(dynaprobe_version=version("dynaprobe"), datasets=dict(datasets))
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(result.model_dump_json(), encoding="utf-8")


def build_audit_table(
    datasets: Mapping[str, schema.DatasetResult], model_info: Mapping[str, ModelInfo]
) -> xr.Dataset:
    """Return the table that the report reads: each data set's result as JSON, and the named models."""
    names = [name for name, info in model_info.items() if not info["is_automatic"]]
    revisions = {
        name: model.revision for result in datasets.values() for name, model in result.models.items()
    }
    documents = np.array([result.model_dump_json() for result in datasets.values()], object)
    return build_dataset(
        {"result": ("dataset", documents, "audit of the data set, as JSON")},
        {
            "dataset": ("dataset", list(datasets), "data set"),
            "model": ("model", names, "model"),
            "checkpoint": ("model", [model_info[name]["checkpoint"] for name in names], "checkpoint"),
            "revision": ("model", [revisions.get(name, "") for name in names], "revision of the checkpoint"),
        },
    )


def _read_interval(cell: xr.Dataset, name: str) -> schema.Interval:
    return schema.Interval(
        value=float(cell[name]), low=float(cell[f"{name}_low"]), high=float(cell[f"{name}_high"])
    )


def _iterate_cells(scores: xr.Dataset, prefix: str, dim: str) -> Iterator[xr.Dataset]:
    """Yield, for each label of `dim`, the variables whose names contain `prefix`. There are none without `dim`."""
    selected = scores[[name for name in scores if prefix in str(name)]]
    return (selected.isel({dim: index}) for index in range(selected.sizes.get(dim, 0)))


def _read_backtest(scores: xr.Dataset, pairs: xr.Dataset) -> schema.Backtest:
    attrs = {
        name: value.item() if isinstance(value, np.generic) else value for name, value in scores.attrs.items()
    }
    lists = {name: attrs[name].splitlines() for name in ("known_covariates", "past_covariates", "notes")}
    lists["inferred_settings"] = attrs["inferred_settings"].split()
    if reason := pairs.attrs.get("not_applicable"):
        injection_notes = f"The injection test was left out. {reason}"
    else:
        injection_notes = (
            f"The injection test uses {format_quantity(pairs.sizes['series'], 'window')} from the "
            f"{pairs.attrs['windows_from']}, each with a context of "
            f"{format_steps(pairs.sizes['time'], attrs['frequency'])} and no covariates."
        )
    return schema.Backtest.model_validate(
        {"sampled_window_count": 0} | attrs | lists | {"injection_notes": injection_notes}
    )


def _read_model(
    row: xr.Dataset,
    metrics: Mapping[str, Mapping[str, float]],
    injection: xr.Dataset,
    info: ModelInfo,
    backtest: schema.Backtest,
    thresholds: Thresholds,
) -> schema.ModelResult:
    sufficient_context = float(row.get("sufficient_context", np.nan))
    return schema.ModelResult(
        is_baseline=info["is_baseline"],
        is_automatic=info["is_automatic"],
        checkpoint=info["checkpoint"],
        revision=row["revision"].item(),
        licence=info["licence"],
        context=int(row["model_context"]),
        forecast_seconds=float(row["forecast_seconds"]),
        ignored_inputs=row["ignored_inputs"].item().split(),
        padded_window_count=int(row["padded_window_count"]),
        frequency_mismatch=row["frequency_mismatch"].item(),
        notes=list(_list_model_notes(row)),
        horizon_mase=row["horizon_mase"].values.tolist(),
        comparisons={
            other: _read_comparison(row.sel(other_model=other), metrics[other]["mase"])
            for other in row["other_model"].values.tolist()
            if other != row["model"].item()
        },
        calibration=[
            schema.Calibration(
                level=round(float(cell["interval_level"]), 6),
                coverage=_read_interval(cell, "coverage"),
                uncorrected_coverage=_read_interval(cell, "uncorrected_coverage"),
                conformal_coverage=_read_interval(cell, "conformal_coverage"),
                horizon_coverage=cell["horizon_coverage"].values.tolist(),
            )
            for cell in _iterate_cells(row.sortby("interval_level"), "coverage", "interval_level")
        ],
        covariates={
            cell["covariate"].item(): schema.CovariateImportance(
                effect=cell["covariate_effect"].item(),
                mase_change=_read_interval(cell, "covariate_importance"),
                reason=cell["covariate_importance_reason"].item(),
            )
            for cell in _iterate_cells(row, "covariate_", "covariate")
        },
        context_sweep=[
            schema.ContextScore(
                context=int(cell["context_length"]),
                mase=_read_interval(cell, "context_mase"),
                seconds=float(cell["context_seconds"]),
            )
            for cell in _iterate_cells(row, "context_", "context_length")
            if cell["context_mase"].notnull()
        ],
        sufficient_context=int(sufficient_context) if isfinite(sufficient_context) else None,
        injection=list(_read_injection(injection, backtest.frequency, thresholds)),
        injection_reason=injection.attrs.get("not_applicable", ""),
    )


def _list_model_notes(row: xr.Dataset) -> Iterator[str]:
    if count := int(row["interpolated_value_count"]):
        yield f"Missing values in its inputs were interpolated: {count:,}."
    reasons = {
        name.upper(): row[f"{name}_reason"].item() for name in ("mase", "sql", "wql") if row[name].isnull()
    }
    for reason, names in group_by_answer(reasons).items():
        yield finish_sentence(f"No {' or '.join(names)}: {reason}")


def _read_comparison(cell: xr.Dataset, other_mase: float) -> schema.Comparison:
    difference = _read_interval(cell, "mase_difference")
    outcome: Literal["better", "worse", "unclear", "unknown"] = "unknown"
    if not isnan(difference.low):
        outcome = "better" if difference.high < 0 else "worse" if difference.low > 0 else "unclear"
    # The interval of `mase_ratio` can exclude 1 while that of the difference includes 0, so only one is shown.
    relative = {end: value / other_mase if other_mase else np.nan for end, value in difference}
    return schema.Comparison(
        relative_difference=schema.Interval(**relative), outcome=outcome, win_rate=float(cell["win_rate"])
    )


def _read_injection(
    scores: xr.Dataset, frequency: str, thresholds: Thresholds
) -> Iterator[schema.InjectionScore]:
    if "not_applicable" in scores.attrs:
        return
    scores = scores.sel(strength=scores["strength"].max())
    periods: Sequence[int] = scores["period"].values.tolist() if "period" in scores.dims else ()
    cells: list[tuple[Literal["trend", "sinusoid", "season"], int | None]] = [("trend", None)]
    cells += [("season", period) for period in periods]
    for component, period in (*cells, ("sinusoid", None)):
        cell = scores.sel(period=period) if period else scores.sel(component=component)
        raw_gain, gain = (
            _read_interval(cell, f"season_{name}" if period else name) for name in ("raw_gain", "gain")
        )
        subject = name_component(component, period, frequency)
        text, is_risk = describe_injection(subject, raw_gain, gain, thresholds, is_trend=component == "trend")
        yield schema.InjectionScore(
            component=component,
            period=period,
            strength=float(scores["strength"]),
            raw_gain=raw_gain,
            gain=gain,
            text=text,
            is_risk=is_risk,
        )


def _read_exclusions(scores: xr.Dataset, failed_models: Mapping[str, str]) -> dict[str, schema.ExcludedModel]:
    columns = (
        scores[name].values.tolist()
        for name in ("excluded_model", "exclusion_reason", "exclusion_is_failure")
    )
    rows = [*zip(*columns, strict=True), *((name, reason, True) for name, reason in failed_models.items())]
    return {
        name: schema.ExcludedModel(reason=finish_sentence(reason), is_failure=bool(is_failure))
        for name, reason, is_failure in rows
    }


def _read_targets(scores: xr.Dataset) -> dict[str, schema.TargetResult]:
    values = np.stack([scores[f"target_{name}"].transpose("target", "model").values for name in METRICS], -1)
    models = scores["model"].values.tolist()
    return {
        target: schema.TargetResult(
            exclusion_reason=reason,
            metrics={
                model: dict(zip(METRICS, row, strict=True)) for model, row in zip(models, rows, strict=True)
            },
        )
        for target, reason, rows in zip(
            scores["target"].values.tolist(),
            scores["target_exclusion_reason"].values.tolist(),
            values.tolist(),
            strict=True,
        )
    }


def _read_series(
    scores: xr.Dataset, targets: Mapping[str, schema.TargetResult]
) -> dict[str, schema.SeriesResult]:
    models = scores["model"].values.tolist()
    names = ("series", "series_target", "series_window_count", "series_mase")
    columns = (scores[name].transpose("series", ...).values.tolist() for name in names)
    return {
        name: schema.SeriesResult(
            window_count=window_count,
            is_pooled=not targets[target].exclusion_reason,
            mase=dict(zip(models, mase, strict=True)),
        )
        for name, target, window_count, mase in zip(*columns, strict=True)
    }


def _read_example(example: xr.Dataset) -> schema.Example:
    times = example["example_time"].dropna("example_step")
    quantiles = example["example_forecast"].reindex(
        quantile_level=list(BAND_QUANTILES.values()), method="nearest", tolerance=1e-6
    )
    index = times.to_series()
    return schema.Example(
        kind=example["example_kind"].item(),
        series=example["example_series"].item(),
        times=list(index.astype(str) if times.dtype.kind == "M" else index.map("{:.12g}".format)),
        actual=example["example_actual"].sel(example_step=times["example_step"]).values.tolist(),
        forecasts={
            model: schema.ExampleForecast(
                mase=float(example["example_mase"].sel(model=model)),
                **dict(
                    zip(
                        BAND_QUANTILES,
                        quantiles.sel(model=model).transpose("quantile_level", ...).values.tolist(),
                        strict=True,
                    )
                ),
            )
            for model in example["model"].values.tolist()
        },
    )
