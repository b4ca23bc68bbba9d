"""Test a model against properties that hold for every correctly connected one."""

import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.architectures import Limits
from dynaprobe.models.forecaster import Forecaster

if TYPE_CHECKING:
    from dynaprobe.models.model import Model

ROUNDING_TOLERANCE = 1e-3
# Rounding can move a ReLU's input across zero, which changes a Jacobian but not a forecast.
JACOBIAN_TOLERANCE = 1e-2
FINITE_DIFFERENCE_TOLERANCE = 5e-2
# Relative to the state's norm. Large steps cross ReLU thresholds and small ones are lost to float32 rounding, so a
# correct Jacobian may match at only some of them. An incorrect one matches at none.
FINITE_DIFFERENCE_STEPS = (1e-3, 1e-2, 3e-3, 3e-4, 3e-2, 1e-4, 1e-1, 1e-5)

# Relative errors, by a description of the output that they belong to.
type Errors = dict[str, float]


@dataclass(frozen=True)
class CheckResult:
    """`error` is the largest relative error, or NaN if the check could not run. `advice` applies to a failure."""

    name: str
    error: float
    tolerance: float
    advice: str

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


def check_model(
    model: Forecaster,
    context: int,
    horizon: int,
    load_reference: Callable[[], Forecaster] | None = None,
    covariate_count: int = 2,
) -> Iterator[CheckResult]:
    """Run the checks that apply to `model`, and yield each result as it is ready.

    Args:
        model: The model to test.
        context: The context length of the test series.
        horizon: The number of steps to forecast.
        load_plain: Loads the same model with `fast=False`, for comparison with its fast path.
        covariate_count: How many past and known covariates to pass, where the model reads any number.
    """
    model.limits.validate_lengths(model.name, context, horizon)
    x, capabilities = generate_contexts(context), model.capabilities

    def run_check(name: str, check: Callable[[], Errors], tolerance: float, advice: str) -> CheckResult:
        try:
            errors = check()
        except Exception as error:  # The model may be a user's code.
            return CheckResult(name, np.nan, tolerance, format_exception(error))
        worst = list(errors)[np.argmax(list(errors.values()))]
        return CheckResult(name, errors[worst], tolerance, f"The worst error is in {worst}. {advice}")

    # A model with a fixed set of channels cannot forecast one series in one pass.
    has_single_pass = capabilities.channel_counts is None
    batch_advice = "Compute no statistics, and allow no attention, across series."
    if has_single_pass:
        advice = "Switch off dropout and sampling, and keep no state between calls."
        yield run_check(
            "Determinism", partial(_check_determinism, model, x, horizon), ROUNDING_TOLERANCE / 100, advice
        )
        check = partial(_check_batch_independence, model, x, horizon)
        yield run_check("Batch independence", check, ROUNDING_TOLERANCE, batch_advice)
    if not model.limits.max_horizon:
        return
    histories = _generate_histories(model, x, horizon, covariate_count)
    check = partial(_check_history_independence, model, histories, horizon)
    yield run_check("Gaps and unequal lengths", check, ROUNDING_TOLERANCE, batch_advice)
    if capabilities.past_covariates or capabilities.known_covariates:
        check = partial(_check_covariates_are_read, model, histories, horizon)
        yield run_check(
            "Covariates are read", check, 0, "They do not change the forecast. Read them, or declare none."
        )
    if not model.layers:
        return
    model = model.require_layers()
    if has_single_pass:
        check = partial(_check_zero_edit, model, x, horizon)
        advice = "An edited pass must repeat the plain one."
        yield run_check("A zero edit changes nothing", check, ROUNDING_TOLERANCE, advice)
        check = partial(_check_jacobians, model, x, horizon)
        advice = "Remove detach, no_grad, rounding and half precision between that layer and the forecast."
        yield run_check("Jacobians match differences", check, FINITE_DIFFERENCE_TOLERANCE, advice)
    if load_reference and _has_fast_path(model):
        get_reference, advice = (
            cache(load_reference),
            "The adapter's fast path differs from the upstream modules.",
        )

        def compare_with_reference(compute: Callable[[Forecaster], dict[str, Array]]) -> Errors:
            return _compare_outputs(compute(model), compute(get_reference()))

        for name, compute, tolerance in (
            ("passes", partial(_compute_outputs, x=x, horizon=horizon), ROUNDING_TOLERANCE),
            (
                "quantiles",
                partial(_compute_quantiles, histories=histories, horizon=horizon),
                ROUNDING_TOLERANCE,
            ),
            ("Jacobians", partial(_compute_jacobians, x=x[:1], horizon=horizon), JACOBIAN_TOLERANCE),
        ):
            yield run_check(
                f"Fast and plain {name} agree", partial(compare_with_reference, compute), tolerance, advice
            )


