import ast
import sys
import time
from types import ModuleType

import pytest

from dynaprobe.core.digests import compute_syntax_digest
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.pipeline import run_state
from dynaprobe.pipeline.code_changes import record_imports, reject_edited_code


@pytest.fixture
def stage_file(tmp_path, monkeypatch):
    """The file of a module that a run has planned with, and that this process is about to import."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(run_state.RUN_ID_VARIABLE, "")
    (file := tmp_path / "stage.py").write_text("FACTOR = 1")
    run_state.STATE_DIRECTORY.mkdir()
    run_state.register_new_run()
    run_state.write_snapshot({"code_digests": {str(file): compute_syntax_digest(ast.parse("FACTOR = 1"))}})
    module = ModuleType("dynaprobe.stage")
    module.__file__ = str(file)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return file


def test_a_job_that_imported_edited_code_fails(stage_file):
    stage_file.write_text("FACTOR = 2")
    with pytest.raises(DynaprobeError, match=r"stage\.py was edited after this run had started"):
        reject_edited_code()


def test_a_new_comment_is_accepted(stage_file):
    stage_file.write_text("FACTOR = 1  # A comment.")
    assert reject_edited_code() is None


def test_an_edit_after_the_import_is_accepted(stage_file):
    record_imports()
    # File times have a resolution of a few milliseconds.
    time.sleep(0.02)
    stage_file.write_text("FACTOR = 2")
    assert reject_edited_code() is None
