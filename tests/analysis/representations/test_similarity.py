import numpy as np
import pytest

import dynaprobe
from dynaprobe.analysis.representations import similarity


def compute_unbiased_hsic(x, y):
    """Equation 5 of Song et al. (2012)."""
    n = len(x)
    left, right = (features @ features.T * (1 - np.eye(n)) for features in (x, y))
    total = (
        np.trace(left @ right)
        + left.sum() * right.sum() / ((n - 1) * (n - 2))
        - 2 * (left @ right).sum() / (n - 2)
    )
    return total / (n * (n - 3))


def test_cka_equals_the_published_estimator():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 5))
    y = np.tanh(x @ rng.normal(size=(5, 9))) + 4
    expected = compute_unbiased_hsic(x, y) / np.sqrt(
        compute_unbiased_hsic(x, x) * compute_unbiased_hsic(y, y)
    )
    assert similarity.compute_debiased_cka([([x], [y])]).item() == pytest.approx(expected)


def test_wide_independent_features_score_zero_and_constant_ones_are_undefined():
    x, y = np.random.default_rng(0).normal(size=(2, 100, 1000))
    independent, constant = similarity.compute_debiased_cka([([x], [y, np.full((100, 3), 0.1)])])[0]
    assert abs(independent) < 0.05 and np.isnan(constant)


def test_batches_agree_with_one_pass_and_rotation_changes_nothing(linear_model, noise, monkeypatch):
    np.testing.assert_allclose(
        dynaprobe.compare_layers(linear_model, linear_model, noise)["cka"], 1, atol=1e-6
    )
    linear_model.network.module.blocks["second"].weight.data[:, 4:] = 0
    expected = dynaprobe.compare_layers(linear_model, linear_model, noise)["cka"]
    monkeypatch.setattr(similarity, "MAX_BATCH_SIZE", 150)
    batched = dynaprobe.compare_layers(linear_model, linear_model, noise)["cka"]
    assert batched.dims == ("layer", "other_layer") and expected[0, 1] < 0.5
    np.testing.assert_allclose(batched, expected, atol=0.03)
    with pytest.raises(dynaprobe.DynaprobeError, match="at least 4 series"):
        dynaprobe.compare_layers(linear_model, linear_model, noise[:3])
