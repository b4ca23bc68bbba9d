import numpy as np
import pytest
from scipy.stats import norm

from dynaprobe.analysis.probing.decodability import probe_laws
from dynaprobe.core.errors import DynaprobeError

SPLIT = np.repeat(["train", "validation", "test"], [200, 100, 400])


def make_synthetic_features():
    """In the middle layer, laws A and B are two deviations apart, and C is far from both."""
    rng = np.random.default_rng(0)
    return {
        law: {
            "first": rng.normal(size=(700, 3)),
            "middle": rng.normal(size=(700, 5)) + np.array([*center, 0, 0, 0]),
            "last": rng.normal(size=(700, 4)),
        }
        for law, center in {"A": (-1, 0), "B": (1, 0), "C": (0, 12)}.items()
    }


def run_probe(features):
    return probe_laws(features, dict.fromkeys(features, SPLIT), draws=200, seed=0)


def test_synthetic_laws_are_found_at_the_bayes_rate(round_trip):
    result = round_trip(run_probe(make_synthetic_features()))
    bayes = (norm.cdf(1) - 1 / 3) / (2 / 3)
    assert result.chosen_layer == "middle"
    assert result.decodability.values == pytest.approx([bayes, bayes, 1], abs=0.07)
    assert result.mean_decodability_low < (2 * bayes + 1) / 3 < result.mean_decodability_high
    assert result.confusion.sel(law="A").values == pytest.approx([norm.cdf(1), norm.cdf(-1), 0], abs=0.05)
    assert abs(result.decodability_profile.sel(layer="first").mean()) < 0.06
    assert abs(result.decodability_shuffled.mean()) < 0.06
    assert result.converged.all()


def test_test_rows_change_no_choice():
    features, test = make_synthetic_features(), SPLIT == "test"
    before = run_probe(features)
    for layers in features.values():
        layers["last"][test], layers["middle"][test] = layers["middle"][test, :4], 0
    after = run_probe(features)
    assert (after.chosen_layer, after.penalty) == (before.chosen_layer, before.penalty)
    assert after.mean_decodability == pytest.approx(0)


def test_one_law_has_a_reason_and_no_number(round_trip):
    result = round_trip(run_probe({"A": make_synthetic_features()["A"]}))
    assert "at least two" in result.decodability_reason.item()
    assert all(values.isnull().all() for values in result.data_vars.values() if values.dtype.kind == "f")


def test_features_that_do_not_fit_are_rejected():
    features = make_synthetic_features()
    features["B"]["last"] = features["B"]["last"][1:]
    with pytest.raises(DynaprobeError, match=r'layer "last" have shape \(699, 4\)'):
        run_probe(features)
    del features["B"]["last"]
    with pytest.raises(DynaprobeError, match="A and B have different layers"):
        run_probe(features)
