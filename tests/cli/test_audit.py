"""`dynaprobe audit` and its report. Only one slow test has a model that needs torch."""

import csv
import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml
from safetensors.numpy import load_file, save_file

from dynaprobe.cli import audit_run
from dynaprobe.cli.audit import parse_named_source
from dynaprobe.cli.audit_run import exclude_failed_sources
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.checkpoints import find_checkpoint
from dynaprobe.pipeline.config import parse_settings
from dynaprobe.pipeline.plan import Plan
from dynaprobe.series.io.config import PanelConfig, ReadingConfig

from .conftest import USER_MODELS, run_dynaprobe

REPORT = "results/report.html"

SMALL_SETTINGS = {
    "context": 48,
    "horizon": 12,
    "seed": 3,
    "laws": ["SN"],
    "probe": {"train": 16, "validation": 8, "test": 8},
    "pairs": {"count": 8},
    "geometry": {"discovery": 8, "selection": 4, "evaluation": 4},
    "injection": {"strengths": [0.5, 1.0], "test": 32},
    "bootstrap": {"draws": 40},
}

FILE, COLUMN = "sales {2024} a=b; $(x) é.csv", "<script>alert(1)</script>"

NAIVE, ZERO = "=1+1 $x_1$", "../x <script>"

AUDIT_ARGUMENTS = [
    "audit",
    FILE,
    "-m",
    f"{NAIVE}=seasonal-naive",
    "-m",
    f"{ZERO}=user {{model}}.py:zero",
    *("--seed", "5", "--season", "12", "--window-count", "10", "--json", "results/audit.json"),
]


def list_planned_rules(directory, *arguments):
    """Return the rules that a run would start."""
    return set(
        re.findall(r"^(?:local)?rule (\w+):", run_dynaprobe(directory, "run", "-n", *arguments).stdout, re.M)
    )


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in (directory / "results").rglob("*")}


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    (directory := tmp_path_factory.mktemp("audit") / "my {work} 'here' $HOME").mkdir()
    (directory / "config.yaml").write_text(yaml.safe_dump(SMALL_SETTINGS))
    (directory / "user {model}.py").write_text(USER_MODELS)
    (directory / "random.py").write_text("raise SystemExit('not the library')")
    values = np.sin(np.arange(420) * 2 * np.pi / 12) + np.random.default_rng(0).normal(0, 0.3, 420)
    days = pd.date_range("2020", periods=420, name="day")
    pd.DataFrame({COLUMN: values, "remark": "fine"}, days).to_csv(directory / FILE)
    return directory, run_dynaprobe(directory, *AUDIT_ARGUMENTS)


@pytest.mark.slow
def test_the_other_models_are_ranked_when_one_raises_and_one_cannot_be_loaded(audited, tmp_path):
    directory = shutil.copytree(audited[0], tmp_path / "copy")
    (directory / "raising.py").write_text(
        "import dynaprobe\nmodel = dynaprobe.BlackBox(lambda x, steps: 1 / 0)"
    )
    failing = ["-m", "raising.py:model", "-m", "user {model}.py:broken"]
    arguments = [*AUDIT_ARGUMENTS, *failing, "--baseline", NAIVE, "--json", "failed.json"]
    assert "division by zero" in run_dynaprobe(directory, *arguments, status=1).stderr.splitlines()[-1]
    result = json.loads((directory / "failed.json").read_text())
    (dataset,) = result["datasets"].values()
    assert dataset["recommended_model"] == NAIVE and dataset["excluded_models"].keys() == {"model", "broken"}
    assert [check["status"] for check in result["gate"]["checks"]] == ["regressed", "error", "error"]
    assert "broken was left out" in (directory / REPORT).read_text()


