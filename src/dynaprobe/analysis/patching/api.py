"""`patch_activations` and `patch_law`."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from torch import Tensor

from dynaprobe.analysis.law_pairs import LawPairs
from dynaprobe.analysis.patching.batches import AXIS_INDICES, CPU_PATCHING_VALUES, CellAxis, PairBatch
from dynaprobe.analysis.patching.estimators import patch_by_gradient, patch_by_rerunning
from dynaprobe.analysis.patching.maps import MapLayout
from dynaprobe.analysis.patching.resumption import patch_by_resuming
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.core.progress import track_progress
from dynaprobe.laws.catalogue import find_law
from dynaprobe.laws.law import Law
from dynaprobe.models.batching import split_batches
from dynaprobe.models.engines import StageEngine
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.models.inputs import CovariateInput, validate_step_count
from dynaprobe.models.loading import load_model
from dynaprobe.models.model import Model
from dynaprobe.models.passes import PassInputs, PassRunner

type Method = Literal["exact", "gradient", "both"]
type CovariatePair = tuple[CovariateInput, CovariateInput]

VARIABLES_BY_METHOD = {
    "exact": ["recovery"],
    "gradient": ["approximate_recovery"],
    "both": ["recovery", "approximate_recovery"],
}
LONG_NAMES = {
    "recovery": "fraction of the forecast difference that the patch recovers",
    "approximate_recovery": "first-order approximation of recovery",
    "forecast_difference": "root mean square of source minus target forecast, in standardized units",
    "agreement": "Pearson correlation of the approximate and the exact recovery over cells",
    "max_error": "largest absolute error of the approximate recovery",
}
# A smaller forecast difference, in standardized units, is within float32 rounding.
MIN_FORECAST_DIFFERENCE = 1e-5


def patch_activations(
    model: Forecaster | str,
    source: ArrayLike,
    target: ArrayLike,
    horizon: int = 64,
    *,
    by: CellAxis = "token",
    sites: str | Sequence[str] | None = None,
    method: Method = "exact",
    past_covariates: CovariatePair | None = None,
    known_covariates: CovariatePair | None = None,
) -> xr.Dataset:
    """Write the source's activation into the target's pass, one cell at a time, and measure the forecast's change.

    Recovery is Σ (patched − target)·(source − target) / Σ (source − target)², over all pairs and steps, with each
    forecast in its context's standardized units. It is 0 for no effect, and 1 for the source's forecast.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        source: Shape (pair, context). Chronos-2 also takes (pair, variate, context).
        target: The series whose pass is patched, of the same shape.
        horizon: The number of steps to forecast.
        by: A cell is one "token" of a site, or one "head" at all tokens.
        sites: Names in `model.sites`, or globs. The default is each block's output, or each attention for heads.
        method: "exact" runs one pass per cell, "gradient" estimates all cells from one backward pass, and "both"
            also compares them.
        past_covariates: For Chronos-2, the source's and the target's, each as in `predict_quantiles`.
        known_covariates: Likewise.

    Returns:
        `recovery`, `approximate_recovery` or both, by (layer, token) or (layer, head), with NaN where a site has no
        such cell; `forecast_difference`; and for "both", `agreement` and `max_error`. If the two forecasts are equal,
        recovery is NaN and the attribute `reason` says so.
    """
    for name, value, choices in ("by", by, AXIS_INDICES), ("method", method, VARIABLES_BY_METHOD):
        if value not in choices:
            raise build_unknown_name_error(f"value of {name}", value, choices)
    model = resolve_model(model)
    site_names = resolve_patched_sites(model, sites, by)
    past_pair = unpack_covariate_pair(past_covariates, "past_covariates")
    known_pair = unpack_covariate_pair(known_covariates, "known_covariates")
    source_runner, target_runner = (
        PassRunner(model, PassInputs.read(model, series, horizon, past, known), site_names)
        for series, past, known in zip((source, target), past_pair, known_pair, strict=True)
    )
    shapes = [runner.inputs.history.shape for runner in (source_runner, target_runner)]
    if shapes[0] != shapes[1] or source_runner.inputs.target_count != target_runner.inputs.target_count:
        raise DynaprobeError(
            f"source and target must have equal shapes and covariates; got (pair, variate, context) = {shapes[0]} "
            f"and {shapes[1]}. Pass one target for each source."
        )
    result = compute_maps(source_runner, target_runner, by, VARIABLES_BY_METHOD[method])
    if method == "both":
        result["agreement"] = xr.corr(result["recovery"], result["approximate_recovery"])
        result["max_error"] = abs(result["recovery"] - result["approximate_recovery"]).max()
    for key, variable in result.data_vars.items():
        variable.attrs = {"long_name": LONG_NAMES[str(key)]}
    return result.assign_attrs(
        kind="patching",
        model=model.name,
        revision=model.revision,
        by=by,
        method=method,
        pair_count=shapes[0][0],
        horizon=horizon,
        forecast_method="forecast",
    )


def patch_law(
    model: Forecaster | str,
    law: Law | str,
    parameter: str | None = None,
    *,
    pair_count: int = 16,
    state_matched: bool = False,
    step: Literal["small", "middle", "large"] = "middle",
    context: int = 512,
    horizon: int = 64,
    seed: int = 0,
    by: CellAxis = "token",
    sites: str | Sequence[str] | None = None,
    method: Method = "exact",
) -> xr.Dataset:
    """Run `patch_activations` on a law's matched pairs. The source is the series with the higher parameter.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        law: A law or its code.
        parameter: The code of the parameter that differs. It is required for a law with several parameters.
        pair_count: The number of pairs.
        state_matched: Whether both series of a pair have the same state at the last context step.
        step: The size of the parameter's difference, unless the pairs are state-matched.
        context: The context length in steps.
        horizon: The number of steps to forecast.
        seed: The seed of the pairs.
        by: As in `patch_activations`.
        sites: As in `patch_activations`.
        method: As in `patch_activations`.

    Returns:
        The result of `patch_activations`, with the attributes `law`, `parameter`, `pairs`, `step` and `seed`.
    """
    law = find_law(law) if isinstance(law, str) else law
    pairs = LawPairs.generate(
        law,
        parameter,
        pair_count=validate_step_count(pair_count, "pair_count"),
        state_matched=state_matched,
        seed=seed,
        context=context,
        horizon=horizon,
        step=step,
    )
    result = patch_activations(
        model, pairs.context_b, pairs.context_a, horizon, by=by, sites=sites, method=method
    )
    return result.assign_attrs(pairs.attributes, step=step, seed=seed)


def resolve_model(model: Forecaster | str) -> Model:
    """Return the loaded `model`, which must have layers and a forecast."""
    return (model if isinstance(model, Forecaster) else load_model(model)).require_layers().require_forecast()


def resolve_patched_sites(model: Model, sites: str | Sequence[str] | None, by: CellAxis) -> list[str]:
    """Return the names of the sites to patch."""
    if by == "token":
        return model.resolve_sites(sites)
    network_sites = model.engine.network.sites
    if sites is None:
        names = [name for name, site in network_sites.items() if site.dimensions[2:] == ("head", "width")]
    else:
        names = model.resolve_sites(sites)
    if not names:
        raise DynaprobeError(f'{model.name} has no site with attention heads. Use by="token".')
    for name in names:
        if not network_sites[name].head_count:
            raise DynaprobeError(f'Site "{name}" has no heads. Use sites="*attention", or by="token".')
    return names


def unpack_covariate_pair(pair: CovariatePair | None, name: str) -> Sequence[CovariateInput | None]:
    """Return the source's and the target's covariates."""
    if pair is not None and not (isinstance(pair, tuple) and len(pair) == 2):
        raise DynaprobeError(
            f"{name} must be a tuple of two items: the source's and the target's covariates."
        )
    return pair or (None, None)


def compute_numerators(batch: PairBatch, by: CellAxis, variable: str) -> dict[str, Tensor]:
    """Return the batch's numerators of `variable` by site, from the fastest estimator that applies."""
    engine = batch.target.engine
    if variable == "approximate_recovery":
        return patch_by_gradient(batch, AXIS_INDICES[by])
    if isinstance(engine, StageEngine) and not batch.target.scope.interventions:
        return patch_by_resuming(engine, batch)
    return patch_by_rerunning(batch, AXIS_INDICES[by])


