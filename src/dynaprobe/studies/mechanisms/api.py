"""The Python API for probes, erasers and sparse autoencoders, on a law or on the user's series."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dynaprobe.analysis.representations.autoencoder import SparseAutoencoder
from dynaprobe.analysis.representations.erasers import Eraser, fit_site_erasers
from dynaprobe.analysis.representations.erasure_response import score_erasures
from dynaprobe.analysis.representations.features import resolve_single_site, use_random_weights
from dynaprobe.analysis.representations.layer_probes import score_layer_probes
from dynaprobe.analysis.representations.probes import Probe, fit_site_probe
from dynaprobe.analysis.representations.site_autoencoder import fit_site_autoencoder
from dynaprobe.analysis.representations.targets import read_split, select_parameter
from dynaprobe.laws.law import Law
from dynaprobe.models.inputs import validate_step_count
from dynaprobe.studies.common.api import SCORING_SETTINGS, ModelSource
from dynaprobe.studies.common.law_calls import AccessibilitySettings, LawOrSeries
from dynaprobe.studies.mechanisms.calls import SiteCall

PROBE_SETTINGS = AccessibilitySettings.__optional_keys__
FITTING_SETTINGS = PROBE_SETTINGS - {"bootstrap"}


def fit_probe(
    model: ModelSource,
    series: LawOrSeries,
    values: ArrayLike | None = None,
    *,
    site: str,
    labels: ArrayLike | None = None,
    parameter: str | None = None,
    start: ArrayLike | None = None,
    group: ArrayLike | None = None,
    **settings: Unpack[AccessibilitySettings],
) -> Probe:
    """Fit a linear probe of one site: a ridge regression of parameters, or a logistic regression of classes.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        series: A law or its code, or your own windows of shape (series, context), which are split in time order.
        values: With your own windows, continuous targets, of shape (series,) or (series, parameter). Strings or
            booleans of shape (series,) are class labels.
        site: A name in `model.sites`.
        labels: With your own windows, class labels of any type instead of `values`, of shape (series,).
        parameter: The one parameter to predict. The default is all of them.
        start: As in `measure_accessibility`.
        group: As in `measure_accessibility`.
        **settings: The settings of config.yaml, such as `seed=1` or `probe={"train": 256}`.

    Returns:
        The probe. Its `scores` hold the test correlation `probe_r`, or the balanced `accuracy`, and the same score
        with the suffixes `_random`, `_raw` and `_shuffled` for the controls.
    """
    call = SiteCall(model, series, settings, PROBE_SETTINGS)
    site = resolve_single_site(call.model, site)
    dataset = select_parameter(call.build_dataset(values, labels, start, group), parameter)
    probe = fit_site_probe(call.model, dataset, site, **call.read_arguments("horizon", *SCORING_SETTINGS))
    return replace(probe, scores=call.describe_result(probe.scores, dataset))


def fit_eraser(
    model: ModelSource,
    series: LawOrSeries,
    values: ArrayLike | None = None,
    *,
    site: str,
    labels: ArrayLike | None = None,
    parameter: str | None = None,
    **settings: Unpack[AccessibilitySettings],
) -> Eraser:
    """Fit the smallest affine change of a site's tokens after which their mean is uncorrelated with the targets.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        series: A law or its code, whose training split is used, or your own windows of shape (series, context),
            which are all used.
        values: As in `fit_probe`.
        site: A name in `model.sites`.
        labels: As in `fit_probe`.
        parameter: The one parameter to erase. The default is all of them.
        **settings: The settings of config.yaml, such as `seed=1` or `probe={"train": 256}`.

    Returns:
        The eraser, which `model.intervene` accepts.
    """
    accepted = FITTING_SETTINGS if isinstance(series, Law | str) else FITTING_SETTINGS - {"probe", "seed"}
    call = SiteCall(model, series, settings, accepted)
    site = resolve_single_site(call.model, site)
    dataset = select_parameter(call.build_dataset(values, labels, split_weights={"train": 1}), parameter)
    targets = dataset["parameter"].values.tolist()
    fits = fit_site_erasers(call.model, *read_split(dataset, "train"), targets, [site], call.parsed.horizon)
    return fits[site].eraser


def probe_layers(
    model: ModelSource,
    law: Law | str,
    *,
    parameter: str | None = None,
    pair_count: int = 256,
    state_matched: bool = False,
    **settings: Unpack[AccessibilitySettings],
) -> xr.Dataset:
    """Probe every block for a parameter, and for the forecast change that the parameter implies.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        law: A law or its code.
        parameter: The parameter's code. It is required for a law with several parameters.
        pair_count: The number of pairs.
        state_matched: Whether both series of a pair have the same state at the last context step.
        **settings: The settings of config.yaml, such as `seed=1` or `probe={"train": 256}`.

    Returns:
        By layer, with intervals: the scores of `fit_probe`; `probe_gain`, the fraction of the parameter's change within
        a pair that the probe reads; `readout_gain`, the gain of a linear forecast from the layer; and
        `readout_above_model`, its difference from the model's own `gain`.
    """
    call = SiteCall(model, law, settings, PROBE_SETTINGS)
    pairs, dataset = call.generate_pairs(parameter, pair_count, state_matched), call.build_dataset()
    contexts = dataset["context"].values
    features = call.model.activations(contexts, pairs.horizon)
    with use_random_weights(call.model, call.parsed.seed) as random_model:
        random_features = random_model.activations(contexts, pairs.horizon)
    scoring = call.read_arguments(*SCORING_SETTINGS)
    result = score_layer_probes(call.model, dataset, pairs, features, random_features, **scoring)
    return call.describe_result(result, dataset)


def measure_erasure(
    model: ModelSource,
    law: Law | str,
    *,
    parameter: str | None = None,
    pair_count: int = 256,
    state_matched: bool = False,
    sites: str | Sequence[str] | None = None,
    random_count: int = 3,
    **settings: Unpack[AccessibilitySettings],
) -> xr.Dataset:
    """Erase a parameter at one site at a time, and measure how much of the forecast's response to it is lost.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        law: A law or its code.
        parameter: The parameter's code. It is required for a law with several parameters.
        pair_count: The number of pairs.
        state_matched: Whether both series of a pair have the same state at the last context step.
        sites: Names in `model.sites`, or globs. The default is the output of every block.
        random_count: The number of random erasers per site in each control.
        **settings: The settings of config.yaml, such as `seed=1` or `probe={"train": 256}`.

    Returns:
        By layer, with intervals: `response_loss`, `gain_erased` and `probe_r_erased`; and for the two random controls,
        `response_loss`, `excess_loss` and `gain` with the suffixes `_equal_rank` and `_equal_variance`. The scalar
        `gain` is that of the unchanged model.
    """
    call = SiteCall(model, law, settings, PROBE_SETTINGS)
    sites, random_count = call.model.resolve_sites(sites), validate_step_count(random_count, "random_count")
    pairs, dataset = call.generate_pairs(parameter, pair_count, state_matched), call.build_dataset()
    scoring = call.read_arguments(*SCORING_SETTINGS)
    result = score_erasures(call.model, dataset, pairs, sites, random_count=random_count, **scoring)
    return call.describe_result(result, dataset)


def train_sae(
    model: ModelSource,
    series: LawOrSeries,
    values: ArrayLike | None = None,
    *,
    site: str,
    feature_count: int | None = None,
    k: int = 16,
    step_count: int = 2000,
    start: ArrayLike | None = None,
    group: ArrayLike | None = None,
    **settings: Unpack[AccessibilitySettings],
) -> SparseAutoencoder:
    """Train a top-k sparse autoencoder on the tokens of one site, and score it on held-out series.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        series: A law or its code, or your own windows of shape (series, context), of which the last fifth in time
            order is held out.
        values: With your own windows, optional parameters to correlate with each feature, (series, parameter).
        site: A name in `model.sites`.
        feature_count: The size of the dictionary. The default is 4 times the site's width.
        k: The maximum number of active features per token.
        step_count: The number of optimizer steps, of 256 tokens each.
        start: As in `measure_accessibility`.
        group: As in `measure_accessibility`.
        **settings: The settings of config.yaml, such as `seed=1`, or for a law `probe={"train": 4096}`.

    Returns:
        The autoencoder, which `model.intervene` accepts. Its `scores` hold `explained_variance` and `forecast_error`
        by reconstruction, `dead_fraction`, and by feature `frequency`, `top_window` and `correlation`.
    """
    has_parameters = isinstance(series, Law | str) or values is not None
    accepted = FITTING_SETTINGS if isinstance(series, Law | str) else FITTING_SETTINGS - {"probe"}
    call = SiteCall(model, series, settings, accepted)
    arguments = call.read_arguments("horizon", "seed")
    k, step_count = validate_step_count(k, "k"), validate_step_count(step_count, "step_count")
    feature_count = None if feature_count is None else validate_step_count(feature_count, "feature_count")
    if values is None and not isinstance(series, Law | str):
        values = np.empty((len(call.model.validate_context(series, arguments["horizon"])), 0))
    dataset = call.build_dataset(values, None, start, group, {"train": 4, "test": 1})
    autoencoder = fit_site_autoencoder(
        call.model,
        dataset if has_parameters else dataset.drop_vars("value"),
        site=site,
        feature_count=feature_count,
        k=k,
        step_count=step_count,
        **arguments,
    )
    return replace(autoencoder, scores=call.describe_result(autoencoder.scores, dataset))
