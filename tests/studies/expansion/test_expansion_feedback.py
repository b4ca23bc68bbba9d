"""The feedback step, on a state in which the hidden concept is known to be present or absent."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.text import Text

from dynaprobe.figures import draw_figure
from dynaprobe.studies.expansion import feedback
from dynaprobe.studies.expansion.synthetic import build_synthetic_dataset
from dynaprobe.studies.expansion.tables import aggregate_feedback
from dynaprobe.studies.expansion.task_builders import build_seeded_tasks


@pytest.fixture(scope="module")
def problem():
    dataset = build_synthetic_dataset(3, 32, 600)
    return dataset, build_seeded_tasks(dataset, "calendar", 3, 5)


def run_feedback(dataset, tasks, *, encodes_concept):
    """The state is noise. With `encodes_concept`, half of its columns also hold the lag-1 autocorrelation."""
    x = dataset["context"].values
    z = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    state = np.random.default_rng(0).normal(0, 0.02, (len(x), 8))
    state[:, :4] += encodes_concept * (z[:, 1:] * z[:, :-1]).mean(axis=1, keepdims=True)
    options = {"residual": "pca", "rank": 8, "residual_penalty": 0.01}
    return feedback.measure_feedback(
        dataset, {"a": state}, tasks, seed=0, draws=40, recipes=["refit"], **options
    )


@pytest.fixture(scope="module")
def results(problem):
    return {name: run_feedback(*problem, encodes_concept=name == "present") for name in ("present", "absent")}


def test_accepted_direction_gains_as_much_as_the_true_concept(results):
    result = results["present"].sel(recipe="refit")
    # A residual direction lacks the part of the concept that the visible concepts predict.
    assert result["hidden_correlation"] > 0.7 and result["pattern"] == "vibration: autocorrelation at lag 1"
    gain = result["worst_gain"].sel(head="[c]").to_series()
    assert gain["none"] == 0 and gain["true concept"] > 0.1
    assert gain["accepted direction"] == pytest.approx(gain["true concept"], abs=0.05)
    assert gain["accepted direction"] > gain["random direction"] + 0.05


def test_no_direction_is_accepted_from_noise(results):
    result = results["absent"]
    assert result["accepted_count"] == 0 and result["direction"] == ""
    added = result.drop_sel(added_concept="none")
    assert added["worst_gain"].isnull().all()
    assert (added["worst_gain_reason"] == "the loop accepts no direction").all()


def test_scoring_units_do_not_affect_acceptance(problem, results):
    dataset, tasks = problem
    acceptance_task, scoring_task = feedback.split_test_units(tasks[0])
    rows = scoring_task.scored_rows
    assert not np.intersect1d(tasks[0].units[acceptance_task.scored_rows], tasks[0].units[rows]).size
    np.testing.assert_array_equal(np.union1d(acceptance_task.scored_rows, rows), tasks[0].scored_rows)
    targets = tasks[0].targets.copy()
    targets[rows] = np.random.default_rng(0).permutation(targets[rows])
    shuffled = run_feedback(dataset, [replace(task, targets=targets) for task in tasks], encodes_concept=True)
    assert shuffled["usefulness"] == results["present"]["usefulness"]
    np.testing.assert_allclose(shuffled["mean_utility"], 1 / 3, atol=0.08)


@pytest.mark.parametrize("tasks", [["present", "absent"], ["absent"]])
def test_figure_names_tasks_without_an_accepted_direction(results, tasks):
    files = {task: results[task].assign_attrs(checkpoint="c", revision="r") for task in tasks}
    table = aggregate_feedback(files, "encoder")
    assert all("long_name" in variable.attrs for variable in table.values())
    texts = [text.get_text() for text in draw_figure("expansion/feedback", table).findobj(Text)]
    assert any("no direction in these tasks: Absent." in text for text in texts)
