from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Lasso, Ridge
from sklearn.metrics import balanced_accuracy_score, r2_score

from dynaprobe.studies.expansion import discovery, fitting
from dynaprobe.studies.expansion.catalog import SHORTCUTS
from dynaprobe.studies.expansion.design_matrix import DesignMatrix
from dynaprobe.studies.expansion.heads import HeadFitter
from dynaprobe.studies.expansion.names import DUPLICATED, EXPANDED, MLP, PLAIN, RANDOM, list_head_names
from dynaprobe.studies.expansion.scoring import compute_score, score_environments
from dynaprobe.studies.expansion.simulator import build_simulator_dataset
from dynaprobe.studies.expansion.synthetic import build_synthetic_dataset
from dynaprobe.studies.expansion.task_builders import build_seeded_tasks
from dynaprobe.studies.expansion.transformer import ConceptResidualExpansion
from dynaprobe.studies.expansion.trial import fit_heads, score_mechanism


@pytest.fixture(scope="module")
def small_problem(narrow_features):
    dataset = build_synthetic_dataset(0, 16, 300)
    return dataset, narrow_features(dataset), build_seeded_tasks(dataset, "sensor-id", 0, 1)[0]


@pytest.fixture(scope="module")
def service_problem(narrow_features):
    dataset = build_simulator_dataset(0, 16, 300)
    return dataset, narrow_features(dataset), build_seeded_tasks(dataset, "action-ranking", 0, 1)[0]


@pytest.mark.parametrize("shortcut", SHORTCUTS)
def test_reversed_shortcut_degrades_state_head_but_not_mechanism_head(machine, head_options, shortcut):
    dataset, features = machine
    design = DesignMatrix(dataset, features, task := build_seeded_tasks(dataset, shortcut, 7, 1)[0])
    state_head, z = (
        HeadFitter(design, 0, **head_options).fit(PLAIN, "plain"),
        design.transform_rows(task.scored_rows),
    )
    aligned, removed, reversed_ = score_environments(
        task, design.y, fitting.predict_heads([state_head], z)[0]
    )
    assert aligned > removed > reversed_ and aligned - reversed_ > 0.08
    mechanism = score_mechanism(design, z)
    assert np.ptp(mechanism) < 0.01 and mechanism.min() > 0.55


@pytest.mark.parametrize("shortcut", ["post-event-leak", "calendar"])
def test_discovery_accepts_hidden_concept_and_rejects_shortcut(machine, shortcut):
    dataset, features = machine
    proposals = []
    for task in build_seeded_tasks(dataset, shortcut, 7, 3):
        design = DesignMatrix(dataset, features, task)
        visible = discovery.select_visible_concepts(design)
        assert "vibration memory" not in design.names[visible]
        proposals.append(
            discovery.propose_directions(design, design.transform_rows(task.scored_rows), visible, 0.01)
        )
    directions = discovery.evaluate_directions(dataset, task, proposals)
    accepted = directions.isel(direction=directions["offered"])
    best = accepted.isel(direction=accepted["usefulness"].argmax("direction"))
    assert best["hidden_correlation"] > 0.5 and best["pattern"] == "vibration: autocorrelation at lag 1"
    # The shortcut was among the proposals, so one of the four tests rejected it.
    assert directions["shortcut_correlation"].max() > 0.5 and accepted["shortcut_correlation"].max() < 0.3


