from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from dynaprobe import load_model
from dynaprobe.core.store import write_result
from dynaprobe.figures import draw_figure
from dynaprobe.report.sources import CurrentRun, ResultStore
from dynaprobe.studies.concepts.baselines import BaselineForecast, compute_baseline_errors
from dynaprobe.studies.concepts.interventions import score_models
from dynaprobe.studies.concepts.metrics import compute_window_errors
from dynaprobe.studies.concepts.report import build_section
from dynaprobe.studies.concepts.tables import CaseScores, build_main_table
from dynaprobe.studies.concepts.zero_shot import score_zero_shot


def test_the_table_recovers_known_errors(shop_model, shop_windows):
    windows = shop_windows[0]
    offsets = np.where(np.arange(len(windows)) % 2, 3.0, -1.0)[:, None]
    scores = CaseScores(
        score_models([shop_model.forecaster], windows),
        compute_baseline_errors(
            {
                "boosting": BaselineForecast(windows.target + offsets, 1),
                "constant": BaselineForecast(windows.target + 5, 2),
            },
            windows,
        ),
        [compute_window_errors({"zero-shot": windows.target[::2] + 4}, windows[::2])],
    )
    cells = {"shop": {"future": scores, "lookback": scores}}
    table = build_main_table(cells, lookback=16, horizon=8, draws=50, seed=0)
    assert table["mae"].dims == ("station", "setting", "method")
    assert all(variable.attrs["long_name"] for variable in table.data_vars.values())
    cell = table.isel(station=0, setting=0).sel({"method": ["boosting", "constant", "zero-shot"]})
    np.testing.assert_allclose(cell["mae"], [2, 5, 4])
    np.testing.assert_allclose(cell["rmse"], [5**0.5, 5, 4])
    np.testing.assert_allclose(cell["mae_sampled"], [1, 5, 4])
    np.testing.assert_allclose(cell["mae_above_rival"], [0, 3, 3], atol=1e-9)
    assert cell["zero_shot"].values.tolist() == [False, False, True]
    seed_scores = scores.forecaster.isel(seed=0)
    shapes = seed_scores["auroc"][
        (seed_scores["kind"] == "shape") & (seed_scores["scope"] == "global")
    ].mean()
    assert cell["auroc_by_scope"].sel(kind="shape", scope="global") == pytest.approx(float(shapes))
    forecaster = table.isel(station=0, setting=0).sel({"method": "concepts"})
    assert forecaster["mae_low"] < forecaster["mae"] < forecaster["mae_high"]
    assert len(draw_figure("concepts", table).axes) == 2


@pytest.fixture
def build_table(shop_model, shop_windows):
    """Return a function that builds a table in which each seed and baseline has a constant error."""
    windows = shop_windows[0]
    single_seed = score_models([shop_model.forecaster], windows)

    def table(seeds, unit=1.0):
        forecaster = single_seed.isel(seed=[0] * len(seeds)).assign_coords(seed=range(len(seeds)))
        forecaster["absolute"] = (
            xr.ones_like(forecaster["absolute"])
            * forecaster["observed"]
            * xr.DataArray(seeds, dims="seed")
            * unit
        )
        errors = {"boosting": (3, 3), "linear": (1.9, 1), "persistence": (1.5, 2)}
        baselines = {
            name: BaselineForecast(windows.target + unit * test, validation_mae)
            for name, (test, validation_mae) in errors.items()
        }
        scores = CaseScores(forecaster, compute_baseline_errors(baselines, windows), [])
        return build_main_table(
            {"shop": {"future": scores, "lookback": scores}}, lookback=16, horizon=8, draws=20, seed=0
        )

    return table


def render_findings(table, directory):
    write_result(table, directory / "concepts.nc")
    result_store = ResultStore(directory, ["concepts"], CurrentRun({}, {}, {}, updated_tables=["concepts"]))
    return " ".join(build_section(result_store).findings[0].lines)


def test_with_no_other_noise_the_interval_is_students_over_seeds(build_table, tmp_path):
    seeds = [1.85, 3.04, 1.81]
    table = build_table(seeds)
    cell = table.isel(station=0, setting=0).sel({"method": "concepts"})
    expected = np.array(stats.ttest_1samp(seeds, 0).confidence_interval())
    np.testing.assert_allclose([cell["mae_low"], cell["mae_high"]], expected)
    np.testing.assert_allclose([cell["mae_above_rival_low"], cell["mae_above_rival_high"]], expected - 1.9)
    assert (
        "3 seeds is 2.233 [0.4972, 3.969], not clearly different from the 1.900 of linear"
        in render_findings(table, tmp_path)
    )


def test_the_report_names_one_training_its_split_and_every_better_baseline(build_table, tmp_path):
    lines = render_findings(
        build_table([2.0], 1e-4).assign_attrs(settings='{"concepts.split": "validation"}'), tmp_path
    )
    assert lines.startswith("These errors are on the validation split")
    assert "this training's error is 0.0002000" in lines
    assert "worse than the 0.0001900 of linear" in lines
    assert "lower error here: persistence (0.0001500)." in lines


@pytest.mark.slow
@pytest.mark.parametrize("known", [True, False])
def test_zero_shot_forecasts_equal_the_upstream_pipeline(shop_windows, known):
    from chronos import Chronos2Pipeline

    from dynaprobe.models.checkpoints import find_checkpoint

    windows = shop_windows[0][:3]
    inputs = [
        {"target": past[:, 0], "past_covariates": {"a": past[:, 1], "b": past[:, 2]}}
        | ({"future_covariates": {"a": future[:, 0], "b": future[:, 1]}} if known else {})
        for past, future in zip(windows.past, windows.future_covariates, strict=True)
    ]
    pipeline = Chronos2Pipeline.from_pretrained(find_checkpoint("chronos-2")[0].directory)
    expected = np.stack(pipeline.predict_quantiles(inputs, 8, [0.5])[0])[:, 0, :, 0]
    # With the upstream forecast as the target, the errors are the differences from it.
    errors = score_zero_shot(
        load_model("chronos-2", "cpu"), "chronos-2", replace(windows, target=expected), known
    )
    assert errors["absolute"].max() < 8 * 1e-4 * windows.past[:, :, 0].std()
