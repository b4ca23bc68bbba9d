"""Laws that users write in their own files."""

from dataclasses import replace

import numpy as np
import pytest

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.banks import get_dataset_draws, pair_bank, probe_bank
from dynaprobe.laws.catalogue import find_law
from dynaprobe.laws.parameter import Parameter
from dynaprobe.laws.reference import observe, pair_reference, probe_reference

SETTINGS = {"seed": 0, "context": 512, "horizon": 64}
SOURCE = """
import numpy as np
from dynaprobe.laws.deterministic import DeterministicLaw
from dynaprobe.laws.parameter import Parameter

def signal(t, draws, context):
    angle = 2 * np.pi * draws["beat"] * t + draws["phase"]
    return np.sin(angle) + draws["overtone"] * np.sin(2 * angle)

beat = Parameter("beat", "beat", 0.02, 0.2, is_frequency=True)
overtone = Parameter("overtone", "overtone", -1, 1)
law = DeterministicLaw(
    code="OT", name="overtone", parameters=[beat, overtone], nuisance={"phase": (0, 6.28)}, signal=signal
)
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return f"{tmp_path}/mine.py"


@pytest.fixture
def law(source):
    return find_law(f"{source}:law")


def test_a_linear_parameter_gets_its_least_squares_estimate(law):
    dataset = probe_bank(law, {"test": 32}, **SETTINGS)
    d = {name: values[:, None] for name, values in get_dataset_draws(dataset).items()}
    angle = 2 * np.pi * d["beat"] * np.arange(512) + d["phase"]
    residual, shape = (dataset.context.values - d["offset"]) / d["scale"] - np.sin(angle), np.sin(2 * angle)
    estimate = (residual * shape).sum(1) / (shape**2).sum(1)
    inside, result = np.abs(estimate) < 0.95, probe_reference(law, dataset)
    np.testing.assert_allclose(result.posterior_mean[inside, 1], estimate[inside], atol=1e-8)
    np.testing.assert_allclose(result.posterior_mean[:, 0], d["beat"][:, 0], atol=2e-5)


def test_the_peak_is_found_without_being_told_of_the_frequency(law):
    law = replace(law, parameters=[Parameter("beat", "beat", 0.02, 0.2), law.parameters[1]])
    dataset = probe_bank(law, {"test": 32}, **SETTINGS)
    posterior = observe(law, dataset, "beat", dataset.context.values[None], horizon=1)
    np.testing.assert_allclose(posterior.mean[0, 0], dataset.value[:, 0], atol=2e-5)


def test_state_only_is_derived_for_a_rate_and_otherwise_explained(law):
    dataset = pair_bank(law, "pairs", {"test": 8}, **SETTINGS)
    result = pair_reference(law, dataset, split="test")
    np.testing.assert_allclose(result.state_only_change[0, ..., 0], dataset.reference[0, ..., 0], atol=1e-9)
    assert np.isnan(result.state_only_change[1]).all()
    assert result.state_only_reason[0] == ""
    assert "takes a state_only function" in result.state_only_reason[1].item()


def test_a_parameter_without_effect_has_no_correlation(law):
    law = replace(law, signal=lambda t, draws, context: draws["overtone"])
    result = probe_reference(law, probe_bank(law, {"test": 8}, seed=0, context=32, horizon=2))
    np.testing.assert_allclose(result.posterior_mean[:, 0], 0.11)
    assert np.isnan(result.r_star[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"code": "my-law"}, "only letters"),
        ({"parameters": []}, "no parameters"),
        ({"nuisance": {"scale": (0, 1)}}, '"scale" twice'),
        ({"nuisance": {"phase": 3}}, "Give two numbers"),
        ({"season": "beet"}, 'Did you mean "beat"'),
        ({"signal": lambda t, draws, context: draws["rate"] * t}, "KeyError.*beat, overtone, phase"),
        ({"signal": lambda t, draws, context: np.log(t)}, "not finite"),
        ({"signal": lambda t, draws, context: np.exp(1j * t)}, "real numbers"),
        ({"signal": lambda t, draws, context: t[:10]}, "broadcast"),
    ],
)
def test_a_broken_law_is_rejected(law, change, message):
    with pytest.raises(DynaprobeError, match=message):
        probe_bank(replace(law, **change), {"test": 2}, **SETTINGS)


def test_an_object_that_is_no_law_is_rejected(source):
    with pytest.raises(DynaprobeError, match="function, not a law"):
        find_law(f"{source}:signal")
