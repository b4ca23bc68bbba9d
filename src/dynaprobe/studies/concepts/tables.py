"""The study's result tables, from its scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from dynaprobe.stats.blocks import MIN_BOOTSTRAP_BLOCKS, Blocks
from dynaprobe.stats.intervals import (
    INTERVAL_QUANTILES,
    attach_long_name,
    build_reason_variable,
    draw_bootstrap_weights,
    merge_variables,
)
from dynaprobe.studies.concepts.metrics import CONCEPT_METHODS, average_errors
from dynaprobe.studies.concepts.summaries import SCOPES

INTERVENTIONS = [
    *("oracle", "binary oracle", "flipped", "random"),
    *("lookback blocked", "subwindow blocked", "global blocked"),
]
KINDS = ["level", "spread", "shape", "relation", "calendar"]
# A bootstrap block spans this many window lengths, so that few of its steps are shared with other blocks.
BLOCK_LENGTHS = 2


@dataclass(frozen=True)
class CaseScores:
    """The errors for one station and setting. Those of the zero-shot models cover a sample of the windows."""

    forecaster: xr.Dataset
    baselines: xr.Dataset
    zero_shot: Sequence[xr.Dataset]


def _build_group_mask(labels: xr.DataArray, groups: Sequence[str]) -> xr.DataArray:
    """Return whether each concept's label equals each group, with shape (concept, group)."""
    return labels.reset_coords(drop=True) == xr.DataArray(
        list(groups), {labels.name: list(groups)}, str(labels.name)
    )


def _widen_for_seeds(interval: xr.Dataset, name: str, by_seed: xr.DataArray) -> xr.Dataset:
    """Add Student's interval for the mean over seeds to each side of `interval`, in quadrature.

    There are too few seeds to bootstrap them.
    """
    if (count := by_seed.sizes["seed"]) == 1:
        return interval
    error = by_seed.std("seed", ddof=1).reindex_like(interval, fill_value=0) / np.sqrt(count)
    estimate, half_width = interval[name], stdtrit(count - 1, INTERVAL_QUANTILES[1]) * error.values
    for end, sign in ((f"{name}_low", -1), (f"{name}_high", 1)):
        interval[end].values = (estimate + sign * np.hypot(interval[end] - estimate, half_width)).values
    return interval


