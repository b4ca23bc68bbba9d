import sys
from importlib import import_module

from dynaprobe.pipeline.deferred_imports import defer_imports


def test_imports_are_lazy_and_a_submodule_does_not_replace_its_function(tmp_path, monkeypatch):
    (package := tmp_path / "deferred_example").mkdir()
    (package / "__init__.py").write_text("from .check import check\nfrom .large import SIZE")
    (package / "check.py").write_text("def check(): return 1")
    (package / "large.py").write_text("SIZE = 2")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    defer_imports("deferred_example")
    module = import_module("deferred_example")
    import_module("deferred_example.check")
    assert "deferred_example.large" not in sys.modules
    assert (module.check(), module.SIZE) == (1, 2)