def format_exception(error: Exception) -> str:
    """Return one line for any exception. Unless it is a DynaprobeError, include its file and line."""
    if isinstance(error, DynaprobeError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    frame = ([frame for frame in frames[1:] if "site-packages" not in frame.filename] or frames)[-1]
    return f"{type(error).__name__} at {frame.filename}, line {frame.lineno}: {error}"


def generate_contexts(context: int) -> Array:
    """Return four noisy sinusoids with trends, shape (4, context). Their levels and scales differ, to reveal mixing."""
    stream, time = create_random_stream(0, "checks"), np.arange(context)
    frequency, phase, slope, level, scale = stream.uniform(
        [0.1, 0, -1, -2, 0.5], [0.5, 6, 1, 2, 2], (4, 5)
    ).T[..., None]
    signal = np.sin(frequency * time + phase) + slope * time / context
    return level + scale * (signal + stream.normal(0, 0.1, signal.shape))


@dataclass(frozen=True)
class _History:
    """One series for `predict_quantiles`. Each array has shape (channel, time)."""

    target: Array
    past_covariates: Array
    known_covariates: Array


def _generate_histories(model: Forecaster, x: Array, horizon: int, covariate_count: int) -> list[_History]:
    """Return a complete series, one with gaps, a shorter one and a constant one, with all that `model` reads."""
    capabilities, stream, context = (
        model.capabilities,
        create_random_stream(0, "checks", "histories"),
        x.shape[1],
    )
    variate_count, past_count, known_count = capabilities.channel_counts or (
        1 + capabilities.multivariate,
        covariate_count * capabilities.past_covariates,
        covariate_count * capabilities.known_covariates,
    )
    targets = [series + stream.normal(0, 0.3, (variate_count, context)) for series in x]
    targets[1][:, 1::7] = np.nan
    # A user's network that declares no limits may still accept only one context length.
    if not model.layers or model.limits != Limits():
        targets[2] = targets[2][:, -max(3 * context // 4, model.limits.min_context) :]
    targets[3][:] = x[3, 0]
    return [
        _History(
            target,
            stream.normal(size=(past_count, target.shape[1])),
            stream.normal(size=(known_count, target.shape[1] + horizon)),
        )
        for target in targets
    ]


def _has_fast_path(model: "Model") -> bool:
    from dynaprobe.models.engines import StageEngine

    return isinstance(model.engine, StageEngine)


def _compute_relative_error(actual: Array, expected: Array) -> float:
    norm = max(np.linalg.norm(actual), np.linalg.norm(expected))
    return float(np.linalg.norm(actual - expected) / norm) if norm != 0 else 0.0


def _compute_outputs(model: Forecaster, x: Array, horizon: int) -> dict[str, Array]:
    # Two passes, since a forecast without features may take a shorter path.
    outputs = _label_layers(model.require_layers().activations(x, horizon) if model.layers else {})
    if not model.limits.max_horizon:
        return outputs
    # The context's mean is subtracted, since a large level would make any error look small.
    return {"the forecast": model.forecast(x, horizon) - x.mean(1, keepdims=True)} | outputs


def _compute_quantiles(model: Forecaster, histories: list[_History], horizon: int) -> dict[str, Array]:
    quantiles = model.predict_quantiles(
        [history.target for history in histories],
        horizon,
        past_covariates=[history.past_covariates for history in histories],
        known_covariates=[history.known_covariates for history in histories],
    )
    means = np.array([np.nanmean(history.target) for history in histories])
    return {"predict_quantiles": quantiles - means[:, None, None, None]}


def _compute_jacobians(model: Forecaster, x: Array, horizon: int) -> dict[str, Array]:
    return _label_layers(model.require_layers().jacobians(x, horizon))


def _label_layers[Value](values: dict[str, Value]) -> dict[str, Value]:
    return {f"layer {layer}": value for layer, value in values.items()}


def _compare_outputs(actual: dict[str, Array], expected: dict[str, Array]) -> Errors:
    return {name: _compute_relative_error(actual[name], expected[name]) for name in expected}


def _compare_with_batch(separate: list[dict[str, Array]], batched: dict[str, Array]) -> Errors:
    concatenated = {name: np.concatenate([outputs[name] for outputs in separate]) for name in batched}
    return _compare_outputs(concatenated, batched)


def _check_determinism(model: Forecaster, x: Array, horizon: int) -> Errors:
    return _compare_outputs(_compute_outputs(model, x, horizon), _compute_outputs(model, x, horizon))


def _check_batch_independence(model: Forecaster, x: Array, horizon: int) -> Errors:
    batched = _compute_outputs(model, x, horizon)
    return _compare_with_batch([_compute_outputs(model, series[None], horizon) for series in x], batched)


def _check_history_independence(model: Forecaster, histories: list[_History], horizon: int) -> Errors:
    batched = _compute_quantiles(model, histories, horizon)
    return _compare_with_batch(
        [_compute_quantiles(model, [history], horizon) for history in histories], batched
    )


def _check_covariates_are_read(model: Forecaster, histories: list[_History], horizon: int) -> Errors:
    """Return an error of 1 for each kind of covariate whose reversal in time leaves the forecast unchanged."""
    history, errors = histories[0], {}
    original = _compute_quantiles(model, [history], horizon)
    for name in "past_covariates", "known_covariates":
        if getattr(model.capabilities, name):
            changed = _compute_quantiles(
                model, [replace(history, **{name: getattr(history, name)[:, ::-1]})], horizon
            )
            errors[name] = float(not any(_compare_outputs(changed, original).values()))
    return errors


def _check_zero_edit(model: "Model", x: Array, horizon: int) -> Errors:
    x, errors = x[:2], {}
    mean, unedited = x.mean(1, keepdims=True), model.forecast(x, horizon)
    for layer, state in model.states(x, horizon).items():
        edited = model.forecast(x, horizon, edit={layer: np.zeros_like(state)})
        errors[layer] = _compute_relative_error(edited - mean, unedited - mean)
    return _label_layers(errors)


def _check_jacobians(model: "Model", x: Array, horizon: int) -> Errors:
    x, errors, stream = x[:2], {}, create_random_stream(0, "checks", "directions")
    states = model.states(x, horizon)
    for layer, jacobian in model.jacobians(x, horizon).items():
        # Edits lie in the Jacobian's row space, but only an independent direction reveals what it omits.
        independent = stream.normal(size=states[layer].shape)
        in_row_space = np.einsum("nhs,nh->ns", jacobian, stream.normal(size=jacobian.shape[:2]))
        state_norm = np.linalg.norm(states[layer], axis=1, keepdims=True)
        directions = (
            direction * state_norm / np.linalg.norm(direction, axis=1, keepdims=True).clip(1e-30)
            for direction in (independent, in_row_space)
        )
        errors[layer] = float(
            np.max(
                [_compute_directional_error(model, x, layer, jacobian, direction) for direction in directions]
            )
        )
    return _label_layers(errors)


def _compute_directional_error(
    model: "Model", x: Array, layer: str, jacobian: Array, direction: Array
) -> float:
    """Return the smallest error of J·d against central differences, stopping at the first step that agrees."""
    predicted = np.einsum("nhs,ns->nh", jacobian, direction)
    errors: list[float] = []
    for step in FINITE_DIFFERENCE_STEPS:
        forward, backward = (
            model.forecast(x, jacobian.shape[1], edit={layer: sign * step * direction}) for sign in (1, -1)
        )
        # A step that is lost to rounding changes nothing, and would agree with a Jacobian of zeros.
        if not errors or (forward != backward).any():
            errors.append(_compute_relative_error((forward - backward) / (2 * step), predicted))
        if errors[-1] < FINITE_DIFFERENCE_TOLERANCE / 2:
            break
    return min(errors)
