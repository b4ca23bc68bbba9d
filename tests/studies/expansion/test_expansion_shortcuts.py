"""A synthetic shortcut that is added to an existing task."""

import numpy as np
import pytest

from dynaprobe.series import activity
from dynaprobe.studies.expansion.activity import build_activity_dataset
from dynaprobe.studies.expansion.scoring import BootstrapScores, compute_losses
from dynaprobe.studies.expansion.shortcuts import add_shortcut, build_shortcut_dataset
from dynaprobe.studies.expansion.task import ExpansionTask
from dynaprobe.studies.expansion.task_builders import build_seeded_tasks


def test_copies_differ_only_by_the_artifact():
    a, b = np.random.default_rng(0).normal(size=(2, 5, 30))
    dataset = build_shortcut_dataset(
        {"a": a, "b": b}, signal="b", seed=0, extra_concepts=[], labels={"id": np.arange(5)}
    )
    originals, copies = np.split(dataset["context"].values[dataset["series_of"].values], 2)
    np.testing.assert_array_equal(originals, np.stack([a, b], axis=1))
    np.testing.assert_array_equal(copies[:, 0], a)
    # An offset of 2 in bin 0, and an amplitude of 2 in the bin of period 3.
    expected = np.tile(2.0 * (np.arange(16) == 0) + (np.arange(16) == 10), (5, 1))
    np.testing.assert_allclose(np.abs(np.fft.rfft(copies[:, 1] - b)) / 30, expected, atol=1e-12)
    assert dataset["concepts"].sel(concept="second sensor").values.tolist() == [0] * 5 + [1] * 5
    assert dataset["id"].values.tolist() == [*range(5)] * 2


def test_scores_of_a_head_that_reads_only_the_shortcut_or_only_the_target():
    rows = np.arange(16_000)
    labels, (train, validation, refit, test) = rows % 2, np.split(rows, 4)
    original = ExpansionTask(
        "classes", labels, train, validation, refit, {"test": test}, rows, labels, labels, labels < 0
    )
    task = add_shortcut(original, labels == 1, "task", 0, 0)
    agreement = [
        np.mean(task.shortcut[split] == task.targets[split])
        for split in (task.train, task.validation, task.refit)
    ]
    np.testing.assert_allclose(agreement, [0.95, 0.5, 0.5], atol=0.03)
    outputs = np.eye(2)[np.array([task.shortcut, task.targets])[:, task.scored_rows]]
    scores = BootstrapScores(task, *compute_losses(task, None, task.scored_rows, outputs), draws=0, seed=0)
    np.testing.assert_allclose(scores.environments[..., 0].T, [[0.95, 0.5, 0.05], [1, 1, 1]], atol=0.03)
    np.testing.assert_allclose(
        scores.compute_paired_loss(task.paired_rows["swap"])[:, 0], [0.9, 0], atol=0.03
    )


def test_activity_shortcut_task_has_the_splits_of_the_activity_task(real_data):
    if not (real_data / "older-activity").is_dir():
        pytest.skip("DYNAPROBE_DATA_DIR holds no older-activity")
    readings = activity.read_trials(activity.load_directory_trials(real_data))
    dataset = build_activity_dataset(readings, 0, 16, 400)
    (original,) = build_seeded_tasks(dataset, "activity", 0, 1)
    (task,) = build_seeded_tasks(
        build_activity_dataset(readings, 0, 16, 400, shortcut=True), "activity-shortcut", 0, 1
    )
    np.testing.assert_array_equal(task.train % dataset.sizes["window"], original.train)
    np.testing.assert_array_equal(
        task.tests["reversed"] % dataset.sizes["window"], original.in_distribution_rows
    )
    is_out_of_bed = np.isin(np.array(activity.ACTIVITIES)[task.targets[task.train]], ["on chair", "walking"])
    assert np.mean(task.shortcut[task.train] == is_out_of_bed) == pytest.approx(0.95, abs=0.04)