def test_a_failed_job_excludes_its_model_or_else_its_data_set():
    settings = parse_settings({"models": ["ttm-r2", "timesfm-2.5"], "datasets": ["ETTh1", "Weather"]})

    def list_remaining(*outputs):
        remaining = exclude_failed_sources(Plan(settings), [f"results/{output}" for output in outputs])
        return remaining and [name for entries in remaining.values() for entry in entries for name in entry]

    for output in (
        "models/timesfm-2.5.nc",
        "features/timesfm-2.5+random/data/ETTh1.nc",
        "audit/ETTh1/models/timesfm-2.5/forecasts/0.nc",
    ):
        assert list_remaining(output) == ["ttm-r2", "ETTh1", "Weather"]
    for output in (
        "downloads/ETTh1.csv",
        "series/data/ETTh1/pairs.nc",
        "probes/+raw/data/ETTh1.nc",
        "audit/ETTh1/plan.nc",
    ):
        assert list_remaining(output) == ["ttm-r2", "timesfm-2.5", "Weather"]
    assert list_remaining("models/ttm-r2.nc", "forecasts/timesfm-2.5/data/ETTh1.nc") == [
        "timesfm-2.5",
        "Weather",
    ]
    assert not list_remaining("figure7.nc") and not list_remaining("data/ETTh1.nc", "data/Weather.nc")


def test_a_name_or_a_path_may_contain_an_equals_sign(run_in_process):
    Path("runs/lr=0.1").mkdir(parents=True)
    assert parse_named_source("runs/lr=0.1") == str(Path.cwd() / "runs/lr=0.1")
    assert parse_named_source("a=b=runs/lr=0.1") == {"a=b": str(Path.cwd() / "runs/lr=0.1")}
    assert parse_named_source("=1+1=ttm-r2") == {"=1+1": "ttm-r2"}
    Path("m.py").touch()
    assert parse_named_source('a=m.py:build(url="s3://b")') == {"a": f'{Path.cwd()}/m.py:build(url="s3://b")'}
    assert parse_named_source("missing.py:build(step=1)") == "missing.py:build(step=1)"


def test_audit_scores_the_last_windows_and_states_them(audited):
    directory, process = audited
    (dataset,) = json.loads((directory / "results/audit.json").read_text())["datasets"].values()
    values = pd.read_csv(directory / FILE)[COLUMN].values
    assert dataset["metrics"][ZERO]["mae"] == pytest.approx(np.abs(values[-10 * 12 :]).mean())
    assert dataset["recommended_model"] == NAIVE and dataset["backtest"]["inferred_settings"] == ["step"]
    assert "Scored on 10 forecasts of 12 days, for 1 series, from 2020-10-27 to 2021-02-23." in process.stdout
    assert "Horizon 12, context 48, season 12" in process.stdout and '"remark"' in process.stdout
    assert all("steps done" in line or line == "Planning" for line in process.stderr.splitlines())


def test_the_gains_are_in_figure_7_and_no_probe_is_fitted(audited):
    with xr.open_dataset(audited[0] / "results/figure7.nc") as table:
        assert (table["gain"].sel(model=ZERO) == 0).all() and table["probe_r"].isnull().all()
        assert json.loads(table.attrs["settings"])["seed"] == 5
    assert not (audited[0] / "results/features").exists()


@pytest.mark.slow
def test_probes_add_the_injection_study_on_the_same_windows(audited, tmp_path):
    directory = shutil.copytree(audited[0], tmp_path / "copy")
    output = run_dynaprobe(directory, *AUDIT_ARGUMENTS, "--probes").stdout
    assert (
        "Trend: the forecast follows little or none of it at every strength." in output
        and "No probe: " in output
    )
    with_probes, without = (xr.load_dataset(path / "results/figure7.nc") for path in (directory, audited[0]))
    xr.testing.assert_allclose(with_probes["mase"].sel(model=ZERO), without["mase"].sel(model=ZERO))
    assert (directory / "results/features").is_dir()


@pytest.mark.slow
def test_the_scores_do_not_depend_on_the_chunk_count(tmp_path):
    values = np.random.default_rng(0).poisson(9, (5, 60))
    pd.DataFrame(values.T, pd.date_range("2020", periods=60), list("abcde")).to_csv(tmp_path / "a.csv")
    metrics = []
    for chunk_count in (1, 3):
        settings = {"datasets": ["a.csv"], "models": ["naive"], "audit": {"chunk_count": chunk_count}}
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
        run_dynaprobe(tmp_path, "run", "results/audit/a/scores.nc")
        metrics.append(
            xr.load_dataset(tmp_path / "results/audit/a/scores.nc")[["mase", "sql_low", "series_mae"]]
        )
    assert len(list(tmp_path.glob("results/audit/a/models/naive/forecasts/*.nc"))) == 3
    xr.testing.assert_allclose(*metrics)


