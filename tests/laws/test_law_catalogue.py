"""Finding laws, and changing their ranges."""

import subprocess
import sys

import pytest

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.catalogue import BUILTIN_LAW_FILES, BUILTIN_LAWS, find_law


def test_there_are_13_laws_and_17_parameters():
    laws = [find_law(code) for code in BUILTIN_LAWS]
    assert [law.code for law in laws] == list(BUILTIN_LAWS)
    assert len(laws) == 13
    assert len({code for law in laws for code in law.codes}) == 17
    assert [law.code for law in laws if law.noisy_response] == ["AR", "RW", "SS"]


def test_each_law_has_a_separate_source_file():
    assert BUILTIN_LAW_FILES["TW"].match("laws/builtin/two_tones.py")
    assert len(set(BUILTIN_LAW_FILES.values())) == 16


def test_laws_and_parameters_have_short_reprs():
    law = find_law("SN")
    assert repr(law) == "DeterministicLaw(code='SN', name='sinusoid', parameters=['SN'])"
    assert repr(law.parameters[0]) == "Parameter('SN', 'frequency', 0.03125, 0.046875, is_frequency=True)"


def test_finding_laws_imports_nothing_heavy():
    script = (
        "import sys; from dynaprobe.laws.catalogue import *\n"
        "[find_law(code) for code in BUILTIN_LAWS]\n"
        "assert not {'xarray', 'scipy', 'pandas', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_range_overrides_only_its_parameter():
    frequency, radius = find_law("SS", {"SR": [0.5, 0.6], "WD": [9, 1]}).parameters
    assert (frequency.low, frequency.high, radius.low, radius.high) == (2 / 64, 3 / 64, 0.5, 0.6)
    assert find_law("SS").parameters[1].low == 0.9


def test_widening_extends_frequencies_upward():
    ranges = [(p.low, p.high) for p in find_law("FD").widened(3).parameters]
    assert ranges == [(1 / 64, 4 / 64), (2, 24), (0.15, 0.45)]
    with pytest.raises(DynaprobeError, match="WC"):
        find_law("FD").widened(10)


@pytest.mark.parametrize(
    ("law", "parameter", "bounds"),
    [
        ("SS", "SR", [0.9, 1.0]),
        ("SS", "SC", [0.1, 0.5]),
        ("SN", "SN", [0.0, 0.1]),
        ("AR", "AR", [0.5, 0.5]),
        ("AR", "AR", [0.9, 0.3]),
        ("RX", "RX", [0, 10]),
        ("DO", "DO", [-0.1, 0.1]),
        ("LT", "LT", [0, float("inf")]),
        ("LT", "LT", [float("nan"), 1]),
        ("LT", "LT", [1]),
        ("LT", "LT", ["low", "high"]),
    ],
)
def test_a_bad_range_is_rejected(law, parameter, bounds):
    with pytest.raises(DynaprobeError, match=f"range of {parameter}"):
        find_law(law, {parameter: bounds})


def test_a_misspelt_law_gets_a_suggestion():
    with pytest.raises(DynaprobeError, match='Did you mean "FD"'):
        find_law("fd")
