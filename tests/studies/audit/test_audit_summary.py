"""The recommendation, the risks, the gate and the JSON schema."""

import json
import re
from math import nan, pi, sqrt
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dynaprobe import BlackBox
from dynaprobe.studies.audit.config import AuditSettings
from dynaprobe.studies.audit.gate import evaluate_gate
from dynaprobe.studies.audit.risks import describe_injection, list_risks
from dynaprobe.studies.audit.schema import AuditResult, DatasetResult, Interval
from dynaprobe.studies.audit.workflow import find_licence
from dynaprobe.studies.common.thresholds import Thresholds

from .stages import PROMO_READER, WEEKLY_MEAN, ZERO, build_sales, run_audit_stages

DOCS = Path(__file__).parents[3] / "docs"
ROLES = {"target": "units", "known_covariates": ["promo"]}


@pytest.fixture(scope="module")
def sales():
    models = {"zero": ZERO, "mean": WEEKLY_MEAN, "reader": PROMO_READER}
    options = {"licences": {"mean": "CC-BY-NC-4.0"}, "failed_models": {"absent": "no weights"}}
    return run_audit_stages(models, build_sales(), roles=ROLES, **options)[0]


def test_the_model_with_the_true_effect_is_recommended_with_a_clear_lead(sales):
    assert list(sales.metrics) == ["reader", "mean", "seasonal-naive", "zero"]
    # Its error is the standard normal noise, whose mean absolute value is sqrt(2 / pi).
    assert sales.metrics["reader"]["mae"] == pytest.approx(sqrt(2 / pi), rel=0.1)
    recommendation = sales.recommendation
    assert (sales.recommended_model, recommendation.headline) == ("reader", "Deploy reader")
    assert (recommendation.runner_up, recommendation.lead_is_clear, recommendation.beats_baselines) == (
        "mean",
        True,
        True,
    )
    lead = 1 - sales.metrics["reader"]["mase"] / sales.metrics["mean"]["mase"]
    assert recommendation.statements[0].startswith(
        f"Its error is {lead:.0%} lower than that of the next model, mean."
    )
    assert "the baseline seasonal-naive. This lead is statistically clear" in recommendation.statements[1]


def test_a_lead_is_clear_exactly_if_the_interval_that_is_shown_excludes_0(sales):
    for model in sales.models.values():
        for comparison in model.comparisons.values():
            difference = comparison.relative_difference
            assert (comparison.outcome == "unclear") == (difference.low <= 0 <= difference.high)


def test_the_caveats_name_the_licence_the_training_data_and_the_realized_covariates(sales):
    licence, training_data, covariates = sales.recommendation.caveats
    assert licence.startswith("mean has a non-commercial licence")
    assert "training data" in training_data and "taken at their realized values: promo." in covariates
    sources = ("moirai-2", "Salesforce/moirai-2.0-R-small@main", "chronos-2", "someone/model")
    assert list(map(find_licence, sources)) == ["CC-BY-NC-4.0", "CC-BY-NC-4.0", "Apache-2.0", ""]


def test_covariate_importance_and_the_context_sweep_reach_the_result(sales):
    assert [sales.models[name].covariates["promo"].effect for name in ("reader", "mean")] == [
        "helps",
        "not read",
    ]
    # A constant forecast is equally bad at every context.
    sweep = sales.models["zero"].context_sweep
    assert len(sweep) > 1 and sales.models["zero"].sufficient_context == sweep[0].context


def test_the_data_s_own_season_is_injected_and_a_weekly_mean_follows_all_of_it(sales):
    for name, expected in {"mean": 1, "seasonal-naive": 1, "zero": 0}.items():
        (score,) = (score for score in sales.models[name].injection if score.component == "season")
        assert score.period == 7 and score.raw_gain.value == pytest.approx(expected, abs=1e-6)
    assert score.is_risk and score.text == "Follows 0% of a new pattern that repeats every 7 days."


def test_the_risks_of_a_constant_forecast(sales):
    risks = list_risks(sales.models["zero"], sales.metrics["zero"], sales.backtest, [], target_count=1)
    assert risks[:3] == [
        "Gives a single forecast, with no band that shows its uncertainty.",
        f"Forecasts too low, by {sales.metrics['zero']['mae']:.1f} per step on average.",
        "Is no better than seasonal-naive in 100% of the series.",
    ]
    assert risks[3].startswith("Cannot read your known covariates")
    windows = [(factor * sales.metrics["zero"]["mase"], f"s{factor}", "2024-05-01") for factor in (1, 4)]
    risks = list_risks(sales.models["zero"], sales.metrics["zero"], sales.backtest, windows, target_count=1)
    assert risks[-1] == "Its worst forecast, for s4 from 2024-05-01, had 4.0 times its average error."
    padded = sales.models["zero"].model_copy(update={"padded_window_count": 2})
    assert list_risks(padded, sales.metrics["zero"], sales.backtest, [], 1)[0].startswith(
        "Needs more history than 2 of"
    )


