"""States a covariate response in sentences."""

from math import isnan

import numpy as np
import xarray as xr

from dynaprobe.studies.common.formatting import Estimate, join_words

# A model reproduces an effect if the entire interval of its gain, or the gain where it has none, is at least this.
MIN_REPRODUCED_GAIN = 0.5


def summarize_response(response: xr.Dataset, model_name: str) -> list[str]:
    """Return the findings for one model on one data set."""
    if not response["reads_covariates"]:
        sentences = [f"{model_name} cannot read known covariates, so its gain is exactly 0."]
    else:
        sentences = [*_describe_gains(response, model_name), _describe_irrelevant_change(response)]
    if reason := response["gain_reason"].values.flat[0]:
        sentences.append(f"The gains have no intervals: {reason}.")
    return [*sentences, _describe_probe(response)]


def _format_events(count: int) -> str:
    return f"{count} past event{'s' * (count != 1)}"


def _describe_gains(response: xr.Dataset, model_name: str) -> list[str]:
    strengths, counts = response["strength"].values, response["event_count"].values.tolist()
    bound = response["gain_low"].fillna(response["gain"]).transpose("event_count", "strength").values
    # A strength qualifies only if all larger ones do too.
    is_reproduced = np.logical_and.accumulate(bound[:, ::-1] >= MIN_REPRODUCED_GAIN, 1)[:, ::-1]
    thresholds = [
        f"{f'from a size of {strengths[row.argmax()]:g}' if row.any() else 'at no size'} after {_format_events(count)}"
        for count, row in zip(counts, is_reproduced, strict=True)
    ]
    largest = response.isel(strength=-1, event_count=-1)
    return [
        f"After {_format_events(counts[-1])} with an effect size of {strengths[-1]:g} (in standard deviations), "
        f"{model_name} forecasts the next one with a gain of {Estimate.from_dataset(largest, 'gain')}, where 1 is "
        "the entire effect.",
        f"It clearly reproduces at least half of an effect {join_words(thresholds)}."
        if is_reproduced.any()
        else "It does not clearly reproduce half of the effect at any tested size and number of events.",
    ]


def _describe_irrelevant_change(response: xr.Dataset) -> str:
    cell = response.isel(event_count=int(response["irrelevant_change"].argmax("event_count")))
    return (
        f"An event without any effect moves the forecast by up to {Estimate.from_dataset(cell, 'irrelevant_change')} "
        f"standard deviations, after {_format_events(int(cell['event_count']))}; it moves that of least squares by "
        f"{Estimate.from_dataset(cell, 'least_squares_irrelevant_change')}."
    )


def _describe_probe(response: xr.Dataset) -> str:
    cell = response.isel(event_count=-1)
    probe, control = (Estimate.from_dataset(cell, name) for name in ("probe_r", "probe_r_without_covariate"))
    if isnan(probe.value):
        return f"The effect size was not probed: {cell['probe_r_reason'].item()}."
    has_control = cell["reads_covariates"] and not isnan(control.value)
    return (
        f"After {_format_events(int(cell['event_count']))}, a linear probe reads the effect size from the hidden "
        f"states with r = {probe}{f' ({control} without the covariate)' if has_control else ''}; least squares "
        f"reaches {Estimate.from_dataset(cell, 'least_squares_r')}."
    )
