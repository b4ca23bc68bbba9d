"""Splits of a user's windows share no samples."""

import numpy as np
import pytest
from scipy.signal import detrend

from dynaprobe.analysis.probing.accessibility import probe_parameters
from dynaprobe.analysis.user_datasets import build_user_pair_dataset, build_user_probe_dataset
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.moments import standardize_series

SPLIT_WEIGHTS = {"train": 4, "validation": 1, "test": 2}
STEPS = np.arange(32)


@pytest.mark.parametrize("preprocess", [np.asarray, detrend])
def test_an_independent_label_is_rarely_significant_in_shuffled_sliding_windows(preprocess):
    significant_count = 0
    for seed in range(3):
        rng = np.random.default_rng(seed)
        (walk, label), starts = rng.normal(size=(2, 1500)).cumsum(axis=1), rng.permutation(1400)
        windows = preprocess(walk[starts[:, None] + STEPS])
        dataset = build_user_probe_dataset(windows, label[starts], SPLIT_WEIGHTS)
        np.testing.assert_array_equal(dataset["start"], starts[dataset["row"]])
        features = np.tanh(standardize_series(dataset["context"].values) @ rng.normal(size=(32, 24)) / 5)
        result = probe_parameters({"only": features}, dataset, None, draws=100, seed=0)
        significant_count += not result["probe_r_low"] < 0 < result["probe_r_high"]
    assert significant_count <= 1


def test_given_starts_separate_the_splits_of_windows_with_independent_noise():
    rng = np.random.default_rng(0)
    starts, (a, b) = rng.permutation(400), rng.normal(size=(2, 400, 32))
    for dataset in (
        build_user_probe_dataset(a, starts, SPLIT_WEIGHTS, start=starts),
        build_user_pair_dataset(a, b, 8, SPLIT_WEIGHTS, start=starts),
    ):
        train, validation, test = (starts[dataset["row"][dataset["split"] == name]] for name in SPLIT_WEIGHTS)
        assert validation.min() - train.max() == test.min() - validation.max() == 32


def test_a_group_stays_in_one_split_and_is_one_bootstrap_block():
    rng = np.random.default_rng(0)
    groups, x = rng.permutation(400) // 10, rng.normal(size=(400, 32))
    dataset = build_user_probe_dataset(x, groups, SPLIT_WEIGHTS, group=groups)
    table = dataset[["time_block", "row"]].to_dataframe().assign(group=groups[dataset["row"]])
    assert (table.groupby("group")[["split", "time_block"]].nunique() == 1).all(axis=None)
    assert (table.groupby(["split", "time_block"])["group"].nunique() == 1).all()
    assert len(table) >= 400 - 2 * 9
    with pytest.raises(DynaprobeError, match="all in one group"):
        build_user_probe_dataset(x, groups, SPLIT_WEIGHTS, group=np.zeros(400))
