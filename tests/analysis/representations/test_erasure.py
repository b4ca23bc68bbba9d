import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression

import dynaprobe
from dynaprobe import DynaprobeError
from dynaprobe.analysis.representations.erasers import fit_site_erasers


def compute_r_squared(features, target):
    return LinearRegression(tol=1e-4).fit(features.astype(float), target).score(features, target)


def test_no_linear_function_predicts_the_erased_target(linear_model, noise, mean_patch, tmp_path):
    erased, retained = mean_patch[:, 0] + mean_patch[:, 1], mean_patch[:, 5]
    dynaprobe.fit_eraser(linear_model, noise, erased, site="first").save(tmp_path / "eraser.safetensors")
    eraser = dynaprobe.Eraser.load(tmp_path / "eraser.safetensors")
    assert eraser.rank == 1 and compute_r_squared(linear_model.activations(noise)["second"], erased) > 0.999
    with linear_model.intervene(eraser):
        features = linear_model.activations(noise)["second"]
    np.testing.assert_allclose(np.cov(features.T, erased)[-1, :-1], 0, atol=1e-6)
    assert compute_r_squared(features, retained) > 0.98
    # The theorem moves each activation along the cross-covariance.
    cross_covariance = np.cov(mean_patch.T, erased)[-1, :-1]
    assert abs(eraser.directions.values[0] @ cross_covariance) == pytest.approx(
        np.linalg.norm(cross_covariance)
    )


def test_erasing_three_classes_equalizes_their_means_with_rank_two(linear_model, noise, mean_patch):
    labels = mean_patch[:, :3].argmax(1)
    eraser = dynaprobe.fit_eraser(linear_model, noise, labels=labels, site="second")
    with linear_model.intervene(eraser):
        features = linear_model.activations(noise)["second"]
    assert eraser.rank == 2
    np.testing.assert_allclose(
        np.ptp([features[labels == label].mean(0) for label in range(3)], axis=0), 0, atol=1e-5
    )


def test_random_erasers_are_projections_of_the_same_rank(linear_model, noise, mean_patch):
    fit = fit_site_erasers(linear_model, noise, mean_patch[:, :2], ["a", "b"], ["first"], 8)["first"]
    tokens, (erasers, _) = torch.tensor(noise.reshape(-1, 8)), fit.draw_controls(200, seed=0)
    np.testing.assert_allclose(erasers[0].readout @ erasers[0].removal.T, np.eye(2), atol=1e-10)
    measured = (erasers[0](tokens) - tokens).square().sum(1).mean() / tokens.var(0).sum()
    assert fit.compute_removed_variance(erasers[0]) == pytest.approx(measured.item(), rel=0.02)
    # A uniformly random subspace holds rank / width of the variance on average.
    assert np.mean(list(map(fit.compute_removed_variance, erasers))) == pytest.approx(2 / 8, abs=0.02)


@pytest.mark.parametrize("column", [0, 7])
def test_the_second_control_changes_the_tokens_as_much_as_the_eraser(linear_model, noise, mean_patch, column):
    fit = fit_site_erasers(linear_model, noise, mean_patch[:, [column]], ["a"], ["first"], 8)["first"]
    tokens, (_, controls) = torch.tensor(noise.reshape(-1, 8)), fit.draw_controls(5, seed=0)
    expected, *actual = ((eraser(tokens) - tokens).square().mean() for eraser in (fit.eraser, *controls))
    np.testing.assert_allclose(actual, expected, rtol=0.2)
    np.testing.assert_allclose(
        list(map(fit.compute_removed_variance, controls)), fit.compute_removed_variance(fit.eraser)
    )


def test_erasure_removes_the_response_of_a_model_that_reads_the_parameter_linearly(
    linear_model, amplitude_law
):
    result = dynaprobe.measure_erasure(
        linear_model,
        amplitude_law,
        context=64,
        horizon=8,
        probe={"train": 512},
        pair_count=32,
        random_count=20,
    )
    assert result["gain"] == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(result["response_loss"], 1, atol=0.05)
    np.testing.assert_allclose(result["gain_erased"], 0, atol=0.05)
    np.testing.assert_allclose(result["response_loss_equal_rank"], 1 / 8, atol=0.1)
    # In a linear model, a uniformly random erasure loses the same fraction of the response as of the variance.
    np.testing.assert_allclose(result["response_loss_equal_variance"], result["removed_variance"], atol=0.15)
    assert (result["probe_r_erased"] < 0.4).all()


def test_invalid_arguments_are_rejected(linear_model, noise):
    with pytest.raises(DynaprobeError, match="constant over the 400 training series"):
        dynaprobe.fit_eraser(linear_model, noise, np.ones(400), site="first")
    with pytest.raises(DynaprobeError, match="Choose one with parameter="):
        dynaprobe.measure_erasure(linear_model, "TW")
    with pytest.raises(DynaprobeError, match="fitted on 8 features per token"):
        dynaprobe.fit_eraser(linear_model, noise, noise[:, 0], site="first")(torch.zeros(1, 4, 3))
