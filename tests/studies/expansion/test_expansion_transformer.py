import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.ridge import RidgePath
from dynaprobe.studies.expansion.transformer import (
    TRANSFORMS,
    ConceptResidualExpansion,
    compute_principal_axes,
)

rng = np.random.default_rng(0)
C = rng.normal(size=(200, 3))
F = C @ rng.normal(size=(3, 10)) + rng.normal(size=(200, 10)) * np.arange(1, 11)
X, Y = np.hstack([F, C]), F[:, 0] + rng.normal(size=200)


def compute_residual(name, y=Y):
    return ConceptResidualExpansion(3, name, rank=4).fit_transform(X, y)[:, 13:]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_it_is_a_scikit_learn_transformer(name):
    check_estimator(ConceptResidualExpansion(residual=name), on_skip=None)


def test_an_unpenalised_head_predicts_the_same_with_the_full_residual():
    expanded = make_pipeline(ConceptResidualExpansion(3, "full"), LinearRegression()).fit(X[:150], Y[:150])
    assert expanded[-1].n_features_in_ == 23
    plain = LinearRegression().fit(X[:150], Y[:150])
    np.testing.assert_allclose(expanded.predict(X[150:]), plain.predict(X[150:]), atol=1e-6)


def test_residual_transforms_match_reference_implementations():
    r = scale(F) - Ridge(0.01 * 200).fit(scale(C), scale(F)).predict(scale(C))
    np.testing.assert_allclose(compute_residual("full"), r, atol=1e-9)
    np.testing.assert_allclose(np.abs(compute_residual("pca")), np.abs(PCA(4).fit_transform(r)), atol=1e-9)
    np.testing.assert_allclose(np.cov(compute_residual("whitened").T, ddof=0), np.eye(4), atol=1e-9)
    mixing = np.linalg.lstsq(r, compute_residual("random"))[0]
    np.testing.assert_allclose(mixing.T @ mixing, np.eye(4), atol=1e-9)
    assert compute_residual("none").shape[1] == 0
    # The first column has the smallest residual variance, so PCA would drop it first.
    assert abs(np.corrcoef(compute_residual("supervised", r[:, 0]).T, r[:, 0])[0, 1]) > 0.9
    assert compute_residual("supervised", np.digitize(Y, (-1, 1))).shape[1] == 2


def test_blocked_concept_affects_residual_but_is_omitted_from_output():
    table = pd.DataFrame(X, columns=[*"abcdefghij", "trend", "site", "level"])
    blocked = (
        ConceptResidualExpansion(3, rank=4, blocked=[1]).set_output(transform="pandas").fit_transform(table)
    )
    assert list(blocked.columns[10:13]) == ["trend", "level", "residual0"]
    np.testing.assert_allclose(blocked.values[:, 12:], compute_residual("pca"), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_concepts": 13}, "at least one column of each"),
        ({"residual": "whiten"}, 'Did you mean "whitened"'),
        ({"rank": 0}, "above 0"),
        ({"penalty": 0}, "above 0"),
        ({"blocked": [1]}, "from 0 to 0"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(DynaprobeError, match=message):
        ConceptResidualExpansion(**options).fit(X)


@pytest.mark.parametrize("rows", [8, 200], ids=["wide", "tall"])
def test_a_weighted_ridge_with_extra_columns_is_scikit_learns(rows):
    x, y, weights = X[:rows] + 3, np.stack([Y, -(Y**2)], axis=1)[:rows], np.linspace(0.1, 5, rows)
    path = RidgePath(x[:, :10], row_weights=weights, standardize=False)
    for penalty, fit in zip((0.01, 3), path.fit_with_extra_features(x[:, 10:], y, (0.01, 3)), strict=True):
        expected = Ridge(penalty * weights.sum()).fit(x, y, sample_weight=weights)
        np.testing.assert_allclose(fit(X), expected.predict(X), atol=1e-7)


@pytest.mark.parametrize("shape", [(60, 10), (12, 40)])
def test_principal_axes_match_scikit_learn_for_tall_and_wide_matrices(shape):
    x = np.random.default_rng(0).normal(size=shape)
    expected = PCA(5, svd_solver="full").fit(x)
    variances, axes = compute_principal_axes(x - x.mean(axis=0), 5)
    np.testing.assert_allclose(variances, expected.explained_variance_ * (len(x) - 1) / len(x))
    np.testing.assert_allclose(axes, expected.components_.T, atol=1e-9)
