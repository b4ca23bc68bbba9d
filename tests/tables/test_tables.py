import csv
import io
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from dynaprobe.core.store import open_result, write_result
from dynaprobe.studies.common.layout import NOT_RUN
from dynaprobe.studies.dynamics.tables.findings import format_findings_csv
from dynaprobe.tables import TABLES, build_table

from . import synthetic
from .synthetic import (
    BASELINE,
    DATASET,
    DEEP,
    NO_LAYERS,
    SHALLOW,
    SHORT_FILE,
    TOO_SHORT,
    TOO_SMALL,
    get_table,
)

PARAMETER_DIMS = ("model", "parameter")
INJECTION_DIMS = ("model", "dataset", "component", "strength")
CONTRACT = {
    "figure1": {"decodability": ("model", "law")},
    "figure3": dict.fromkeys(["accessibility", "response"], PARAMETER_DIMS),
    "figure6": dict.fromkeys(["accessibility", "response", "deployed_gain", "fixed_gain"], PARAMETER_DIMS)
    | {"accessibility_raw": PARAMETER_DIMS[1:]},
    "figure7": dict.fromkeys(["gain", "probe_r"], INJECTION_DIMS) | {"probe_r_raw": INJECTION_DIMS[1:]},
    "references": {"r_star": ("parameter",), "u_star": ("parameter", "step")},
}


@pytest.mark.parametrize("name", CONTRACT)
def test_files_keep_the_public_names_and_dimensions(name, tmp_path):
    write_result(get_table(name), tmp_path / "table.nc")
    with open_result(tmp_path / "table.nc") as table:
        for variable, dims in CONTRACT[name].items():
            assert {table[variable + suffix].dims for suffix in ("", "_low", "_high", "_reason")} == {dims}
        xr.testing.assert_equal(table, get_table(name))


@pytest.mark.parametrize("name", TABLES)
def test_every_variable_is_described_and_was_given_its_inputs(name):
    table = get_table(name)
    assert [key for key, variable in table.variables.items() if not variable.attrs.get("long_name")] == []
    assert "draw" not in table.dims
    assert [key for key, values in table.items() if values.dtype == float and values.isnull().all()] == []


def test_values_are_written_to_their_cells():
    table = get_table("figure6").sel(model=DEEP, parameter="TH")
    assert table["accessibility"] == pytest.approx(0.23)
    assert table["accessibility_low"] == pytest.approx(0.22)
    assert table["deployed_gain"] == pytest.approx(0.73)
    assert table["fixed_gain"] == pytest.approx(0.23)
    assert table["state_only"] == pytest.approx(0.43)
    assert (table["parameter_name"], table["parameter_law"]) == ("high-tone frequency", "TW")
    assert (table["checkpoint"], table["revision"]) == (f"hub/{DEEP}", f"r{DEEP}")
    assert get_table("figure1")["decodability_random"].sel(model=SHALLOW, law="TW") == pytest.approx(0.09)
    assert get_table("figure7")["gain"].loc[BASELINE, DATASET, "sinusoid", 1.0] == pytest.approx(0.301)


def test_differences_are_paired():
    # The draws of all models move together, so a paired interval has no width.
    cell = get_table("figure6").sel(model=DEEP, other_model=SHALLOW, parameter="TL")
    assert [cell[f"response_difference{suffix}"].item() for suffix in ("", "_low", "_high")] == pytest.approx(
        [0.1] * 3
    )
    cell = get_table("figure2").sel(model=DEEP, parameter="TL")
    assert cell["accessibility_above_random_low"] == pytest.approx(0.05)


def test_each_missing_value_has_a_specific_reason():
    table = get_table("figure6")
    assert table["accessibility_reason"].sel(parameter="TL").values.tolist() == ["", "", NO_LAYERS]
    assert table["response_reason"].sel(model=BASELINE).values.tolist() == [TOO_SMALL, "", ""]
    assert (table["mase_reason"] == "").all() and (table["reference_gain_reason"] == "").all()
    for name in ("accessibility", "response", "deployed_gain"):
        assert (table[name].isnull() == (table[f"{name}_reason"] != "")).all()
    assert (get_table("figure7")["probe_r_reason"].sel(model=DEEP, dataset=SHORT_FILE) == TOO_SHORT).all()
    wide = get_table("appendix/sensitivity")["response_wide_reason"].sel(model=DEEP)
    assert wide.values.tolist() == [NOT_RUN, "", ""]


def test_layers_are_aligned_by_index():
    table = get_table("figure2")
    assert table["layer_name"].values.tolist() == [["b", "a", ""], ["x", "y", "z"], ["", "", ""]]
    np.testing.assert_allclose(table["depth"][:2], [[1 / 2, 1, np.nan], [1 / 3, 2 / 3, 1]])


