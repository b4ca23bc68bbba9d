import numpy as np
import pytest
import xarray as xr

from dynaprobe.analysis.response.gains import compute_response_measures
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.intervals import draw_bootstrap_weights, paired_differences, summarize_draws


def measure_coverage(units, shared_by):
    """Return the fraction of 400 intervals that contain the true gain, 0.6. Adjacent series share a gain."""
    rng = np.random.default_rng(0)
    reference = rng.normal(size=(400, 240, 4))
    gains = np.repeat(rng.normal(0.6, 0.5, (400, 240 // shared_by, 1)), shared_by, axis=1)
    draws = compute_response_measures(
        gains * reference, reference, draw_bootstrap_weights(units, draws=500, seed=0)
    )["gain"]
    result = summarize_draws("gain", xr.DataArray(draws, dims=("experiment", "draw")), "gain")
    return float(((result.gain_low < 0.6) & (result.gain_high > 0.6)).mean())


def test_intervals_over_series_cover_the_truth():
    assert 0.92 < measure_coverage(240, shared_by=1) < 0.98


def test_dependent_series_are_covered_by_blocks_and_not_by_series():
    assert 0.91 < measure_coverage(np.arange(240) // 6, shared_by=6) < 0.98
    assert measure_coverage(240, shared_by=6) < 0.8


def test_weights_start_with_the_estimate_and_depend_on_the_seed_alone():
    weights = draw_bootstrap_weights(10, draws=50, seed=1)
    assert (weights[0] == 1).all()
    assert (weights.sum(axis=1) == 10).all()
    assert (weights == draw_bootstrap_weights(10, draws=50, seed=1)).all()
    assert (weights != draw_bootstrap_weights(10, draws=50, seed=2)).any()
    with pytest.raises(DynaprobeError, match="empty"):
        draw_bootstrap_weights(0, draws=5, seed=0)


def test_pairing_resolves_a_difference_that_separate_intervals_hide():
    scores = np.random.default_rng(0).normal(size=100) + np.array([[0.05], [0.0]])
    draws = xr.DataArray(
        scores @ draw_bootstrap_weights(100, draws=200, seed=0).T / 100,
        {"model": ["a", "b"]},
        ("model", "draw"),
    )
    unpaired = summarize_draws("score", draws, "score")
    assert unpaired.score_low.sel(model="a") < unpaired.score_high.sel(model="b")
    paired = paired_differences(draws).sel(model="a", other_model="b")
    assert [paired.difference_low, paired.difference_high] == pytest.approx([0.05, 0.05])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("draws", [[1.0], [1.0, np.nan, np.nan], [np.nan, 1.0, 2.0]])
def test_no_draws_or_no_estimate_give_no_interval(draws):
    result = summarize_draws("x", xr.DataArray(draws, dims="draw"), "x")
    assert np.isnan([result.x_low, result.x_high]).all()
