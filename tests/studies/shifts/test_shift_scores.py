import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm
from sklearn.metrics import f1_score

from dynaprobe.series.splits import assign_splits
from dynaprobe.stats.intervals import draw_bootstrap_weights
from dynaprobe.studies.shifts.baselines import compute_baseline_features
from dynaprobe.studies.shifts.datasets import generate_persistence_dataset, generate_shift_dataset
from dynaprobe.studies.shifts.detection import (
    TOO_NOISY,
    TOO_WEAK,
    compute_alarm_threshold,
    compute_detection_limits,
)
from dynaprobe.studies.shifts.persistence import score_persistence
from dynaprobe.studies.shifts.probes import ShiftClassification
from dynaprobe.studies.shifts.processes import CLASSES
from dynaprobe.studies.shifts.real_dataset import build_real_dataset
from dynaprobe.studies.shifts.scores import compute_macro_f1, score_shifts

DISTANCE = 4


def build_dataset(strengths, sizes=(256, 128, 512), length=32):
    return generate_shift_dataset(length=length, sizes=sizes, strengths=strengths, complete=True, seed=0)


def build_features(dataset):
    """Return three layers of noise. In the middle one, each shift adds DISTANCE · strength to one feature."""
    layers = np.random.default_rng(0).normal(size=(3, *dataset.context.shape[:2], 6))
    directions = dataset.kind.values[:, None] == np.array(CLASSES[1:])
    layers[1] += DISTANCE * (dataset.strength.values[:, None] * directions)[:, None]
    return dict(zip(["first", "middle", "last"], layers, strict=True))


def score_features(features, dataset):
    return score_shifts({"model": features}, dataset, draws=100, seed=0).isel(method=0)


def test_macro_f1_is_scikit_learns_under_every_resample():
    rng = np.random.default_rng(0)
    actual = np.arange(4).repeat(50).reshape(4, 50)
    predicted = np.where(
        rng.random(actual.shape) < 0.5, actual.clip(max=2), rng.integers(3, size=actual.shape)
    )
    weights = draw_bootstrap_weights(50, draws=5, seed=0)
    expected = [
        f1_score(actual.ravel(), predicted.ravel(), average="macro", sample_weight=np.tile(w, 4))
        for w in weights
    ]
    assert compute_macro_f1(predicted, weights) == pytest.approx(expected)


def test_recall_matches_signal_detection_theory():
    dataset = build_dataset([1.0, 0.9, 0.5])
    scores = score_features(build_features(dataset), dataset)
    recall = norm.cdf(DISTANCE * scores.strength.values - norm.ppf(0.95))
    assert scores.recall.mean("shift").values == pytest.approx(recall, abs=0.04)
    assert scores.false_alarms.mean() == pytest.approx(0.05, abs=0.012)
    assert (scores.detection_limit == 0.9).all() and (scores.chosen_layer == "middle").all()
    assert scores.macro_f1[0] > 0.95 and scores.macro_f1_extended[0] > 0.93
    assert abs(scores[["macro_f1_last", "macro_f1_shuffled"]].to_dataarray() - 0.25).max() < 0.04
    assert scores.confusion.sum("predicted").values == pytest.approx(1)


def test_at_strength_0_every_method_is_at_chance(ttm):
    dataset = build_dataset([0.0], (128, 64, 256), ttm.limits.min_context)
    statistics = compute_baseline_features(dataset.context.values, dataset.context.values[0, :128])
    methods = {name: {"": values} for name, values in statistics.items()}
    states = ttm.activations(dataset.context.values.reshape(-1, dataset.sizes["time"]))[ttm.layers[-1]]
    methods["ttm"] = {"last": states.reshape(*dataset.context.shape[:2], -1)}
    scores = score_shifts(methods, dataset, draws=20, seed=0)
    assert abs(scores[["macro_f1", "macro_f1_last", "macro_f1_nonlinear"]].to_dataarray() - 0.25).max() < 0.05
    assert abs(scores.macro_f1_extended - 1 / 7).max() < 0.04
    assert scores.recall.mean() == pytest.approx(0.05, abs=0.02)
    assert (scores.detection_limit_reason == TOO_WEAK).all() and scores.detection_limit.isnull().all()


def test_test_windows_set_no_threshold_and_change_no_choice():
    dataset = build_dataset([1.0])
    features = build_features(dataset)
    before = score_features(features, dataset)
    # Only the stationary test windows drift, towards a mean shift.
    features["middle"][0, dataset.split == "test", 0] += DISTANCE
    after = score_features(features, dataset)
    for name in ("recall", "chosen_layer", "penalty"):
        assert after[name].equals(before[name])
    assert after.false_alarms.sel(shift="mean") > 0.9
    assert compute_detection_limits(after, real=True).detection_limit_reason.sel(shift="mean") == TOO_NOISY


