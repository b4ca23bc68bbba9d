"""What a sampling frequency means for TTM and FlowState. Imports no torch."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from pandas.tseries.frequencies import to_offset

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.quiet import preserve_logging

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86_400, 7 * 86_400
# TTM numbers these step durations from 1. Its token 0 means any other frequency, or an unknown one.
TTM_STEP_SECONDS = (*(count * MINUTE for count in (1, 2, 5, 10, 15, 30)), HOUR, DAY, WEEK)
TTM_R2_REPOSITORY = "ibm-granite/granite-timeseries-ttm-r2"
FLOWSTATE_BASE_SEASON = 24


def get_step_seconds(frequency: str) -> float:
    """Return the duration of one step of a pandas frequency alias. That of a month or a year is approximate."""
    try:
        offset = to_offset(frequency)
        # A Monday morning, so that a business day or hour does not span a weekend or a night.
        start = pd.Timestamp("2001-01-01 10:00") + offset
        seconds = float(((start + offset) - start).total_seconds())
    except (ValueError, TypeError, OverflowError):
        seconds = 0
    if seconds <= 0:
        raise DynaprobeError(
            'frequency must be a pandas frequency alias, such as "15min", "h", "D", "W" or "MS"; '
            f"got {frequency!r}."
        )
    return seconds


def get_ttm_frequency_token(frequency: str | None, vocabulary_size: int = len(TTM_STEP_SECONDS) + 1) -> int:
    """Return the token by which a frequency-tuned TTM knows `frequency`, or 0 where its vocabulary has none."""
    seconds = get_step_seconds(frequency) if frequency else None
    return TTM_STEP_SECONDS.index(seconds) + 1 if seconds in TTM_STEP_SECONDS[: vocabulary_size - 1] else 0


def compute_flowstate_scale(frequency: str | None, season: int | None) -> float | None:
    """Return FlowState's `scale_factor`, 24 / season, or None where neither argument determines it.

    Without a season above 1, the frequency gives one as in upstream's `get_fixed_factor`: an hour for steps
    below a minute, a day for steps below a day, and otherwise a year, but at least 4 steps.
    """
    if season and season > 1:
        return FLOWSTATE_BASE_SEASON / season
    if frequency is None:
        return None
    seconds = get_step_seconds(frequency)
    if seconds < DAY:
        return FLOWSTATE_BASE_SEASON * seconds / (HOUR if seconds < MINUTE else DAY)
    years = seconds / (365 * DAY) if seconds < 4 * WEEK else round(seconds / (30.4 * DAY)) / 12
    return FLOWSTATE_BASE_SEASON * min(years, 1 / 4)


def select_ttm_revision(frequency: str, context: int, horizon: int) -> str | None:
    """Return the TTM r2 revision that granite-tsfm's `get_model` picks, or None where it finds none."""
    # Upstream knows each frequency by one alias, and only these two affect its choice.
    upstream_alias = {DAY: "D", WEEK: "W"}.get(int(get_step_seconds(frequency)))
    with preserve_logging():
        from tsfm_public.toolkit.get_model import get_model

        try:
            key = get_model(
                TTM_R2_REPOSITORY,
                context_length=context,
                prediction_length=horizon,
                freq=upstream_alias,
                return_model_key=True,
            )
        except ValueError:
            return None
    return "main" if key == "512-96-r2" else str(key)


def describe_ttm_mismatch(
    name: str, config: Mapping[str, Any], frequency: str, context: int, horizon: int
) -> str:
    """Return a finding if the TTM with this `config` was not pretrained on `frequency`, and otherwise ""."""
    seconds, is_frequency_tuned = get_step_seconds(frequency), bool(config.get("resolution_prefix_tuning"))
    if seconds >= MINUTE and (seconds <= WEEK if is_frequency_tuned else seconds < DAY):
        return ""
    finding = (
        f"{name} was pretrained on minutely to {'weekly' if is_frequency_tuned else 'hourly'} data, but this data "
        f'is {_describe_frequency(frequency)} (frequency "{frequency}"). Unless it was fine-tuned on such data, '
        "it is the wrong checkpoint here."
    )
    revision = select_ttm_revision(frequency, context, horizon)
    lengths = f"a context of {context} and a horizon of {horizon} steps"
    if revision in (None, "main"):
        return f"{finding} For {lengths}, granite-tsfm's get_model offers no better TTM r2 revision."
    finding += (
        f" For {lengths}, granite-tsfm's get_model picks ttm-r2@{revision}, "
        f"which takes a context of {str(revision).partition('-')[0]} steps"
    )
    is_covered = MINUTE <= seconds <= WEEK
    return finding + (
        "." if is_covered else ", although no TTM r2 revision was pretrained on this frequency."
    )


def _describe_frequency(frequency: str) -> str:
    seconds = get_step_seconds(frequency)
    if seconds < MINUTE:
        return "finer than minutely"
    months = round(seconds / (30.4 * DAY)) if seconds >= 4 * WEEK else 0
    by_days = {DAY: "daily", WEEK: "weekly"}.get(int(seconds), "coarser")
    return {1: "monthly", 3: "quarterly", 12: "yearly"}.get(months, by_days)
