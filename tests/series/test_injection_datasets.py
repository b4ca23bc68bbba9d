import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.datasets import co2

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.fetching import load_dataset
from dynaprobe.series.injection import injection_pairs, injection_probes
from dynaprobe.series.io.reading import read_series

L, H = 40, 10
STRENGTHS = [0.25, 1.0]
SMALL = {"strengths": STRENGTHS, "seed": 0, "context": L, "horizon": H}
FULL = SMALL | {"context": 512, "horizon": 64}
SIZES = {"train": 400, "validation": 60, "test": 100}


def make_noise(rows, channels=2):
    return np.random.default_rng(0).normal(size=(rows, channels)) * 10.0 ** (np.arange(channels) % 3) + 5


def extract_windows(series, dataset, length):
    pairs = zip(dataset.channel.values, dataset.start.values, strict=True)
    table = series.to_pandas()
    return np.array([table[channel].values[start : start + length] for channel, start in pairs])


@pytest.fixture(scope="module")
def series():
    return read_series(make_noise(2000))


@pytest.fixture(scope="module")
def pairs(series):
    return injection_pairs(series, count=200, **SMALL)


@pytest.fixture(scope="module")
def probes(series):
    return injection_probes(series, sizes=SIZES, **SMALL)


def extract_component(pairs, name):
    """(strength, series, L + H), in context deviations."""
    one = pairs.sel(component=name)
    past = one.context_b.values - one.context.values
    return np.concatenate([past, one.reference], axis=-1) / one.deviation.values[:, None]


def test_backgrounds_are_distinct_windows_of_the_test_split(series, pairs):
    assert_array_equal(np.hstack([pairs.context, pairs.future]), extract_windows(series, pairs, L + H))
    assert len(np.unique(pairs.context, axis=0)) == 200
    assert pairs.start.min() >= 1600
    assert pairs.windows_available == 2 * (400 - L - H + 1)


@pytest.mark.parametrize("name", ["trend", "sinusoid"])
def test_components_are_centered_with_the_requested_rms(pairs, name):
    past = extract_component(pairs, name)[..., :L]
    assert_allclose(pairs.deviation, pairs.context.std("time"))
    assert_allclose(past.mean(axis=-1), 0, atol=1e-12)
    assert_allclose(np.sqrt((past**2).mean(axis=-1)), np.outer(STRENGTHS, np.ones(200)))


def test_the_trend_is_one_line_of_either_sign(pairs):
    trend = extract_component(pairs, "trend")[1]
    sign = np.sign(trend[:, -1:])
    assert_allclose(trend, sign * (np.arange(L + H) - (L - 1) / 2) / np.sqrt((L**2 - 1) / 12))
    assert abs(sign.mean()) < 0.25


def estimate_frequency(sinusoids):
    """Differences d of a sinusoid obey d[t-1] + d[t+1] = 2 cos(2πf) d[t], whatever its offset."""
    steps = np.diff(sinusoids)
    middle, sides = steps[..., 1:-1], steps[..., 2:] + steps[..., :-2]
    factor = (middle * sides).sum(axis=-1) / (middle**2).sum(axis=-1)
    assert_allclose(sides, factor[..., None] * middle, atol=1e-10)
    return np.arccos(factor / 2) / (2 * np.pi)


def test_the_sinusoid_continues_into_the_future(pairs):
    frequency = estimate_frequency(extract_component(pairs, "sinusoid"))
    assert 1 / 96 < frequency.min() < 1 / 70
    assert 1 / 13 < frequency.max() < 1 / 12


def test_probe_targets_are_the_slope_and_frequency_in_the_context(series, probes):
    background = extract_windows(series, probes, L)
    trend, sinusoid = (probes.context.values - background) / background.std(axis=1, keepdims=True)
    assert_allclose(probes.value.sel(component="trend"), (trend[..., -1] - trend[..., 0]) / (L - 1))
    assert_allclose(probes.value.sel(component="sinusoid"), estimate_frequency(sinusoid), rtol=1e-6)
    assert_allclose(np.sqrt((trend**2).mean(axis=(1, 2))), STRENGTHS, rtol=0.06)
    assert_allclose(trend.std(axis=2).max(axis=1), np.sqrt(3) * np.array(STRENGTHS), rtol=0.02)


def test_probe_splits_share_no_row_and_no_block(probes):
    for split, (first, end) in {"train": (0, 1400), "validation": (1400, 1600), "test": (1600, 2000)}.items():
        inside = probes.split.values == split
        assert inside.sum() == SIZES[split]
        assert first <= probes.start[inside].min() <= probes.start[inside].max() <= end - L - H
        assert not set(probes.time_block.values[inside]) & set(probes.time_block.values[~inside])


