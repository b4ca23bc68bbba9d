"""The last stage of a backtest: score every model's forecasts on the same windows, and compare the models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from dynaprobe.analysis.backtest import metrics
from dynaprobe.analysis.backtest.calibration import CalibrationScorer, split_by_time
from dynaprobe.analysis.backtest.examples import describe_examples, select_examples
from dynaprobe.analysis.backtest.metrics import METRIC_NAMES
from dynaprobe.analysis.backtest.planning import format_time
from dynaprobe.analysis.backtest.resampling import DEFAULT_DRAWS, Resampler, clip_bounds
from dynaprobe.analysis.backtest.windows import Windows
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import build_dataset
from dynaprobe.models.forecaster import NO_QUANTILES
from dynaprobe.models.inputs import validate_step_count
from dynaprobe.series.panel import Panel
from dynaprobe.stats.intervals import (
    build_reason_variable,
    mask_nonpositive,
    merge_variables,
    paired_differences,
    summarize_draws,
)
from dynaprobe.stats.moments import divide_or_nan

SUMMED_ATTRIBUTES = {
    "forecast_seconds": "time that the model took for all windows, in seconds",
    "interpolated_value_count": "missing context values that were interpolated for the model",
    "padded_window_count": "windows whose context was shorter than the model requires, and was padded",
}
SHARED_ATTRIBUTES = {
    "has_quantiles": "whether the model forecasts quantiles",
    "is_joint": "whether the targets of a series were forecast together",
    "revision": "revision of the weights",
    "ignored_inputs": "kinds of covariates that the model cannot read",
    "frequency_mismatch": "finding on a frequency that the model was not pretrained on",
    "min_context": "number of context steps that the model requires",
    "model_context": "maximum number of context steps that the model read",
}
NO_SCALE = "no window's history changes from one season to the next, so there is no scale"
NO_VOLUME = "all actual values are 0"
NO_EARLIER_WINDOWS = "too few windows end before the later half begins; use more windows"


def score_backtest(
    panel: Panel,
    plan: xr.Dataset,
    forecasts: Mapping[str, Sequence[xr.Dataset]],
    *,
    sensitivities: Mapping[str, Sequence[xr.Dataset]] | None = None,
    draws: int = DEFAULT_DRAWS,
    seed: int = 0,
) -> xr.Dataset:
    """Return the result of a backtest, which `run_backtest` documents.

    Args:
        panel: The panel that `plan` was made from.
        plan: The result of `plan_backtest`.
        forecasts: Each model's results of `forecast_windows`, in the order of their chunks. They may be open files,
            of which one model's are in memory at a time.
        sensitivities: Each model's results of `measure_covariate_importance` and `sweep_context`.
        draws: The number of bootstrap draws.
        seed: The seed of the bootstrap.
    """
    exclusions = {
        name: chunk.attrs
        for name, chunks in forecasts.items()
        for chunk in reversed(chunks)
        if "exclusion_reason" in chunk.attrs
    }
    reasons = [attributes["exclusion_reason"] for attributes in exclusions.values()]
    failures = [attributes["exclusion_is_failure"] for attributes in exclusions.values()]
    forecasts = {name: chunks for name, chunks in forecasts.items() if name not in exclusions}
    if not forecasts:
        raise DynaprobeError(" ".join(["No model can run on this data.", *reasons]))
    scorer = _Scorer(panel, plan, validate_step_count(draws, "draws"), seed)
    scores = [scorer.score_model(name, chunks) for name, chunks in forecasts.items()]
    summary = _stack_models([score.summary for score in scores])
    variables = {
        "series_target": ("series", plan["target"].values[plan["target_index"].values], "target column"),
        "series_window_count": ("series", np.bincount(scorer.windows.series), "number of scored windows"),
        "exclusion_reason": ("excluded_model", np.array(reasons, str), "why the model cannot run"),
        "exclusion_is_failure": ("excluded_model", np.array(failures, bool), "whether the model crashed"),
    }
    coordinates = {
        "model": ("model", list(forecasts), "model"),
        "other_model": ("other_model", list(forecasts), "model that is compared with"),
        "excluded_model": ("excluded_model", np.array(list(exclusions), str), "model that was left out"),
        "horizon": ("horizon", np.arange(1, plan.attrs["horizon"] + 1), "steps ahead"),
    }
    result = merge_variables(
        build_dataset(variables, coordinates),
        plan[["target_exclusion_reason", "series", "quantile_level"]],
        summary,
        *_compare_models(scores, summary["series_mase"].values[:, np.unique(scorer.pooled_windows.series)]),
        scorer.collect_examples(scores, list(forecasts.values())),
        _stack_sensitivities(list(forecasts), sensitivities or {}),
    )
    has_correction = result["conformal_offset"].notnull().all(("horizon", "quantile_level")).any()
    result.attrs = {name: value for name, value in plan.attrs.items() if name != "format_version"} | {
        "notes": "\n".join(
            [*plan.attrs["notes"].splitlines(), *_list_padding_notes(result, plan.sizes["window"])]
        ),
        "interval_method": scorer.pooled.describe_method(),
        "interval_reason": scorer.pooled.describe_missing_interval(),
        "conformal_start": scorer.format_conformal_start(),
        "conformal_reason": ""
        if has_correction
        else NO_EARLIER_WINDOWS
        if plan["is_sampled"].any()
        else NO_SCALE,
        "sampled_window_count": int(plan["is_sampled"].sum()),
    }
    return result


@dataclass(frozen=True)
class _ModelScores:
    """One model's variables, each metric's pooled draws, and each window's MASE."""

    summary: xr.Dataset
    draws: dict[str, Array]
    window_mase: Array


