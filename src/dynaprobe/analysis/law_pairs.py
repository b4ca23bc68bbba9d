"""The pairs of a law's series that differ in one parameter, either matched or state-matched."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dynaprobe.analysis.response import gains
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.banks import pair_bank
from dynaprobe.laws.law import Law
from dynaprobe.laws.parameter import resolve_parameter
from dynaprobe.laws.state_matching import generate_state_matched_pairs


@dataclass(frozen=True, repr=False)
class LawPairs:
    """Series A, and the series B in which one parameter is higher by `delta`.

    Attributes:
        law: The law's code.
        parameter: The parameter's code.
        state_matched: Whether A and B have the same state at the last context step.
        delta: The parameter's increase.
        context_a: Shape (pair, context), like `context_b`.
        reference: The forecast change that has a gain of 1, shape (pair, horizon).
        scale: The divisor of each pair's changes, shape (pair, 1).
    """

    law: str
    parameter: str
    state_matched: bool
    delta: float
    context_a: Array
    context_b: Array
    reference: Array
    scale: Array

    @classmethod
    def generate(
        cls,
        law: Law,
        parameter: str | None,
        *,
        pair_count: int,
        state_matched: bool,
        seed: int,
        context: int,
        horizon: int,
        step: str = "middle",
    ) -> Self:
        """Return the first `pair_count` of the pairs that `measure_response` scores. `step` is for matched pairs."""
        parameter = resolve_parameter(law.codes, parameter)
        if state_matched:
            if step != "middle":
                raise DynaprobeError(f'State-matched pairs have one step size. Remove step="{step}".')
            pairs = generate_state_matched_pairs(
                law, seed=seed, context=context, horizon=horizon, count=pair_count
            ).sel(parameter=parameter)
            if reason := pairs["reason"].item():
                raise DynaprobeError(
                    f"{parameter} has no state-matched pairs: {reason}. Set state_matched to false for matched pairs."
                )
            reference, scale = pairs["oracle_change"].values, pairs["scale"].values
        else:
            pairs = pair_bank(
                law,
                "pairs",
                {"test": pair_count},
                seed=seed,
                context=context,
                horizon=horizon,
                steps=[step],
                futures=0,
            ).sel(parameter=parameter, step=step)
            reference, scale = pairs["reference"].values, np.ones(pair_count)
        arrays = pairs["context"].values, pairs["context_b"].values, reference, scale[:, None]
        return cls(law.code, parameter, state_matched, pairs["delta"].item(), *arrays)

    @property
    def pair_count(self) -> int:
        return len(self.reference)

    @property
    def horizon(self) -> int:
        return self.reference.shape[1]

    @property
    def contexts(self) -> Array:
        """All series A and then all series B, shape (2 · pair, context)."""
        return np.concatenate([self.context_a, self.context_b])

    @property
    def attributes(self) -> dict[str, str | int]:
        """The attributes that describe the pairs in a result."""
        design = "state-matched" if self.state_matched else "matched"
        return {"law": self.law, "parameter": self.parameter, "pairs": design, "pair_count": self.pair_count}

    @property
    def gain_reason(self) -> str:
        """Why `compute_gain` is NaN, or "" if it is defined."""
        is_defined = gains.has_centered_response(self.reference, self.context_a)
        return "" if is_defined else gains.SMALL_RESPONSE_REASON.partition(";")[0]

    def compute_change(self, forecasts: Array) -> Array:
        """Return B minus A in units of `scale`, (..., pair, horizon), from the forecasts of `contexts`."""
        forecast_a, forecast_b = np.split(forecasts, 2, axis=-2)
        return (forecast_b - forecast_a) / self.scale

    def compute_gain(self, change: Array, weights: Array) -> Array:
        """Return the centered pooled gain of a result of `compute_change` under bootstrap `weights`: (..., draw)."""
        q, r = map(gains.center_over_horizon, (change, self.reference / self.scale))
        return gains.compute_pooled_gain(q, r, weights) * (np.nan if self.gain_reason else 1)
