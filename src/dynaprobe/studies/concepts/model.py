"""A fitted concept model: save, load, predict, explain and intervene."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack, overload

import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.core.digests import compute_content_digest
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import PathLike
from dynaprobe.models.architectures import Limits
from dynaprobe.models.capabilities import Capabilities
from dynaprobe.models.fitted import FittedForecaster
from dynaprobe.models.fitted_files import FitRecord
from dynaprobe.models.inputs import validate_quantile_levels
from dynaprobe.series.io.options import PanelArguments, SeriesSource, to_string_tuple
from dynaprobe.series.panel import Panel
from dynaprobe.studies.concepts.backtest import forecast_panel_windows
from dynaprobe.studies.concepts.explanation import explain_window, summarize_explanation
from dynaprobe.studies.concepts.forecast_window import ForecastStart, build_forecast_windows
from dynaprobe.studies.concepts.forecaster import ConceptForecaster
from dynaprobe.studies.concepts.interventions import set_activations
from dynaprobe.studies.concepts.metrics import CONCEPT_METHODS
from dynaprobe.studies.concepts.quantiles import compute_quantile_forecast
from dynaprobe.studies.concepts.user_tables import read_table
from dynaprobe.studies.concepts.vocabulary import Vocabulary

type Activations = Mapping[str, float | Sequence[float]]


class ConceptModel(FittedForecaster):
    """A fitted concept forecaster, as `fit_concept_model` and `load_concept_model` return it.

    `run_backtest` takes it beside other models, and then scores only the windows after its training data.
    """

    def __init__(self, forecaster: ConceptForecaster, file_digest: str = "") -> None:
        self._file_digest = file_digest
        self.forecaster, self.name, task = forecaster, "concepts", forecaster.task
        self.limits = Limits(max_context=task.lookback, max_horizon=task.horizon)
        known_count = len(task.horizon_channels) * forecaster.future_known
        self.capabilities = Capabilities(
            quantiles=forecaster.error_quantiles is not None,
            past_covariates=len(task.channels) > 1 + known_count,
            known_covariates=known_count > 0,
            missing_values=True,
        )

    def __repr__(self) -> str:
        task = self.forecaster.task
        return (
            f"ConceptModel({task.channels[0]!r}, lookback={task.lookback}, horizon={task.horizon}, "
            f"future_known={self.forecaster.future_known}, {len(self.concepts.concepts)} concepts)"
        )

    @property
    def revision(self) -> str:
        """The digest of the file that the model was loaded from, if any."""
        return self._file_digest

    @property
    def fit_record(self) -> FitRecord:
        """The last time of the validation split, and the horizon."""
        if not self.forecaster.training_end:
            raise DynaprobeError(
                "This model's file does not record where its training data end. Fit it again."
            )
        return FitRecord(self.forecaster.training_end, self.forecaster.task.horizon)

    @property
    def concepts(self) -> Vocabulary:
        """The concepts that the model uses."""
        return self.forecaster.vocabulary

    @property
    def dropped(self) -> dict[str, str]:
        """The reason for each concept that the model does not use, by name."""
        return dict(self.forecaster.record.get("dropped", {}))

    @property
    def scores(self) -> pd.Series:
        """The mean absolute error of the model and of each baseline, on the last 20% of the fitted table.

        A model from a workflow with `concepts.split: validation` has the errors on the validation split.
        """
        return pd.Series(self.forecaster.record.get("scores", {}), name="mae", dtype=float)

    @property
    def warning(self) -> str:
        """A sentence that names the baselines with a lower error in `scores`, or "" if there are none."""
        scores = self.scores
        if scores.empty:
            return (
                "This model's file holds no scores. See in results/concepts.nc whether a baseline beats it."
            )
        lower_errors = scores[scores < scores["concepts"]].drop(CONCEPT_METHODS, errors="ignore")
        if lower_errors.empty:
            return ""
        lower_errors = lower_errors.sort_values(kind="stable").drop_duplicates()
        baselines = ", ".join(f"{name} ({mae:.4g})" for name, mae in lower_errors.items())
        return (
            f"This model's {self.forecaster.record.get('scored_split', 'test')} MAE is {scores['concepts']:.4g}, so "
            f"it loses to: {baselines}. Its concepts explain a worse forecast than you could have without them."
        )

    def read(self, table: SeriesSource, **reading: Unpack[PanelArguments]) -> Panel:
        """Read `table` with the options of the fit, and return it as a panel.

        An option in `reading` replaces the stored one, except `missing`, which extends it. No option applies to a
        `Panel`, which has been read already.
        """
        stored = self.forecaster.record.get("reading", {})
        missing = [*to_string_tuple(stored.get("missing")), *to_string_tuple(reading.get("missing"))]
        try:
            return read_table(
                table, stored | reading | {"missing": missing}, self.forecaster.task.channels[0]
            )
        except DynaprobeError as error:
            if not (
                applied := [f"{name} = {value!r}" for name, value in stored.items() if name not in reading]
            ):
                raise
            raise DynaprobeError(f"{error} From its fit, the model keeps {', '.join(applied)}.") from None

    def save(self, path: PathLike) -> None:
        """Write the model to `path` as a safetensors file, which `load_concept_model` reads."""
        self.forecaster.save(path)

    @overload
    def predict(
        self,
        table: SeriesSource,
        at: ForecastStart = ...,
        *,
        series: str | None = ...,
        quantile_levels: None = ...,
        concepts: Activations | None = ...,
        concepts_only: bool = ...,
        **reading: Unpack[PanelArguments],
    ) -> pd.Series: ...
    @overload
    def predict(
        self,
        table: SeriesSource,
        at: ForecastStart = ...,
        *,
        series: str | None = ...,
        quantile_levels: Sequence[float],
        concepts: Activations | None = ...,
        concepts_only: bool = ...,
        **reading: Unpack[PanelArguments],
    ) -> pd.DataFrame: ...
    def predict(
        self,
        table: SeriesSource,
        at: ForecastStart = None,
        *,
        series: str | None = None,
        quantile_levels: Sequence[float] | None = None,
        concepts: Activations | None = None,
        concepts_only: bool = False,
        **reading: Unpack[PanelArguments],
    ) -> pd.Series | pd.DataFrame:
        """Forecast the target over one horizon.

        Args:
            table: Anything that `read_panel` takes, with the columns of the fit. Its series may be new.
            at: The first time that is forecast. By default, it is the step after each series' last target value.
            series: The name of one series of a panel. By default, all series are forecast.
            quantile_levels: Levels in (0, 1). The level 0.5 is the point forecast.
            concepts: Activations from 0 to 1 to set, by concept name. A sub-window concept also takes a
                sequence with one value per sub-window.
            concepts_only: Whether to switch off the residual channel.
            reading: Options of `read_panel`; see `read`.

        Returns:
            The forecast, indexed by time, or by series and time if there are several series. With `quantile_levels`,
            it has one column per level. `attrs["notes"]` lists the imputed inputs and any series that was left out.
        """
        model = self.forecaster
        for name in concepts or {}:
            if reason := self.dropped.get(name):
                raise DynaprobeError(f'"{name}" cannot be set, since the fit left it out: {reason}.')
        windows, index, notes = build_forecast_windows(model, self._read_series(table, series, reading), at)
        encoded = model.encode(model.build_inputs(windows))
        forecast = model.decode(encoded, set_activations(model, encoded, concepts or {}), not concepts_only)
        if quantile_levels is None:
            result = pd.Series(forecast.ravel(), index, name=model.task.channels[0])
        else:
            levels = validate_quantile_levels(quantile_levels)
            quantiles = compute_quantile_forecast(model, encoded, forecast, levels)
            result = pd.DataFrame(
                quantiles.reshape(-1, len(levels)), index, pd.Index(levels, name="quantile_level")
            )
        result.attrs["notes"] = " ".join(notes)
        return result

    def predict_windows(
        self,
        panel: Panel,
        first_rows: Array,
        cutoff_rows: Array,
        horizon: int,
        quantile_levels: Sequence[float],
        absent_covariate: str | None = None,
    ) -> Array:
        """Return the quantiles for the windows of a backtest, with shape (window, horizon, quantile)."""
        return forecast_panel_windows(
            self.forecaster, panel, first_rows, cutoff_rows, horizon, quantile_levels, absent_covariate
        )

    def explain(
        self,
        table: SeriesSource,
        at: ForecastStart = None,
        *,
        series: str | None = None,
        **reading: Unpack[PanelArguments],
    ) -> pd.DataFrame:
        """List the concepts of one forecast, in descending order of `size`.

        An effect is measured at the steps where a concept's rule holds, against typical training windows in which
        it does not hold. It describes the model, and is no evidence of cause.

        Args:
            table: Anything that `read_panel` takes, with the columns of the fit.
            at: The first time that is forecast. By default, it is the step after the target's last value.
            series: The name of the series, if the table has several.
            reading: Options of `read_panel`; see `read`.

        Returns:
            One row per concept. `steps` counts the steps of the horizon at which it holds. `effect` is its mean
            effect at those steps, in the target's units, and 0 if there are none. `size` is its mean absolute effect
            over the entire horizon. `activation` is the network's mean estimate of the concept, and `usual` its mean
            in the training split. `attrs["notes"]` lists the imputed inputs, and ends with `warning`.
        """
        panel = self._read_series(table, series, reading)
        if len(panel) > 1:
            raise DynaprobeError(
                f'The table has {len(panel):,} series. Name one in "series" (--series), such as "{panel[0].name}".'
            )
        window, _, notes = build_forecast_windows(self.forecaster, panel, at)
        result = summarize_explanation(explain_window(self.forecaster, window))
        if self.forecaster.reference is None:
            notes.append(
                "This model's file has no reference windows, so each effect is measured against the concept's lowest "
                "activation, and its size is unreliable. Fit the model again."
            )
        if undefined := result.index[result["effect"].isna()].tolist():
            notes.append(
                f"{', '.join(undefined)}: the effect is NaN, because the rule holds in every reference window."
            )
        result.attrs |= {"kind": "concept_effects", "notes": " ".join([*notes, self.warning]).strip()}
        return result

    def _read_series(self, table: SeriesSource, series: str | None, reading: PanelArguments) -> Panel:
        panel = self.read(table, **reading)
        return panel if series is None else panel.select([str(series)])


def load_concept_model(path: PathLike, device: str = "auto") -> ConceptModel:
    """Load a model. Its file holds tensors and text, and no code.

    Args:
        path: A file from `ConceptModel.save`, from `dynaprobe concepts fit`, or from the workflow.
        device: "auto", "cpu" or "cuda".
    """
    return ConceptModel(
        ConceptForecaster.load(path, device), compute_content_digest([Path(path).expanduser()])
    )
