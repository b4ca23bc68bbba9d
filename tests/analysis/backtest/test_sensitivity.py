import numpy as np
import pandas as pd
import pytest

import dynaprobe
from dynaprobe import BlackBox
from dynaprobe.analysis.backtest.forecasting import forecast_windows
from dynaprobe.analysis.backtest.planning import plan_backtest
from dynaprobe.analysis.backtest.scoring import score_backtest
from dynaprobe.analysis.backtest.sensitivity import sweep_context
from dynaprobe.models.architectures import Limits
from dynaprobe.series.io.reading import read_panel


def test_covariate_importance_separates_helpful_harmful_and_ignored_covariates():
    names, rng = ["driver", "distractor", "ignored"], np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(3000, 4)), columns=[*names, "sensor"]).assign(
        y=lambda t: 3 * t["driver"]
    )

    def forecast_linearly(x, horizon, known_covariates):
        return [3, 1, 0] @ known_covariates[:, -horizon:]

    result = dynaprobe.run_backtest(
        BlackBox(forecast_linearly, known_covariates=True),
        table,
        target="y",
        known_covariates=names,
        past_covariates="sensor",
        horizon=50,
        covariate_importance=True,
    )
    assert result["covariate_effect"].values.tolist() == [
        ["helps", "hurts", "unclear", "not read"],
        ["not read"] * 4,
    ]
    linear = result.isel(model=0)
    # The error is the distractor, or the sum with three times the driver. The scale is that of 3·√2 standard normals.
    expected = np.array([np.sqrt(10) - 1, -1]) / (3 * np.sqrt(2))
    np.testing.assert_allclose(linear["covariate_importance"][:2], expected, rtol=0.07)
    assert linear["covariate_importance"].sel(covariate="ignored") == 0
    assert linear["covariate_importance_reason"][-1] == "this model cannot read past covariates"


def test_context_sweep_finds_the_shortest_context_that_holds_a_period():
    rng = np.random.default_rng(0)
    values = np.tile(rng.normal(size=50), 40) + rng.normal(0, 0.1, 2000)
    model = BlackBox(lambda x, horizon: x[-50:][:horizon] if len(x) >= 50 else np.zeros(horizon))
    model.limits = Limits(max_context=200)
    panel = read_panel(values)
    plan = plan_backtest(panel, horizon=10, context=128)
    models = {"periodic": model, "naive": dynaprobe.load_model("naive")}
    forecasts = {name: [forecast_windows(forecaster, panel, plan)] for name, forecaster in models.items()}
    result = score_backtest(
        panel, plan, forecasts, sensitivities={"periodic": [sweep_context(model, panel, plan)]}
    )
    assert result["context_length"].values.tolist() == [16, 32, 64, 128, 256, 512]
    np.testing.assert_array_equal(result["sufficient_context"], [64, np.nan])
    periodic = result.isel(model=0)
    expected = 0.2 / np.sqrt(np.pi) / np.abs(np.diff(values)).mean()
    assert periodic["context_mase"].sel(context_length=64).item() == pytest.approx(expected, rel=0.1)
    assert (periodic["context_mase_difference_low"][:2] > 0).all()
    assert periodic["context_mase_reason"].values.tolist() == [""] * 5 + [
        "this model reads at most 200 steps"
    ]
