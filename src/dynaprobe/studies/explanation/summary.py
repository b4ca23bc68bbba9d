"""States an explanation's forecast, main drivers, band coverage and what-if in sentences."""

from collections.abc import Iterator
from math import floor, log10

import numpy as np
import pandas as pd
import xarray as xr

from dynaprobe.studies.common.formatting import join_words

MAX_DRIVERS = 3
# A driver is named only if its mean absolute value is at least this fraction of the largest one.
MIN_DRIVER_FRACTION = 0.05
# A contribution has one direction if its mean is at least this fraction of its mean absolute value.
MIN_NET_FRACTION = 0.75
# A differentiated forecast that is further from the deployed one, in standard deviations of the history, gets a note.
MAX_PASS_DIFFERENCE = 1e-3


def format_quantity(value: float, scale: float = 0.0) -> str:
    """Format `value` with three significant digits, or more if that is needed to resolve differences of `scale`."""
    magnitude = min(filter(None, (abs(value), scale)), default=0)
    if not magnitude:
        return "0"
    return f"{value:.2e}" if magnitude < 1e-4 else f"{value:z,.{max(0, 2 - floor(log10(magnitude)))}f}"


def describe_subject(explanation: xr.Dataset) -> str:
    """Return the name of the target, with that of its series if the data have several."""
    series, target = explanation.attrs["series"], explanation.attrs["target"]
    return (f"column {target}" if target.isdigit() else target) + (f" of {series}" if series else "")


def summarize_explanation(explanation: xr.Dataset) -> list[str]:
    """Return the sentences that state an explanation's results."""
    attrs, scale = explanation.attrs, float(explanation["history"].std())
    forecast, base = (
        format_quantity(float(explanation[name].mean()), scale) for name in ("forecast", "base_forecast")
    )
    sentences = [
        f"{attrs['model']} forecasts {describe_subject(explanation)} at {forecast} on average over "
        f"{attrs['horizon']:,} step{'s' * int(attrs['horizon'] > 1)} from {attrs['cutoff']}. The base forecast, "
        f"with every input absent, is {base}.",
        *_describe_drivers(explanation),
        _describe_actual_values(explanation),
    ]
    if "what_if" in attrs:
        sentences.append(_describe_what_if(explanation, scale))
    return sentences


def list_explanation_notes(explanation: xr.Dataset) -> Iterator[str]:
    """Yield sentences on the method and its limits in this explanation."""
    attrs = explanation.attrs
    segment_count = int((explanation["feature_role"] == "history").sum())
    if attrs["absent_inputs"] == "masked" and explanation["is_read"][segment_count:].any():
        yield (
            "A covariate acts only together with some history in this model, so its Shapley value is "
            f"{segment_count}/{segment_count + 1} of a purely additive effect."
        )
    if attrs["permutation_count"]:
        yield (
            f"The Shapley values are estimates from {attrs['permutation_count']:,} permutations, with standard errors "
            f"of at most {format_quantity(float(explanation['shapley_standard_error'].max()))}."
        )
    if names := attrs.get("what_if_extrapolated"):
        yield f"The what-if values of {names} are outside those of the context, so the model has no example of them."
    if "integrated_gradients" not in explanation:
        return
    if reason := explanation["integrated_gradients_reason"].item():
        yield f"There are no integrated gradients: {reason}."
        return
    scale, pass_forecast = float(explanation["history"].std()), float(explanation["gradient_forecast"])
    yield (
        f"The integrated gradients sum to {format_quantity(float(explanation['integrated_gradients'].sum()))}, with a "
        f"completeness error of {float(explanation['completeness_error']):z.1e}."
    )
    if abs(pass_forecast - float(explanation["forecast"].mean())) > MAX_PASS_DIFFERENCE * scale:
        yield (
            f"They explain a single forward pass, whose mean forecast is {format_quantity(pass_forecast, scale)}, "
            "without the further steps of the model's pipeline."
        )


def build_contribution_rows(explanation: xr.Dataset) -> list[list[str]]:
    """Return a text table of each feature's Shapley values over the horizon, with the largest first."""
    names, roles, values = (explanation[name].values for name in ("feature", "feature_role", "shapley"))
    sizes, means = np.abs(values).mean(1), values.mean(1)
    rows = [
        [names[index], roles[index], format_quantity(means[index]), format_quantity(sizes[index])]
        for index in np.argsort(-sizes, kind="stable")
    ]
    return [["Input", "Role", "Mean contribution", "Mean absolute contribution"], *rows]


