"""The conditional reference: a Bayesian observer that knows the law, and all draws but one parameter and the noise."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.core.store import build_dataset
from dynaprobe.laws.banks import RESPONSE_DIMS, get_dataset_draws, iterate_batches
from dynaprobe.laws.law import Draws, Explanation, Law, NoReference
from dynaprobe.laws.parameter import Parameter
from dynaprobe.laws.posterior import Posterior, integrate_posterior

# With 17 nodes per panel, the initial grid of a frequency has a mean spacing of 1/(8L).
CYCLES_PER_PANEL = 2
POSTERIOR_BATCH_SIZE = 64


def compute_dataset_reference(law: Law, name: str, dataset: xr.Dataset) -> xr.Dataset:
    """Return the reference for `dataset`, which `generate_law_dataset` created as "probe", "pairs" or "geometry"."""
    if name == "probe":
        return probe_reference(law, dataset)
    if name == "pairs":
        return pair_reference(law, dataset, split="test", noise_factors=(1.0, 0.5, 2.0))
    return pair_reference(law, dataset, split="evaluation")


def probe_reference(law: Law, bank: xr.Dataset) -> xr.Dataset:
    """Return `value` and `posterior_mean` (series, parameter), and their correlation `r_star` (parameter,).

    The last two are NaN for a parameter without a tractable likelihood.

    Args:
        law: The law that `bank` was drawn from.
        bank: The result of `probe_bank`. Only its test split is used.
    """
    test = _select_split(bank, "test")
    contexts = test["context"].values[None]
    means = np.full(test["value"].shape, np.nan)
    for p, code in enumerate(law.codes):
        with suppress(NoReference):
            means[:, p] = observe(law, test, code, contexts, horizon=1).mean[0, 0]
    r_star = np.array(
        [_compute_correlation(*columns) for columns in zip(means.T, test["value"].values.T, strict=True)]
    )
    variables = {
        "posterior_mean": (("series", "parameter"), means, "posterior mean of the parameter"),
        "r_star": ("parameter", r_star, "correlation of the posterior mean with the parameter"),
    }
    return test[["value"]].assign(build_dataset(variables))


def pair_reference(
    law: Law, bank: xr.Dataset, *, split: str, noise_factors: Sequence[float] = (1.0,)
) -> xr.Dataset:
    """Return how the observer's forecast y* and the state-only forecast change from A to B.

    Args:
        law: The law that `bank` was drawn from.
        bank: The result of `pair_bank`.
        split: The name of the split to use.
        noise_factors: Factors on the noise level that the observer assumes.

    Returns:
        A dataset with `oracle_forecast` (parameter, series, horizon), `oracle_change` (noise_factor, parameter, step,
        series, horizon), `state_only_change` (parameter, step, series, horizon) and `state_only_reason`.
        The first two are NaN for a parameter without a tractable likelihood.
    """
    if "context_b" not in bank:
        raise DynaprobeError(f"This dataset of law {law.code} holds no pairs. Create one with pair_bank.")
    pairs = _select_split(bank, split)
    factors = list(dict.fromkeys([1.0, *noise_factors]))
    requested = [factors.index(factor) for factor in noise_factors]
    shape = pairs["reference"].transpose(*RESPONSE_DIMS).shape
    change, forecast, state_only = (
        np.full((len(requested), *shape), np.nan),
        np.full((shape[0], *shape[2:]), np.nan),
        np.empty(shape),
    )
    for p, code in enumerate(law.codes):
        contexts = np.concatenate([pairs["context"].values[None], pairs["context_b"].values[p]])
        with suppress(NoReference):
            y = observe(law, pairs, code, contexts, horizon=shape[-1], noise_factors=factors).forecast
            forecast[p], change[:, p] = y[0, 0], y[requested, 1:] - y[requested, :1]
        state_only[p] = _compute_state_only_change(law, pairs, code, contexts)

    no_state_reason = (
        f"Law {law.code} does not say what its state is. A DeterministicLaw takes a state_only function."
    )
    reasons = np.where(np.isnan(state_only).any((1, 2, 3)), no_state_reason, "")
    variables = {
        "oracle_change": (("noise_factor", *RESPONSE_DIMS), change, "change of the observer's forecast"),
        "oracle_forecast": (("parameter", "series", "horizon"), forecast, "the observer's forecast for A"),
        "state_only_change": (RESPONSE_DIMS, state_only, "change of the state-only forecast"),
        "state_only_reason": (
            ("parameter",),
            reasons,
            "why there is no state-only forecast; empty if there is",
        ),
    }
    coords = {name: pairs[name].variable for name in ("parameter", "parameter_name", "step", "split")}
    noise = (
        "noise_factor",
        np.array(noise_factors, dtype=float),
        "factor on the noise that the observer assumes",
    )
    return build_dataset(variables, coords | {"noise_factor": noise}, pairs.attrs)


def oracle_forecast(law: Law, bank: xr.Dataset, parameter: str, contexts: Array, *, horizon: int) -> Array:
    """Return y*, shape (series, horizon), for `contexts` of shape (series, time). See `observe` for the arguments."""
    return observe(law, bank, parameter, np.asarray(contexts)[None], horizon=horizon).forecast[0, 0]


def observe(
    law: Law,
    bank: xr.Dataset,
    parameter: str,
    contexts: Array,
    *,
    horizon: int,
    noise_factors: Sequence[float] = (1.0,),
) -> Posterior:
    """Return the posterior of one parameter, with the forecast y* in the series' units.

    Args:
        law: The law that `bank` was drawn from.
        bank: The dataset that supplies all other draws of each series.
        parameter: The code of the unknown parameter.
        contexts: Shape (history, series, time): one or more contexts for each series of `bank`.
        horizon: The number of steps to forecast.
        noise_factors: Factors on the noise level that the observer assumes.
    """
    _check_request(law, bank, parameter, contexts, noise_factors)
    return observe_with_draws(law, get_dataset_draws(bank), parameter, contexts, horizon, noise_factors)


def observe_with_draws(
    law: Law,
    draws: Draws,
    parameter: str,
    contexts: Array,
    horizon: int,
    noise_factors: Sequence[float] = (1.0,),
) -> Posterior:
    """Like `observe`, with the known `draws`, each of shape (series,), in place of a dataset."""
    unknown, factors = law.parameters[law.codes.index(parameter)], np.array(noise_factors, dtype=float)
    batches = []
    for rows in iterate_batches(contexts.shape[1], POSTERIOR_BATCH_SIZE):
        known_draws = _select_draws(draws, rows)
        posterior = _compute_posterior(
            law, unknown, known_draws, standardize_contexts(contexts[:, rows], known_draws), factors, horizon
        )
        forecast = known_draws["offset"][:, None] + known_draws["scale"][:, None] * posterior.forecast
        batches.append(posterior._replace(forecast=forecast))
    return Posterior(*(np.concatenate(arrays, axis=2) for arrays in zip(*batches, strict=True)))


def _compute_posterior(
    law: Law, unknown: Parameter, known: Draws, histories: Array, factors: Array, horizon: int
) -> Posterior:
    def explain(series: Array, candidates: Array) -> Explanation:
        draws = {name: values[series, None] for name, values in known.items()} | {unknown.code: candidates}
        return law.explain(draws, histories[:, series], factors, horizon)

    _, count, context = histories.shape
    panels = max(1, math.ceil(unknown.width * law.get_cycles_per_unit(unknown, context) / CYCLES_PER_PANEL))
    try:
        return integrate_posterior(explain, count, unknown.low, unknown.high, panels)
    except DynaprobeError as error:
        error_type = NoReference if isinstance(error, NoReference) else DynaprobeError
        raise error_type(f"Law {law.code} has no reference for {unknown.code}. {error}") from error


def _compute_state_only_change(law: Law, pairs: xr.Dataset, code: str, contexts: Array) -> Array:
    """Return q, (step, series, horizon), from the contexts of A and of each step's B. It is NaN if undefined."""
    draws, change = get_dataset_draws(pairs), np.empty(pairs["reference"].shape[1:])
    for s, delta in enumerate(pairs["delta"].sel(parameter=code).values):
        for rows in iterate_batches(pairs.sizes["series"]):
            a = _select_draws(draws, rows)
            histories = standardize_contexts(contexts[[0, s + 1], rows], a)
            q = law.compute_state_only_change(
                code, a, {**a, code: a[code] + delta}, histories, change.shape[-1]
            )
            if q is None:
                return np.full_like(change, np.nan)
            change[s, rows] = a["scale"][:, None] * q
    return change


