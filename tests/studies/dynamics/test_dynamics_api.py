import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dynaprobe
from dynaprobe import DynaprobeError
from dynaprobe.analysis.user_datasets import build_user_probe_dataset

SMALL_BOOTSTRAP = {"bootstrap": {"draws": 50}}


@pytest.fixture(scope="module")
def tones():
    rng = np.random.default_rng(0)
    frequency = rng.uniform(0.01, 0.02, 224)
    phase = 2 * np.pi * (frequency[:, None] * np.arange(576) + rng.uniform(size=(224, 1)))
    return np.sin(phase) + rng.normal(0, 0.1, phase.shape), frequency


def test_user_windows_are_probed_for_user_values(ttm, tones):
    x, frequency = tones[0][:, :512], tones[1]
    values = pd.DataFrame({"frequency": frequency, "unrelated": np.random.default_rng(1).normal(size=224)})
    result = dynaprobe.measure_accessibility(
        ttm, xr.DataArray(x.T, dims=("time", "sensor")), values, **SMALL_BOOTSTRAP
    )
    assert result["probe_r"].sel(parameter="frequency") > 0.95
    assert abs(result["probe_r"].sel(parameter="unrelated")) < 0.35
    assert result["accessibility"].isnull().all() and result["accessibility_reason"].values.all()


def test_user_pairs_score_a_straight_line_forecaster_at_one(tones):
    def forecast_line(context, horizon):
        t = np.arange(len(context) + horizon)
        return np.polyval(np.polyfit(t[:-horizon], context, 1), t[-horizon:])

    a = pd.DataFrame(tones[0])
    result = dynaprobe.measure_response(
        dynaprobe.BlackBox(forecast_line), a, a + 0.01 * np.arange(576), **SMALL_BOOTSTRAP
    )
    assert result["gain"].item() == pytest.approx(1) and result["error"].item() == pytest.approx(0, abs=1e-6)


def test_no_large_series_decides_the_gain_of_user_pairs(tones):
    a = tones[0][:40].copy()
    b = a + 0.01 * np.arange(576)
    b[0, 512:] = a[0, 512:] - 0.01 * np.arange(64)
    model = dynaprobe.BlackBox(lambda x, horizon: (x[-1] - x[0]) / 511 * np.arange(horizon))
    scales = np.where(np.arange(40) == 0, 1000, 1)[:, None]
    unscaled, scaled = (
        dynaprobe.measure_response(model, a * s, b * s, **SMALL_BOOTSTRAP)["gain"].item() for s in (1, scales)
    )
    assert scaled == pytest.approx(unscaled) and unscaled > 0.9


def build_sliding_windows(count, width, stride=1, seed=0):
    """Windows of one random walk."""
    samples = stride * np.arange(count)[:, None] + np.arange(width)
    return np.random.default_rng(seed).normal(size=samples.max() + 1).cumsum()[samples]


@pytest.mark.parametrize("order", [np.arange(1000), np.random.default_rng(0).permutation(1000)])
def test_splits_of_sliding_windows_share_no_sample_and_keep_their_proportions(order):
    x = build_sliding_windows(1000, 151)
    dataset = build_user_probe_dataset(x[order], order, {"train": 4, "validation": 1, "test": 2})
    times = [dataset["value"].values[dataset["split"] == name, 0] for name in ("train", "validation", "test")]
    assert [(split[0], split[-1]) for split in times] == [(0, 399), (550, 649), (800, 999)]
    np.testing.assert_array_equal(dataset["context"], x[order][dataset["row"]])
    assert "300 of 1000" in dataset.attrs["notes"]


def test_a_short_record_gives_no_interval_and_a_reason(ttm):
    unrelated = build_sliding_windows(1, 450, seed=1)[0]
    result = dynaprobe.measure_accessibility(
        ttm, build_sliding_windows(450, 512, 3), unrelated, **SMALL_BOOTSTRAP
    )
    assert result["probe_r_low"].isnull() and "1 block," in result["probe_r_reason"].item()


def test_repeating_windows_with_a_shift_does_not_narrow_the_gains_interval():
    model = dynaprobe.BlackBox(
        lambda x, horizon: (x[:, -1:] - x[:, -9:-8]) * np.arange(horizon), batched=True
    )
    a, b = build_sliding_windows(1600, 40), build_sliding_windows(1600, 40, seed=1)
    dense, sparse, short = (
        dynaprobe.measure_response(model, a[rows], b[rows], horizon=8).isel(parameter=0)
        for rows in (slice(None), slice(None, None, 8), slice(100))
    )
    width, sparse_width = ((result["gain_high"] - result["gain_low"]).item() for result in (dense, sparse))
    # As independent rows, eight times as many would give 0.35 of the width.
    assert width > 0.6 * sparse_width and dense["gain_reason"] == ""
    assert (
        short["gain"].notnull() and short["error_low"].isnull() and "2 blocks" in short["gain_reason"].item()
    )


