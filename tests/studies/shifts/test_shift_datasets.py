"""Each class has the moments that its definition gives it."""

import numpy as np
import pytest
import xarray as xr

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.pipeline.config import parse_settings
from dynaprobe.series.splits import assign_splits
from dynaprobe.studies.shifts.datasets import generate_persistence_dataset, generate_shift_dataset
from dynaprobe.studies.shifts.real_dataset import build_real_dataset

MU, SIGMA, PHI, DEVIATION, S = 0.5, 0.06, 0.6, 0.075, 0.5
LAYOUT = {"length": 128, "strengths": [S, 0.0], "complete": True, "seed": 0}


def get_cell(dataset, kind, strength=S):
    (index,) = np.flatnonzero((dataset.kind == kind) & (dataset.strength == strength))
    return dataset.context.values[index]


def compute_innovations(x):
    return (x[:, 1:] - MU) - PHI * (x[:, :-1] - MU)


@pytest.fixture(scope="module")
def dataset():
    return generate_shift_dataset(sizes=[2000, 1000, 1000], **LAYOUT)


def compute_shift(dataset, kind):
    """Return the class's windows minus the same windows at strength 0."""
    return get_cell(dataset, kind) - get_cell(dataset, kind, 0)


def assert_uniform(values, low, high):
    assert np.quantile(values, [0, 0.25, 0.5, 1]) == pytest.approx(
        low + (high - low) * np.array([0, 0.25, 0.5, 1]), abs=0.03 * (high - low)
    )


def test_at_strength_0_every_class_is_the_stationary_process_from_its_first_step(dataset):
    for x in dataset.context.values[dataset.strength == 0]:
        assert x.mean(axis=0) == pytest.approx(MU, abs=0.006)
        assert x.std(axis=0) == pytest.approx(DEVIATION, rel=0.06)
        assert np.corrcoef(x[:, 1:].ravel(), x[:, :-1].ravel())[0, 1] == pytest.approx(PHI, abs=0.01)


def test_the_mean_moves_from_the_midpoint_through_the_recursion(dataset):
    added = compute_shift(dataset, "mean")
    step = added[:, -1]
    assert_uniform(abs(step), 0.2 * S, 0.6 * S)
    assert np.sign(step).mean() == pytest.approx(0, abs=0.05)
    expected = np.r_[np.zeros(64), 1 - PHI ** np.arange(1, 65)]
    np.testing.assert_allclose(added, step[:, None] * expected, atol=1e-12)


def test_sigma_is_multiplied_or_divided_from_the_midpoint(dataset):
    ratio = compute_innovations(get_cell(dataset, "variance")) / compute_innovations(
        get_cell(dataset, "variance", 0)
    )
    factor = np.median(ratio[:, 63:], axis=1)
    np.testing.assert_allclose(ratio, np.where(np.arange(1, 128) < 64, 1, factor[:, None]), rtol=1e-6)
    assert_uniform(np.maximum(factor, 1 / factor), 1 + S, 1 + 2 * S)
    assert (factor > 1).mean() == pytest.approx(0.5, abs=0.03)


def test_the_trend_is_a_ramp(dataset):
    added = compute_shift(dataset, "trend")
    np.testing.assert_allclose(added, added[:, -1:] * np.linspace(0, 1, 128), atol=1e-12)
    assert_uniform(abs(added[:, -1]), 0.3 * S, 0.6 * S)
    assert np.sign(added[:, -1]).mean() == pytest.approx(0, abs=0.05)


def test_regimes_switch_six_times_between_two_levels(dataset):
    level = compute_innovations(MU + compute_shift(dataset, "switching")) / (1 - PHI)
    assert np.ptp(abs(level), axis=1).max() < 1e-12
    assert_uniform(2 * abs(level[:, 0]), 0.2 * S, 0.6 * S)
    assert (np.diff(np.sign(level)) != 0).sum(axis=1).mean() == pytest.approx(6, abs=0.25)


def test_seasonality_multiplies(dataset):
    wave = get_cell(dataset, "seasonality") / get_cell(dataset, "seasonality", 0) - 1
    assert_uniform(wave.max(axis=1), 0.2 * S, 0.6 * S)
    cosine = (wave[:, 1:-1] * (wave[:, 2:] + wave[:, :-2])).sum(axis=1) / (
        2 * np.square(wave[:, 1:-1]).sum(axis=1)
    )
    assert_uniform(2 * np.pi / np.arccos(cosine), 8, 32)


def test_trending_noise_has_max_sigma_at_high_end_of_ramp(dataset):
    x = get_cell(dataset, "trending noise")
    rising = x[:, -32:].mean(axis=1) > x[:, :32].mean(axis=1)
    shocks = compute_innovations(x)[rising], compute_innovations(x)[~rising, ::-1]
    max_sigma = SIGMA * np.sqrt((1 + 1.5 * S) ** 2 + S**2 / 12)
    for innovations in shocks:
        assert innovations[:, [0, -1]].std(axis=0) == pytest.approx([SIGMA, max_sigma], rel=0.07)