class _Scorer:
    """Holds what all models share: the windows, their actual values, and the bootstrap weights."""

    def __init__(self, panel: Panel, plan: xr.Dataset, draws: int, seed: int) -> None:
        self.panel, self.plan, self.windows = panel, plan, Windows.from_plan(panel, plan)
        self.actual = self.windows.gather_targets(panel, np.arange(plan.attrs["horizon"]))
        is_pooled = plan["is_pooled"].values
        # A slice spares a copy of the forecasts.
        self.pooled_rows = slice(None) if is_pooled.all() else is_pooled
        self.pooled_windows = self.windows[self.pooled_rows]
        self.pooled = Resampler(self.pooled_windows, plan, draws=draws, seed=seed)
        self.by_target, self.by_series = (
            Resampler(
                self.windows, plan, draws=draws, seed=seed, groups=groups, group_count=count, units=units
            )
            for groups, count, units in (
                (self.windows.target, plan.sizes["target"], self.windows.panel_series),
                (self.windows.series, plan.sizes["series"], np.zeros(len(self.windows), int)),
            )
        )
        is_earlier, is_later = split_by_time(self.pooled_windows.position, plan.attrs["horizon"])
        self.calibration = CalibrationScorer(
            plan,
            self.pooled_windows,
            self.actual[self.pooled_rows],
            self.pooled,
            is_earlier,
            is_later,
            Resampler(self.pooled_windows[is_later], plan, draws=draws, seed=seed),
        )

    def score_model(self, name: str, chunks: Sequence[xr.Dataset]) -> _ModelScores:
        """Score the concatenation of one model's chunks."""
        if (count := sum(chunk.sizes["window"] for chunk in chunks)) != len(self.windows):
            raise DynaprobeError(
                f"The chunks of {name} hold {count:,} windows, but the plan has {len(self.windows):,}. "
                "Pass every chunk that forecast_windows made from this plan."
            )
        arrays = [chunk["forecast"].values for chunk in chunks]
        quantiles = arrays.pop() if len(arrays) == 1 else np.concatenate(arrays)
        del arrays
        levels, has_quantiles = self.plan["quantile_level"].values, bool(chunks[0].attrs["has_quantiles"])
        quantiles = np.broadcast_to(quantiles, (*self.actual.shape, len(levels)))
        median = quantiles[..., np.searchsorted(levels, 0.5)]
        loss = (
            metrics.compute_quantile_loss(quantiles, self.actual, levels, self.plan["is_scored_level"].values)
            if has_quantiles
            else np.full(self.actual.shape, np.nan)
        )
        datasets, draws = [_describe_model(chunks)], {}
        for metric, terms in metrics.iterate_metric_terms(median, loss, self.actual, self.windows.scale):
            totals = metrics.sum_over_horizon(terms)
            draws[metric] = self.pooled.draw(self._select_pooled(totals))[0]
            datasets += self._summarize_metric(metric, draws[metric], terms, totals)
            reason = self._describe_undefined(metric, draws[metric][0], has_quantiles)
            datasets.append(build_reason_variable(metric, xr.DataArray(reason)))
            if metric == "mase":
                window_mase = divide_or_nan(*totals)
        datasets.append(self.calibration.score(quantiles[self.pooled_rows], has_quantiles))
        return _ModelScores(merge_variables(*datasets), draws, window_mase)

    def collect_examples(
        self, scores: Sequence[_ModelScores], forecasts: Sequence[Sequence[xr.Dataset]]
    ) -> xr.Dataset:
        """Return every model's forecasts for the typical and the worst windows of the model with the lowest MASE."""
        best = min(scores, key=lambda score: score.draws["mase"][0])
        kinds = select_examples(
            np.where(self.plan["is_pooled"], best.window_mase, np.nan), self.windows.series
        )
        indices, levels = np.array(list(kinds), int), self.plan["quantile_level"].values
        quantiles = np.full((len(scores), len(indices), self.actual.shape[1], len(levels)), np.nan)
        for model_quantiles, chunks in zip(quantiles, forecasts, strict=True):
            first_indices = np.cumsum([0, *(chunk.sizes["window"] for chunk in chunks)])
            for example_quantiles, index in zip(model_quantiles, indices, strict=True):
                chunk_index = np.searchsorted(first_indices, index, "right") - 1
                forecast = chunks[chunk_index]["forecast"][index - first_indices[chunk_index]]
                example_quantiles[:, np.isin(levels, forecast["quantile_level"])] = forecast.values
        variables = {
            "example_forecast": (
                ("model", "example", "horizon", "quantile_level"),
                quantiles,
                "forecast quantile",
            ),
            "example_mase": (
                ("model", "example"),
                np.stack([score.window_mase[indices] for score in scores]),
                "MASE of the window",
            ),
        }
        examples = describe_examples(self.panel, self.plan, self.windows[indices], list(kinds.values()))
        return merge_variables(examples, build_dataset(variables))

    def format_conformal_start(self) -> str:
        """Return the first time that the conformal correction is scored on."""
        later = self.pooled_windows[self.calibration.is_later]
        indices = later.cutoff_row + (self.panel.starts - self.panel.offsets[:-1])[later.panel_series]
        return format_time(self.panel, indices[self.panel.axis.values[indices].argmin()])

    def _select_pooled(self, terms: metrics.Terms) -> metrics.Terms:
        return terms[0][self.pooled_rows], terms[1][self.pooled_rows]

    def _summarize_metric(
        self, metric: str, pooled_draws: Array, terms: metrics.Terms, totals: metrics.Terms
    ) -> Iterator[xr.Dataset]:
        """Yield one metric pooled, by horizon step, by target and by series."""
        long_name = METRIC_NAMES[metric]

        def summarize(name: str, draws: Array, *dimensions: str) -> xr.Dataset:
            summary = summarize_draws(name, xr.DataArray(draws, dims=(*dimensions, "draw")), long_name)
            return summary if metric == "bias" else clip_bounds(summary, 0)

        yield summarize(metric, pooled_draws)
        yield summarize(f"horizon_{metric}", self.pooled.draw(self._select_pooled(terms))[0], "horizon")
        yield summarize(f"target_{metric}", self.by_target.draw(totals), "target")
        if metric == "mase":
            yield summarize("series_mase", self.by_series.draw(totals), "series")
        else:
            yield build_dataset({f"series_{metric}": ("series", self.by_series.estimate(totals), long_name)})

    def _describe_undefined(self, metric: str, estimate: float, has_quantiles: bool) -> str:
        if metric in metrics.QUANTILE_METRICS and not has_quantiles:
            return NO_QUANTILES
        if np.isnan(estimate):
            return NO_SCALE if metric in metrics.SCALED_METRICS else NO_VOLUME
        return self.pooled.describe_missing_interval()


