"""The audit's part of the report: its charts, its size, and its behavior in a browser."""

import re

import numpy as np
import pytest

from dynaprobe.studies.audit.report.charts import Line, build_chart, compute_ticks
from dynaprobe.studies.audit.summary import build_audit_table

from ..studies.audit.stages import PROMO_READER, WEEKLY_MEAN, build_sales, run_audit_stages

BEST, OTHER = '"><script>document.write(1)</script>', "{{7*7}}" + "unbroken" * 8
SERIES = ["東京 1", "</table><img onerror=x src=y>", "s10", "s9", "z"]
# Loads the page in frames of a phone's and a laptop's size, and sorts its table of series.
FRAMES = """<!DOCTYPE html><meta charset="utf-8">
<iframe src="report.html" width="360" height="740"></iframe>
<iframe src="report.html" width="1280" height="720"></iframe>
<pre></pre><script>onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => {
    const table = page.querySelector(".sortable");
    const readColumn = column => [...table.tBodies[0].rows].map(row => row.cells[column].textContent);
    const sortBy = column => (table.querySelectorAll("button")[column].click(), readColumn(column));
    return {
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      active: page.querySelectorAll("script, iframe, img, [onerror], [src]").length,
      headline: page.querySelector("h1").textContent,
      leaderboardTop: page.querySelector(".leaderboard").getBoundingClientRect().top,
      overviewBottom: page.querySelector(".overview").getBoundingClientRect().bottom,
      lineWidths: [...page.querySelectorAll("path.actual")].map(path => path.getBoundingClientRect().width),
      initial: readColumn(1), reversed: sortBy(1), names: sortBy(0),
    };
  }))</script>"""


@pytest.fixture(scope="module")
def audit():
    roles = {"target": "units", "known_covariates": ["promo"]}
    return run_audit_stages({OTHER: WEEKLY_MEAN, BEST: PROMO_READER}, build_sales(SERIES, 120), roles=roles)


def render_audit(results, result, model_info):
    results.write_table("audit", build_audit_table({"sales": result}, model_info))
    return results.render_report([OTHER, BEST], updated_tables=["audit"])


def test_a_chart_maps_values_to_round_ticks_and_leaves_gaps():
    chart = build_chart([Line("a", [0, 1, 2, 4], [0, 50, np.nan, 95])], [(1, "one")])
    assert chart.y_ticks[::5] == [(100, "0"), (0, "100")] and chart.x_ticks == [(25, "one")]
    assert chart.paths == [("a", "M0,1000h0L0,1000 250,500M1000,50h0L1000,50")]
    assert compute_ticks(np.array([-0.3, 0.7])) == pytest.approx([-0.4, -0.2, 0, 0.2, 0.4, 0.6, 0.8])
    assert compute_ticks(np.array([0.0, 0.0]))[0] < 0


def test_the_audit_opens_the_page_unless_only_another_study_is_current(results, audit):
    results.write_table("figure6", results.build_dynamics_table([OTHER, BEST]))
    page = render_audit(results, *audit)
    assert re.findall(r'<section id="(\w+)"', page) == ["audit", "findings", "dynamics", "settings"]
    sections = [
        "forecasts",
        "error",
        "calibration",
        "series",
        "covariates",
        "context",
        "injection",
        "reading",
    ]
    assert re.findall(r'<h2 id="audit-1-(\w+)"', page) == sections
    assert not re.search(r"\bnan\b", re.sub(r"<script>.*", "", page, flags=re.DOTALL), re.IGNORECASE)
    page = results.render_report([OTHER, BEST], datasets={"stock": ()})
    assert re.findall(r'<section id="(\w+)"', page) == ["findings", "dynamics", "audit", "settings"]
    assert "The settings now name the data set stock." in page


def test_the_page_of_5000_series_is_under_1_megabyte(results, audit):
    result, model_info = audit
    series = {f"店舗 {index}": result.series["z"] for index in range(5000)}
    page = render_audit(results, result.model_copy(update={"series": series}), model_info)
    assert len(page.encode()) < 1e6 and "the worst 500 of 5,000 series" in page


def test_a_browser_shows_the_decision_first_keeps_names_as_text_and_sorts_the_series(results, audit):
    render_audit(results, *audit)
    phone, laptop = results.evaluate_in_browser(FRAMES)
    assert phone["leaderboardTop"] < 740 and laptop["overviewBottom"] < 720
    for view in (phone, laptop):
        assert (view["overflow"], view["active"], view["headline"]) == (0, 1, f"Deploy {BEST}")
        assert len(view["lineWidths"]) == len(audit[0].examples) and min(view["lineWidths"]) > 200
        assert view["initial"] == sorted(view["initial"], key=float, reverse=True) == view["reversed"][::-1]
        assert view["names"] == [SERIES[1], "s9", "s10", "z", "東京 1"]