def _select_draws(draws: Draws, rows: slice) -> Draws:
    return {name: values[rows] for name, values in draws.items()}


def standardize_contexts(contexts: Array, draws: Draws) -> Array:
    """Return s + σ·ε for `contexts` of shape (..., series, time)."""
    return (contexts - draws["offset"][:, None]) / draws["scale"][:, None]


def _compute_correlation(estimate: Array, actual: Array) -> float:
    """Return Pearson's r, or NaN if `estimate` is constant, as for one series or a parameter without effect."""
    is_informative = estimate.std() > 1e-9 * actual.std()
    return float(np.corrcoef(estimate, actual)[0, 1]) if is_informative else math.nan


def _select_split(dataset: xr.Dataset, split: str) -> xr.Dataset:
    rows = np.flatnonzero(dataset["split"].values == split)
    if not len(rows):
        raise build_unknown_name_error("split", split, map(str, np.unique(dataset["split"].values)))
    return dataset.isel(series=rows).compute()


def _check_request(
    law: Law, dataset: xr.Dataset, parameter: str, contexts: Array, factors: Sequence[float]
) -> None:
    if dataset.attrs.get("law", law.code) != law.code or list(dataset["parameter"].values) != law.codes:
        raise DynaprobeError(
            f"The dataset, with the parameters {', '.join(dataset['parameter'].values)}, was not drawn from law "
            f"{law.code}. Pass the law that generated it."
        )
    if parameter not in law.codes:
        raise build_unknown_name_error(f"parameter of law {law.code}", parameter, law.codes)
    for law_parameter, values in zip(law.parameters, dataset["value"].values.T, strict=True):
        if values.min() < law_parameter.low or values.max() > law_parameter.high:
            raise DynaprobeError(
                f"The dataset has values of {law_parameter.code} outside the law's range, "
                f"[{law_parameter.low:g}, {law_parameter.high:g}]. "
                "Pass the law with the ranges that generated the dataset."
            )
    if contexts.shape[1:] != dataset["context"].shape or not np.isfinite(contexts).all():
        raise DynaprobeError(
            f"The contexts have the shape {contexts.shape[1:]} and {(~np.isfinite(contexts)).sum()} missing "
            f"values. Give one finite context for each series of the dataset: {dataset['context'].shape}."
        )
    if not all(0 < factor < math.inf for factor in factors):
        raise DynaprobeError(
            f"The noise factors are {list(factors)}. Give positive numbers, such as 0.5 and 2."
        )