def _describe_model(chunks: Sequence[xr.Dataset]) -> xr.Dataset:
    values = {name: sum(chunk.attrs[name] for chunk in chunks) for name in SUMMED_ATTRIBUTES}
    values |= {name: chunks[0].attrs[name] for name in SHARED_ATTRIBUTES}
    values |= {name: bool(values[name]) for name in ("has_quantiles", "is_joint")}
    long_names = SUMMED_ATTRIBUTES | SHARED_ATTRIBUTES
    return build_dataset({name: ((), value, long_names[name]) for name, value in values.items()})


def _list_padding_notes(result: xr.Dataset, window_count: int) -> list[str]:
    """Return a sentence for each model that read padding in place of a part of its context."""
    columns = (result[name].values for name in ("model", "min_context", "padded_window_count"))
    return [
        f"{name} requires {min_context:,} steps of context, so the shorter context of {padded_count:,} of "
        f"{window_count:,} windows was padded with a constant. That can raise its error."
        for name, min_context, padded_count in zip(*columns, strict=True)
        if padded_count
    ]


def _stack_models(datasets: Sequence[xr.Dataset]) -> xr.Dataset:
    return xr.concat(datasets, "model", data_vars="all", coords="minimal", compat="override", join="exact")


def _stack_sensitivities(
    names: Sequence[str], sensitivities: Mapping[str, Sequence[xr.Dataset]]
) -> xr.Dataset:
    """Stack the models' sensitivities. A variable that a model lacks is NaN, or "not measured" if it holds text."""
    datasets = [merge_variables(*sensitivities.get(name, ())).load() for name in names]
    blanks = {
        name: values.copy(data=np.full(values.shape, np.nan if values.dtype.kind == "f" else "not measured"))
        for dataset in datasets
        for name, values in dataset.data_vars.items()
    }
    return _stack_models([xr.Dataset(blanks | dict(dataset.data_vars)) for dataset in datasets])


