"""The covariate response of forecasters whose answer is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from dynaprobe import BlackBox, DynaprobeError, measure_covariate_response, read_series, torch_model
from dynaprobe.plotting.page import render_figure
from dynaprobe.report.sources import CurrentRun, ResultStore
from dynaprobe.studies.explanation.events import EventDesign, fit_event_effects
from dynaprobe.studies.explanation.features import extract_covariate_features
from dynaprobe.studies.explanation.figures.response import draw_covariate_response
from dynaprobe.studies.explanation.report import build_section
from dynaprobe.studies.explanation.tables import build_response_table

DOCS = Path(__file__).parents[3] / "docs"
HOURS = pd.date_range("2026", periods=4000, freq="h")
LOAD = pd.Series(
    50 + 10 * np.sin(np.arange(4000) * np.pi / 12) + np.random.default_rng(0).normal(0, 3, 4000), HOURS
)
SIZES = {"context": 96, "strengths": [0.5, 2], "event_counts": [1, 8], "probe_window_count": 0, "draws": 40}


def build_regression(shrinkage):
    def forecast(x, horizon, known_covariates):
        slope, intercept = np.polyfit(known_covariates[0, :-horizon], x, 1)
        return intercept + shrinkage * slope * known_covariates[0, -horizon:]

    return BlackBox(forecast, name="regression", known_covariates=True)


@pytest.mark.parametrize(
    ("shrinkage", "finding"), [(1, "from a size of 0.5 after 1 past event"), (0.3, "does not clearly")]
)
def test_a_shrunk_regression_has_its_shrinkage_as_gain(shrinkage, finding):
    result = measure_covariate_response(build_regression(shrinkage), LOAD, **SIZES)
    assert result.gain.dims == ("strength", "event_count") and finding in result.summary
    for name, expected in {"gain": shrinkage, "gain_low": shrinkage, "least_squares_gain": 1}.items():
        np.testing.assert_allclose(result[name], expected)
    assert (result.horizon, result.event_length) == (24, 4)
    np.testing.assert_allclose(
        result.least_squares_error * result.strength - result.least_squares_irrelevant_change, 0, atol=1e-9
    )


def test_a_model_that_ignores_the_covariate_scores_exactly_zero():
    ignoring = BlackBox(lambda x, horizon, known_covariates: x[-horizon:], known_covariates=True)
    for model in (ignoring, "seasonal-naive"):
        result = measure_covariate_response(model, LOAD, **SIZES)
        assert not result.gain.any() and not result.irrelevant_change.any() and (result.error == 1).all()
    assert "cannot read known covariates" in result.summary


def test_a_fixed_reaction_is_an_irrelevant_change_and_no_gain():
    def forecast(x, horizon, known_covariates):
        return 0.4 * x.std() * known_covariates[0, -horizon:]

    result = measure_covariate_response(
        BlackBox(forecast, known_covariates=True), LOAD, **SIZES | {"strengths": 0.1}
    )
    np.testing.assert_allclose(result.irrelevant_change, 0.4)
    np.testing.assert_allclose(result.gain, 0, atol=0.05)


def test_events_are_separate_and_nested():
    settings = {
        "horizon": 12,
        "context": 48,
        "strengths": [1],
        "event_counts": [8, 3],
        "event_length": 3,
        "seed": 0,
    }
    windows = EventDesign.from_series(read_series(LOAD), **settings).draw_windows(50)
    onsets = np.diff(windows.past_events, prepend=0) > 0
    assert (onsets.sum(2).T == [3, 8]).all() and (windows.past_events.sum(2).T == [9, 24]).all()
    assert (windows.past_events[0] <= windows.past_events[1]).all() and (
        windows.future_event.sum(1) == 3
    ).all()


def test_the_effect_is_the_coefficient_of_a_regression_with_seasonal_dummies():
    rng = np.random.default_rng(0)
    target, events = rng.normal(size=50), rng.random(50) < 0.3
    expected = np.linalg.lstsq(np.column_stack([events, np.eye(7)[np.arange(50) % 7]]), target)[0][0]
    assert fit_event_effects(target, events, 7) == pytest.approx(expected)


def test_the_probe_finds_an_effect_that_a_model_encodes_and_does_not_use():
    module = torch.nn.Sequential(torch.nn.Identity())

    def forecast(x, horizon, known_covariates):
        events = known_covariates[:, 0, 24:-horizon] - known_covariates[:, 0, : -24 - horizon]
        differences = x[:, 24:] - x[:, :-24]
        variation = events.square().sum(1).clamp(min=1)
        module(((differences * events).sum(1) / variation)[:, None])
        return x[:, -horizon:]

    model = torch_model(module, [module[0]], forecast, known_covariates=True, standardise=True)
    result = measure_covariate_response(model, LOAD, **SIZES | {"probe_window_count": 200})
    assert not result.gain.any() and result.probe_r.sel(event_count=8) > 0.9
    assert result.least_squares_r.min() > 0.95

    table = build_response_table(
        {"load": {"a": result, "b": measure_covariate_response("naive", LOAD, **SIZES)}}
    )
    assert table.gain.dims == ("dataset", "model", "strength", "event_count")
    figure = render_figure(draw_covariate_response, table, [])
    assert "cannot read covariates: b" in figure.texts[0].get_text()


def test_chronos2_features_are_those_of_the_target(chronos2):
    """Identical channels attend to identical values, so a copy of the target as covariate changes nothing."""
    targets = LOAD.to_numpy()[:192].reshape(3, 64)
    padded = np.pad(targets, [(0, 0), (0, 16)], constant_values=np.nan)
    actual, expected = (
        extract_covariate_features(chronos2, targets, padded),
        chronos2.activations(targets, 16),
    )
    for layer in chronos2.layers:
        np.testing.assert_allclose(actual[layer], expected[layer], atol=1e-4)
    # With another covariate, the first block's features stay closer to the target's than to the covariate's.
    mixed = extract_covariate_features(chronos2, targets, -padded)["encoder.0"]
    of_covariate = chronos2.activations(-targets, 16)["encoder.0"]
    assert np.linalg.norm(mixed - expected["encoder.0"]) < np.linalg.norm(mixed - of_covariate)


def test_a_short_record_has_a_gain_and_a_reason_for_no_probe(chronos2):
    result = measure_covariate_response(
        chronos2, LOAD[:300], **SIZES | {"probe_window_count": 16, "window_count": 4}
    )
    assert result.gain.notnull().all() and result.gain_low.isnull().all() and result.probe_r.isnull().all()
    assert "no intervals" in result.summary and "use a longer record or a shorter context" in result.summary


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"context": 5000}, "4,000 steps, and no window of context=5000"),
        ({"event_counts": [60]}, "60 events of length 1 would cover more than half of context=96"),
        ({"event_length": 30}, "exceeds horizon=24"),
        ({"strengths": [0]}, "covariate_response.strengths"),
    ],
)
def test_errors_name_the_remedy(arguments, message):
    with pytest.raises(DynaprobeError, match=message):
        measure_covariate_response("naive", LOAD, **SIZES | arguments)


def test_the_default_event_counts_fit_a_short_series():
    result = measure_covariate_response(build_regression(1), LOAD[:50], probe_window_count=0, draws=20)
    assert result.event_count.values.tolist() == [1, 4] and result.context == 25


def test_the_manual_and_the_report_show_the_published_gains():
    store = ResultStore(
        DOCS / "results", ["covariate_response"], CurrentRun({}, {}, {}, ["covariate_response"])
    )
    section, manual = build_section(store), (DOCS / "results/forecasting.md").read_text()
    cells = [cell for grid in section.grids for row in grid.rows for cell in row[1:]]
    assert len(cells) == 24 and all(f"| {cell.text} {cell.detail} |" in manual for cell in cells)
    assert all("from a size of 1 after 16 past events" in finding.lines[1] for finding in section.findings)
