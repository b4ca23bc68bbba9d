import numpy as np
import pytest
import xarray as xr

from dynaprobe.analysis.response.pairs import MatchedPairs
from dynaprobe.analysis.steering.edit_scores import EDIT_KINDS, score_edits
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.intervals import draw_bootstrap_weights
from dynaprobe.studies.common.classification import classify_response
from dynaprobe.studies.common.thresholds import Thresholds
from dynaprobe.studies.dynamics.findings import (
    classify_accessibility,
    classify_findings,
    classify_recovery,
)


@pytest.mark.parametrize(
    ("classify", "interval", "expected"),
    [
        (classify_accessibility, (0.95, 0.91, 0.99), "yes"),
        (classify_accessibility, (0.92, 0.88, 0.96), "at least weakly"),
        (classify_accessibility, (0.8, 0.7, 0.9), "weakly"),
        (classify_accessibility, (0.4, 0.3, 0.49), "no"),
        (classify_accessibility, (0.7, 0.45, 0.95), "inconclusive"),
        (classify_response, (0.8, 0.71, 0.9), "yes"),
        (classify_response, (1.2, 1.1, 1.3), "yes"),
        (classify_response, (2.0, 1.25, 2.8), "yes or overshoots"),
        (classify_response, (1.0, 0.65, 1.35), "at least partly"),
        (classify_response, (1.5, 0.5, 2.5), "at least partly"),
        (classify_response, (-1.0, -2.2, 0.2), "no or opposed"),
        (classify_response, (1.5, 1.31, 1.7), "overshoots"),
        (classify_response, (0.3, 0.2, 0.4), "at most partly"),
        (classify_response, (0.5, 0.2, 0.8), "inconclusive"),
        (classify_response, (0.1, -0.2, 0.4), "at most partly"),
        (classify_response, (-0.1, -0.2, 0.1), "no"),
        (classify_response, (-0.2, -0.3, -0.1), "opposed"),
        (classify_response, (0.8, np.nan, np.nan), "inconclusive"),
        (classify_response, (np.nan, np.nan, np.nan), "not defined"),
        (classify_recovery, (0.5, 0.4, 0.6), "partly"),
        (classify_recovery, (-0.2, -0.3, -0.1), "no"),
    ],
)
def test_an_interval_gets_the_expected_class(classify, interval, expected):
    assert classify(*interval, Thresholds()) == expected


def test_every_class_contains_its_entire_interval():
    class_bounds = {
        "opposed": (-np.inf, 0),
        "no or opposed": (-np.inf, 0.3),
        "no": (-0.3, 0.3),
        "at most partly": (-np.inf, 0.7),
        "partly": (0.3, 0.7),
        "at least partly": (0.3, np.inf),
        "yes": (0.7, 1.3),
        "yes or overshoots": (0.7, np.inf),
        "overshoots": (1.3, np.inf),
        "inconclusive": (-np.inf, np.inf),
    }
    for low, high in np.sort(np.random.default_rng(0).uniform(-1, 2, (1000, 2))):
        containing_classes = {
            name: bounds for name, bounds in class_bounds.items() if bounds[0] <= low and high <= bounds[1]
        }
        assert classify_response((low + high) / 2, low, high, Thresholds()) in containing_classes


def test_a_table_with_missing_variables_is_classified_per_cell():
    estimates = {
        "response": [0.8, 0.5, np.nan],
        "state_only": [0.6, 0.49, np.nan],
        "response_error": [1.2, 1.0, np.nan],
        "response_above_state_only": [0.2, 0.01, np.nan],
        "accessibility_above_random": [0.2, 0.01, -0.2],
        "deployed_above_output_only": [0.0, 0.3, np.nan],
    }
    table = xr.Dataset(
        {
            name + suffix: (("parameter", "model"), np.array(values)[:, None] + shift)
            for name, values in estimates.items()
            for suffix, shift in (("", 0), ("_low", -0.05), ("_high", 0.05))
        },
        {"model": ["m"], "parameter": ["a", "b", "c"]},
    )
    assert {
        name: values.values.tolist() for name, values in classify_findings(table, Thresholds()).items()
    } == {
        "encoded": [["not defined"] * 3],
        "used": [["worse than no response", "not above state-only", "not defined"]],
        "used_pairs": [["ordinary", "ordinary", ""]],
        "recoverable": [["not defined"] * 3],
        "random_weights_as_good": [["no", "yes", "yes"]],
        "beats_state_only": [["yes", "no", ""]],
        "worse_than_no_response": [["yes", "no", ""]],
        "output_only_as_good": [["yes", "no", ""]],
    }
    responses = table[["response", "response_low", "response_high"]]
    assert classify_findings(responses, Thresholds(used_yes=0.4))["used"].values[0, 1] == "yes"


