"""What the identity of a model, a law or a script depends on."""

from dataclasses import replace

import pytest

from dynaprobe.models.catalogue import MODELS
from dynaprobe.pipeline.config import Settings
from dynaprobe.pipeline.fingerprints import collect_imported_files, find_loader_file, get_module_file
from dynaprobe.pipeline.identities import compute_law_spec, compute_model_spec
from dynaprobe.tables import TABLES

LAW = """
import os
import dynaprobe

step = 500
def read_level():
    return float(open(f"epoch=9-step={step}.txt").read()) + float(os.environ.get("LEVEL", 0))

law = dynaprobe.DeterministicLaw(
    code="QT",
    name="quadratic trend",
    parameters=[dynaprobe.Parameter("QT", "curvature", -1, 1)],
    signal=lambda t, draws, context: draws["QT"] * (t / context - read_level()) ** 2,
)
"""
SCRIPT = """
from typing import TYPE_CHECKING

import dynaprobe.studies.registry
lazy from dynaprobe.core import names

if TYPE_CHECKING:
    import dynaprobe.core.machine

def get_options():
    from dynaprobe.core.options import to_keyword_arguments
"""


def test_a_users_law_is_identified_by_what_it_reads_and_computes(working_directory, monkeypatch):
    def compute_digest():
        return compute_law_spec("./laws.py:law", Settings())["digest"]

    (working_directory / "laws.py").write_text(LAW)
    (level_file := working_directory / "epoch=9-step=500.txt").write_text("1")
    digests = [compute_digest(), compute_digest()]
    level_file.write_text("2")
    digests.append(compute_digest())
    monkeypatch.setenv("LEVEL", "1")
    digests.append(compute_digest())
    assert digests[0] == digests[1] and len(set(digests)) == 3


def test_a_listed_models_revision_is_part_of_its_identity(monkeypatch):
    original = compute_model_spec("ttm-r2", 512, 64)
    monkeypatch.setitem(MODELS, "ttm-r2", replace(MODELS["ttm-r2"], revision="a" * 40))
    assert compute_model_spec("ttm-r2", 512, 64)["digest"] != original["digest"]


def test_a_fingerprint_follows_lazy_imports_but_neither_type_imports_nor_the_registry(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    modules = ("dynaprobe.core", "dynaprobe.core.names", "dynaprobe.core.options")
    assert collect_imported_files([script]) == {script, *map(get_module_file, modules)}


@pytest.mark.parametrize("name", ["figure6", "figure7"])
def test_a_tables_module_is_found_without_importing_it(name):
    loader = TABLES[name].load_builder
    assert find_loader_file(loader) == get_module_file(loader().__module__)
