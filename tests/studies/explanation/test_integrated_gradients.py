"""Integrated gradients against closed forms and finite differences."""

import numpy as np
import pytest
import torch

from dynaprobe import Ablate, explain_forecast, torch_model

SERIES = 3 + np.sin(np.arange(32) * 0.7) + np.arange(32) / 20
ARGUMENTS = {"horizon": 2, "context": 32, "segment_count": 1}


def wrap_function(function, **options):
    module = torch.nn.Sequential(torch.nn.Identity())
    return torch_model(
        module, [module[0]], lambda x, horizon: function(module(x)).repeat(1, horizon), **options
    )


def test_a_separable_function_gets_each_term():
    result = explain_forecast(
        wrap_function(lambda x: (3 * x).sin().sum(1, keepdim=True)), SERIES, **ARGUMENTS
    )
    np.testing.assert_allclose(
        result.integrated_gradients, np.sin(3 * SERIES) - np.sin(3 * SERIES.mean()), atol=1e-5
    )
    assert abs(result.completeness_error) < 1e-4


def test_a_jump_shows_as_the_completeness_error():
    model = wrap_function(lambda x: x[:, -1:] + 5 * (x[:, -1:] > x[:, :1]))
    assert explain_forecast(model, SERIES, **ARGUMENTS).completeness_error == pytest.approx(-5, abs=1e-4)


def test_a_standardized_model_is_differentiated_through_its_scale():
    """The forecast is the mean plus the standard deviation, to which an offset d adds (d + d² / deviation) / n."""
    offsets = SERIES - SERIES.mean()
    result = explain_forecast(
        wrap_function(lambda x: 0 * x[:, :1] + 1, standardise=True), SERIES, **ARGUMENTS
    )
    np.testing.assert_allclose(result.integrated_gradients, (offsets + offsets**2 / SERIES.std()) / 32)


@pytest.mark.parametrize(
    ("function", "series", "reason"),
    [
        (lambda x: x[:, -1:].detach(), SERIES, "no gradient"),
        (lambda x: x[:, -1:], np.ones(32), "constant"),
    ],
)
def test_undefined_gradients_have_a_reason(function, series, reason):
    result = explain_forecast(wrap_function(function), series, **ARGUMENTS)
    assert result.integrated_gradients.isnull().all() and reason in result.integrated_gradients_reason.item()


def test_chronos2_with_a_covariate_equals_finite_differences_of_its_forecast(sales, chronos2):
    roles = {"target": "units", "known_covariates": "promo", "series": "S1"}
    result = explain_forecast(chronos2, sales, **roles, context=32, horizon=7, segment_count=1)
    history, step = result.history.values, 0.02
    perturbed = history + step * np.concatenate([np.eye(32), -np.eye(32)])
    promo = np.tile(sales.promo[168:207], (64, 1, 1))
    higher, lower = (
        chronos2.predict_quantiles(perturbed, 7, [0.5], known_covariates=promo).mean((1, 2)).reshape(2, 32)
    )
    expected = (history - history.mean()) * (higher - lower) / (2 * step)
    np.testing.assert_allclose(result.integrated_gradients, expected, atol=0.02 * np.abs(expected).max())
    assert result.gradient_forecast == pytest.approx(result.forecast.mean().item(), abs=1e-4)
    assert abs(result.completeness_error) < 1e-6


def test_the_gradients_are_those_of_the_intervened_forecast(sales, chronos2):
    arguments = {"target": "units", "series": "S1"} | ARGUMENTS
    original = explain_forecast(chronos2, sales, **arguments)
    with chronos2.intervene(Ablate("encoder.1.mlp")):
        result = explain_forecast(chronos2, sales, **arguments)
    assert abs(result.gradient_forecast - original.gradient_forecast) > 0.01
    assert result.gradient_forecast == pytest.approx(result.forecast.mean().item(), abs=1e-4)