def _build_cell(scores: CaseScores, length: int, draws: int, seed: int) -> xr.Dataset:
    forecaster, windows = scores.forecaster, scores.forecaster["window"]
    method_scores = [
        forecaster[["absolute", "squared", "observed"]].sel({"method": CONCEPT_METHODS}),
        scores.baselines,
        *scores.zero_shot,
    ]
    starts = scores.baselines["row"].values - scores.baselines["row"].values[0]
    blocks = Blocks(starts // (BLOCK_LENGTHS * length), starts, length)
    weights = xr.DataArray(
        draw_bootstrap_weights(blocks.labels, draws=draws, seed=seed), {"window": windows}, ("draw", "window")
    )
    sample = scores.zero_shot[0]["window"] if scores.zero_shot else windows

    def average_seeds(values: xr.DataArray) -> xr.DataArray:
        return values.mean("seed") if "seed" in values.dims else values

    def resample_mae(errors: xr.Dataset) -> xr.DataArray:
        return xr.dot(average_seeds(errors["absolute"]), weights) / xr.dot(errors["observed"], weights)

    best_baseline = scores.baselines.isel({"method": scores.baselines["validation_mae"].values.argmin()})
    best_name, best_baseline = best_baseline["method"].item(), best_baseline.drop_vars("method")
    differences = xr.concat(
        [
            resample_mae(errors) - resample_mae(best_baseline.sel(window=errors["window"]))
            for errors in method_scores
        ],
        "method",
    )
    mae, by_seed = xr.concat(list(map(resample_mae, method_scores)), "method"), average_errors(forecaster)
    error_intervals = blocks.summarize_draws("mae", mae, "mean absolute error, mean over seeds")
    error_intervals = _widen_for_seeds(error_intervals, "mae", by_seed).clip(0, keep_attrs=True)
    difference_intervals = blocks.summarize_draws(
        "mae_above_rival", differences, "MAE minus the rival's on the same windows"
    )
    full, concepts_only = (by_seed.sel({"method": name}, drop=True).mean("seed") for name in CONCEPT_METHODS)
    intervened = by_seed.mean("seed").reindex({"method": INTERVENTIONS}).rename(method="intervention")
    auroc = forecaster["auroc"].mean("seed").reset_coords(drop=True)
    of_kind, in_scope = (
        _build_group_mask(forecaster["kind"], KINDS),
        _build_group_mask(forecaster["scope"], SCOPES),
    )
    by_kind = auroc.where(of_kind).mean("concept")
    variables = {
        "rival": (xr.DataArray(best_name), "the baseline with the lowest validation MAE"),
        "rmse": (
            xr.concat(
                [average_seeds(average_errors(errors, "squared") ** 0.5) for errors in method_scores],
                "method",
            ),
            "root mean squared error",
        ),
        "mae_sampled": (
            xr.concat(
                [average_seeds(average_errors(errors.sel(window=sample))) for errors in method_scores],
                "method",
            ),
            "mean absolute error on the windows that the zero-shot models forecast",
        ),
        "zero_shot": (
            mae["method"].isin([zero_shot["method"].item() for zero_shot in scores.zero_shot]),
            "whether the method is a zero-shot model",
        ),
        "mae_by_seed": (
            by_seed.sel({"method": "concepts"}, drop=True),
            "the concept forecaster's MAE, for each seed",
        ),
        "gap": (concepts_only / full - 1, "concepts-only MAE over the full MAE, minus 1"),
        "intervened_mae": (intervened, "MAE with the activations replaced, or a bottleneck blocked"),
        "flip_ratio": (
            intervened.sel(intervention="flipped", drop=True) / full,
            "flipped MAE over the full MAE",
        ),
        "auroc": (by_kind, "mean AUROC of the concepts of this kind"),
        "auroc_by_scope": (auroc.where(of_kind & in_scope).mean("concept"), "the same, in each bottleneck"),
        "anchor": (
            xr.DataArray(forecaster.attrs["anchor"]),
            "the look-back level that is added outside the concepts",
        ),
        "concepts": (of_kind.sum("concept"), "number of concepts of this kind"),
        "windows": (xr.DataArray(len(windows)), "windows scored"),
        "sampled_windows": (xr.DataArray(len(sample)), "windows that the zero-shot models forecast"),
        "origin": (xr.DataArray(forecaster.attrs["origin"]), "where the concepts came from"),
    }
    for name in ("validation_mae", "training_seconds", "epochs"):
        variables[name] = (
            forecaster[name].mean("seed"),
            f"{forecaster[name].attrs['long_name']}, mean over seeds",
        )
    block_count_reason = (
        f"the windows fall in {blocks.count} blocks, and an interval needs {MIN_BOOTSTRAP_BLOCKS}; "
        "use a longer record"
    )
    return merge_variables(
        error_intervals,
        _widen_for_seeds(difference_intervals, "mae_above_rival", by_seed),
        {name: attach_long_name(values, long_name) for name, (values, long_name) in variables.items()},
        build_reason_variable(
            "mae", xr.DataArray(block_count_reason if blocks.count < MIN_BOOTSTRAP_BLOCKS else "")
        ),
        build_reason_variable(
            "intervened_mae", xr.where(intervened.isnull(), "the model has no such bottleneck", "")
        ),
        build_reason_variable(
            "auroc", xr.where(by_kind.isnull(), "no concept of this kind varies in these windows", "")
        ),
    )


def build_main_table(
    scores: Mapping[str, Mapping[str, CaseScores]],
    *,
    lookback: int,
    horizon: int,
    draws: int,
    seed: int,
) -> xr.Dataset:
    """Return the table of `results/concepts.nc`. `scores` is indexed by station and setting."""

    def concatenate(datasets: Mapping[str, xr.Dataset], dim: str) -> xr.Dataset:
        return xr.concat(
            list(datasets.values()), xr.DataArray(list(datasets), dims=dim, name=dim), data_vars="all"
        )

    rows = {
        station: concatenate(
            {
                setting: _build_cell(case_scores, lookback + horizon, draws, seed)
                for setting, case_scores in by_setting.items()
            },
            "setting",
        )
        for station, by_setting in scores.items()
    }
    return concatenate(rows, "station")


def build_ablation_table(runs: Sequence[tuple[str, float]], scores: Sequence[xr.Dataset]) -> xr.Dataset:
    """Return one row for each of `runs`, which are pairs of an ablation and its value."""
    rows = []
    for run_scores in (score.isel(seed=0, drop=True) for score in scores):
        mae, rmse = average_errors(run_scores), average_errors(run_scores, "squared") ** 0.5
        full, concepts_only, flipped = (
            mae.sel({"method": name}, drop=True) for name in (*CONCEPT_METHODS, "flipped")
        )
        variables = {
            "mae": (full, "mean absolute error"),
            "rmse": (rmse.sel({"method": "concepts"}, drop=True), "root mean squared error"),
            "concepts_only_mae": (concepts_only, "mean absolute error without the residual channel"),
            "gap": (concepts_only / full - 1, "concepts-only MAE over the full MAE, minus 1"),
            "flipped_mae": (flipped, "mean absolute error with flipped concepts"),
            "subwindow_concepts": (
                (run_scores["scope"] == "subwindow").sum(),
                "number of sub-window concepts",
            ),
            "training_seconds": (run_scores["training_seconds"], "processor seconds of training"),
        }
        row = xr.Dataset(
            {name: attach_long_name(values, long_name) for name, (values, long_name) in variables.items()}
        )
        intervened = mae.reindex({"method": INTERVENTIONS}).rename(method="intervention")
        rows.append(row.assign(intervened_mae=attach_long_name(intervened, "MAE under an intervention")))
    names, values = zip(*runs, strict=True)
    return xr.concat(rows, "run", data_vars="all").assign_coords(
        ablation=("run", list(names)), value=("run", list(map(float, values)))
    )
