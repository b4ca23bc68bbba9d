from itertools import combinations

import numpy as np
import pytest
from scipy.signal import detrend

from dynaprobe import plot_result
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.studies.expansion.api import compare_readouts
from dynaprobe.studies.expansion.design_matrix import compute_row_weights
from dynaprobe.studies.expansion.extractors import WindowConcept
from dynaprobe.studies.expansion.user_tasks import build_user_tasks, select_usable_recipes

rng = np.random.default_rng(0)
SITES = np.repeat(["north", "east", "west"], [300, 100, 100])
FAULTY = rng.random(500) < 0.5
NOISE = rng.normal(size=(500, 17))
SIGNAL = NOISE[:, 1:] + np.where(FAULTY, 0.5, -0.5)[:, None] * NOISE[:, :-1]
# The offset predicts the label in the north and east, and is reversed in the west.
OFFSET = 5.0 * ((SITES == "west") != FAULTY)[:, None]
PROBLEM = {"windows": SIGNAL + OFFSET, "targets": FAULTY, "environments": SITES}


def test_compare_readouts_detects_shortcut_without_modifying_model(bolt):
    before = bolt.forecast(SIGNAL[:2]), [parameter.clone() for parameter in bolt.network.module.parameters()]
    table, verdict, results = comparison = compare_readouts(
        **PROBLEM,
        model=bolt,
        swapped=SIGNAL + 5 - OFFSET,
        concepts=[WindowConcept("dose", "typed inputs", rng.random(500), "treatment")],
        recipes="plain",
        layers=1,
        rank=8,
        tuning_steps=4,
    )
    assert plot_result(comparison).axes[0].get_title("left") == "a  Your task"
    assert table.loc["[c]", "worst_utility"] < 0.3 < table.loc["[c]", "mean_utility"] and len(table) == 14
    assert (
        "4. survives the swap: no" in verdict
        and "not measured" not in verdict
        and len(verdict.splitlines()) == 8
    )
    assert repr(comparison) == f"ReadoutComparison(14 heads, conclusion={results['conclusion'].item()!r})"
    assert list(results["environment"].values) == ["held-out training units", "west"]
    assert (
        results["tuned_parameters"] > 3e6 and results["concept_channel"].sel(concept="dose") == "typed inputs"
    )
    np.testing.assert_array_equal(bolt.forecast(SIGNAL[:2]), before[0])
    assert all((a == b).all() for a, b in zip(bolt.network.module.parameters(), before[1], strict=True))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"environments": SITES == "north"}, "separate environments. Give at least 3"),
        ({"validation": ["east", "west"]}, "separate environments"),
        ({"train": "east"}, "100 training windows, which is too few"),
        ({"environments": np.r_[SITES[:-5], ["south"] * 5]}, '5 windows in the environment "south"'),
        ({"units": np.arange(500) // 50}, "6 training units"),
        ({"units": np.arange(500) % 100}, "would leak"),
        ({"targets": np.where(np.arange(500) == 3, 2, FAULTY)}, 'of the class "2"'),
        ({"targets": np.ones(500)}, "constant"),
        ({"targets": np.arange(500)}, "give them as floats"),
        ({"targets": FAULTY[1:]}, "each of 500 windows"),
        ({"targets": np.full(500, np.nan)}, "finite"),
        ({"train": "nort"}, 'Did you mean "north"'),
        ({"windows": SIGNAL[:, :8]}, "at least 16 steps"),
        ({"windows": SIGNAL * np.nan}, "only NaN"),
        ({"swapped": SIGNAL[1:]}, "Give both the same shape"),
        ({"concepts": [WindowConcept("age", "context", [1, 2])]}, "each of 500 windows"),
        ({"recipes": ["plain", "refit"]}, "A refit balances groups"),
        ({"groups": FAULTY}, "A refit balances groups"),
        ({"groups": np.arange(500)}, "limit is 100"),
        ({"start": np.arange(499)}, "start"),
        ({"record": SITES[1:]}, "record needs one label"),
        ({"start": np.arange(500)}, "1 independent units"),
        ({"seeds": 2}, "expansion.seeds"),
        ({"recipe": "plain"}, 'Did you mean "recipes"'),
    ],
)
def test_invalid_input_is_rejected_before_model_loads(changes, message):
    with pytest.raises(DynaprobeError, match=message):
        compare_readouts(**PROBLEM | changes, model="no such model")


def test_a_model_that_cannot_take_the_windows_is_named(ttm):
    with pytest.raises(DynaprobeError, match="ttm-r2 takes windows of exactly 512 steps, not 16"):
        compare_readouts(**PROBLEM, model=ttm)


def build_task(windows, targets, environments, **changes):
    roles = {"train": "north", "validation": "east", "units": None} | changes
    return build_user_tasks(windows[:, None], targets, environments, **roles, seed=0, seeds=1)[0]


