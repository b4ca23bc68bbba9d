"""`run_backtest`, which runs all stages of a backtest in one process."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Unpack

import xarray as xr

from dynaprobe.analysis.backtest.forecasting import forecast_windows
from dynaprobe.analysis.backtest.planning import DEFAULT_SAMPLE_COUNT, TimeLike, plan_backtest
from dynaprobe.analysis.backtest.resampling import DEFAULT_DRAWS
from dynaprobe.analysis.backtest.scoring import score_backtest
from dynaprobe.analysis.backtest.sensitivity import measure_covariate_importance, sweep_context
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.fitted import FittedForecaster
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.models.inputs import validate_step_count
from dynaprobe.models.loading import load_model
from dynaprobe.series.io.options import PanelArguments, SeriesSource
from dynaprobe.series.io.reading import read_panel

type ModelSource = str | os.PathLike[str] | Forecaster

REFERENCE_MODEL = "seasonal-naive"


def run_backtest(
    models: ModelSource | Iterable[ModelSource] | Mapping[str, ModelSource],
    data: SeriesSource,
    *,
    horizon: int | None = None,
    context: int | None = None,
    window_count: int | None = None,
    step: int | None = None,
    season: int | None = None,
    test_start: TimeLike | None = None,
    quantile_levels: Sequence[float] | None = None,
    covariate_importance: bool = False,
    context_sweep: bool = False,
    sample_count: int = DEFAULT_SAMPLE_COUNT,
    draws: int = DEFAULT_DRAWS,
    seed: int = 0,
    device: str = "auto",
    **reading: Unpack[PanelArguments],
) -> xr.Dataset:
    """Score models on the same rolling-origin windows of `data`, with paired 95% intervals.

    A setting that is None follows from the data's frequency and lengths. The result's attributes state every setting.

    Args:
        models: Models, or sources for `load_model`: one, a list, or a mapping from labels. Seasonal naive is added.
            With a fitted `ConceptModel` among them, all are scored only on windows after its training data.
        data: Anything that `read_panel` takes.
        horizon: The number of steps that each window forecasts.
        context: The maximum number of steps before a cutoff that a model sees.
        window_count: The maximum number of windows per series, counted back from its end.
        step: The number of steps between cutoffs. The default is `horizon`.
        season: The seasonal period in steps, for the baselines and for the scale of MASE and SQL.
        test_start: Only windows whose first forecast time is at or after this time are scored.
        quantile_levels: The levels of SQL, WQL and the prediction intervals. The default is 0.1, 0.2, ..., 0.9.
        covariate_importance: Also measure the change in MASE when each covariate is withheld.
        context_sweep: Also measure MASE and forecast time at other context lengths.
        sample_count: The number of windows that those two analyses use.
        draws: The number of bootstrap draws.
        seed: The seed of the bootstrap and of that sample.
        device: The device of the models that this call loads.
        **reading: The arguments of `read_panel`, such as `target`, `known_covariates` and `past_covariates`.

    Returns:
        `mase`, `sql`, `wql`, `mae`, `mse` and `bias` over "model", with intervals in `<name>_low` and `<name>_high`.
        Each also exists as `horizon_<name>`, `target_<name>`, `series_<name>` and `<name>_difference`. `coverage` is
        over ("model", "interval_level"). A model that cannot run is in `exclusion_reason` instead of "model".
        docs/reference/methods/backtest.md lists all variables.
    """
    validate_step_count(draws, "draws")
    panel = read_panel(data, **reading)
    loaded_models = _load_models(models, device)
    plan = plan_backtest(
        panel,
        horizon=horizon,
        context=context,
        season=season,
        window_count=window_count,
        step=step,
        test_start=test_start,
        quantile_levels=quantile_levels,
        sample_count=sample_count,
        seed=seed,
        fit_records={
            label: model.fit_record
            for label, model in loaded_models.items()
            if isinstance(model, FittedForecaster)
        },
    )
    analyses = [measure_covariate_importance] * covariate_importance + [sweep_context] * context_sweep
    forecasts, sensitivities = {}, {}
    for label, model in loaded_models.items():
        forecasts[label] = [forecast_windows(model, panel, plan)]
        sensitivities[label] = [analyze(model, panel, plan, draws=draws, seed=seed) for analyze in analyses]
    scores = score_backtest(panel, plan, forecasts, sensitivities=sensitivities, draws=draws, seed=seed)
    return scores.assign_attrs(kind="backtest")


def _load_models(
    models: ModelSource | Iterable[ModelSource] | Mapping[str, ModelSource], device: str
) -> dict[str, Forecaster]:
    """Return the models by label, followed by the reference model unless one of them has its label."""

    def ensure_loaded(source: ModelSource) -> Forecaster:
        return source if isinstance(source, Forecaster) else load_model(source, device)

    if isinstance(models, Mapping):
        labeled = {str(label): ensure_loaded(source) for label, source in models.items()}
    else:
        labeled = {}
        for model in map(
            ensure_loaded, [models] if isinstance(models, str) or not isinstance(models, Iterable) else models
        ):
            if model.name in labeled:
                raise DynaprobeError(
                    f'Two models have the name "{model.name}". Pass a mapping with a label for each, such as '
                    '{"base": model, "tuned": other_model}.'
                )
            labeled[model.name] = model
    if REFERENCE_MODEL not in labeled:
        labeled[REFERENCE_MODEL] = load_model(REFERENCE_MODEL)
    return labeled
