"""The findings state only what the intervals support."""

import html

import numpy as np
import pytest

from dynaprobe.studies.common.formatting import Estimate
from dynaprobe.studies.common.thresholds import Thresholds
from dynaprobe.studies.injection.findings import build_findings


def get_lines(table):
    return {finding.subject: finding.lines for finding in build_findings(table, Thresholds())}


@pytest.mark.parametrize(
    ("gains", "spread", "expected"),
    [
        ([0.9, 1.0], 0.05, "follows it at every strength"),
        ([-0.5, 0.5], 0.05, "reverses it at strength 0.5, and partly follows it at strength 1"),
        ([-0.04, 0.1], 0.05, "follows little or none of it at every strength"),
        ([0.9, 0.9], 0.8, "is too variable for a verdict on it at every strength"),
        ([1.0, 1.0], 0.35, "at least partly follows it at every strength"),
        ([-1.0, -1.0], 1.2, "does not follow it at every strength"),
        ([2.0, 2.0], 0.8, "follows or overshoots it at every strength"),
        ([2.0, 2.0], 0.05, "overshoots it at every strength"),
        ([0.9, 0.9], np.nan, "has no verdict on it without an interval"),
    ],
)
def test_a_verdict_follows_the_interval(results, gains, spread, expected):
    assert (
        f"Trend: the forecast {expected}."
        in get_lines(results.build_injection_table({"a": gains}, spread))["a on sales"][0]
    )


def test_each_probe_is_reported_with_the_raw_series_control(results):
    table = results.build_injection_table({"a": [0, 0]})
    assert get_lines(table)["a on sales"][0].endswith("probe r 0.90 [0.88, 0.92], raw r 0.80 [0.77, 0.83].")
    results.write_table("figure7", table)
    results.write_table("figure6", results.build_dynamics_table())
    assert results.render_report().count("Raw-series control") == 2


def test_the_readers_notes_and_the_reason_for_no_interval_come_first(results):
    findings = get_lines(results.build_injection_table({"a": [0, 0]}, np.nan, reason="there are 2 blocks"))
    assert next(iter(findings.values())) == [
        "2 channels; 32 windows from the test split. Windows skipped: 3 for a gap.",
        "Found 1 gap in time.",
        "No interval for the gains: there are 2 blocks.",
    ]


def test_two_models_differ_only_where_the_paired_interval_excludes_zero(results):
    findings = get_lines(
        results.build_injection_table(
            {"a": [0.5, 0.5], "b": [0.53, 0.2]}, raw_gains={"a": [0.5, 0.5], "b": [0.9, 0.9]}
        )
    )
    assert findings["b minus a on sales, on the same windows"][0] == (
        "Trend: the uncentered gain is higher at every strength; the centered gain does not clearly differ at "
        "strength 0.5, and is lower at strength 1. Scores at strength 1: uncentered gain difference 0.40 "
        "[0.35, 0.45], centered gain difference -0.30 [-0.35, -0.25]."
    )


def test_a_forecast_that_moves_with_nothing_added_gets_a_warning(results):
    table = results.build_injection_table({"a": [0.5, 0.5]})
    assert "Warning" not in str(get_lines(table))
    assert "Warning" in str(get_lines(table.assign(gain_no_injection=table["gain_no_injection"] + 0.1)))


def test_a_small_but_clear_difference_keeps_its_digits():
    assert str(Estimate(0.002, 0.001, 0.003)) == "0.0020 [0.0010, 0.0030]"
    assert str(Estimate(-0.002, -0.1, 0.1)) == "0.00 [-0.10, 0.10]"


def test_the_main_study_words_each_classification(results):
    results.write_table("figure6", results.build_dynamics_table())
    _, base, tuned, comparison = html.unescape(results.render_report()).split('<article class="finding">')
    assert "It encodes, yet hardly uses: low tone (TL)." in base and "It encodes" not in tuned
    assert "Its state encodes TL; hardly encodes TH." in base
    assert "Its forecast uses TL. Not defined for TH: the future does not change." in tuned
    assert "An edit partly recovers TL. The intervals are too wide to judge TH." in tuned
    assert "Its accessibility is higher on TH; not clearly different on TL." in comparison
    assert "Its net recovery is lower on TL; not clearly different on TH." in comparison


