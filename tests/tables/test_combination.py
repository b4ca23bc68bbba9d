import json

import numpy as np
import pytest
import xarray as xr

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import open_result, write_result
from dynaprobe.figures import draw_figure
from dynaprobe.figures.results import plot_result
from dynaprobe.studies.common.layout import NOT_RUN
from dynaprobe.tables import combine_models, compare_seeds

from ..figures.test_figures import join_texts
from .synthetic import BASELINE, DEEP, SHALLOW, get_table


def select_run(name, models, **settings):
    return get_table(name).sel(model=models).assign_attrs(settings=json.dumps(settings))


@pytest.mark.parametrize("name", ["figure4", "figure6", "figure7"])
def test_combining_the_rows_of_a_table_restores_it_without_the_differences(name, tmp_path):
    write_result(select_run(name, [SHALLOW]), tmp_path / "first.nc")
    combined = combine_models(tmp_path / "first.nc", select_run(name, [DEEP, BASELINE]))
    write_result(combined, tmp_path / "combined.nc")
    with open_result(tmp_path / "combined.nc") as table:
        expected = get_table(name).drop_dims("other_model", errors="ignore")
        xr.testing.assert_equal(table.drop_vars("changed_settings"), expected)


def test_cells_that_a_run_lacks_have_a_reason_and_its_settings_are_shown():
    first = select_run("figure6", [SHALLOW], **{"probe.train": 1024}).sel(parameter=["TL"])
    second = select_run("figure6", [DEEP], **{"probe.train": 64, "pairs.matched_count": 8}).drop_vars(
        ["mase", "mase_reason"]
    )
    table = combine_models(first, second.assign(state_only=second["state_only"] + 1)).sel(
        parameter=["TL", "TH"]
    )
    np.testing.assert_allclose(table["response"], [[0.12, np.nan], [0.22, 0.23]])
    np.testing.assert_allclose(table["state_only"], [0.42, 1.43])
    assert table["mase_reason"].values.tolist() == [["", NOT_RUN], [NOT_RUN, NOT_RUN]]
    assert table["parameter_law"].values.tolist() == ["TW", "TW"]
    assert table["changed_settings"].values.tolist() == ["", "pairs.matched_count=8, probe.train=64"]
    text = join_texts(draw_figure("figure6", table))
    assert f"{DEEP}*" in text and "probe.train=64" in text


def test_seeds_are_stacked_with_their_sample_standard_deviation():
    tables = [select_run("figure6", [DEEP], seed=seed) for seed in range(3)]
    result = compare_seeds(
        *(table.assign(response=table["response"] + seed) for seed, table in enumerate(tables))
    )
    cell = result.sel(model=DEEP, parameter="TH")
    np.testing.assert_allclose(cell["response"], [0.23, 1.23, 2.23])
    assert (cell["response_std"], cell["deployed_gain_std"]) == pytest.approx((1, 0))
    assert "other seeds (1, 2)" in join_texts(plot_result(result))


@pytest.mark.parametrize(
    ("combine", "model", "settings", "message"),
    [
        (combine_models, SHALLOW, {}, "Several tables have the model"),
        (combine_models, DEEP, {"horizon": 32}, "horizon=64 and horizon=32"),
        (combine_models, DEEP, {"ranges": {"TL": [0, 2]}}, "ranges.TL"),
        (compare_seeds, SHALLOW, {"seed": 0}, "different seeds"),
        (compare_seeds, SHALLOW, {"seed": 1, "probe.train": 64}, "also differs in probe.train=64"),
    ],
)
def test_tables_that_are_not_comparable_are_refused(combine, model, settings, message):
    base = {"seed": 0, "horizon": 64, "probe.train": 1024, "ranges": {"TL": [0, 1]}}
    with pytest.raises(DynaprobeError, match=message):
        combine(select_run("figure6", [SHALLOW], **base), select_run("figure6", [model], **settings))
