"""The Python API of the main study. Each call runs the same functions as the workflow's rules."""

from collections.abc import Mapping
from typing import NamedTuple, Unpack

import xarray as xr
from numpy.typing import ArrayLike

from dynaprobe.analysis.probing.accessibility import probe_parameters
from dynaprobe.analysis.response.normalized import score_response
from dynaprobe.analysis.response.pair_scores import score_changes
from dynaprobe.analysis.response.pairs import MatchedPairs
from dynaprobe.analysis.response.spectrum import compute_spectrum
from dynaprobe.analysis.response.state_matched import measure_state_matched_response
from dynaprobe.analysis.user_datasets import build_user_pair_dataset, build_user_probe_dataset
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.law import Law
from dynaprobe.laws.parameter import resolve_parameter
from dynaprobe.laws.reference import compute_dataset_reference
from dynaprobe.laws.state_matching import generate_state_matched_pairs
from dynaprobe.models.extraction import extract_temporary_features, forecast_pairs
from dynaprobe.studies.common.api import SCORING_SETTINGS, CallSettings, ModelSource
from dynaprobe.studies.common.law_calls import AccessibilitySettings, LawOrSeries
from dynaprobe.studies.dynamics.calls import LawCall
from dynaprobe.studies.dynamics.config import SPECTRUM_KEYS, DynamicsSettings
from dynaprobe.studies.dynamics.options import GeometrySettings, ResponseSettings, SpectrumSettings
lazy from dynaprobe.analysis.steering.deployment import deploy_edits
lazy from dynaprobe.analysis.steering.inversion import open_temporary_discovery
lazy from dynaprobe.analysis.steering.profile import profile_layers
lazy from dynaprobe.analysis.steering.readout import DeployedEdit

EDIT_SETTINGS = (*SCORING_SETTINGS, "geometry.damping", "geometry.alpha")
INVERSION_SETTINGS = ("geometry.chunk", "geometry.damping")


def measure_accessibility(
    model: ModelSource,
    series: LawOrSeries,
    values: ArrayLike | None = None,
    *,
    start: ArrayLike | None = None,
    group: ArrayLike | None = None,
    **settings: Unpack[AccessibilitySettings],
) -> xr.Dataset:
    """Measure how well a ridge probe reads each parameter from the model's hidden states.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        series: A law or its code, or your own windows of shape (series, context), which are split in time order.
        values: With your own windows, the probe targets, of shape (series,) or (series, parameter).
        start: With your own series, the index of each one's first sample in its record, of shape (series,).
            By default, overlaps are detected from the values.
        group: With your own series, the label of each one's record, of shape (series,).
        **settings: The settings of config.yaml, such as `seed=1` or `probe={"train": 256}`.

    Returns:
        `probe_r` and `accessibility` by parameter, with intervals, and their profiles by (parameter, layer).
        For your own windows, `accessibility` is NaN, because it needs a law's conditional reference.
    """
    call = _Call(
        model,
        series,
        _UserArrays("values", values, start, group),
        settings,
        AccessibilitySettings.__optional_keys__,
    )
    if values is None or isinstance(series, Law):
        dataset, reference = call.generate_dataset("probe")
    else:
        dataset, reference = (
            build_user_probe_dataset(series, values, call.read_arguments("probe"), start=start, group=group),
            None,
        )
    with extract_temporary_features(
        call.model.require_layers(), dataset, **call.read_arguments("horizon")
    ) as features:
        result = probe_parameters(features, dataset, reference, **call.read_arguments(*SCORING_SETTINGS))
    return call.describe_result(result.assign_attrs(kind="accessibility"), dataset)