def test_thresholds_are_those_that_the_table_records_or_else_the_current_ones(results):
    results.write_table("figure6", results.build_dynamics_table())
    assert "Its forecast partly uses TL" in results.render_report(**{"findings.used_yes": 0.99})
    results.write_table("figure6", results.build_dynamics_table(), **{"findings.used_yes": 0.7})
    assert "Its forecast partly uses TL" not in results.render_report(**{"findings.used_yes": 0.99})


def assign_constant(table, name, like, value):
    return table.assign({name + suffix: 0 * table[like] + value for suffix in ("", "_low", "_high")})


def test_a_gain_near_one_with_a_large_error_is_qualified(results):
    table = results.build_injection_table({"a": [-0.5, 0.9]})
    assert "Yet" not in str(get_lines(assign_constant(table, "error", "gain", 0.9)))
    trend = get_lines(assign_constant(table, "error", "gain", 1.2))["a on sales"][0]
    assert "Yet at strength 1 the shape of its change is further from the true one" in trend

    table = assign_constant(results.build_dynamics_table(), "response_error", "response", 1.2)
    table = assign_constant(table, "net_recovery_difference", "net_recovery_difference", 0.2)
    results.write_table("figure6", assign_constant(table, "net_recovery", "net_recovery", 0.1))
    _, base, tuned, comparison = html.unescape(results.render_report()).split('<article class="finding">')
    assert "Its forecast responds to TL, yet its change is further" in tuned and "uses TL" not in tuned
    assert "further" not in base
    assert (
        "An edit recovers little or none of TL and TH." in base and "Its net recovery is higher" in comparison
    )


def test_a_clear_but_small_difference_does_not_hide_that_random_weights_encode_it_too(results):
    table = results.build_dynamics_table()
    results.write_table("figure6", table.assign(accessibility_random_low=table["accessibility_low"] - 0.02))
    assert "hardly encodes TH. Random weights also encode TL.<" in results.render_report()


def test_a_forecast_that_follows_the_level_and_reverses_the_slope_is_described_by_both_gains(results):
    table = results.build_injection_table({"a": [-1.5, -1.33]}, raw_gains={"a": [0.55, 0.6]})
    assert get_lines(table)["a on sales"][0] == (
        "Trend: the forecast partly follows it at every strength. At strength 1, it follows 60% of the added trend, "
        "and moves in the trend's direction in 100% of the windows. Within the horizon, it reverses the trend's slope "
        "at every strength. Scores at strength 1: uncentered gain 0.60 [0.55, 0.65], centered gain -1.33 "
        "[-1.38, -1.28], probe r 0.90 [0.88, 0.92], raw r 0.80 [0.77, 0.83]."
    )
    results.write_table("figure7", table)
    assert (
        "Uncentered gain on sales" in (page := results.render_report()) and "Centered gain on sales" in page
    )


def test_a_table_without_the_uncentered_gain_gets_a_verdict_on_the_shape_only(results):
    table = results.build_injection_table({"a": [-1.5, -1.33], "b": [0, 0]})
    table = table.drop_vars([name for name in table if name.startswith(("raw_gain", "sign_agreement"))])
    trend, _, caveat = get_lines(table)["a on sales"]
    assert trend.startswith(
        "Trend: within the horizon, the forecast reverses the trend's slope at every strength."
    )
    assert "only the centered gain" in caveat
    results.write_table("figure7", table)
    assert "Uncentered gain on" not in (page := results.render_report()) and "Centered gain on sales" in page


def test_use_is_worded_from_the_state_matched_response_where_it_exists(results):
    table = assign_constant(results.build_dynamics_table(), "state_matched_response", "response", 0.05)
    results.write_table("figure6", table)
    _, _, tuned, *_ = html.unescape(results.render_report()).split('<article class="finding">')
    assert "Its forecast hardly uses TL." in tuned
