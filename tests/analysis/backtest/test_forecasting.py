import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dynaprobe
from dynaprobe import BlackBox, Capabilities, DynaprobeError
from dynaprobe.analysis.backtest.forecasting import forecast_windows
from dynaprobe.analysis.backtest.planning import plan_backtest
from dynaprobe.analysis.backtest.scoring import score_backtest
from dynaprobe.analysis.steering.readout import DeployedEdit
from dynaprobe.core.store import open_result, write_result
from dynaprobe.series.io.reading import read_panel
from dynaprobe.stats.ridge import LinearMap

ROLES = {"target": "y", "past_covariates": "past", "known_covariates": "known"}


def build_table(**columns):
    return pd.DataFrame(columns, pd.date_range("2024-01-01", periods=len(columns["y"]), freq="D"))


def test_a_model_sees_only_its_context_and_the_known_covariates():
    steps, calls = np.arange(40.0), []

    def record_call(x, horizon, past_covariates, known_covariates):
        calls.append((x.tolist(), past_covariates[0].tolist(), known_covariates[0].tolist()))
        return np.zeros(horizon)

    model = BlackBox(record_call, past_covariates=True, known_covariates=True)
    panel = read_panel(build_table(y=steps, past=100 + steps, known=200 + steps), **ROLES)
    forecast_windows(model, panel, plan_backtest(panel, horizon=10, context=15, window_count=3))
    assert calls == [
        (
            steps[start:cutoff].tolist(),
            (100 + steps[start:cutoff]).tolist(),
            (200 + steps[start : cutoff + 10]).tolist(),
        )
        for start, cutoff in [(0, 10), (5, 20), (15, 30)]
    ]


@pytest.mark.parametrize("changed_column", ROLES.values())
def test_future_values_reach_a_forecast_only_through_known_covariates(changed_column):
    """The gaps before the cutoff would leak if they were interpolated towards later values."""
    rng = np.random.default_rng(0)
    table = build_table(y=rng.normal(size=60), past=rng.choice(list("abc"), 60), known=rng.normal(size=60))
    table.iloc[37:40, :2] = np.nan
    changed = table.copy()
    changed.loc[table.index[40:], changed_column] = "A" if changed_column == "past" else 1000.0

    def sum_inputs(x, horizon, past_covariates, known_covariates):
        return np.full(horizon, x.sum() + past_covariates.sum() + known_covariates.sum())

    model, forecasts = BlackBox(sum_inputs, past_covariates=True, known_covariates=True), []
    for source in table, changed:
        panel = read_panel(source, **ROLES)
        plan = plan_backtest(panel, horizon=10, window_count=2)
        forecasts.append(forecast_windows(model, panel, plan)["forecast"].values)
    is_equal = (forecasts[0] == forecasts[1]).all((1, 2))
    assert is_equal.tolist() == [changed_column != "known", False]


def test_stored_chunks_give_the_result_of_one_process(build_sales, tmp_path):
    def store(dataset, name):
        write_result(dataset, tmp_path / f"{name}.nc")
        return open_result(tmp_path / f"{name}.nc")

    panel = read_panel(build_sales([90, 40, 70]), target="units")
    plan, model = store(plan_backtest(panel), "plan"), dynaprobe.load_model("seasonal-naive")
    chunks = [store(forecast_windows(model, panel, plan, index, 5), index) for index in range(5)]
    assert min(chunk.sizes["window"] for chunk in chunks) == 0
    actual = store(score_backtest(panel, plan, {model.name: chunks}), "result")
    expected = dynaprobe.run_backtest([], panel)
    xr.testing.assert_equal(actual.drop_vars("forecast_seconds"), expected.drop_vars("forecast_seconds"))
    assert all(variable.attrs["long_name"] for variable in actual.data_vars.values())
    with pytest.raises(DynaprobeError, match="Pass every chunk"):
        score_backtest(panel, plan, {model.name: chunks[1:]})


