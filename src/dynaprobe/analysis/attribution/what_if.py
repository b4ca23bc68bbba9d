"""Replace the future of known covariates, for a what-if forecast."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dynaprobe.analysis.attribution.inputs import Covariate, ForecastInputs
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error

# One value for the entire horizon, or one value per step.
type FutureValues = float | str | Sequence[float] | Sequence[str] | Array

BOOLEAN_CODES = {"true": 1.0, "false": 0.0}


def apply_what_if(inputs: ForecastInputs, what_if: Mapping[str, FutureValues]) -> ForecastInputs:
    """Return `inputs` with the horizon of each known covariate in `what_if` set to the given values."""
    if not isinstance(what_if, Mapping):
        raise DynaprobeError(
            f'what_if must map known covariates to values, as {{"promo": 1}} does; got {what_if!r}.'
        )
    covariates = {item.name: item for item in inputs.covariates}
    known_names = [item.name for item in inputs.covariates if item.role == "known"]
    for name, values in what_if.items():
        if name not in known_names:
            if name in covariates or not known_names:
                raise DynaprobeError(
                    f'A what-if changes the future of a known covariate, and "{name}" is not one. '
                    'Name it in "known_covariates".'
                )
            hint = 'To change another column, name it in "known_covariates".'
            raise build_unknown_name_error("known covariate", name, known_names, hint)
        covariate = covariates[name]
        future = _parse_future(covariate, values, inputs.horizon)
        covariates[name] = replace(
            covariate, values=np.concatenate([covariate.values[: inputs.context], future])
        )
    return replace(inputs, covariates=tuple(covariates.values()))


def exceeds_context_values(covariate: Covariate, context: int) -> bool:
    """Return whether the future of a known covariate has a label, or leaves a range, that its context does not."""
    past, future = covariate.values[:context], covariate.values[context:]
    if covariate.categories:
        return not set(future) <= set(past)
    return not np.fmin.reduce(past) <= future.min() <= future.max() <= np.fmax.reduce(past)


def _parse_future(covariate: Covariate, values: FutureValues, horizon: int) -> Array:
    items = np.atleast_1d(np.array(values, object))
    if items.shape not in ((1,), (horizon,)):
        raise DynaprobeError(
            f'The what-if for "{covariate.name}" has {items.size} values. Give one value, or one for each of the '
            f"{horizon} steps of the horizon."
        )
    parsed = [_parse_value(covariate, str(item)) for item in items]
    return np.resize(np.array(parsed, covariate.values.dtype), horizon)


def _parse_value(covariate: Covariate, text: str) -> float | str:
    if covariate.categories:
        if text not in covariate.categories:
            raise build_unknown_name_error(f'category of "{covariate.name}"', text, covariate.categories)
        return text
    try:
        number = float(BOOLEAN_CODES.get(text.lower(), text))
    except ValueError:
        number = np.nan
    if not np.isfinite(number):
        raise DynaprobeError(
            f'"{covariate.name}" is numeric, but its what-if value is "{text}". Give a finite number.'
        )
    return number
