"""The concept study through the real workflow."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml

from dynaprobe import fit_concept_model, load_concept_model, run_backtest

CONCEPTS = {
    "stations": ["my shop without noise"],
    "targets": {"my shop": "sales"},
    "lookback": 16,
    "horizon": 8,
    "epochs": 1,
    "zero_shot": [],
    "ablated_counts": [],
    "ablated_alphas": [0.01],
    "ablated_sub_windows": [4],
}
TWO_CONCEPTS = """format_version: 1
lookback:
- name: sold_well
  rule: mean(sales) > 50
global:
- name: leak
  rule: mean(sales) > 50
"""


def configure(project, **changes):
    rng, hours = np.random.default_rng(0), pd.date_range("2024", periods=1500, freq="h", name="time")
    price = rng.normal(5, 1, 500).repeat(3)
    columns = {"sales": 100 - 10 * price, "price": price, "noise": rng.normal(size=1500)}
    pd.DataFrame(columns, hours).to_csv(project.directory / "shop.csv")
    settings = {
        "datasets": [{"my shop": "shop.csv"}],
        "reading": {"missing": [9999]},
        "bootstrap": {"draws": 40},
        "concepts": CONCEPTS | changes,
    }
    (project.directory / "config.yaml").write_text(yaml.safe_dump(settings))


def get_file_names(paths):
    return {path.rpartition("/")[2] for path in paths}


def test_the_default_target_trains_one_station_and_seed_in_both_settings(project):
    (project.directory / "config.yaml").write_text("{}")
    assert {
        path for path in project.list_pending_files("results/concepts.pdf") if path.endswith("safetensors")
    } == {
        f"concepts/cases/Aotizhongxin/{setting}/main/seed0.safetensors" for setting in ("future", "lookback")
    }


@pytest.mark.slow
def test_the_workflow_and_fit_give_the_same_model_for_a_short_user_file(project):
    configure(project, stations=["shop"], targets={"shop": "sales"}, epochs=None)
    settings = yaml.safe_load((project.directory / "config.yaml").read_text()) | {"datasets": ["shop.csv"]}
    (project.directory / "config.yaml").write_text(yaml.safe_dump(settings))
    table = pd.read_csv(file := project.directory / "shop.csv")[:300]
    table.assign(sales=table["sales"][:-8]).to_csv(file, index=False)
    project.run_snakemake(path := "results/concepts/cases/shop/future/main/seed0.safetensors")
    workflow_model = load_concept_model(project.directory / path)
    fitted = fit_concept_model(file, "sales", future_known=True, lookback=16, horizon=8)
    assert workflow_model.forecaster.design.epochs == 20
    assert (workflow_model.forecaster.design, workflow_model.concepts) == (
        fitted.forecaster.design,
        fitted.concepts,
    )
    assert workflow_model.scores.to_dict() == pytest.approx(fitted.scores.to_dict(), rel=0.05, abs=1e-3)
    np.testing.assert_allclose(workflow_model.predict(file), fitted.predict(file), rtol=1e-2)


@pytest.mark.slow
def test_every_target_the_report_and_what_a_change_reruns(project):
    configure(project)
    project.run_snakemake("concepts", "results/concepts.pdf", "results/report.html")
    table = xr.load_dataset(project.directory / "results/concepts.nc")
    assert table["mae"].dims == ("station", "setting", "method")
    assert table["setting"].values.tolist() == ["future", "lookback"]
    assert np.isfinite(table["mae_high"]).all()
    assert table["mae"].sel({"setting": "future", "method": "linear"}) < 0.01
    assert "my shop without noise" in (project.directory / "results/report.html").read_text()
    (scores,) = project.directory.glob("results/concepts/cases/*/future/baselines.nc")
    assert len(set(xr.load_dataset(scores)["window"].dt.hour.values)) == 24
    (model,) = project.directory.glob("results/concepts/cases/*/future/main/seed0.safetensors")
    assert load_concept_model(model).forecaster.record["reading"] == {"missing": ["9999"]}
    assert not list(project.directory.rglob("*.checkpoint"))
    (concept_file,) = project.directory.rglob("concepts.yaml")
    assert "noise" not in concept_file.read_text()

    configure(project, seeds=2, timeout=5)
    assert get_file_names(project.list_pending_files("results/concepts.nc")) == {
        "seed1.safetensors",
        "scores.nc",
        "concepts.nc",
    }
    configure(project, file="mine.yaml")
    (project.directory / "mine.yaml").write_text(TWO_CONCEPTS)
    output = project.run_snakemake("results/concepts.nc", succeeds=False)
    assert "mine.yaml, line 7: A rule for the horizon cannot name the target" in output


@pytest.mark.slow
def test_an_audit_scores_a_concept_model_as_run_backtest_does(project):
    configure(project)
    table, roles = project.directory / "shop.csv", {"target": "sales", "known_covariates": "price"}
    model = fit_concept_model(table, **roles, lookback=16, horizon=8, epochs=1)
    model.save(project.directory / "mine.safetensors")
    settings = {
        "datasets": ["shop.csv"],
        "models": ["mine.safetensors"],
        "panel": roles,
        "bootstrap": {"draws": 40},
    }
    (project.directory / "config.yaml").write_text(yaml.safe_dump(settings))
    project.run_snakemake("audit")
    result = json.loads((project.directory / "results/audit/result.json").read_text())["datasets"]["shop"]
    expected = run_backtest(model, table, **roles, draws=40)
    assert result["metrics"]["mine"]["mase"] == pytest.approx(
        float(expected["mase"].sel(model="concepts")), rel=1e-4
    )
    assert result["backtest"]["period_start"] == "2024-02-20 04:00:00"