def test_data_sets_keep_their_notes_and_counts():
    table = get_table("figure7").sel(dataset=DATASET)
    assert (table["windows"], table["blocks"], table["skipped_gap"]) == (5, 7, 3)
    assert table["notes"] == "Costs are in $ and $."


def test_the_reference_tracks_deterministic_parameters_and_a_level_shift_has_no_response():
    table = get_table("references")
    assert (table["r_star"] > 0.95).all()
    assert table["u_star"].sel(parameter="LS").isnull().all()
    assert table["u_star"].sel(parameter="TH", step="large") == pytest.approx(1, abs=0.2)


def test_cost_sums_time_and_takes_the_peak_of_memory():
    table = get_table("appendix/cost").sel(stage="edits")
    assert (table["seconds"][0], table["peak_megabytes"][0], table["jobs"][0]) == (5, 200, 2)
    assert table["seconds_reason"].sel(model=BASELINE) == NO_LAYERS


def test_examples_show_the_median_pair_for_every_model():
    table = get_table("examples").sel(parameter="TH")
    pairs = synthetic.build_results().files["geometry_pairs", "", "TW"].isel(series=slice(-5, None))
    references = pairs["reference"].sel(parameter="TH", step="middle").values
    energy = np.square(references).sum(axis=1) / pairs["context"].values.var(axis=1)
    (median,) = np.flatnonzero(energy == np.median(energy))
    np.testing.assert_array_equal(table["reference"], references[median])
    np.testing.assert_array_equal(table["context"], pairs["context"][median, -16:])
    np.testing.assert_allclose(table["deployed_change"].sel(model=DEEP), 0.73 * references[median])

    table = get_table("injection_examples").sel(dataset=DATASET, component="sinusoid", strength=0.5)
    assert table["channel"] == "b"
    np.testing.assert_allclose(table["change"].sel(model=DEEP), 0.2 * 3 * 2)


def test_findings_follow_the_thresholds():
    table = build_table("findings", synthetic.build_results(), encoded_yes=0.2, encoded_no=0.15).sel(
        parameter="TH"
    )
    assert table["encoded"].values.tolist() == ["no", "yes", "not defined"]
    assert table["random_weights_as_good"].values.tolist() == ["no", "no", ""]


def test_csv_keeps_names_as_text_and_numbers_as_numbers():
    table = get_table("findings")
    rows = list(csv.DictReader(io.StringIO(format_findings_csv(table.assign(response=-table["response"])))))
    assert [row["model"] for row in rows[::3]] == ["'=1+1", DEEP, BASELINE]
    assert [row["response"] for row in rows[:3]] == ["", "-0.12", "-0.13"]
    assert (rows[0]["used"], rows[0]["response_reason"]) == ("not defined", TOO_SMALL)


def test_a_response_file_without_the_uncentered_gain_gives_nan_with_a_reason():
    results = synthetic.build_results()
    key = "data_responses", SHALLOW, DATASET
    older_file = results.files[key].drop_vars(
        [name for name in results.files[key] if name.startswith(("raw_gain", "sign_agreement"))]
    )
    table = build_table("figure7", replace(results, files=results.files | {key: older_file})).sel(
        dataset=DATASET, component="trend", strength=1
    )
    np.testing.assert_allclose(table["raw_gain"], [np.nan, 0.2, 0.3])
    np.testing.assert_allclose(table["gain"], [0.1, 0.2, 0.3])
    assert "earlier version" in table["raw_gain_reason"].values[0]


def test_the_variance_ratio_compares_one_minus_r_squared():
    ratio = get_table("figure2")["unexplained_variance_ratio"].sel(parameter="TH")
    np.testing.assert_allclose(ratio[1:], [(1 - 0.18**2) / (1 - 0.23**2), np.nan])
    assert get_table("findings")["unexplained_variance_ratio_reason"].sel(model=BASELINE)[0] == NO_LAYERS


def test_spectra_with_different_periods_are_aligned_by_label():
    results = synthetic.build_results()
    key = "spectra", SHALLOW, ""
    subset = results.files[key].sel(period=[32.0]).assign(response_reason=("period", [""]))
    files = {key: subset} | {other: file for other, file in results.files.items() if other != key}
    table = build_table("spectrum", replace(results, files=files))
    assert table["period"].values.tolist() == [4, 32, 512]
    np.testing.assert_allclose(table["response"].sel(model=SHALLOW), [np.nan, 0.1, np.nan])
    assert table["response_reason"].sel(model=SHALLOW).values.tolist() == [NOT_RUN, "", NOT_RUN]