@pytest.mark.parametrize(
    ("response", "state_matched", "error", "state_matched_error", "expected"),
    [
        # A forecaster that tracks only the state, and one that fits the parameter.
        (0.95, 0.0, 0.3, 1.0, "no"),
        (1.0, 1.0, 0.1, 0.1, "yes"),
        # A tie with the state-only baseline identifies nothing, unless state-matched pairs exist.
        (0.95, np.nan, 0.3, np.nan, "not above state-only"),
        (0.95, 0.5, 0.3, 0.7, "partly"),
        (0.76, 0.9, 0.4, 0.4, "not above state-only"),
        (1.0, 0.9, 1.2, 0.5, "worse than no response"),
        (1.0, 0.9, 0.5, 1.2, "worse than no response"),
        (0.1, 0.1, 1.2, 1.2, "no"),
    ],
)
def test_use_is_classified_by_state_matched_pairs_and_must_pass_both_controls(
    response, state_matched, error, state_matched_error, expected
):
    estimates = {
        "response": response,
        "response_above_state_only": response - 0.95,
        "response_error": error,
        "state_matched_response": state_matched,
        "state_matched_error": state_matched_error,
    }
    table = xr.Dataset(
        {
            name + suffix: (("model", "parameter"), [[value + shift]])
            for name, value in estimates.items()
            for suffix, shift in (("", 0), ("_low", -0.02), ("_high", 0.02))
        },
        {"model": ["m"], "parameter": ["a"]},
    )
    assert classify_findings(table, Thresholds())["used"].item() == expected


def test_a_response_that_overshoots_does_not_beat_the_state_only_forecaster():
    response = xr.DataArray([[0.95, 1.05, 1.2]], {"model": ["m"], "parameter": list("abc")})
    lead = response - 0.9
    table = xr.Dataset({"response_high": response, "state_only": 0.9, "response_above_state_only_low": lead})
    assert classify_findings(table, Thresholds()).beats_state_only.values.tolist() == [["yes", "yes", "no"]]


@pytest.mark.parametrize(
    ("gain", "orthogonal_size", "observer", "net", "expected_class", "output_only_as_good"),
    [
        (0.8, 0, 1, 0.8, "yes", "yes"),
        (1.0, 0, 1, 1.0, "yes", "no"),
        (1.9, 0, 1, 1 - 0.9**2, "no", "yes"),
        (1.0, 0.7, 1, 1 - 0.7**2, "partly", "yes"),
        # An edit knows the step, which the observer has to estimate. Doing better than it is no overshoot.
        (1.0, 0, 0.5, 1 / 0.75, "yes", "no"),
    ],
)
def test_an_edit_that_overshoots_or_adds_orthogonal_error_recovers_less(
    gain, orthogonal_size, observer, net, expected_class, output_only_as_good
):
    """The output-only baseline has a gain of 0.9, and so an error of 0.1."""
    rng = np.random.default_rng(0)
    phases = 2 * np.pi * np.arange(8) / 8 + rng.uniform(0, 7, (1, 20, 1))
    reference, orthogonal = np.sin(phases), np.cos(phases)
    changes = {
        "deployed": gain * reference + orthogonal_size * orthogonal,
        "output_only": 0.9 * reference,
        "reference": observer * reference,
    }
    pairs = MatchedPairs(xr.Dataset(coords={"parameter": ["a"]}), rng.normal(size=(20, 16)), reference)
    scores = score_edits(
        np.array([changes.get(kind, reference) for kind in EDIT_KINDS]),
        pairs,
        draw_bootstrap_weights(20, draws=9, seed=0),
    )
    assert (scores.recovery.item(), scores.net_recovery.item()) == pytest.approx((gain / observer, net))
    findings = classify_findings(scores.expand_dims(model=["m"]), Thresholds())
    assert (findings["recoverable"].item(), findings.output_only_as_good.item()) == (
        expected_class,
        output_only_as_good,
    )


def test_crossed_thresholds_are_refused():
    with pytest.raises(DynaprobeError, match="used_no"):
        Thresholds.parse({"used_no": 0.8})
