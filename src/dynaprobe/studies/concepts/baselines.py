"""Forecasts without concepts: gradient boosting, ridge regression, the training median and recent levels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from sklearn.ensemble import HistGradientBoostingRegressor

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.stats.ridge import RIDGE_PENALTIES, RidgePath
from dynaprobe.studies.concepts.anchors import compute_anchor_level, select_anchor
from dynaprobe.studies.concepts.metrics import compute_mae, compute_window_errors
from dynaprobe.studies.concepts.windows import ConceptWindows, encode_cycles

MAX_BOOSTING_ROWS = 60_000
BOOSTING_ROUNDS = 500
BATCH_SIZE = 256  # the number of windows whose features are in memory at once
# The network also receives the covariates around a step, so one baseline receives those at these offsets.
NEIGHBOR_OFFSETS = (-3, -1, 1, 3)


class BaselineForecast(NamedTuple):
    """A method's (window, horizon) forecast for the scored windows, and its error on the validation split."""

    forecast: Array
    validation_mae: float


def fit_baselines(
    train: ConceptWindows,
    validation: ConceptWindows,
    scored: ConceptWindows,
    future_known: bool,
    seed: int = 0,
) -> dict[str, BaselineForecast]:
    """Fit all baselines, and forecast `scored`. Rounds, penalties and inputs are selected on `validation`.

    With future covariates, "boosting" uses only those of the forecast step, and the look-back if the target drifts.
    "boosting-context" also uses the neighboring steps, and the look-back if that lowers the validation error.
    """
    anchor = select_anchor(train)

    def fit_boosting(use_history: bool, offsets: tuple[int, ...] = ()) -> BaselineForecast:
        return _fit_boosting(train, validation, scored, future_known, anchor, seed, use_history, offsets)

    def forecast_level(kind: str) -> BaselineForecast:
        forecast = np.broadcast_to(compute_anchor_level(scored, kind), scored.target.shape)
        return BaselineForecast(
            forecast, compute_mae(compute_anchor_level(validation, kind), validation.target)
        )

    basic = fit_boosting(use_history=not future_known or anchor != "none")
    with_context = (
        [fit_boosting(use_history, NEIGHBOR_OFFSETS) for use_history in (False, True)]
        if future_known
        else [basic]
    )
    return {
        "boosting": basic,
        "boosting-context": min(with_context, key=lambda baseline: baseline.validation_mae),
        "linear": _fit_ridge(train, validation, scored, future_known, anchor),
        "constant": forecast_level("none"),
        "lookback-mean": forecast_level("mean"),
        "persistence": forecast_level("last"),
    }


def score_baselines(splits: Sequence[ConceptWindows], future_known: bool, seed: int) -> xr.Dataset:
    """Fit the baselines, and return their errors. `splits` has the training, validation and scored windows."""
    train, validation, scored = splits
    return compute_baseline_errors(fit_baselines(train, validation, scored, future_known, seed), scored)


def compute_baseline_errors(baselines: Mapping[str, BaselineForecast], scored: ConceptWindows) -> xr.Dataset:
    errors = compute_window_errors({name: baseline.forecast for name, baseline in baselines.items()}, scored)
    validation = [baseline.validation_mae for baseline in baselines.values()]
    return errors.assign(validation_mae=("method", validation, {"long_name": "validation MAE"}))


def _build_step_features(windows: ConceptWindows, future_known: bool) -> Array:
    """Return the calendar and any known covariates, with shape (window, horizon, feature)."""
    clock = encode_cycles(windows.clock[:, windows.task.lookback :])
    return np.concatenate([windows.future_covariates, clock], -1) if future_known else clock


def _build_history_features(windows: ConceptWindows, anchor: str) -> Array:
    """Return each channel's last value, last-quarter mean and mean, with shape (window, feature)."""
    past = windows.past.copy()
    past[:, :, 0] -= compute_anchor_level(windows, anchor)
    return np.hstack([past[:, -1], past[:, -past.shape[1] // 4 :].mean(1), past.mean(1)])


def _fit_boosting(
    train: ConceptWindows,
    validation: ConceptWindows,
    scored: ConceptWindows,
    future_known: bool,
    anchor: str,
    seed: int,
    use_history: bool,
    offsets: tuple[int, ...],
) -> BaselineForecast:
    def build_features(windows: ConceptWindows, window: Array, lead: Array) -> Array:
        neighbors = (
            windows.future_covariates[window, (lead + offset).clip(0, windows.task.horizon - 1)]
            for offset in offsets
        )
        step_features = np.hstack([_build_step_features(windows, future_known)[window, lead], *neighbors])
        return (
            np.column_stack([step_features, _build_history_features(windows, anchor)[window], lead])
            if use_history
            else step_features
        )

    def build_examples(windows: ConceptWindows) -> tuple[Array, Array]:
        window, lead = np.nonzero(~np.isnan(windows.target))
        if not use_history:
            # Each step once, from a window that holds its neighbours.
            central = np.argsort(np.abs(lead - windows.task.horizon / 2), kind="stable")
            steps = windows.times[window[central], windows.task.lookback + lead[central]]
            keys = windows.series[window[central]] * len(steps) + np.unique(steps, return_inverse=True)[1]
            rows = central[np.unique(keys, return_index=True)[1]]
        else:
            rows = create_random_stream(seed, "boosting").permutation(len(window))[:MAX_BOOSTING_ROWS]
        change = windows.target - compute_anchor_level(windows, anchor)
        return build_features(windows, window[rows], lead[rows]), change[window[rows], lead[rows]]

    x_val, y_val = build_examples(validation)
    model = HistGradientBoostingRegressor(
        loss="absolute_error",
        max_iter=BOOSTING_ROUNDS,
        early_stopping=True,
        n_iter_no_change=20,
        random_state=seed,
    ).fit(*build_examples(train), X_val=x_val, y_val=y_val)

    def predict(windows: ConceptWindows) -> Array:
        batches = (windows[start : start + BATCH_SIZE] for start in range(0, len(windows), BATCH_SIZE))
        changes = [
            model.predict(build_features(batch, *np.indices(batch.target.shape).reshape(2, -1)))
            for batch in batches
        ]
        return np.concatenate(changes).reshape(windows.target.shape) + compute_anchor_level(windows, anchor)

    return BaselineForecast(predict(scored), compute_mae(predict(validation), validation.target))


def _fit_ridge(
    train: ConceptWindows, validation: ConceptWindows, scored: ConceptWindows, future_known: bool, anchor: str
) -> BaselineForecast:
    """Fit one ridge regression for each lead, with the same penalty for all."""
    splits = (train, validation, scored)
    step_features, history = (
        [_build_step_features(windows, future_known) for windows in splits],
        [_build_history_features(windows, anchor) for windows in splits],
    )
    change, forecasts = train.target - compute_anchor_level(train, anchor), []
    for lead in range(train.task.horizon):
        train_features, *new_features = (
            np.hstack([steps[:, lead], past]) for steps, past in zip(step_features, history, strict=True)
        )
        observed = ~np.isnan(change[:, lead])
        forecasts.append(
            RidgePath(train_features[observed]).predict(
                np.vstack(new_features), change[observed, lead], RIDGE_PENALTIES
            )
        )
    validation_changes, scored_changes = np.split(np.concatenate(forecasts, -1), [len(validation)], 1)
    errors = np.nanmean(
        np.abs(validation_changes + compute_anchor_level(validation, anchor) - validation.target), (1, 2)
    )
    return BaselineForecast(
        scored_changes[errors.argmin()] + compute_anchor_level(scored, anchor), float(errors.min())
    )
