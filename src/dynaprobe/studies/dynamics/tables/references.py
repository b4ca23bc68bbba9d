"""The table of the conditional reference's scores, which do not depend on a model."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynaprobe.analysis.response.normalized import score_reference
from dynaprobe.stats.intervals import (
    build_reason_variable,
    draw_bootstrap_weights,
    merge_variables,
    summarize_draws,
)
from dynaprobe.stats.weighted import compute_correlation

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


R_STAR = "test correlation of the posterior mean, r*"
UNINFORMATIVE = "the context says nothing about the parameter"


def build_references_table(results: Results, *, draws: int, seed: int) -> xr.Dataset:
    files = {
        ("probe", *cell): _bootstrap_r_star(reference, draws, seed)
        for cell, reference in results.select_results("probe_reference").items()
    }
    for cell, reference in results.select_results("pair_reference").items():
        files["pairs", *cell] = score_reference(
            results.files["pairs", *cell], reference, draws=draws, seed=seed
        )
    scores, dims = replace(results, files=files), ("parameter",)
    return scores.assemble_table(
        scores.collect_measure("r_star", "probe", "r_star", R_STAR, dims),
        scores.collect_measure(
            "u_star", "pairs", "u_star", "conditional reference's mean pair gain, U*", (*dims, "step")
        ),
        scores.collect_measure("state_only", "pairs", "state_only", "state-only forecaster's response", dims),
    )


def _bootstrap_r_star(reference: xr.Dataset, draws: int, seed: int) -> xr.Dataset:
    mean, targets = (
        reference[name].transpose("parameter", "series").values for name in ("posterior_mean", "value")
    )
    by_draw = compute_correlation(
        mean, targets, draw_bootstrap_weights(targets.shape[1], draws=draws, seed=seed)
    )
    defined = np.isfinite(reference["r_star"])
    r_star = xr.DataArray(by_draw, dims=("parameter", "draw")).where(defined)
    return merge_variables(
        summarize_draws("r_star", r_star, R_STAR),
        build_reason_variable("r_star", xr.where(defined, "", UNINFORMATIVE)),
    )
