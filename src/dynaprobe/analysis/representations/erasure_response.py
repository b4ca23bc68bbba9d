"""The causal test of a representation: how much of the response to a parameter does its erasure remove?"""

from collections.abc import Sequence

import numpy as np
import torch
import xarray as xr

from dynaprobe.analysis.law_pairs import LawPairs
from dynaprobe.analysis.patching.retained_pass import forecast_under_each
from dynaprobe.analysis.representations.erasers import Eraser, fit_site_erasers
from dynaprobe.analysis.representations.features import extract_pooled_features
from dynaprobe.analysis.representations.probes import fit_regression
from dynaprobe.analysis.representations.targets import read_split, select_parameter
from dynaprobe.analysis.response import gains
from dynaprobe.core.arrays import Array
from dynaprobe.models.model import Model
from dynaprobe.stats.intervals import (
    attach_long_name,
    build_reason_variable,
    draw_bootstrap_weights,
    merge_variables,
    summarize_draws,
)
from dynaprobe.stats.splits import Splits
from dynaprobe.stats.weighted import compute_correlation

NO_RESPONSE_REASON = "the forecast does not respond to the parameter even without erasure"
CONTROL_NAMES = {
    "_equal_rank": "random erasure of the same rank",
    "_equal_variance": "random erasure of the same variance",
}


def score_erasures(
    model: Model,
    dataset: xr.Dataset,
    pairs: LawPairs,
    sites: Sequence[str],
    *,
    random_count: int,
    draws: int,
    seed: int,
) -> xr.Dataset:
    """Return the response to one parameter under each site's eraser, and under two kinds of random eraser.

    Args:
        model: The model.
        dataset: The law's probe series. The erasers are fitted on the training split, and checked on the others.
        pairs: The pairs whose forecast change is measured. Their parameter is the one that is erased.
        sites: The sites to erase, one at a time.
        random_count: The number of random erasers per site and control, whose forecast changes are averaged.
        draws: The number of bootstrap samples.
        seed: The seed of the bootstrap and of the random erasers.
    """
    dataset, coordinates = select_parameter(dataset, pairs.parameter), {"layer": list(sites)}
    fits = fit_site_erasers(model, *read_split(dataset, "train"), [pairs.parameter], sites, pairs.horizon)
    erasers, removed_variances = [], []
    for fit in fits.values():
        equal_rank, equal_variance = fit.draw_controls(random_count, seed)
        erasers += [fit.eraser, *equal_rank, *equal_variance]
        removed_variances.append(
            [fit.compute_removed_variance(eraser) for eraser in (fit.eraser, *equal_rank)]
        )
    intact_change = pairs.compute_change(model.forecast(pairs.contexts, pairs.horizon))
    changes = pairs.compute_change(forecast_under_each(model, pairs.contexts, pairs.horizon, erasers))
    groups = np.split(changes.reshape(len(sites), -1, *intact_change.shape), [1, 1 + random_count], axis=1)
    weights = draw_bootstrap_weights(pairs.pair_count, draws=draws, seed=seed)

    def label_draws(values: Array) -> xr.DataArray:
        return xr.DataArray(values, coordinates, ("layer", "draw"))

    loss, *control_losses = (
        label_draws(1 - gains.compute_pooled_gain(group.mean(1), intact_change, weights)) for group in groups
    )
    gain, *control_gains = (label_draws(pairs.compute_gain(group.mean(1), weights)) for group in groups)
    intact_gain = xr.DataArray(pairs.compute_gain(intact_change, weights), dims="draw")
    summaries = [
        summarize_draws("response_loss", loss, "fraction of the response that is lost by erasure"),
        build_reason_variable("response_loss", xr.where(loss[:, 0].isnull(), NO_RESPONSE_REASON, "")),
        summarize_draws("gain", intact_gain, "pooled gain without erasure"),
        build_reason_variable("gain", xr.DataArray(pairs.gain_reason)),
        summarize_draws("gain_erased", gain, "pooled gain after erasure"),
    ]
    for (suffix, name), control_loss, control_gain in zip(
        CONTROL_NAMES.items(), control_losses, control_gains, strict=True
    ):
        summaries += [
            summarize_draws(
                f"response_loss{suffix}", control_loss, f"fraction of the response lost by {name}"
            ),
            summarize_draws(
                f"excess_loss{suffix}", loss - control_loss, f"loss by erasure minus loss by {name}"
            ),
            summarize_draws(f"gain{suffix}", control_gain, f"pooled gain after {name}"),
        ]
    variances = xr.DataArray(removed_variances, coordinates, ("layer", "eraser"))
    variance_name = "fraction of the site's variance removed by"
    remaining_r = _probe_after_erasure(
        model, [fit.eraser for fit in fits.values()], dataset, pairs.horizon, draws, seed
    )
    return merge_variables(
        *summaries,
        summarize_draws(
            "probe_r_erased", label_draws(remaining_r), "correlation of a new probe after erasure"
        ),
        {
            "removed_variance": attach_long_name(variances[:, 0], f"{variance_name} erasure"),
            "removed_variance_equal_rank": attach_long_name(
                variances[:, 1:].mean("eraser"), f"{variance_name} {CONTROL_NAMES['_equal_rank']}"
            ),
        },
    ).assign_attrs(pairs.attributes, kind="erasure", random_count=random_count, forecast_method="forecast")


def _probe_after_erasure(
    model: Model, erasers: Sequence[Eraser], dataset: xr.Dataset, horizon: int, draws: int, seed: int
) -> Array:
    """Return the test correlation, (eraser, draw), of probes on the series that `erasers` were not fitted on."""
    held_out = dataset.isel(series=dataset["split"].values != "train")
    values, count = held_out["value"].values, held_out.sizes["series"]
    splits = Splits(*np.split(np.arange(count), [count // 2, 3 * count // 4]))
    features = extract_pooled_features(
        model, held_out["context"].values, horizon, [item.site for item in erasers]
    )
    predictions = []
    for eraser in erasers:
        # An eraser is affine, so it commutes with the mean over tokens.
        erased = eraser(torch.tensor(features[eraser.site])).numpy()
        predictions.append(fit_regression(erased, values, splits)(erased[splits.test])[:, 0])
    weights = draw_bootstrap_weights(len(splits.test), draws=draws, seed=seed)
    return compute_correlation(np.array(predictions), values[splits.test, 0], weights)
