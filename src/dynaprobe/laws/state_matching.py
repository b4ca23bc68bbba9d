"""State-matched pairs: series B has a higher parameter than series A, but the same state at the last context step."""

from dataclasses import replace

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.core.store import build_dataset
from dynaprobe.laws.banks import iterate_batches
from dynaprobe.laws.law import Law, NoReference
from dynaprobe.laws.parameter import Parameter
from dynaprobe.laws.reference import observe_with_draws, standardize_contexts
from dynaprobe.laws.sampling import LawSample, draw_sample

# With equal states, only the horizon separates the futures, so the steps are larger than those of matched pairs.
STEP_FRACTION = 0.4
STEP_CYCLES_OVER_HORIZON = 1 / 8
NO_STATE_REASON = (
    "the law does not define state-matched pairs for this parameter; a DeterministicLaw takes matched_draws"
)
NO_REFERENCE_REASON = "the law has no conditional reference for this parameter"


def generate_state_matched_pairs(
    law: Law, *, seed: int, context: int, horizon: int, count: int = 256, matched_count: int | None = None
) -> xr.Dataset:
    """Return state-matched pairs for each parameter of `law`, with the conditional reference's forecast change.

    Args:
        law: The law to draw from.
        seed: The seed of the random streams.
        context: The context length in steps.
        horizon: The horizon in steps.
        count: The number of pairs.
        matched_count: Replaces `count`, unless it is None.

    Returns:
        A dataset with `context` (series, time), `context_b` (parameter, series, time), `oracle_change` (parameter,
        series, horizon), `scale` (series,), `delta` (parameter,) and `reason` (parameter,). A parameter without
        such pairs has NaN values and a `reason` that is not empty.
    """
    law.check_lengths(context, horizon)
    labels = [("state-matched", "test", index) for index in range(matched_count or count)]
    delta = np.array([_compute_step_size(law, parameter, context, horizon) for parameter in law.parameters])
    context_a, scale = np.empty((len(labels), context)), np.empty(len(labels))
    context_b, change = (np.full((len(delta), len(labels), length), np.nan) for length in (context, horizon))
    reasons = [""] * len(delta)
    for rows in iterate_batches(len(labels)):
        a = draw_sample(law, labels[rows], seed=seed, context=context, horizon=horizon, headroom=delta)
        context_a[rows], scale[rows] = a.observe()[:, :context], a.draws["scale"]
        for p, code in enumerate(law.codes):
            try:
                if pair := _match_pair(a, context_a[rows], code, delta[p], horizon):
                    context_b[p, rows], change[p, rows] = pair
                else:
                    reasons[p] = NO_STATE_REASON
            except NoReference:
                reasons[p] = NO_REFERENCE_REASON
    return build_dataset(
        {
            "context": (("series", "time"), context_a, "context of series A"),
            "context_b": (("parameter", "series", "time"), context_b, "context of series B"),
            "oracle_change": (
                ("parameter", "series", "horizon"),
                change,
                "change of the observer's forecast",
            ),
            "scale": ("series", scale, "scale of series A"),
            "delta": ("parameter", delta, "increase of the parameter from A to B"),
            "reason": (
                "parameter",
                np.array(reasons),
                "why there are no state-matched pairs; empty if there are",
            ),
        },
        coords={
            "parameter": ("parameter", np.array(law.codes), "parameter code"),
            "parameter_name": ("parameter", np.array([p.name for p in law.parameters]), "parameter"),
        },
        attrs={"law": law.code, "law_name": law.name},
    )


def _compute_step_size(law: Law, parameter: Parameter, context: int, horizon: int) -> float:
    step = STEP_FRACTION * parameter.width
    sets_phase = parameter.is_frequency and law.get_cycles_per_unit(parameter, context) > 0
    return min(step, STEP_CYCLES_OVER_HORIZON / horizon) if sets_phase else step


def _match_pair(
    a: LawSample, context_a: Array, code: str, delta: float, horizon: int
) -> tuple[Array, Array] | None:
    """Return B's context and the change of the observer's forecast, or None if the law cannot match the state."""
    b = a.with_increased_parameter(code, delta)
    histories = standardize_contexts(np.stack([context_a, b.observe()[:, : a.context]]), a.draws)
    match = a.law.match_state(code, a.draws, b.draws, histories)
    if match is None:
        return None
    b = replace(b, draws={**b.draws, **match.draws})
    context_b = b.observe()[:, : a.context] + b.draws["scale"][:, None] * match.correction
    forecast_a, forecast_b = (
        observe_with_draws(a.law, sample.draws, code, contexts[None], horizon).forecast[0, 0]
        for sample, contexts in ((a, context_a), (b, context_b))
    )
    return context_b, forecast_b - forecast_a