def test_models_that_cannot_run_are_left_out_with_their_reason(build_sales):
    def refuse_data(x, horizon):
        raise DynaprobeError("needs 500 steps")

    models = {
        "refusing": BlackBox(refuse_data),
        "crashing": BlackBox(lambda x, horizon: 1 / 0),
        "invalid": BlackBox(lambda x, horizon: np.full(horizon, np.nan)),
    }
    result = dynaprobe.run_backtest(models, build_sales([60]), target="units", known_covariates="promo")
    assert result["model"].values.tolist() == ["seasonal-naive"]
    assert result["ignored_inputs"].item() == "known_covariates"
    assert result["excluded_model"].values.tolist() == list(models)
    assert result["exclusion_is_failure"].values.tolist() == [False, True, True]
    for expected, reason in zip(
        ["500 steps", "ZeroDivisionError", "NaN"], result["exclusion_reason"].values, strict=True
    ):
        assert expected in reason


def test_models_with_one_name_need_labels():
    with pytest.raises(DynaprobeError, match='Two models have the name "naive"'):
        dynaprobe.run_backtest(["naive", "naive"], np.arange(50.0))


@pytest.mark.parametrize(("target", "is_joint"), [(["y", "z"], True), (None, False)])
def test_named_targets_are_forecast_together_by_a_multivariate_model(target, is_joint):
    class LastValuePlusTotal(BlackBox):
        def _compute_quantiles(self, request):
            last_values = request.target[..., -1:, None]
            return np.broadcast_to(last_values + last_values.sum(1, keepdims=True), request.forecast_shape)

    model, steps = LastValuePlusTotal(print), np.arange(30.0)
    model.capabilities = Capabilities(multivariate=True)
    panel = read_panel(build_table(y=2 * steps, z=100 * steps), target=target)
    chunk = forecast_windows(model, panel, plan_backtest(panel, horizon=5, window_count=2))
    last_values = np.outer([2, 100], [19, 24])
    expected = last_values + (last_values.sum(0) if is_joint else last_values)
    np.testing.assert_array_equal(chunk["forecast"][:, 0, 0], expected.ravel())
    assert chunk.attrs["is_joint"] == is_joint


def test_an_edited_model_is_scored_beside_the_unedited_one(ttm, windows):
    layer, x = ttm.layers[-1], windows[:2]
    size = ttm.get_state_sizes(x, 16)[layer]
    readout = LinearMap(np.zeros((size, 1)), np.ones(1))
    basis = np.random.default_rng(0).normal(size=(size, 1)).astype(np.float32)
    edit = DeployedEdit(layer, basis, readout, 1.0, ttm.name, ttm.revision, "trend", 1.0, 512, 16)
    actual = ttm.forecast(x, 16)
    data = np.concatenate([x, actual], 1).T
    models = [ttm, dynaprobe.EditedModel(ttm, edit, 0), dynaprobe.EditedModel(ttm, edit)]
    result = dynaprobe.run_backtest(models, data, horizon=16, window_count=1)
    assert result["model"].values[2] == "ttm-r2 + 1 × trend edit"
    expected = np.abs(edit.apply(ttm, x) - actual).mean()
    assert expected > 0.01
    np.testing.assert_allclose(result["mae"][:3], [0, 0, expected], atol=1e-5)
    too_short = dynaprobe.run_backtest(models[2], data[100:], horizon=16, window_count=1)
    assert "needs 512 steps of context" in too_short["exclusion_reason"].item()


def test_a_note_counts_the_windows_that_ttm_pads(ttm, windows):
    result = dynaprobe.run_backtest(ttm, windows[:2].ravel()[:560], horizon=24, window_count=5, season=24)
    assert result["padded_window_count"].values.tolist() == [3, 0]
    assert result.attrs["notes"].startswith(
        "ttm-r2 requires 512 steps of context, so the shorter context of 3 of 5"
    )