def test_random_persistence_is_drawn_per_window():
    x = get_cell(
        generate_shift_dataset(
            sizes=[600, 8, 8], random_phi=True, **LAYOUT | {"length": 2048, "strengths": []}
        ),
        "stationary",
        0,
    )
    x = x - MU
    phis = (x[:, 1:] * x[:, :-1]).sum(axis=1) / np.square(x[:, :-1]).sum(axis=1)
    assert np.quantile(phis, [0.1, 0.5, 0.9]) == pytest.approx([0.36, 0.6, 0.84], abs=0.03)
    assert (x[:, 0] * np.sqrt(1 - phis**2)).std() == pytest.approx(SIGMA, rel=0.1)


def test_persistence_sweep_starts_at_mu_with_ar1_variance():
    sweep = generate_persistence_dataset(length=64, sizes=[1000, 500, 500], seed=0)
    variances = SIGMA**2 * (sweep.phi.values[:, None] ** (2 * np.arange(63))).sum(axis=1)
    assert (sweep.context[..., 0] == MU).all() and {0.6, 1.0, 1.1} <= set(sweep.phi.values)
    assert sweep.context[..., -1].std("series").values == pytest.approx(np.sqrt(variances), rel=0.06)


def test_windows_are_unique_and_test_split_is_independent_of_other_sizes(dataset):
    unshifted = dataset.context.values[dataset.strength == 0].reshape(-1, 128)
    assert len(np.unique(unshifted[:, 0])) == len(unshifted)
    other = generate_shift_dataset(sizes=[8, 8, 1000], **LAYOUT | {"strengths": [S]})
    assert (get_cell(other, "mean")[-1000:] == get_cell(dataset, "mean")[-1000:]).all()


def build_series(rows):
    values = 1e4 + 30 * np.random.default_rng(0).normal(size=(rows, 2))
    coords = {"time": np.arange(rows), "channel": ["a", "b"]}
    return assign_splits(xr.DataArray(values, coords, attrs={"source": "sensor.csv"}))


def test_real_windows_keep_their_splits_and_take_their_units_from_training():
    series = build_series(3000)
    series[1000, 0] = np.nan
    real = build_real_dataset(series, sizes=[200, 100, 200], **LAYOUT)
    train = series[series.split == "train"]
    series = (series - train.mean("time")) / train.std("time")
    steps = real.start.values[:, None] + np.arange(128)
    background = series.values[steps, real.channel.values[:, None]]
    assert (series.split.values[steps] == real.split.values[:, None]).all() and real.context.notnull().all()
    for kind in ("stationary", "mean", "variance", "seasonality"):
        np.testing.assert_allclose(get_cell(real, kind, 0), background, atol=1e-9)
    rise = (get_cell(real, "trend") - background)[:, -1] / background.std(axis=1)
    assert np.quantile(abs(rise), [0, 1]) == pytest.approx(np.array([0.3, 0.6]) * S / DEVIATION, rel=0.02)
    validation = series.values[series.split == "validation"].ravel()
    unshifted = get_cell(real, "calibration", 0)[::25, [0, -1]].ravel()
    assert abs(unshifted[:, None] - validation).min(axis=1).max() < 1e-9


def test_the_channels_units_change_no_window():
    series = build_series(3000)
    same, mixed = (
        build_real_dataset(values, sizes=[50] * 3, **LAYOUT)
        for values in (series, series * [0.01, 1000] - [0, 7])
    )
    np.testing.assert_allclose(mixed.context, same.context, atol=1e-9)


@pytest.mark.parametrize("value", [0.1, np.nan])
def test_channel_constant_in_training_is_excluded(value):
    series = build_series(3000)
    series[:2100, 0] = value
    real = build_real_dataset(series, sizes=[50] * 3, **LAYOUT)
    assert (real.channel == 1).all() and real.context.notnull().all()


def test_ten_times_the_default_sizes_are_allowed():
    settings = parse_settings({"shifts": {"train": 5120, "validation": 1280, "test": 5120}}).shifts
    assert all(
        settings.get_dataset_spec(dataset)
        for dataset in ("fixed", "real", "random", "length-512", "persistence")
    )


def test_short_series_is_rejected():
    with pytest.raises(
        DynaprobeError, match=r'validation split of sensor\.csv has 100 rows.*"shifts\.length"'
    ):
        build_real_dataset(build_series(1000), sizes=[200, 100, 200], **LAYOUT)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("strengths", value) for value in ([1.5], [0.5, -0.1], [float("nan")], [])),
        ("random_strengths", [2]),
        ("length_strengths", [-1]),
        ("length", 8),
        ("lengths", [128, 100_000]),
    ],
)
def test_out_of_range_setting_is_rejected_by_name(name, value):
    with pytest.raises(DynaprobeError, match=rf'"shifts\.{name}" cannot be'):
        parse_settings({"shifts": {name: value}})


def test_oversized_dataset_is_rejected():
    settings = parse_settings({"shifts": {"length": 2048, "train": 4096}}).shifts
    with pytest.raises(DynaprobeError, match="236,800 windows of 2,048 steps"):
        settings.get_dataset_spec("fixed")