def test_only_nonlinear_probe_detects_shift_with_random_sign():
    dataset = build_dataset([1.0])
    signs = np.random.default_rng(1).choice([-1, 1], (*dataset.context.shape[:2], 1))
    task = ShiftClassification({"only": build_features(dataset)["middle"] * signs}, dataset, CLASSES[:4], 1.0)
    linear, nonlinear = task.predict(task.fit().selected), task.predict_nonlinear("only", 0)
    assert (
        compute_macro_f1(linear, np.ones((1, 512)))
        < 0.4
        < 0.9
        < compute_macro_f1(nonlinear, np.ones((1, 512)))
    )


@pytest.mark.parametrize("count", [5, 19, 20, 100, 1152])
def test_threshold_bounds_false_alarm_rate(count):
    # A new score is equally likely to fall in each of the gaps between the others.
    above = (np.arange(count + 1) - 0.5 > compute_alarm_threshold(np.arange(count, dtype=float))).mean()
    assert 0.05 - 1 / (count + 1) < above <= 0.05


def test_a_limit_needs_every_stronger_shift_detected():
    recall = xr.DataArray([0.95, 0.88, 0.91, 1.0], {"strength": [0.1, 0.2, 0.5, 1.0]})
    rates = {
        "recall": recall,
        "recall_low": recall - 0.03,
        "recall_high": recall + 0.03,
        "false_alarms": 0 * recall,
    }
    scores = compute_detection_limits(xr.Dataset(rates), real=False)
    assert [scores[f"detection_limit{end}"] for end in ("_low", "", "_high")] == [0.1, 0.5, 1.0]


@pytest.mark.parametrize(
    ("rows", "span_channels", "blocks"), [(1280, True, 4), (1280, False, 8), (1600, True, 5)]
)
def test_a_limit_needs_five_blocks_of_windows_to_set_its_threshold(rows, span_channels, blocks):
    values = xr.DataArray(
        np.random.default_rng(0).normal(size=(rows, 2)), {"time": np.arange(rows), "channel": [0, 1]}
    )
    dataset = build_real_dataset(
        assign_splits(values), length=32, sizes=[128] * 3, strengths=[1.0], complete=True, seed=0
    )
    scores = score_shifts(
        {"model": build_features(dataset)}, dataset, draws=20, seed=0, span_channels=span_channels
    )
    for name in ("detection_limit", "detection_limit_low", "detection_limit_high"):
        assert scores[name].isnull().all() == (blocks < 5)
    assert ("they fall in 4 and 8" in scores.detection_limit_reason[0, 0].item()) == (blocks < 5)


def test_windows_that_repeat_within_blocks_widen_the_interval():
    dataset = generate_shift_dataset(
        length=32, sizes=(256, 128, 512), strengths=[0.4], complete=False, seed=0
    )
    blocks = np.arange(dataset.sizes["series"]) // 16
    features = {"middle": build_features(dataset)["middle"][:, 16 * blocks]}
    independent, blocked = (
        score_features(features, values)
        for values in (dataset, dataset.assign(start=("series", 100 * blocks), time_block=("series", blocks)))
    )
    widths = [(values.macro_f1_high - values.macro_f1_low).item() for values in (independent, blocked)]
    assert widths[1] / widths[0] == pytest.approx(4, rel=0.35)


def test_persistence_scores_match_closed_forms():
    dataset = generate_persistence_dataset(length=32, sizes=[64, 16, 64], seed=0)
    phi, noise = (
        dataset.phi.values[:, None],
        np.random.default_rng(0).normal(size=(2, *dataset.context.shape[:2])),
    )
    angle = phi - 0.6 + 0 * noise[0]
    features = {
        "first": np.stack([phi + 0.01 * noise[0], noise[1]], -1),
        "last": np.stack([np.cos(angle), np.sin(angle)], -1),
    }
    scores = score_persistence({"model": features}, dataset, draws=20, seed=0).isel(method=0)
    assert scores.cosine_distance.values == pytest.approx(1 - np.cos(dataset.phi.values - 0.6), abs=1e-9)
    features["last"] = np.moveaxis(noise[[1, 1]], 0, -1)
    scores = score_persistence({"model": features}, dataset, draws=20, seed=0).isel(method=0)
    assert scores.persistence_layer == "first" and abs(scores.persistence_r_shuffled) < 0.08
    assert scores.persistence_mae == pytest.approx(0.01 * np.sqrt(2 / np.pi), rel=0.07)