@pytest.mark.parametrize("problem", ["small_problem", "service_problem"])
def test_test_rows_affect_no_transform_or_hyperparameter(request, head_options, problem):
    dataset, features, task = request.getfixturevalue(problem)
    rng = np.random.default_rng(1)

    def fit_with_corrupted_rows(rows):
        corrupted, targets = dataset.copy(deep=True), task.targets.copy()
        for name in ("concepts", "mean", "deviation"):
            corrupted[name].values[rows] = rng.uniform(1, 50, corrupted[name].values[rows].shape)
        corrupted["series_of"].values[rows] = rng.integers(100, size=(len(rows), 3))
        targets[rows] = rng.permutation(targets[rows])
        fit = fit_heads(
            corrupted, features, replace(task, targets=targets), 0, ["plain", "block+refit"], **head_options
        )
        readouts = [readout for row in fit.readouts for readout in row]
        outputs = fitting.predict_heads(readouts, fit.fitter.design.train.z)
        return (
            [fit.layer, *(readout.choice for readout in readouts)],
            fit.fitter.get_residual_projection("pca"),
            outputs,
        )

    choices, residual, outputs = fit_with_corrupted_rows(task.scored_rows[:0])
    np.testing.assert_equal(fit_with_corrupted_rows(task.scored_rows), (choices, residual, outputs))
    # Validation may change a choice, but no transform. Training changes both.
    assert fit_with_corrupted_rows(task.validation)[0] != choices
    assert not np.allclose(fit_with_corrupted_rows(task.train[:30])[2], outputs)


@pytest.mark.parametrize("problem", ["small_problem", "service_problem"])
@pytest.mark.parametrize("residual", ["pca", "full"])
@pytest.mark.parametrize("block", [False, True])
def test_the_controls_match_in_width_and_parameters(request, head_options, problem, residual, block):
    dataset, features, task = request.getfixturevalue(problem)
    design = DesignMatrix(dataset, features["a"], task)
    fitter = HeadFitter(design, 0, **head_options | {"residual": residual})
    columns = {
        head: design.train.z @ fitter.build_coordinates(head, block)[""].extra
        for head in (EXPANDED, RANDOM, DUPLICATED)
    }
    concepts, rank = len(design.get_concept_columns(block)), 8 if residual == "pca" else design.width
    assert {values.shape[1] for values in columns.values()} == {concepts + rank}
    np.testing.assert_allclose(
        columns[RANDOM].var(axis=0).sum(), columns[EXPANDED].var(axis=0).sum(), rtol=1e-3
    )
    assert all((design.train.z == column[:, None]).all(axis=0).any() for column in columns[DUPLICATED].T)

    arms = fitter.fit(MLP, "block" if block else "plain").arms
    input_count = design.width + concepts
    assert all(arm.hidden.weights.any(axis=1).sum() == input_count for arm in arms)
    parameter_count = sum(
        (input_count + 1) * len(a.hidden.intercept) + a.output.weights.size + a.output.intercept.size
        for a in arms
    )
    transforms = design.width * (len(design.names) + (rank if residual == "pca" else 0))
    assert parameter_count == fitter.count_parameters(MLP, block)
    assert abs(parameter_count - transforms - 3 * (input_count + rank + 1)) <= 3 * (input_count + 2) / 2 + 3


@pytest.mark.parametrize("l1", [False, True])
def test_every_head_has_the_same_tuning_budget(small_problem, head_options, l1):
    dataset, features, task = small_problem
    fitter = HeadFitter(design := DesignMatrix(dataset, features["a"], task), 0, **head_options)
    linear = [head for head in list_head_names("pca") if head != MLP]
    candidate_sets = [
        fitter.fit_linear_candidates(design.refit, fitter.build_coordinates(head, True), l1)
        for head in linear
    ]
    candidate_sets.append(
        fitting.fit_perceptron_candidates(design.refit, np.arange(5), 2, np.random.default_rng(0))
    )
    assert set(map(len, candidate_sets)) == {fitting.CANDIDATE_COUNT}


