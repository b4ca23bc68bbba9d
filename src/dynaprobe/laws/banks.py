"""Datasets of series from one law, which the API calls banks: independent series for probes, and matched pairs."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.core.store import build_dataset
from dynaprobe.laws.law import OBSERVATION_DRAWS, STEP_NAMES, Draws, Law
from dynaprobe.laws.recursive import RecursiveLaw
from dynaprobe.laws.sampling import LawSample, StreamLabel, draw_future_shocks, draw_sample

PAIR_DATASET_NAMES = ("pairs", "geometry")
# Series are generated in batches, so that the working memory does not grow with the dataset.
SERIES_BATCH_SIZE = 256

RESPONSE_DIMS = ("parameter", "step", "series", "horizon")


def probe_bank(
    law: Law, sizes: Mapping[str, int], *, seed: int, context: int, horizon: int, include_future: bool = False
) -> xr.Dataset:
    """Return independent series in which every parameter varies over its entire range.

    Args:
        law: The law to draw from.
        sizes: The number of series in each split, by split name.
        seed: The seed of the random streams.
        context: The context length in steps.
        horizon: The horizon in steps. It affects the random draws, even if no future is stored.
        include_future: Whether to add `future` (series, horizon), the observed continuation.

    Returns:
        A dataset with `context` (series, time), `value` (series, parameter), `nuisance` (series, draw) and `split`.
    """
    law.check_lengths(context, horizon)
    labels = _build_stream_labels("probe", sizes)
    series, draws = np.empty((len(labels), context + horizon)), []
    for rows in iterate_batches(len(labels)):
        sample = draw_sample(law, labels[rows], seed=seed, context=context, horizon=horizon)
        series[rows] = sample.observe()
        draws.append(sample.draws)
    dataset = _assemble_dataset(law, labels, series[:, :context], _concatenate_draws(draws))
    if include_future:
        dataset["future"] = ("series", "horizon"), series[:, context:], {"long_name": "future"}
    return dataset


def pair_bank(
    law: Law,
    bank: str,
    sizes: Mapping[str, int],
    *,
    seed: int,
    context: int,
    horizon: int,
    steps: Sequence[str] = STEP_NAMES,
    futures: int = 64,
) -> xr.Dataset:
    """Return series A and, for each parameter and step size, the series B in which only that parameter is higher.

    Args:
        law: The law to draw from.
        bank: "pairs" or "geometry". The two names give independent series.
        sizes: The number of series in each split, by split name.
        seed: The seed of the random streams.
        context: The context length in steps.
        horizon: The horizon in steps.
        steps: The step sizes, among "small", "middle" and "large".
        futures: The number of redrawn futures that `gain_weights` averages over, if the response depends on them.

    Returns:
        A dataset with the variables of `probe_bank`, `future` (series, horizon), `context_b` (parameter, step, series,
        time), `reference` (parameter, step, series, horizon), `delta` (parameter, step) and `season` (series,).
    """
    law.check_lengths(context, horizon)
    _check_pair_request(bank, steps, futures)
    labels = _build_stream_labels(bank, sizes)
    all_steps = [law.compute_step_sizes(parameter, context) for parameter in law.parameters]
    # The headroom is for the largest step even if it is not requested, so that A does not depend on `steps`.
    headroom = np.array([max(step_sizes.values()) for step_sizes in all_steps])
    delta = np.array([[step_sizes[name] for name in steps] for step_sizes in all_steps])
    recursion = law if isinstance(law, RecursiveLaw) and law.response_depends_on_future and futures else None

    series_a, context_b = (
        np.empty((len(labels), context + horizon)),
        np.empty((*delta.shape, len(labels), context)),
    )
    reference, gain_weights = (np.empty((*delta.shape, len(labels), horizon)) for _ in range(2))
    draws = []
    for rows in iterate_batches(len(labels)):
        a = draw_sample(law, labels[rows], seed=seed, context=context, horizon=horizon, headroom=headroom)
        series_a[rows] = a.observe()
        draws.append(a.draws)
        for (p, s), size in np.ndenumerate(delta):
            series_b = a.with_increased_parameter(law.codes[p], size).observe()
            context_b[p, s, rows] = series_b[:, :context]
            reference[p, s, rows] = series_b[:, context:] - series_a[rows, context:]
        if recursion is not None:
            shocks = draw_future_shocks(recursion, labels[rows], seed=seed, futures=futures, horizon=horizon)
            gain_weights[:, :, rows] = _compute_gain_weights(recursion, a, delta, shocks)

    joined = _concatenate_draws(draws)
    variables = {
        "future": (("series", "horizon"), series_a[:, context:], "future of series A"),
        "context_b": (("parameter", "step", "series", "time"), context_b, "context of series B"),
        "reference": (RESPONSE_DIMS, reference, "reference response: B's future minus A's"),
        "delta": (("parameter", "step"), delta, "rise of the parameter from A to B"),
        "season": (
            ("series",),
            _compute_seasons(law, joined, context),
            "seasonal period in steps, 1 if none",
        ),
    }
    if recursion is not None:
        long_name = "weights whose inner product with a forecast change is its mean gain over redrawn futures"
        variables["gain_weights"] = (RESPONSE_DIMS, gain_weights, long_name)
    pairs = build_dataset(variables, {"step": ("step", np.array(steps), "size of the step")})
    return _assemble_dataset(law, labels, series_a[:, :context], joined).assign(pairs)


def generate_law_dataset(
    law: Law,
    name: str,
    *,
    seed: int,
    context: int,
    horizon: int,
    step: str = "middle",
    futures: int = 0,
    **sizes: int,
) -> xr.Dataset:
    """Return one dataset of the dynamics study, from the settings of its section.

    Args:
        law: The law to draw from.
        name: "probe", "pairs", "geometry" or "discovery". The last is the discovery split of "geometry" alone, so
            that its cached Jacobians do not depend on the sizes of the other splits.
        seed: The seed of the random streams.
        context: The context length in steps.
        horizon: The horizon in steps.
        step: The step size of "geometry" and "discovery".
        futures: The number of redrawn futures of "pairs".
        sizes: The number of series by split name. For "pairs", `count`, or `noisy_count` if the response is noisy.
    """
    if name == "probe":
        return probe_bank(law, sizes, seed=seed, context=context, horizon=horizon)
    if name == "pairs":
        sizes = {"test": sizes["noisy_count" if law.noisy_response else "count"]}
        return pair_bank(law, name, sizes, seed=seed, context=context, horizon=horizon, futures=futures)
    return pair_bank(
        law, "geometry", sizes, seed=seed, context=context, horizon=horizon, steps=[step], futures=0
    )


def get_dataset_draws(dataset: xr.Dataset) -> Draws:
    """Return the parameters and nuisance draws of each series, (series,), by name. For pairs, they are those of A."""
    names = [*dataset["parameter"].values, *dataset["draw"].values]
    columns = [*dataset["value"].values.T, *dataset["nuisance"].values.T]
    return {str(name): column for name, column in zip(names, columns, strict=True)}


def iterate_batches(count: int, size: int = SERIES_BATCH_SIZE) -> Iterator[slice]:
    """Yield slices that divide `count` rows into batches of `size`."""
    return (slice(start, start + size) for start in range(0, count, size))


def _compute_gain_weights(law: RecursiveLaw, a: LawSample, delta: Array, future_shocks: Array) -> Array:
    """Return the mean of C(r_k)/‖C(r_k)‖² over futures k, where C centers. Observation noise cancels in r_k."""
    futures_a = law.redraw_futures(a.draws, a.shocks, future_shocks, a.context)
    weights = np.empty((*delta.shape, len(futures_a), futures_a.shape[-1]))
    for (p, s), size in np.ndenumerate(delta):
        b = a.with_increased_parameter(law.codes[p], size)
        r = law.redraw_futures(b.draws, b.shocks, future_shocks, b.context) - futures_a
        r = a.draws["scale"][:, None, None] * (r - r.mean(-1, keepdims=True))
        weights[p, s] = (r / np.vecdot(r, r)[..., None]).mean(1)
    return weights


def _compute_seasons(law: Law, draws: Draws, context: int) -> Array:
    period = (
        1 / draws[law.season] if isinstance(law.season, str) else np.full(len(draws["scale"]), law.season)
    )
    period = np.rint(np.abs(period))
    # A season that never repeats within the context gives no MASE scale.
    return np.where((period >= 1) & (period < context), period, 1).astype(np.int64)


def _assemble_dataset(law: Law, labels: Sequence[StreamLabel], contexts: Array, draws: Draws) -> xr.Dataset:
    nuisance = [*OBSERVATION_DRAWS, *law.nuisance]
    values, nuisances = (np.column_stack([draws[name] for name in names]) for names in (law.codes, nuisance))
    return build_dataset(
        {
            "context": (("series", "time"), np.ascontiguousarray(contexts), "context"),
            "value": (("series", "parameter"), values, "true value of the parameter"),
            "nuisance": (("series", "draw"), nuisances, "draws other than the parameters"),
        },
        coords={
            "split": (("series",), np.array([split for _, split, _ in labels]), "split"),
            "parameter": (("parameter",), np.array(law.codes), "parameter code"),
            "parameter_name": (("parameter",), np.array([p.name for p in law.parameters]), "parameter"),
            "draw": (("draw",), np.array(nuisance), "name of the nuisance draw"),
        },
        attrs={"law": law.code, "law_name": law.name},
    )


def _concatenate_draws(batches: Sequence[Draws]) -> Draws:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _build_stream_labels(dataset_name: str, sizes: Mapping[str, int]) -> list[StreamLabel]:
    if not sizes or min(sizes.values()) < 1:
        raise DynaprobeError(
            f"The {dataset_name} dataset has the sizes {dict(sizes)}. Give each split at least one series."
        )
    return [(dataset_name, split, index) for split, size in sizes.items() for index in range(size)]


def _check_pair_request(dataset_name: str, steps: Sequence[str], futures: int) -> None:
    if dataset_name not in PAIR_DATASET_NAMES:
        raise build_unknown_name_error("dataset of pairs", dataset_name, PAIR_DATASET_NAMES)
    for step in steps:
        if step not in STEP_NAMES:
            raise build_unknown_name_error("step", step, STEP_NAMES)
    if not steps or len(set(steps)) < len(steps):
        raise DynaprobeError(f"The steps are {list(steps)}. Name some of {', '.join(STEP_NAMES)}, once each.")
    if futures < 0:
        raise DynaprobeError(f"The number of redrawn futures is {futures}. Give 0 for none, or more.")
