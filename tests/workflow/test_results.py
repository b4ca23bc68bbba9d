"""What the whole DAG leaves behind."""

import json
import os

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml

import dynaprobe

CONTRACT = {
    "figure1": {"decodability": ("model", "law")},
    "figure3": dict.fromkeys(["accessibility", "response"], ("model", "parameter")),
    "figure6": dict.fromkeys(
        ["accessibility", "response", "deployed_gain", "fixed_gain"], ("model", "parameter")
    ),
    "figure7": dict.fromkeys(["gain", "probe_r"], ("model", "dataset", "component", "strength")),
    "references": {"r_star": ("parameter",), "u_star": ("parameter", "step")},
}


def load_result(project, name):
    return xr.load_dataset(project.directory / "results" / f"{name}.nc")


@pytest.mark.parametrize("name", CONTRACT)
def test_public_files_have_their_variables(completed_project, name):
    table = load_result(completed_project, name)
    for variable, dims in CONTRACT[name].items():
        assert table[variable].dims == dims and table[variable].notnull().any()
        if name != "references":
            assert table[f"{variable}_low"].dims == table[f"{variable}_high"].dims == dims


def test_every_figure_is_drawn(completed_project):
    for number in range(1, 8):
        assert (completed_project.directory / f"results/figure{number}.pdf").read_bytes().startswith(b"%PDF")
        assert (
            (completed_project.directory / f"results/figure{number}.png").read_bytes().startswith(b"\x89PNG")
        )
    assert list(pd.read_csv(completed_project.directory / "results/findings.csv")["parameter"]) == [
        "TL",
        "TH",
        "LS",
    ]


def test_every_result_is_labelled_and_records_its_provenance(completed_project):
    for path in (completed_project.directory / "results").rglob("*.nc"):
        with xr.open_dataset(path) as stored:
            assert stored.attrs["format_version"] == 1 and "torch" in json.loads(stored.attrs["versions"])
            assert not [name for name, values in stored.items() if "long_name" not in values.attrs], path
            assert stored.attrs["threads"] <= os.cpu_count()
    figure = load_result(completed_project, "figure6")
    assert (
        json.loads(figure.attrs["settings"]).items() >= {"geometry.discovery": 24, "probe.train": 48}.items()
    )
    assert figure["revision"].item() == dynaprobe.load_model(completed_project.directory / "weights").revision


def test_a_level_shift_has_no_centred_response_and_records_the_reason(completed_project):
    shift = load_result(completed_project, "figure3").sel(parameter="LS", model="mine")
    assert np.isnan(shift["response"]) and "under 1%" in shift["response_reason"].item()


def test_the_python_api_gives_the_workflows_numbers(completed_project, ttm):
    settings = yaml.safe_load((completed_project.directory / "config.yaml").read_text())

    def select_section(section):
        return {key: settings[key] for key in (section, "bootstrap") if key in settings}

    calls = {
        "probes/mine/laws/TW": (
            dynaprobe.measure_accessibility(ttm, "TW", **select_section("probe")),
            "accessibility",
        ),
        "responses/mine/laws/TW": (
            dynaprobe.measure_response(ttm, "TW", **select_section("pairs")),
            "response_low",
        ),
        "edits/mine/TW": (dynaprobe.measure_geometry(ttm, "TW", **select_section("geometry")), "gain"),
        "profiles/mine/TW": (
            dynaprobe.measure_geometry(ttm, "TW", profile=True, **select_section("geometry")),
            "projected_gain",
        ),
    }
    injection = dynaprobe.measure_injection(
        ttm, completed_project.directory / "load.csv", **select_section("injection")
    )
    calls |= {
        "responses/mine/data/load": (injection, "gain"),
        "probes/mine/data/load": (injection, "probe_r"),
    }
    for name, (computed, variable) in calls.items():
        np.testing.assert_allclose(
            computed[variable], load_result(completed_project, name)[variable], atol=2e-3, err_msg=name
        )


def test_the_run_prints_no_library_logs_and_ends_with_the_paths_of_its_figures(completed_project):
    assert "INFO:" not in completed_project.output
    assert completed_project.output.endswith("Figure: results/spectrum.pdf\nReport: results/report.html\n")
    assert completed_project.run_snakemake("results/figure6.pdf").endswith("Figure: results/figure6.pdf\n")
