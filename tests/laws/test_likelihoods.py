"""The recursions' likelihoods and forecasts against statsmodels."""

import numpy as np
import pytest
from statsmodels.tsa.statespace.mlemodel import MLEModel
from statsmodels.tsa.statespace.sarimax import SARIMAX

from dynaprobe.laws.banks import probe_bank
from dynaprobe.laws.catalogue import find_law

FACTORS = np.array([1.0, 2.0])
HORIZON = 30


def draw_history(code):
    dataset = probe_bank(find_law(code), {"test": 1}, seed=0, context=200, horizon=HORIZON)
    offset, scale = dataset.nuisance.values[0, :2]
    return (dataset.context.values[0] - offset) / scale


def filter_lagged(x, draws, factor):
    ((code, value),) = draws.items()
    if code == "RW":
        model = SARIMAX(np.append(0, x), order=(0, 1, 0), trend="c", use_exact_diffuse=True)
    else:
        model = (
            SARIMAX(x, order=(1, 0, 0))
            if code == "AR"
            else SARIMAX(x, order=(0, 0, 0), seasonal_order=(1, 0, 0, 24))
        )
    return model.filter([value, factor**2], cov_type="none")


def filter_rotation(x, draws, factor):
    angle, radius = 2 * np.pi * draws["SC"], draws["SR"]
    model = MLEModel(x, k_states=2, initialization="stationary")
    model["transition"] = radius * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    model["selection"] = model["state_cov"] = np.eye(2)
    model["design"], model["obs_cov"] = [[np.sqrt(1 - radius**2), 0]], [[(factor * draws["sigma"]) ** 2]]
    return model.filter([], cov_type="none")


@pytest.mark.parametrize(
    ("code", "fit", "candidates"),
    [
        ("AR", filter_lagged, {"AR": [0.3, 0.7, 0.98]}),
        ("SA", filter_lagged, {"SA": [0.3, 0.7, 0.95]}),
        ("RW", filter_lagged, {"RW": [-0.2, 0.05, 0.2]}),
        ("SS", filter_rotation, {"SC": [0.032, 0.04, 0.046], "SR": [0.9, 0.995, 0.96], "sigma": [0.1] * 3}),
    ],
)
def test_likelihood_and_forecast_match_statsmodels(code, fit, candidates):
    x, draws = draw_history(code), {name: np.array([values]) for name, values in candidates.items()}
    actual = find_law(code).explain(draws, x[None, None], FACTORS, HORIZON)
    forecasts = np.broadcast_to(actual.forecast, (*actual.log_likelihood.shape, HORIZON))
    for f, factor in enumerate(FACTORS):
        expected = [
            fit(x, {name: values[i] for name, values in candidates.items()}, factor) for i in range(3)
        ]
        np.testing.assert_allclose(
            np.diff(actual.log_likelihood[f, 0, 0]), np.diff([r.llf for r in expected]), atol=1e-5
        )
        np.testing.assert_allclose(forecasts[f, 0, 0], [r.forecast(HORIZON) for r in expected], atol=1e-6)
