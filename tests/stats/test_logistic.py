import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.logistic import LogisticPath


def make_problem(classes, rows, width):
    """Classes of unequal size, in correlated features of unequal scale, one of them constant."""
    rng = np.random.default_rng(0)
    labels = rng.choice(classes, rows, p=np.arange(1, classes + 1) / (classes * (classes + 1) / 2))
    latent = rng.normal(size=(rows, width)) + 0.4 * rng.normal(size=(classes, width))[labels]
    features = latent @ (np.eye(width) + rng.uniform(size=(width, width))) * rng.uniform(0.1, 10, width) + 30
    features[:, 0] = 3
    return features, np.array(list("abcde"))[labels]


@pytest.mark.parametrize(("classes", "rows", "width"), [(5, 700, 12), (2, 300, 8), (3, 40, 60)])
def test_the_path_equals_scikit_learn(classes, rows, width):
    features, labels = make_problem(classes, rows, width)
    probes = list(LogisticPath(features, labels).iterate_fits([1e-4, 1e-1, 1e-2]))
    assert [probe.penalty for probe in probes] == [1e-1, 1e-2, 1e-4]
    for probe in probes:
        alpha = probe.penalty * rows / (2 if classes == 2 else 1)
        exact = LogisticRegression(alpha=alpha, class_weight="balanced", solver="newton-cg", tol=1e-10)
        expected = make_pipeline(StandardScaler(), exact).fit(features, labels)
        assert probe.converged
        error = np.abs(np.exp(probe.predict_log_probabilities(features)) - expected.predict_proba(features))
        assert error.mean() < 1e-3
        assert (probe.predict(features) == expected.predict(features)).mean() > 0.99


def test_constant_features_give_equal_probabilities():
    probe = LogisticPath(np.ones((9, 3)), np.repeat([0, 1], [2, 7])).fit(1e-7)
    assert probe.converged
    np.testing.assert_allclose(np.exp(probe.predict_log_probabilities(np.ones((1, 3)))), 0.5, atol=1e-3)


def test_a_fit_that_does_not_converge_warns():
    with pytest.warns(RuntimeWarning, match="did not converge in 2 iterations"):
        assert not LogisticPath(*make_problem(5, 700, 12), max_iterations=2).fit(1e-4).converged


def test_one_class_is_rejected():
    with pytest.raises(DynaprobeError, match="at least 2 classes"):
        LogisticPath(np.eye(4), np.zeros(4))