@pytest.mark.parametrize("residual", ["full", "pca", "whitened"])
def test_a_head_is_a_ridge_on_the_transformers_output(small_problem, head_options, monkeypatch, residual):
    monkeypatch.setattr("dynaprobe.studies.expansion.design_matrix.CLIP_LIMIT", np.inf)
    dataset, features, task = small_problem
    design = DesignMatrix(dataset, features["a"], task)
    fitter, train, z = (
        HeadFitter(design, 0, **head_options | {"residual": residual}),
        design.train,
        design.validation.z,
    )
    expansion = ConceptResidualExpansion(len(design.names), residual, rank=8).fit(train.z)
    ridge = Ridge(0.1 * len(train.z)).fit(expansion.transform(train.z), train.y, train.weights)
    head = fitter.fit_linear_candidates(train, fitter.build_coordinates(EXPANDED, False))["penalty 0.1"]
    np.testing.assert_allclose(head(z), ridge.predict(expansion.transform(z)), atol=1e-3)


def test_the_sparse_head_is_scikit_learns_lasso(small_problem):
    dataset, features, task = small_problem
    train = DesignMatrix(dataset, features["a"], task).train
    x, y = train.z[:, :10], train.y - np.average(train.y, axis=0, weights=train.weights)
    alpha = 0.2 * np.abs((x * train.weights[:, None]).T @ y).max() / len(x)
    expected = Lasso(alpha).fit(x, train.y, train.weights).predict(x)
    np.testing.assert_allclose(
        fitting.fit_lasso_path(x, train, np.array([0.2, 0.7]))[0](x), expected, atol=5e-3
    )


def test_l1_recipe_recovers_a_sparse_target(small_problem, head_options):
    dataset, features, task = small_problem
    concept = dataset["concepts"].sel(concept="vibration periodicity").values
    noise = np.random.default_rng(0).normal(0, 0.01 * concept.std(), len(concept))
    design = DesignMatrix(
        dataset, features["a"], replace(task, kind="values", targets=(concept + noise)[:, None])
    )
    fitter = HeadFitter(design, 0, **head_options)
    (lasso,), (ridge,) = (fitter.fit("[f;c]", recipe).arms for recipe in ("block+refit+l1", "block+refit"))
    expected_column = design.width + list(design.names).index("vibration periodicity")
    assert np.flatnonzero(lasso.weights).tolist() == [expected_column]
    assert np.count_nonzero(ridge.weights) > design.width


def test_block_hides_environment_concepts_from_heads_without_residual(small_problem, head_options):
    dataset, features, task = small_problem
    fitter = HeadFitter(design := DesignMatrix(dataset, features["a"], task), 0, **head_options)
    z = design.validation.z.copy()
    z[:, design.width + list(design.names).index("second sensor")] *= -1
    for recipe, unchanged in (("block", True), ("plain", False)):
        readouts = [fitter.fit(head, recipe) for head in list_head_names("pca")[1:] if ";r]" not in head]
        same = fitting.predict_heads(readouts, z) == fitting.predict_heads(readouts, design.validation.z)
        assert set(same.all(axis=(1, 2))) == {unchanged}


def test_scores_match_scikit_learn_and_regret_bounds(small_problem, service_problem):
    rng = np.random.default_rng(0)
    task, rows = small_problem[2], small_problem[2].in_distribution_rows
    outputs = rng.normal(size=(len(rows), 3)) + np.eye(3)[task.targets[rows]]
    expected = balanced_accuracy_score(task.targets[rows], outputs.argmax(axis=1))
    assert compute_score(task, None, rows, outputs) == pytest.approx(expected)
    y, rows = outputs[:, :1] - outputs[:, 0].mean(), np.arange(len(rows))
    assert compute_score(replace(task, kind="values"), y, rows, y / 2 + 0.1) == pytest.approx(
        r2_score(y, y / 2 + 0.1)
    )
    task, rows = service_problem[2], service_problem[2].in_distribution_rows
    assert compute_score(task, None, rows, task.true_costs[rows]) == 1
    constant_scores = [
        compute_score(task, None, rows, np.tile(-np.eye(3)[action], (len(rows), 1))) for action in range(3)
    ]
    assert np.mean(constant_scores) == pytest.approx(0)
