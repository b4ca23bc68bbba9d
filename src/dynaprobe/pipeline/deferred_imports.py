"""Makes the imports inside some packages lazy, so that a process loads only the modules that it uses.

This changes how third-party code is imported, so only dynaprobe's own processes do it, and never a library call.
"""

import ast
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

# Eagerly, one model class of these also imports torch's compiler, scikit-learn, datasets and accelerate.
MODEL_PACKAGES = ("transformers", "chronos", "tsfm_public")
# What transformers imports when it loads its first model.
MODEL_LOADING_MODULES = (
    *("transformers.quantizers.auto", "transformers.loss.loss_utils", "transformers.conversion_mapping"),
    *("transformers.integrations.finegrained_fp8", "transformers.integrations.hub_kernels", "kernels"),
    "torch.distributed.tensor",
)
COMPILER_HINTS = ("allow_in_graph", "assume_constant_result", "disable")


class _AllModulesExcept:
    def __init__(self, eager_modules: Collection[str]) -> None:
        self._eager_modules = eager_modules

    def __contains__(self, name: object) -> bool:
        return name not in self._eager_modules


class _CompilerProxy:
    def __getattr__(self, name: str) -> object:
        return _leave_undecorated if name in COMPILER_HINTS else getattr(import_module("torch._dynamo"), name)


class _DeferringLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        eager_modules = _find_shadowing_imports(module.__name__, Path(self.path))
        vars(module)["__lazy_modules__"] = _AllModulesExcept(eager_modules)
        with _ignore_compiler_hints():
            super().exec_module(module)


class _DeferringFinder:
    def __init__(self, packages: Collection[str]) -> None:
        self._prefixes = tuple(f"{package}." for package in packages)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not f"{name}.".startswith(self._prefixes):
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _DeferringLoader(name, spec.loader.path)
        return spec


@cache
def defer_imports(*packages: str) -> None:
    """Treat each top-level import in the modules of `packages` that are not loaded yet as a `lazy import`."""
    sys.meta_path.insert(0, _DeferringFinder(packages))


def _find_shadowing_imports(package: str, file: Path) -> set[str]:
    """Return the modules from which a package imports a name that one of its submodules also has.

    After a lazy `from .check import check`, any import of the submodule `check` would replace the function.
    """
    if file.name != "__init__.py":
        return set()
    submodules = {path.stem for path in file.parent.iterdir()}
    return {
        resolve_name("." * node.level + node.module, package)
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module
        if not submodules.isdisjoint(alias.asname or alias.name for alias in node.names)
    }


@contextmanager
def _ignore_compiler_hints() -> Iterator[None]:
    """Replace the decorators in `COMPILER_HINTS`, each of which would import torch's compiler. No job uses it."""
    torch: Any = sys.modules.get("torch")
    if not torch or "_dynamo" in vars(torch):
        yield
        return
    originals = {name: getattr(torch.compiler, name) for name in COMPILER_HINTS}
    vars(torch.compiler).update(dict.fromkeys(COMPILER_HINTS, _leave_undecorated))
    torch._dynamo = proxy = _CompilerProxy()
    try:
        yield
    finally:
        vars(torch.compiler).update(originals)
        if vars(torch)["_dynamo"] is proxy:
            del torch._dynamo


def _leave_undecorated(function: object = None, *arguments: object, **options: object) -> object:
    return _leave_undecorated if function is None else function