def compute_maps(
    source: PassRunner, target: PassRunner, by: CellAxis, variables: Sequence[str]
) -> xr.Dataset:
    """Return the maps `variables`. Only sums over pairs are retained, so memory does not grow with their number."""
    model, pair_count = target.model, target.scope.series_count
    totals: dict[str, dict[str, Tensor]] = {variable: {} for variable in variables}
    values_per_pair, denominator = max(len(model.layers), len(target.sites)) * target.values_per_series, 0.0
    batches = split_batches(pair_count, values_per_pair, model.device, CPU_PATCHING_VALUES)
    for rows in track_progress(batches, "patching"):
        batch = PairBatch.run(source, target, rows)
        denominator += batch.squared_difference
        for variable, sums in totals.items():
            for site, numerators in compute_numerators(batch, by, variable).items():
                sums[site] = numerators + sums.get(site, 0)
    layout = MapLayout.from_labels(
        {
            site: target.label_tokens(site, activation)
            if by == "token"
            else {str(by): np.arange(activation.shape[2])}
            for site, activation in batch.source_activations.items()
        }
    )
    difference = np.sqrt(denominator / (pair_count * target.inputs.target_count * target.inputs.horizon))
    result = xr.Dataset({"forecast_difference": difference})
    if difference < MIN_FORECAST_DIFFERENCE:
        denominator = np.nan
        result.attrs["reason"] = (
            "the standardized forecasts of source and target are equal, so recovery is 0/0"
        )
    for variable, sums in totals.items():
        result[variable] = layout.build_map(
            {site: numerators.cpu().numpy() / denominator for site, numerators in sums.items()}, by
        )
    return result