def test_refit_is_omitted_without_groups_to_balance():
    recipes, groups = ["plain", "refit"], np.arange(500) % 5 == 0
    assert select_usable_recipes(recipes, build_task(SIGNAL, FAULTY, SITES), strict=False) == ["plain"]
    task = build_task(SIGNAL, FAULTY, SITES, groups=groups)
    assert select_usable_recipes(recipes, task, strict=True) == recipes
    weights = compute_row_weights(task, task.train, by_group=True)
    assert weights[groups[task.train]].sum() == pytest.approx(weights[~groups[task.train]].sum())


def build_sliding_task(stride, environments, order=slice(None), **changes):
    samples = (stride * np.arange(len(environments))[:, None] + np.arange(16))[order]
    record = np.random.default_rng(0).normal(size=samples.max() + 1)
    return samples, build_task(record[samples], record[samples[:, 0]], environments[order], **changes)


def assert_disjoint_samples(samples, task):
    for a, b in combinations((np.r_[task.train, task.refit], task.validation, task.test_rows), 2):
        assert not np.intersect1d(samples[a], samples[b]).size


@pytest.mark.parametrize(("stride", "runs"), [(1, 9), (3, 28), (16, 40)])
@pytest.mark.parametrize("order", [slice(None), np.random.default_rng(1).permutation(3000)])
def test_sliding_windows_have_disjoint_splits(stride, runs, order):
    samples, task = build_sliding_task(stride, np.repeat(SITES, 6), order)
    assert_disjoint_samples(samples, task)
    assert len(task.train) + len(task.refit) == 1440 - 15 // stride
    assert len(np.unique(task.units[task.tests["west"]])) == runs


def test_interleaved_environments_have_disjoint_splits():
    assert_disjoint_samples(
        *build_sliding_task(2, np.tile(np.repeat(["north", "north", "east", "west"], 100), 8))
    )
    with pytest.raises(DynaprobeError, match="800 of the 800 validation windows share samples"):
        build_sliding_task(1, np.tile(np.repeat(["north", "north", "east", "west"], 8), 100))


def test_overlapping_user_units_are_disjoint_and_resampled_together():
    samples, task = build_sliding_task(1, np.repeat(SITES, 10), units=np.arange(5000) // 20)
    assert_disjoint_samples(samples, task)
    assert len(np.unique(task.units[task.tests["west"]])) == 1000 // 64


def test_overlapping_windows_with_one_independent_unit_are_rejected():
    with pytest.raises(DynaprobeError, match="1 independent units"):
        build_sliding_task(1, SITES)


def test_start_and_record_separate_overlaps_that_values_do_not_reveal():
    rng, sites = np.random.default_rng(2), np.repeat(SITES, 6)
    order = rng.permutation(3000)
    # Two records have the same starts, and the values of all windows are independent.
    start, record = (2 * (np.arange(3000) // 2))[order], (np.arange(3000) % 2)[order]
    samples = (10_000 * record + start)[:, None] + np.arange(16)
    problem = rng.normal(size=(3000, 16)), rng.normal(size=3000), sites[order]
    with pytest.raises(AssertionError):
        assert_disjoint_samples(samples, build_task(*problem))
    task = build_task(*problem, start=start, record=record)
    assert_disjoint_samples(samples, task)
    # At stride 2, a boundary with a test set removes 7 validation windows. Both records border on the west,
    # and the second also borders on the held-out training units.
    assert len(task.validation) == 600 - 3 * 7


def test_record_without_start_stays_in_one_split():
    record = np.arange(500) // 7
    task = build_task(SIGNAL, FAULTY, SITES, record=record)
    assert_disjoint_samples(record, task)
    assert len(np.unique(task.units[task.tests["west"]])) == len(np.unique(record[400:]))


def test_detrended_shuffled_windows_have_disjoint_splits():
    rng = np.random.default_rng(3)
    order = rng.permutation(3000)
    samples = (2 * np.arange(3000)[:, None] + np.arange(32))[order]
    windows = detrend(rng.normal(size=samples.max() + 1)[samples])
    assert_disjoint_samples(samples, build_task(windows, rng.normal(size=3000), np.repeat(SITES, 6)[order]))


@pytest.mark.slow
def test_values_of_several_signals_are_predicted(bolt):
    windows = np.stack([SIGNAL, np.where(NOISE[:, 1:] > 1.5, np.nan, 3.0)], axis=1)
    targets = np.column_stack([SIGNAL.mean(axis=1), SIGNAL[:, -1]])
    comparison = compare_readouts(
        windows, targets, SITES, model=bolt, groups=FAULTY, fine_tune=False, recipes="refit", layers=1, rank=8
    )
    assert (
        comparison.table.loc["[c]", "worst_utility"] > 0.5 and comparison.verdict.count("not measured") == 2
    )