def measure_response(
    model: ModelSource,
    series: LawOrSeries,
    changed: ArrayLike | None = None,
    *,
    start: ArrayLike | None = None,
    group: ArrayLike | None = None,
    **settings: Unpack[ResponseSettings],
) -> xr.Dataset:
    """Measure how the model's forecast responds to the difference within matched pairs of series.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        series: A law or its code, or the first series of your own pairs, of shape (series, context + horizon).
        changed: With your own pairs, the second series of each pair, of the same shape.
        start: With your own series, the index of each one's first sample in its record, of shape (series,).
            By default, overlaps are detected from the values.
        group: With your own series, the label of each one's record, of shape (series,).
        **settings: The settings of config.yaml, such as `seed=1` or `pairs={"count": 64}`.

    Returns:
        For a law, the normalized `response` and the `state_matched_response` by parameter, and `gain` and `error`
        by (parameter, step). For your own pairs, which have no conditional reference, only the gains and errors.
        All have intervals.
    """
    call = _Call(
        model,
        series,
        _UserArrays("changed", changed, start, group),
        settings,
        ResponseSettings.__optional_keys__,
    )
    scoring = call.read_arguments(*SCORING_SETTINGS)
    if changed is None:
        dataset, reference = call.generate_dataset("pairs")
        result = score_response(forecast_pairs(call.model, dataset), dataset, reference, **scoring)
        assert call.law is not None
        matched_pairs = generate_state_matched_pairs(
            call.law, **call.read_arguments(*call.parsed.matched_pair_keys)
        )
        result = result.assign(measure_state_matched_response(call.model, matched_pairs, **scoring))
    else:
        dataset = call.build_user_pairs({"test": 1})
        forecasts, pairs = forecast_pairs(call.model, dataset), MatchedPairs.from_split(dataset, "test")
        change = (forecasts["forecast_b"] - forecasts["forecast"]).isel(step=0)
        result, _ = score_changes(change, pairs, pairs.draw_weights(**scoring))
    return call.describe_result(result.assign_attrs(kind="response", forecast_method="forecast"), dataset)


def measure_spectrum(model: ModelSource, **settings: Unpack[SpectrumSettings]) -> xr.Dataset:
    """Measure which cycles a model follows: accessibility and response against the period of a sinusoid.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        **settings: The settings of config.yaml, such as `context=256` or `spectrum={"periods": [7, 24]}`.

    Returns:
        `accessibility`, `response`, `state_only` and `state_matched_response` by period, with intervals.
        `accessibility` is NaN for a model without hidden states.
    """
    call = CallSettings(DynamicsSettings, settings, SpectrumSettings.__optional_keys__)
    forecaster = call.resolve_model(model)
    result = compute_spectrum(forecaster, **call.read_arguments(*SPECTRUM_KEYS))
    return call.attach_provenance(result.assign_attrs(kind="spectrum"), forecaster)


def measure_geometry(
    model: ModelSource,
    series: LawOrSeries,
    changed: ArrayLike | None = None,
    *,
    profile: bool = False,
    start: ArrayLike | None = None,
    group: ArrayLike | None = None,
    **settings: Unpack[GeometrySettings],
) -> xr.Dataset:
    """Measure how much of the true forecast change an edit of the hidden state recovers.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        series: A law or its code, or the first series of your own pairs, of shape (series, context + horizon).
        changed: With your own pairs, the second series of each pair, of the same shape.
        profile: Whether to profile the layers instead of fitting the deployed edit.
        start: With your own series, the index of each one's first sample in its record, of shape (series,).
            By default, overlaps are detected from the values.
        group: With your own series, the label of each one's record, of shape (series,).
        **settings: The settings of config.yaml, such as `seed=1` or `geometry={"discovery": 128}`.

    Returns:
        `gain` and `error` by (kind, parameter), where `kind` names the edit or control. With `profile`,
        `local_gain` and `k90` by layer and parameter, and `projected_gain` by rank as well.
    """
    call = _Call(
        model,
        series,
        _UserArrays("changed", changed, start, group),
        settings,
        GeometrySettings.__optional_keys__,
    )
    dataset, reference = call.build_geometry_dataset()
    result = _profile_model(call, dataset) if profile else _deploy_edits(call, dataset, reference)[0]
    return call.describe_result(
        result.assign_attrs(kind="geometry_profile" if profile else "geometry"), dataset
    )


def fit_edit(
    model: ModelSource,
    series: LawOrSeries,
    changed: ArrayLike | None = None,
    *,
    parameter: str | None = None,
    start: ArrayLike | None = None,
    group: ArrayLike | None = None,
    **settings: Unpack[GeometrySettings],
) -> DeployedEdit:
    """Fit the edit of the hidden state that makes the forecast respond to one parameter.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        series: A law or its code, or the first series of your own pairs, of shape (series, context + horizon).
        changed: With your own pairs, the second series of each pair, of the same shape.
        parameter: The parameter's code. It is required for a law with several parameters.
        start: With your own series, the index of each one's first sample in its record, of shape (series,).
            By default, overlaps are detected from the values.
        group: With your own series, the label of each one's record, of shape (series,).
        **settings: The settings of config.yaml, such as `seed=1` or `geometry={"discovery": 128}`.

    Returns:
        The edit, which can be saved, and applied to new series of the same context length.
    """
    call = _Call(
        model,
        series,
        _UserArrays("changed", changed, start, group),
        settings,
        GeometrySettings.__optional_keys__,
    )
    codes = call.law.codes if call.law else ["change"]
    parameter = resolve_parameter(codes, parameter)
    dataset, reference = call.build_geometry_dataset()
    selection = {"parameter": [codes.index(parameter)]}
    _, (edit,) = _deploy_edits(
        call, dataset.isel(selection), None if reference is None else reference.isel(selection)
    )
    return edit