def test_blocks_are_stretches_of_one_window_length(pairs):
    assert_array_equal(pairs.time_block, (pairs.start - 1600 + 25) // 50)
    labels = pairs[["block", "time_block"]].to_dataframe().drop_duplicates(["block", "channel", "time_block"])
    assert len(labels) == labels.block.nunique() == 16


def test_skipped_windows_are_counted_by_cause():
    values = make_noise(420, 1)[:, 0]
    values[200] = np.nan
    values[300 : 300 + L + 4] = [0.3, 0.1 + 0.2] * (L // 2 + 2)
    times = np.arange(420) + (np.arange(420) >= 100)
    dataset = injection_pairs(read_series(pd.DataFrame({"t": times, "y": values})), count=999, **SMALL)
    assert (dataset.skipped_gap, dataset.skipped_missing, dataset.skipped_flat) == (49, 50, 5)
    assert set(range(371)) - set(dataset.start.values) == {
        *range(51, 100),
        *range(151, 201),
        *range(300, 305),
    }
    assert "999 were asked for" in dataset.window_notes


@pytest.mark.parametrize(("level", "slope"), [(0, 1), (1e6, -0.1)])
def test_linear_windows_that_the_trend_cancels_are_skipped_and_counted(level, slope):
    series = read_series(
        pd.DataFrame({"odometer": level + slope * np.arange(2000), "y": make_noise(2000)[:, 0]})
    )
    dataset = injection_pairs(series, count=200, **SMALL)
    uncanceled = injection_pairs(series, count=200, **SMALL | {"strengths": [0.25]})
    trend_sign = np.sign(uncanceled.reference.values[0, 0, :, 0])
    is_canceled = (uncanceled.channel.values == "odometer") & (trend_sign == -np.sign(slope))
    assert dataset.skipped_canceled == is_canceled.sum() > 30
    assert_array_equal(dataset.context, uncanceled.context[~is_canceled])
    assert f"skipped: {is_canceled.sum()}" in dataset.window_notes


def test_the_seed_alone_decides_the_draw_even_after_saving(series, pairs, tmp_path):
    series.to_netcdf(tmp_path / "series.nc")
    saved = xr.load_dataarray(tmp_path / "series.nc")
    xr.testing.assert_identical(injection_pairs(saved, count=200, **SMALL), pairs)
    assert (injection_pairs(saved, count=200, **SMALL | {"seed": 1}).start != pairs.start).any()


def test_datasets_are_labeled_and_can_be_saved(pairs, probes, tmp_path):
    empty = injection_probes(read_series(make_noise(60)), sizes=SIZES, **SMALL)
    assert set(empty.variables) == set(probes.variables)
    for dataset in (pairs, probes, empty):
        assert all(variable.attrs["long_name"] for variable in dataset.variables.values())
        dataset.to_netcdf(tmp_path / "bank.nc")
        xr.testing.assert_identical(xr.load_dataset(tmp_path / "bank.nc"), dataset)


def test_one_window_is_enough_and_less_is_rejected(read):
    assert injection_pairs(read_series(make_noise(576, 1)), count=9, **FULL).sizes["series"] == 1
    with pytest.raises(DynaprobeError) as error:
        injection_pairs(read(pd.DataFrame({"y": make_noise(300)[:, 0]}).to_csv()), count=9, **FULL)
    assert str(error.value) == (
        "sales.csv has 300 rows; one window needs 576 (context 512 + horizon 64). "
        'Lower "context" or use a longer file.'
    )


def test_a_flat_file_is_rejected_with_its_counts():
    with pytest.raises(DynaprobeError, match="51 have a flat context"):
        injection_pairs(read_series(np.ones(100)), count=9, **SMALL)


@pytest.mark.parametrize("setting", [{"strengths": [0]}, {"context": 1}, {"count": 0}])
def test_invalid_settings_are_rejected(series, setting):
    with pytest.raises(DynaprobeError, match=next(iter(setting))):
        injection_pairs(series, **SMALL | {"count": 9} | setting)


def test_a_file_that_barely_holds_three_splits_is_used_whole():
    series = read_series(make_noise(520, 1))
    dataset = injection_pairs(series, count=200, **SMALL)
    assert (dataset.windows_from, len(np.unique(dataset.block))) == ("whole file", 10)
    reason = injection_probes(series, sizes=SIZES, **SMALL).reason
    assert "validation split has 52 rows and 3 usable windows" in reason


def test_the_error_for_missing_values_in_every_window_names_fill():
    series = read_series(make_noise(200, 1))
    series[::10] = np.nan
    with pytest.raises(DynaprobeError, match=r"no usable window.*--fill zero"):
        injection_pairs(series, count=9, **SMALL)


def test_many_short_series_are_split_by_channel():
    dataset = injection_probes(read_series(make_noise(70, 60)), sizes=SIZES, **SMALL)
    assert dataset.sizes["series"] == 560
    assert dataset.split.to_dataframe().groupby("channel").split.nunique().max() == 1


def test_the_co2_record_gives_gains_but_no_probe():
    series = read_series(co2.load_pandas().data)
    dataset = injection_pairs(series, count=999, **FULL)
    assert dataset.sizes["series"] == 856 - 576 + 1
    assert "59 missing values" in dataset.notes
    assert injection_probes(series, sizes=SIZES, **FULL).sizes["series"] == 0


def test_etth1_windows_stay_in_its_published_test_split(real_file):
    dataset = injection_pairs(load_dataset(real_file("ETTh1.csv"), "ETTh1"), count=256, **FULL)
    assert 11_520 <= dataset.start.min() <= dataset.start.max() <= 14_400 - 576
    assert (len(np.unique(dataset.block)), len(np.unique(dataset.time_block))) == (35, 5)