def test_unusual_names_are_escaped_in_the_page_and_in_paths(audited):
    directory, _ = audited
    page = (directory / REPORT).read_text()
    assert (
        page.count("<script") == 1 and "Not of the current settings" not in page and "data:image/png" in page
    )
    assert all(name in html.unescape(page) for name in (NAIVE, ZERO, COLUMN, Path(FILE).stem))
    created_paths = [
        path for subdirectory in ("results", "logs") for path in (directory / subdirectory).rglob("*")
    ]
    assert all(re.fullmatch(r"[\w.+-]+", path.name) for path in created_paths)
    assert list(directory.parent.iterdir()) == [directory]
    assert len(list(directory.glob("results/audit/*/models/*/forecasts/*.nc"))) == 3


def test_a_second_audit_reuses_everything_and_its_gate_exits_with_3(audited):
    directory, first = audited
    before = get_modification_times(directory)
    gate = ["--baseline", NAIVE, "--max-regression", "0.02"]
    output = run_dynaprobe(directory, *AUDIT_ARGUMENTS[:-2], *gate, status=3).stdout
    assert first.stdout.startswith(output.partition("Gate failed: a model regressed")[0])
    assert get_modification_times(directory) == before


def test_the_report_alone_starts_no_study_and_names_the_settings_of_old_results(audited, tmp_path):
    directory = shutil.copytree(audited[0], tmp_path / "copy")
    assert "1 of 1 steps" in run_dynaprobe(directory, "run", "--config", "models=[chronos-2]", REPORT).stderr
    page = html.unescape((directory / REPORT).read_text())
    assert f"Not of the current settings.</strong> Results of {NAIVE} and {ZERO} on sales" in page
    assert "seed was 5, and is now 3." in page


def test_in_an_empty_directory_the_report_makes_figure_6(tmp_path):
    output = run_dynaprobe(tmp_path, "run", "-n", "--config", "models=[seasonal-naive]", REPORT).stdout
    assert re.findall(r"wildcards: table=(.*)", output) == ["figure6"]


@pytest.mark.slow
def test_the_report_follows_results_that_appear_in_the_same_run_or_later(audited, tmp_path):
    directory = shutil.copytree(audited[0], tmp_path / "copy")
    (directory / "config.yaml").write_text(
        yaml.safe_dump(SMALL_SETTINGS | {"models": [{NAIVE: "seasonal-naive"}]})
    )
    run_dynaprobe(directory, "run", REPORT, "results/findings.csv")
    assert re.findall(r'<section id="(\w+)"', (directory / REPORT).read_text())[1:3] == [
        "dynamics",
        "injection",
    ]
    (row,) = csv.DictReader((directory / "results/findings.csv").read_text().splitlines())
    assert row["model"] == f"'{NAIVE}"

    run_dynaprobe(directory, "run", REPORT)
    assert list_planned_rules(directory, REPORT) == set()
    run_dynaprobe(directory, "run", "results/figure3.pdf")
    assert list_planned_rules(directory, REPORT) == {"write_report"}


def test_every_reading_and_panel_option_reaches_the_workflow_unchanged(run_in_process, monkeypatch):
    def record_overrides(targets, overrides, arguments, directory, modules):
        received.update(overrides)
        raise DynaprobeError('Set "day_first".')

    received = {}
    monkeypatch.setattr(audit_run, "run_workflow", record_overrides)
    Path("a.csv").touch()
    options = "--columns 007 --columns [a,b] --time-column t --id-column none --missing -9999 --month-first"
    options += " --time-format %d{x} --decimal , --delimiter tab --header-row 0 --encoding cp1252 --sheet 1"
    options += " --valid-value -1 --duplicates sum --frequency D"
    options += " --season 7 --window-count 3 --step 2 --test-start 2024"
    options += " --target y --known-covariate k --past-covariate p --fill zero"
    _, output = run_in_process("audit", "mine=a.csv", *options.split(), "--no-span-channels", "--seed", "0")
    reading = {"columns": ["007", "[a,b]"], "time_column": ["t"], "id_column": ["none"], "missing": ["-9999"]}
    reading |= {"day_first": False, "time_format": "%d{x}", "decimal": ",", "delimiter": "tab", "sheet": "1"}
    reading |= {
        "header_row": 0,
        "encoding": "cp1252",
        "valid_values": ["-1"],
        "duplicates": "sum",
        "frequency": "D",
    }
    panel = {"target": ["y"], "known_covariates": ["k"], "past_covariates": ["p"], "fill": "zero"}
    assert (reading.keys(), panel.keys()) == (
        ReadingConfig.model_fields.keys(),
        PanelConfig.model_fields.keys(),
    )
    assert received == {
        "seed": 0,
        "datasets": [{"mine": str(Path("a.csv").absolute())}],
        "reading": reading,
        "panel": panel,
        "injection": {"probes": False, "span_channels": False},
        "audit": {"season": 7, "window_count": 3, "step": 2, "test_start": "2024"},
    }
    assert output.endswith("As an option: --day-first or --month-first.\n")


