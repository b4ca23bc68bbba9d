"""The backtest against published scores, and against fev."""

import numpy as np
import pandas as pd
import pytest
from fev_backtest import METRICS, run_fev

import dynaprobe
from dynaprobe.models.checkpoints import find_checkpoint

PRICE_PROTOCOL = {"target": "OT", "horizon": 24, "window_count": 20, "season": 24}


def test_seasonal_naive_has_the_published_mase_on_electricity_prices(real_data):
    result = dynaprobe.run_backtest([], real_data / "epf-np.csv", **PRICE_PROTOCOL)
    assert result["mase"].item() == pytest.approx(1.76130, abs=5e-6)


@pytest.mark.slow
def test_chronos_2_has_the_published_scores_on_electricity_prices(real_data):
    covariates = ["Grid load forecast", "Wind power forecast"]
    result = dynaprobe.run_backtest(
        "chronos-2", real_data / "epf-np.csv", **PRICE_PROTOCOL, context=8192, known_covariates=covariates
    ).sel(model="chronos-2")
    assert (result["sql"].item(), result["mase"].item()) == pytest.approx((0.658114, 0.850193), abs=1e-5)


@pytest.mark.slow
def test_ttm_has_the_published_mse_on_etth1(real_data, ttm):
    table = pd.read_csv(real_data / "ETTh1.csv", index_col="date", parse_dates=True)[:14_400]
    table = (table - table[:8640].mean()) / table[:8640].std(ddof=0)
    result = dynaprobe.run_backtest(ttm, table, horizon=96, context=512, step=1, window_count=2785)
    assert result.attrs["scored_window_count"] == 7 * 2785
    assert result["mse"].sel(model="ttm-r2").item() == pytest.approx(0.36281, abs=1e-5)


@pytest.mark.slow
def test_metrics_equal_those_of_fev(build_sales):
    """fev averages its windows' scores, which equals pooling them only where their denominators are equal."""
    table = build_sales(np.random.default_rng(0).integers(30, 120, 12)).drop(columns="promo")
    table.loc[table.index % 11 == 3, "units"] = np.nan
    table.loc[table["id"] == "S005", "units"] = 0
    table.loc[table["timestamp"] == table["timestamp"].max(), "units"] = 7
    model = "chronos-bolt-tiny"
    task = {"target": "units", "horizon": 14, "seasonality": 7}
    expected = run_fev(table, find_checkpoint(model)[0].directory, task, batch_size=12)
    result = dynaprobe.run_backtest(model, table, target="units", horizon=14, window_count=1).sel(model=model)
    assert result.attrs["unscaled_window_count"] == 1
    for name in map(str.lower, METRICS):
        assert result[name].item() == pytest.approx(expected[name], rel=1e-5), name