def test_a_forecaster_without_layers_cannot_be_edited():
    with pytest.raises(DynaprobeError, match="no layers"):
        dynaprobe.measure_geometry("seasonal-naive", "SN")


def test_an_edit_of_a_laws_parameter_records_what_it_does(ttm):
    sizes = {"discovery": 16, "selection": 4, "evaluation": 4, "readout_layers": 1}
    edit = dynaprobe.fit_edit(ttm, "TW", parameter="TH", geometry=sizes, **SMALL_BOOTSTRAP)
    assert (edit.parameter, edit.step, edit.layer) == ("TH", 1 / (8 * 512), "decoder.1")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, x: dynaprobe.measure_response(model, x), "together with `changed`"),
        (lambda model, x: dynaprobe.measure_response(model, x, x[:5]), r"\(224, 576\) and \(5, 576\)"),
        (lambda model, x: dynaprobe.measure_accessibility(model, x[:9, :512], np.arange(9)), "at least 28"),
        (
            lambda model, x: dynaprobe.measure_accessibility(model, x[:, :512], np.arange(9)),
            "each of the 224",
        ),
        (lambda model, x: dynaprobe.measure_response(model, "SN", ranges={"sn": [0.1, 0.2]}), 'mean "SN"'),
        (
            lambda model, x: dynaprobe.measure_accessibility(
                model, build_sliding_windows(900, 512), np.arange(900)
            ),
            "leak",
        ),
        (lambda model, x: dynaprobe.fit_edit(model, *[build_sliding_windows(900, 576)] * 2), "leak"),
        (lambda model, x: dynaprobe.measure_response("no such", "SN", shifts={}), 'Unknown setting "shifts"'),
        (lambda model, x: dynaprobe.measure_response("no such", x, x, context=64), '"context" would have no'),
        (lambda model, x: dynaprobe.measure_injection("no such", x, ranges={}), '"ranges" would have no'),
        (
            lambda model, x: dynaprobe.measure_response(model, "SN", start=[0]),
            "Remove them from a call on a law",
        ),
        (lambda model, x: dynaprobe.measure_response(model, "SN", models=[]), "a setting of the workflow"),
        (lambda model, x: dynaprobe.measure_response(model, "SN", device="cpu"), "already loaded"),
        (lambda model, x: dynaprobe.fit_edit(model, "TW"), "TL, TH. Choose one"),
        (lambda model, x: dynaprobe.measure_response(model, "SN", sead=1), 'Did you mean "seed"'),
    ],
)
def test_invalid_calls_name_the_cause(ttm, tones, call, message):
    with pytest.raises(DynaprobeError, match=message):
        call(ttm, tones[0])


def test_start_and_group_separate_splits_whose_overlap_the_values_hide():
    """Noise that is added to each window hides the overlap, so only `start` reveals it."""
    rng, model = np.random.default_rng(0), dynaprobe.BlackBox(lambda x, horizon: x[-1] * np.arange(horizon))
    a = build_sliding_windows(100, 40) + rng.normal(size=(100, 40))
    b = a + rng.normal(size=a.shape)

    def get_reason(**positions):
        return dynaprobe.measure_response(model, a, b, horizon=8, **positions, **SMALL_BOOTSTRAP)[
            "gain_reason"
        ].item()

    assert get_reason() == ""
    assert "2 blocks" in get_reason(start=np.arange(100))
    assert get_reason(start=np.arange(100), group=np.arange(100) // 10) == ""


def test_a_probe_excludes_the_windows_that_start_shows_to_overlap(ttm):
    windows = np.random.default_rng(0).normal(size=(70, 512))
    result = dynaprobe.measure_accessibility(
        ttm, windows, windows[:, -1], start=256 * np.arange(70), **SMALL_BOOTSTRAP
    )
    # Neighbors share half of their samples, so each of the two split boundaries costs one window.
    assert "2 of 70" in result.attrs["notes"]


def test_measure_injection_fits_no_probes_when_they_are_disabled(ttm):
    series = np.random.default_rng(0).normal(size=8000).cumsum()
    sizes = {"strengths": [1.0], "train": 16, "validation": 8, "test": 8}
    result = dynaprobe.measure_injection(ttm, series, injection=sizes | {"probes": False})
    assert result["probe_r"].isnull().all() and "injection.probes" in result["probe_r_reason"].values[0, 0]
    assert result["raw_gain"].notnull().all()