@pytest.mark.slow
def test_audit_writes_to_the_given_directory_and_reads_only_the_targets(tmp_path):
    rng, days = np.random.default_rng(0), pd.date_range("2020", periods=300, name="day")
    stores = {
        store: pd.DataFrame({"units": rng.poisson(9, 300), "price": rng.uniform(size=300)}, days)
        for store in "ab"
    }
    pd.concat(stores, names=["store"]).drop(days[50::50], level="day").to_csv(tmp_path / "sales.csv")
    (output_directory := tmp_path / "out").mkdir()
    (output_directory / "config.yaml").write_text(yaml.safe_dump(SMALL_SETTINGS))
    (output_directory / "sales.csv").write_text("not the file that the command names")
    roles = ["--target", "units", "--known-covariate", "price", "--fill", "zero"]
    output = run_dynaprobe(tmp_path, "audit", "sales.csv", "-m", "naive", *roles, "--directory", "out").stdout
    assert "for 2 series" in output and "The injection test uses 32 windows" in output
    assert output.endswith("Report: out/results/report.html\n") and (output_directory / REPORT).is_file()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "sales.csv"]


def test_an_input_that_is_also_an_output_is_rejected_and_preserved(tmp_path):
    (file := tmp_path / "results/audit/panel/panel.nc").parent.mkdir(parents=True)
    xr.Dataset({"y": ("time", np.random.default_rng(0).normal(size=700))}).to_netcdf(file)
    content = file.read_bytes()
    process = run_dynaprobe(tmp_path, "audit", "results/audit/panel/panel.nc", "-m", "naive", status=1)
    assert (
        "results/audit/panel/panel.nc" in process.stderr
        and "output" in process.stderr
        and file.read_bytes() == content
    )


@pytest.mark.slow
def test_a_checkpoint_with_a_corrupted_output_bias_fails_the_gate_on_120_monthly_rows(tmp_path):
    checkpoint, _ = find_checkpoint("chronos-bolt-tiny")
    (tmp_path / "tuned").mkdir()
    shutil.copyfile(checkpoint.directory / "config.json", tmp_path / "tuned/config.json")
    weights = load_file(checkpoint.directory / "model.safetensors")
    weights["output_patch_embedding.output_layer.bias"] = (
        weights["output_patch_embedding.output_layer.bias"] + 2
    )
    save_file(weights, tmp_path / "tuned/model.safetensors", {"format": "pt"})
    months = np.arange(120)
    revenue = 100 + months + 20 * np.sin(months * np.pi / 6) + np.random.default_rng(0).normal(0, 3, 120)
    pd.DataFrame({"revenue": revenue}, pd.date_range("2015", periods=120, freq="MS")).to_csv(
        tmp_path / "a.csv"
    )
    models = ["-m", "base=chronos-bolt-tiny", "-m", "tuned=./tuned"]
    gate = ["--baseline", "base", "--max-regression", "0.02", "--json", "a.json"]
    run_dynaprobe(tmp_path, "audit", "a.csv", *models, *gate, status=3)
    metrics = json.loads((tmp_path / "a.json").read_text())["datasets"]["a"]["metrics"]
    assert list(metrics)[-1] == "tuned" and metrics["tuned"]["mase_low"] > metrics["base"]["mase_high"]