@pytest.mark.parametrize(
    ("raw_gain", "gain", "expected", "is_risk"),
    [
        (0.6, (-1.3, -1.5, -1.1), "Follows 60% of a rise, then drifts back.", True),
        (0.9, (0.1, 0.0, 0.2), "Follows 90% of a rise, then levels off.", True),
        (0.9, (-1.3, nan, nan), "Follows 90% of a rise.", False),
        (1.5, (1.0, 0.9, 1.1), "Follows 150% of a rise.", True),
        (-0.01, (0.0, -0.1, 0.1), "Follows 0% of a rise.", True),
        (-0.4, (0.0, -0.1, 0.1), "Moves against a rise, by 40% of its size.", True),
    ],
)
def test_a_trend_is_worded_from_both_gains(raw_gain, gain, expected, is_risk):
    gains = (Interval(value=value, low=low, high=high) for value, low, high in ((raw_gain, nan, nan), gain))
    assert describe_injection("a rise", *gains, Thresholds(), is_trend=True) == (expected, is_risk)


def test_a_winning_baseline_is_stated_and_a_file_without_complete_windows_is_still_ranked():
    data = build_sales("abcde", 70).drop(columns="promo")
    result, _ = run_audit_stages({"zero": ZERO}, data[data.index % 10 != 4])
    assert result.recommendation.headline == "No foundation model beats the baseline seasonal-naive"
    assert (result.recommended_model, result.recommendation.beats_baselines) == ("seasonal-naive", False)
    assert result.backtest.injection_notes.startswith("The injection test was left out.")
    assert (
        not result.models["zero"].injection and "no usable window" in result.models["zero"].injection_reason
    )


def test_a_tie_with_the_baseline_is_not_called_a_lead():
    def repeat_year(x, horizon):
        return np.resize(x[-12:], horizon)

    values = np.arange(120.0) + np.random.default_rng(0).normal(size=120)
    data = pd.DataFrame({"revenue": values}, pd.date_range("2015", periods=120, freq="MS"))
    result, _ = run_audit_stages({"copy": BlackBox(repeat_year)}, data)
    assert result.recommendation.headline.endswith(
        "no foundation model clearly beats the baseline seasonal-naive"
    )
    assert result.recommendation.lead_is_clear is False
    assert (result.backtest.horizon, result.backtest.season) == (12, 12)


@pytest.mark.parametrize(
    ("models", "baseline", "factor", "expected"),
    [
        (["mean", "reader"], "mean", 0, 0),
        (["mean", "reader"], "reader", 0.999, 3),
        (["mean", "reader"], "reader", 1.001, 0),
        (["zero"], "seasonal-naive", 0, 3),
        (["reader", "zero", "absent"], "reader", 0, 1),
        (["reader", "absent"], "absent", 0, 1),
    ],
)
def test_the_gate_s_exit_status(sales, models, baseline, factor, expected):
    """The limit is `factor` times the regression of mean. Seasonal naive is worse than both, but is automatic."""
    regression = sales.metrics["mean"]["mase"] / sales.metrics["reader"]["mase"] - 1
    result = AuditResult(dynaprobe_version="0", datasets={"sales": sales})
    assert evaluate_gate(result, ["sales"], models, baseline, factor * regression).exit_status == expected
    assert evaluate_gate(result, ["sales", "unreadable"], models, baseline, 100).exit_status == 1


def test_undefined_numbers_are_null_in_json_and_nan_after_reading(sales):
    document = sales.model_dump_json()
    assert json.loads(document, parse_constant=pytest.fail)["metrics"]["zero"]["sql"] is None
    assert np.isnan(DatasetResult.model_validate_json(document).metrics["zero"]["sql"])


def test_the_published_schema_is_current_and_the_manual_names_its_main_fields():
    """After a change, run `python -m dynaprobe.studies.audit.schema > docs/audit.schema.json`."""
    assert json.loads((DOCS / "audit.schema.json").read_text()) == AuditResult.model_json_schema()
    documented = set(re.findall(r"`(\w+)", (DOCS / "reference/methods/audit.md").read_text()))
    assert documented >= {*AuditResult.model_fields, *DatasetResult.model_fields}


def test_a_changed_top_level_length_applies_unless_the_audit_has_its_own():
    settings = AuditSettings.parse({"context": 96, "horizon": 12, "audit": {"horizon": 3}})
    assert [settings.get_audit_length(name) for name in ("context", "horizon")] == [96, 3]
    assert AuditSettings().get_audit_length("context") is None
