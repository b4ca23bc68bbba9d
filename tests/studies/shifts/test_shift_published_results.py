"""The published tables: their figures, their section of the report, and the manual's copy of them."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from dynaprobe.figures import draw_figure
from dynaprobe.report.sources import CurrentRun, ResultStore
from dynaprobe.studies.shifts.detection import explain_insufficient_blocks
from dynaprobe.studies.shifts.registration import FIGURES as TABLES
from dynaprobe.studies.shifts.report import build_section

DOCS = Path(__file__).parents[3] / "docs"


def load_published(name):
    return xr.load_dataset(DOCS / f"results/{name}.nc")


@pytest.mark.parametrize("name", ["shifts", "shifts/real"])
def test_a_figure_draws_each_methods_scores_under_any_name(name):
    table, formula = load_published(name), r"$\broken{$"
    for dim in {"method", "model", "length_method"} & set(table.dims):
        table[dim] = np.where(table[dim] == "totem", formula, table[dim])
    figure = draw_figure(name, table)
    ax = next(ax for ax in figure.axes if ax.get_title("left") == "Layer chosen on validation")
    scores = table.macro_f1.isel(dataset=0, missing_dims="ignore").values
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines[: len(scores)]], scores)
    assert formula in [text.get_text() for text in figure.legends[0].texts]


@pytest.mark.parametrize("name", ["shifts", "shifts/confusions", "shifts/lengths", "shifts/persistence"])
def test_figures_of_five_models_fit_a_page(name):
    """A letter page with one-inch margins has a height of 9 inches."""
    assert draw_figure(name, load_published("shifts")).get_figheight() < 9


def test_report_names_best_methods():
    store = ResultStore(DOCS / "results", TABLES, CurrentRun({}, {}, {}, updated_tables=TABLES))
    table = store.sources["shifts"].table
    table["detection_limit"].loc[:, "mean"] = 0.5
    table["detection_limit"].loc["window moments", "mean"] = 0.12
    table["detection_limit"].loc[:, "trend"] = np.nan
    table["macro_f1_difference_low"].loc["totem", "moments + dynamics"] = 0.1
    section = build_section(store)
    lines = " ".join(section.findings[0].lines)
    assert "Mean: detected down to strength 0.12 by window moments. The best model needs 0.5" in lines
    assert "Trend: no method detects it at strength 1, the strongest tried." in lines
    assert 'totem beats "moments + dynamics" at every strength' in lines
    assert "Windows of ETTh1: detection limits" in [grid.title for grid in section.grids]


def test_short_series_reports_reason_instead_of_limits():
    store = ResultStore(DOCS / "results", TABLES, CurrentRun({}, {}, {}, updated_tables=TABLES))
    table, reason = store.sources["shifts/real"].table, explain_insufficient_blocks(1, 2)
    table["detection_limit"].loc["ETTh1"] = np.nan
    table["detection_limit_reason"] = table["detection_limit_reason"].where(table.dataset != "ETTh1", reason)
    lines = build_section(store).findings[1].lines
    assert lines[0] == f"No detection limits: {reason}." and "detect" not in " ".join(lines[1:])
    assert "No detection limits for ETTh1" in draw_figure("shifts/real", table).texts[0].get_text()


def test_the_manual_has_the_published_detection_limits():
    page = (DOCS / "results/shifts.md").read_text().replace("**", "")
    for limits in load_published("shifts").detection_limit:
        cells = ["–" if np.isnan(limit) else f"{limit:g}" for limit in limits.values]
        assert f"| {limits.method.item()} | {' | '.join(cells)} |" in page