def _compare_models(scores: Sequence[_ModelScores], series_mase: Array) -> Iterator[xr.Dataset]:
    """Yield the paired comparisons. `series_mase` has shape (model, series), and covers the pooled series."""
    draws = {
        metric: xr.DataArray(np.stack([score.draws[metric] for score in scores]), dims=("model", "draw"))
        for metric in METRIC_NAMES
    }
    for metric, long_name in METRIC_NAMES.items():
        yield paired_differences(
            draws[metric], f"{metric}_difference", f"{long_name} minus the other model's"
        )
    mase, other_mase = draws["mase"], draws["mase"].rename(model="other_model")
    divisor = mask_nonpositive(other_mase.isel(draw=0))
    ratio = mase.isel(draw=0) / divisor
    # The ratio is linearized, since a widened draw of its divisor can come close to 0.
    ratio_draws = ratio + (mase - ratio * other_mase) / divisor
    yield clip_bounds(summarize_draws("mase_ratio", ratio_draws, "MASE divided by the other model's"), 0)
    win_counts = (series_mase[:, None] < series_mase).sum(-1)
    win_rate = divide_or_nan(win_counts, np.full(win_counts.shape, np.isfinite(series_mase[0]).sum()))
    long_name = "fraction of series on which the model has a lower MASE than the other"
    yield build_dataset({"win_rate": (("model", "other_model"), win_rate, long_name)})
