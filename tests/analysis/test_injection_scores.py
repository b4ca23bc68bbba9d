import numpy as np
import pytest
import xarray as xr

from dynaprobe.analysis.response.injection import score_injection
from dynaprobe.stats.blocks import Blocks
from dynaprobe.stats.intervals import draw_bootstrap_weights
from dynaprobe.stats.weighted import compute_weighted_mean

SETTING = ("component", "strength", "series")


def make_windows(count=400, time_blocks=8):
    """Every other window is in units 1,000 times larger."""
    rng, rows = np.random.default_rng(0), np.arange(count)
    deviation = np.where(rows % 2, 1000.0, 1.0)
    component = rng.choice([-1, 1], (2, 1, count, 1)) * np.arange(8) * deviation[:, None]
    return xr.Dataset(
        {
            "future": (("series", "horizon"), rng.normal(size=(count, 8))),
            "context_b": ((*SETTING, "time"), rng.normal(size=(2, 1, count, 16))),
            "reference": ((*SETTING, "horizon"), component),
            "deviation": ("series", deviation),
            "block": ("series", rows % (3 * time_blocks)),
            "time_block": ("series", rows % time_blocks),
            "start": ("series", 24 * (rows % time_blocks)),
            "channel": ("series", rows % (3 * time_blocks) // time_blocks),
        },
        {"component": ["trend", "sinusoid"], "strength": [1.0]},
    )


def score_forecasts(dataset, gain, drift=0, **options):
    forecasts = xr.Dataset(
        {
            "forecast": dataset.future,
            "forecast_b": dataset.future + gain * dataset.reference,
            "forecast_repeat": dataset.future + drift,
        }
    )
    return score_injection(forecasts, dataset, draws=100, seed=0, **options)


def test_the_true_future_has_gain_one_and_its_controls_are_near_zero(round_trip):
    result = round_trip(score_forecasts(make_windows(), 1))
    for name, expected in {
        "gain": 1,
        "gain_low": 1,
        "error": 0,
        "direction": 1,
        "gain_no_injection": 0,
        "mase": 0,
    }.items():
        np.testing.assert_allclose(result[name], expected, atol=1e-9)
    assert abs(result.gain_shuffled).max() < 0.15
    assert (result.gain_reason == "").all()


def test_a_forecast_that_follows_a_trends_level_against_its_slope_has_gains_of_opposite_sign(round_trip):
    """r = ±(0, …, 7) has energy 140: 98 in its level and 42 in its slope."""
    dataset = make_windows()
    level = dataset.reference.mean("horizon")
    change = level - (dataset.reference - level)
    forecasts = xr.Dataset(
        {"forecast": dataset.future, "forecast_b": dataset.future + change, "forecast_repeat": dataset.future}
    )
    result = round_trip(score_injection(forecasts, dataset, draws=100, seed=0))
    expected = {
        "gain": -1,
        "raw_gain": (98 - 42) / 140,
        "raw_error": (4 * 42 / 140) ** 0.5,
        "sign_agreement": 1,
    }
    for name, value in expected.items():
        np.testing.assert_allclose([result[name + suffix] for suffix in ("", "_low", "_high")], value)


def test_sign_agreement_counts_windows_and_not_their_gains():
    dataset = make_windows()
    result = score_forecasts(dataset, xr.DataArray(np.tile([9, 0.1, 0, -1], 100), dims="series"))
    np.testing.assert_allclose(result.sign_agreement, 0.5)
    assert ((result.sign_agreement_low < 0.5) & (result.sign_agreement_high > 0.5)).all()


def test_no_channel_dominates_by_its_units():
    dataset = make_windows()
    np.testing.assert_allclose(score_forecasts(dataset, dataset.deviation > 1).gain, 0.5)


def test_a_forecast_that_depends_on_its_batch_fails_the_control():
    dataset = make_windows()
    result = score_forecasts(
        dataset, 1, drift=0.3 * dataset.reference.isel(component=0, strength=0, drop=True)
    )
    assert result.gain_no_injection.sel(component="trend").item() == pytest.approx(0.3)


def test_the_shuffle_pairs_no_window_with_itself():
    dataset = make_windows(count=4)
    waves = np.cos(2 * np.pi * np.outer(np.arange(1, 5), np.arange(8)) / 8)
    dataset["reference"].values[:] = waves
    np.testing.assert_allclose(score_forecasts(dataset, 1).gain_shuffled, 0, atol=1e-9)


def test_under_five_blocks_there_is_an_estimate_but_no_interval(round_trip):
    dataset = make_windows(time_blocks=4)
    result = round_trip(score_forecasts(dataset, 0.5))
    assert result.blocks == 4
    np.testing.assert_allclose(result.gain, 0.5)
    assert (result.gain_low.isnull() & result.gain_high.isnull()).all()
    assert "4 blocks" in result.gain_reason.values[0, 0]
    by_channel = score_forecasts(dataset, 0.5, span_channels=False)
    assert by_channel.blocks == 12
    assert by_channel.gain_low.notnull().all()


def test_five_blocks_cover_the_truth_only_when_widened():
    blocks = Blocks(np.arange(5))
    means = compute_weighted_mean(
        np.random.default_rng(0).normal(size=(2000, 5)), draw_bootstrap_weights(5, draws=500, seed=0)
    )
    result = blocks.summarize_draws("mean", xr.DataArray(means, dims=("experiment", "draw")), "mean")
    assert 0.92 < ((result.mean_low < 0) & (result.mean_high > 0)).mean() < 0.97
    low, high = np.quantile(means[:, 1:], [0.025, 0.975], axis=1)
    assert ((low < 0) & (high > 0)).mean() < 0.87


def test_overlapping_windows_cover_the_truth_only_when_their_shared_rows_count():
    """The means of all the windows of white noise. Thirty independent blocks would be enough."""
    width, starts = 10, np.arange(291)
    noise = np.random.default_rng(0).normal(size=(2000, 300))
    windows = np.lib.stride_tricks.sliding_window_view(noise, width, axis=1).mean(axis=-1)
    labels = (starts + width // 2) // width
    means = xr.DataArray(
        compute_weighted_mean(windows, draw_bootstrap_weights(labels, draws=500, seed=0)),
        dims=("run", "draw"),
    )

    def measure_coverage(blocks):
        result = blocks.summarize_draws("mean", means, "mean")
        return ((result.mean_low < 0) & (result.mean_high > 0)).mean()

    assert measure_coverage(Blocks(labels)) < 0.91
    assert 0.93 < measure_coverage(Blocks(labels, starts, width)) < 0.965


def test_windows_that_share_no_row_are_widened_for_their_number_alone():
    draws = xr.DataArray(np.random.default_rng(0).normal(size=50), dims="draw")
    same_time = xr.Dataset(
        {"block": ("n", range(6)), "channel": ("n", list("abcdef")), "start": ("n", [3] * 6)}
    )
    for blocks in (Blocks(np.arange(6), 10 * np.arange(6), 10), Blocks.from_windows(same_time, False, 10)):
        xr.testing.assert_allclose(
            blocks.summarize_draws("x", draws, ""), Blocks(np.arange(6)).summarize_draws("x", draws, "")
        )


def test_the_gain_allows_for_windows_that_reach_into_the_next_block():
    dataset = make_windows()
    gain = dataset.time_block / 7
    disjoint, overlapping = (
        score_forecasts(dataset, gain),
        score_forecasts(dataset.assign(start=dataset.start // 2), gain),
    )
    assert (overlapping.gain_high - overlapping.gain > 1.3 * (disjoint.gain_high - disjoint.gain)).all()


@pytest.mark.parametrize(
    ("channels", "span", "advised"), [(1, True, False), (2, False, False), (3, True, True)]
)
def test_resampling_channels_apart_is_advised_only_where_it_would_give_an_interval(channels, span, advised):
    rows = np.arange(2 * channels)
    windows = xr.Dataset({"block": ("series", rows), "time_block": ("series", rows % 2)})
    reason = Blocks.from_windows(windows, span).missing_interval_reason
    assert "use a longer record" in reason and ("span_channels" in reason) == advised