def build_what_if_rows(explanation: xr.Dataset) -> list[list[str]]:
    """Return a text table of the original and the what-if forecast at each step, or no rows without a what-if."""
    if "what_if" not in explanation.attrs:
        return []
    scale = float(explanation["history"].std())
    columns = (explanation[name].values for name in ("forecast", "what_if_forecast", "what_if_change"))
    rows = [
        [time, *(format_quantity(value, scale) for value in values)]
        for time, *values in zip(pd.Index(explanation["time"].values).astype(str), *columns, strict=True)
    ]
    return [["Time", "Forecast", "What-if", "Change"], *rows]


def _describe_drivers(explanation: xr.Dataset) -> Iterator[str]:
    values, names = explanation["shapley"].values, explanation["feature"].values
    sizes, means = np.abs(values).mean(1), values.mean(1)
    is_covariate, is_read = explanation["feature_role"].values != "history", explanation["is_read"].values

    def describe_feature(index: int) -> str:
        name = names[index] if is_covariate[index] else f"history {names[index]}"
        if abs(means[index]) < MIN_NET_FRACTION * sizes[index]:
            return f"{name} (moves it up and down by {format_quantity(sizes[index])})"
        return f"{name} ({'raises' if means[index] > 0 else 'lowers'} it by {format_quantity(abs(means[index]))})"

    order = np.argsort(-sizes, kind="stable")
    drivers = [index for index in order[:MAX_DRIVERS] if sizes[index] > MIN_DRIVER_FRACTION * sizes.max()]
    if drivers:
        subject = (
            "drivers of the forecast, per step, are"
            if drivers[1:]
            else "driver of the forecast, per step, is"
        )
        yield f"The main {subject} {join_words(map(describe_feature, drivers))}."
    else:
        yield "No input moves the forecast away from the base forecast."
    covariates = [index for index in order if is_covariate[index] and sizes[index]]
    if covariates and covariates[0] not in drivers:
        yield f"The covariate that contributes most is {describe_feature(covariates[0])}."
    if (is_ignored := is_covariate & is_read & (sizes == 0)).any():
        yield f"The contribution of {join_words(names[is_ignored])} is exactly 0."
    if not is_read.all():
        yield f"{explanation.attrs['model']} cannot read {join_words(names[~is_read])}, whose contribution is 0."


def _describe_actual_values(explanation: xr.Dataset) -> str:
    observed = explanation.dropna("horizon", subset=["actual"])
    actual, levels = observed["actual"].values, observed["quantile_level"].values
    if not len(actual):
        return "The data have no actual values for these steps."
    error = format_quantity(np.abs(observed["forecast"].values - actual).mean())
    if len(levels) == 1:
        return f"The mean absolute error is {error}. The model gives a point forecast, so there is no band."
    low, high = observed["forecast_quantiles"].values[:, [0, -1]].T
    below_count, above_count = int((actual < low).sum()), int((actual > high).sum())
    outside = [
        f"{count:,} {side}" for count, side in ((below_count, "below"), (above_count, "above")) if count
    ]
    return (
        f"{len(actual) - below_count - above_count:,} of {len(actual):,} actual values fell inside the "
        f"{levels[-1] - levels[0]:.0%} band{f' ({join_words(outside)} it)' if outside else ''}, and the mean absolute "
        f"error is {error}."
    )


def _describe_what_if(explanation: xr.Dataset, scale: float) -> str:
    change, condition = explanation["what_if_change"].values, f"With {explanation.attrs['what_if']}"
    if not change.any():
        return f"{condition}, the forecast does not change."
    step, forecast = np.abs(change).argmax(), float(explanation["what_if_forecast"].mean())
    return (
        f"{condition}, the mean forecast {'rises' if change.mean() > 0 else 'falls'} by "
        f"{format_quantity(abs(change.mean()))} to {format_quantity(forecast, scale)}"
        f"; the largest change is {format_quantity(change[step])}, at step {step + 1}."
    )