class _UserArrays(NamedTuple):
    """The arguments that accompany the user's series. `paired` is the one that is named `paired_name`."""

    paired_name: str
    paired: ArrayLike | None
    start: ArrayLike | None
    group: ArrayLike | None


class _Call(LawCall):
    """The settings, the model and the series of one call. `law` is None if the series are the user's arrays."""

    def __init__(
        self,
        model: ModelSource,
        series: LawOrSeries,
        arrays: _UserArrays,
        settings: Mapping[str, object],
        accepted: frozenset[str],
    ) -> None:
        if isinstance(series, Law | str) != (arrays.paired is None):
            raise DynaprobeError(
                f"Give either a law alone, or your own series together with `{arrays.paired_name}`."
            )
        super().__init__(series, settings, accepted)
        if self.law and (arrays.start is not None or arrays.group is not None):
            raise DynaprobeError(
                "`start` and `group` describe your own series. Remove them from a call on a law."
            )
        self.arrays = arrays
        geometry = self.parsed.geometry
        self.model = self.resolve_model(
            model, geometry.positions if "positions" in geometry.model_fields_set else None
        )

    def generate_dataset(self, name: str) -> tuple[xr.Dataset, xr.Dataset]:
        """Return the law's dataset `name` and its conditional reference."""
        assert self.law is not None
        dataset = self.generate_series(self.model, name)
        return dataset, compute_dataset_reference(self.law, name, dataset)

    def build_user_pairs(self, split_weights: Mapping[str, int]) -> xr.Dataset:
        assert not isinstance(self.series, Law) and self.arrays.paired is not None
        horizon, arrays = self.read_arguments("horizon")["horizon"], self.arrays
        return build_user_pair_dataset(
            self.series, self.arrays.paired, horizon, split_weights, start=arrays.start, group=arrays.group
        )

    def build_geometry_dataset(self) -> tuple[xr.Dataset, xr.Dataset | None]:
        """Return the pairs that edits are fitted and scored on and, for a law, their conditional reference."""
        self.model.require_layers().require_forecast()
        if self.law:
            return self.generate_dataset("geometry")
        return self.build_user_pairs(
            self.read_arguments("geometry.discovery", "geometry.selection", "geometry.evaluation")
        ), None

    def describe_result(self, result: xr.Dataset, dataset: xr.Dataset) -> xr.Dataset:
        """Attach the provenance and, for the user's arrays, the notes on how they were split."""
        return self.attach_provenance(result if self.law else result.assign_attrs(dataset.attrs), self.model)


def _deploy_edits(
    call: _Call, dataset: xr.Dataset, reference: xr.Dataset | None
) -> tuple[xr.Dataset, list[DeployedEdit]]:
    model = call.model.require_layers()
    inversion = call.read_arguments(*INVERSION_SETTINGS, "geometry.readout_layers")
    with open_temporary_discovery(model, dataset, **inversion) as discovery:
        result, edits = deploy_edits(
            model, dataset, discovery, reference, **call.read_arguments(*EDIT_SETTINGS, "geometry.ranks")
        )
    if not call.law:
        result["series"] = dataset["row"].values[dataset["split"].values == "evaluation"]
    return result, edits


def _profile_model(call: _Call, dataset: xr.Dataset) -> xr.Dataset:
    model = call.model.require_layers()
    (max_pairs,) = call.read_arguments("geometry.profile_discovery").values()
    inversion = call.read_arguments(*INVERSION_SETTINGS, "geometry.profile_layers")
    with open_temporary_discovery(model, dataset, max_rows=max_pairs, **inversion) as discovery:
        return profile_layers(
            model, dataset, discovery, **call.read_arguments(*EDIT_SETTINGS, "geometry.profile_evaluation")
        )
