"""The inputs of one forecast: one target of one series of a panel, at one cutoff."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from dynaprobe.analysis.backtest import defaults
from dynaprobe.analysis.backtest.forecasting import decode_categories
from dynaprobe.analysis.backtest.planning import TimeLike, find_times_from, format_time
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.baselines import Baseline
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.models.inputs import validate_step_count
from dynaprobe.series.panel import MAX_LISTED_SERIES, Panel


@dataclass(frozen=True, repr=False)
class Covariate:
    """One covariate of one forecast.

    Attributes:
        name: The name of its column.
        role: Whether it is "known" through the horizon, or only in the "past".
        values: Shape (context + horizon,) or (context,). A categorical covariate holds labels, with None for a gap.
        categories: All labels of a categorical covariate in the panel.
    """

    name: str
    role: Literal["known", "past"]
    values: Array
    categories: tuple[str, ...] = ()

    def is_read_by(self, model: Forecaster) -> bool:
        return bool(getattr(model.capabilities, f"{self.role}_covariates"))

    def __repr__(self) -> str:
        return f"Covariate({self.name!r}, {self.role})"


@dataclass(frozen=True, repr=False)
class ForecastInputs:
    """What a model receives for one forecast, and the actual values that follow.

    Attributes:
        series_name: The series' identifier, or "" if the data have a single series.
        target_name: The name of the target column.
        cutoff: The first time that is forecast, as text.
        times: The local times, shape (context + horizon,).
        history: The target before the cutoff, shape (context,).
        actual: The target from the cutoff on, shape (horizon,), with NaN where the data have no value.
        covariates: The known covariates, followed by the past ones.
        frequency: The pandas alias of the time step, if it is known.
        season: The seasonal period in steps.
        is_season_provided: Whether the user set `season`. Otherwise only a baseline receives it, as in a backtest.
    """

    series_name: str
    target_name: str
    cutoff: str
    times: Array
    history: Array
    actual: Array
    covariates: tuple[Covariate, ...]
    frequency: str | None
    season: int
    is_season_provided: bool

    @property
    def context(self) -> int:
        return len(self.history)

    @property
    def horizon(self) -> int:
        return len(self.actual)

    def truncate_context(self, max_context: int) -> Self:
        """Return the inputs with only the latest `max_context` steps of history, of which one must be observed."""
        start = max(self.context - max_context, 0)
        if np.isnan(self.history[start:]).all():
            raise DynaprobeError(
                f'"{self.target_name}" has no observed value in the {self.context - start:,} steps before the cutoff '
                f"{self.cutoff}. Choose another cutoff or a longer context."
            )
        covariates = tuple(replace(item, values=item.values[start:]) for item in self.covariates)
        return replace(self, times=self.times[start:], history=self.history[start:], covariates=covariates)

    def select_readable_covariates(self, model: Forecaster) -> Self:
        """Return the inputs without the covariates that `model` cannot read."""
        return replace(self, covariates=tuple(item for item in self.covariates if item.is_read_by(model)))

    def predict_quantiles(self, model: Forecaster, levels: Sequence[float]) -> Array:
        """Return the forecast of these inputs, shape (horizon, quantile)."""
        columns = [(item, item.values[None]) for item in self.covariates]
        return self.predict_variants(model, self.history[None], columns, levels)[0]

    def predict_variants(
        self,
        model: Forecaster,
        histories: Array,
        columns: Sequence[tuple[Covariate, Array]],
        levels: Sequence[float],
    ) -> Array:
        """Return the forecasts of modified inputs, shape (variant, horizon, quantile).

        Args:
            model: The forecaster.
            histories: Shape (variant, context).
            columns: Each covariate to pass, with its values of shape (variant, time).
            levels: The quantile levels.
        """
        known, past = (
            {item.name: values for item, values in columns if item.role == role} for role in ("known", "past")
        )
        receives_season = (self.is_season_provided and self.season > 1) or isinstance(model, Baseline)
        return model.predict_quantiles(
            histories,
            self.horizon,
            levels,
            known_covariates=_stack_numeric_columns(known),
            past_covariates=_stack_numeric_columns(past),
            frequency=model.frequency or self.frequency,
            season=model.season or (self.season if receives_season else None),
        )

    def __repr__(self) -> str:
        return f"ForecastInputs({self.target_name!r} from {self.cutoff}, context {self.context})"


def extract_forecast_inputs(
    panel: Panel,
    *,
    series: str | None = None,
    cutoff: TimeLike | None = None,
    horizon: int | None = None,
    context: int | None = None,
    season: int | None = None,
) -> ForecastInputs:
    """Return the inputs of one forecast. `explain_forecast` documents the arguments and their defaults."""
    for name, value in {"horizon": horizon, "context": context, "season": season}.items():
        if value is not None:
            validate_step_count(value, name)
    all_lengths = panel.lengths
    panel, series_name, target_name = _select_series(panel, series)
    values = panel[0]
    length, future_count = len(values), values.known_covariates.shape[1] - len(values)
    if horizon is None:
        horizon = defaults.choose_horizon(panel.frequency, all_lengths)
        horizon = min(horizon, future_count) if cutoff is None and future_count else horizon
    panel = replace(
        panel, axis=panel.get_times(0, length + max(horizon, future_count)), starts=np.zeros(1, int)
    )
    first_step = int(np.isnan(values.targets[0]).argmin())
    if cutoff is not None:
        step = _find_cutoff_step(panel, cutoff, first_step)
    elif panel.known_covariate_names and not future_count:
        step = max(length - horizon, first_step + 1)
    else:
        step = length
    _validate_known_covariates(panel, step, horizon)

    resolved_season = season or defaults.choose_season(panel.frequency, all_lengths, horizon)
    context = context or defaults.choose_context(resolved_season, horizon, step - first_step)
    start, stop = max(step - context, first_step), step + horizon
    actual, observed = np.full(horizon, np.nan), values.targets[0, step:stop]
    actual[: len(observed)] = observed
    covariates = (
        *_build_covariates(
            panel, "known", panel.known_covariate_names, values.known_covariates[:, start:stop]
        ),
        *_build_covariates(panel, "past", panel.past_covariate_names, values.past_covariates[:, start:step]),
    )
    return ForecastInputs(
        series_name=series_name,
        target_name=target_name,
        cutoff=format_time(panel, step),
        times=panel.axis.clock[start:stop],
        history=values.targets[0, start:step],
        actual=actual,
        covariates=covariates,
        frequency=panel.frequency.alias,
        season=resolved_season,
        is_season_provided=season is not None,
    ).truncate_context(context)


def _select_series(panel: Panel, series: str | None) -> tuple[Panel, str, str]:
    """Return the panel of one series with one target, the name of that series, and the name of the target."""
    if series is not None and len(panel.target_names) > 1 and str(series) in panel.series_names:
        panel, series = panel.select([str(series)]), None
    elif len(panel) == 1 and panel.target_names == (series,):
        series = None
    univariate = panel.split_targets()
    if series is None and len(univariate) > 1:
        names = ", ".join(univariate.series_names[:MAX_LISTED_SERIES])
        remedy = '"target" to one column, or ' * (len(panel.target_names) > 1)
        raise DynaprobeError(
            f"The data have {len(univariate):,} series, and an explanation is for one. Set "
            f'{remedy}"series" to one of: {names}{", ..." * (len(univariate) > MAX_LISTED_SERIES)}.'
        )
    selected = univariate.select([0 if series is None else univariate.get_index(str(series))])
    name = str(selected.series_names[0])
    if len(panel.target_names) > 1:
        return selected, "", name
    return selected, "" if len(panel) == 1 else name, panel.target_names[0]


def _find_cutoff_step(panel: Panel, cutoff: TimeLike, first_step: int) -> int:
    """Return the first step at or after `cutoff`, in a panel of one series whose axis starts with that series."""
    length = int(panel.lengths[0])
    is_forecast = find_times_from(panel.axis[: length + 1], cutoff, "cutoff")
    if not is_forecast.any() or is_forecast[first_step]:
        first, earliest, last, latest = (
            format_time(panel, step) for step in (first_step, first_step + 1, length - 1, length)
        )
        raise DynaprobeError(
            f"The cutoff {cutoff} is outside the data, whose target is observed from {first} to {last}. The cutoff is "
            f"the first time that is forecast, so choose one from {earliest} to {latest}."
        )
    return int(is_forecast.argmax())


def _validate_known_covariates(panel: Panel, step: int, horizon: int) -> None:
    """Raise an error if a known covariate has no value at or after the last step of the horizon."""
    for name, values in zip(panel.known_covariate_names, panel[0].known_covariates, strict=True):
        stop = int(np.flatnonzero(~np.isnan(values)).max(initial=-1)) + 1
        if stop >= step + horizon:
            continue
        remedies = ["Add rows with its future values and an empty target"]
        if stop > step:
            remedies.append(f"lower the horizon to {stop - step}")
        if stop > horizon:
            remedies.append(f"choose a cutoff at or before {format_time(panel, stop - horizon)}")
        extent = f"ends at {format_time(panel, stop - 1)}" if stop else "has no value in this series"
        raise DynaprobeError(
            f'The known covariate "{name}" {extent}, but horizon={horizon} from the cutoff {format_time(panel, step)} '
            f"ends at {format_time(panel, step + horizon - 1)}. {', '.join(remedies)}, or make it a past covariate."
        )


def _build_covariates(
    panel: Panel, role: Literal["known", "past"], names: Sequence[str], columns: Array
) -> list[Covariate]:
    return [
        Covariate(name, role, decode_categories(values, labels), labels)
        if (labels := panel.categories.get(name))
        else Covariate(name, role, values)
        for name, values in zip(names, columns, strict=True)
    ]


def _stack_numeric_columns(columns: Mapping[str, Array]) -> Array | Mapping[str, Array]:
    """Return numeric columns as one array, which `predict_quantiles` validates at once instead of row by row."""
    is_numeric = columns and all(values.dtype != object for values in columns.values())
    return np.stack(list(columns.values()), 1) if is_numeric else columns
