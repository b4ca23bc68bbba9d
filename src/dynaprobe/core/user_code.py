"""Load the models and laws that users define in their Python files, named as `file.py:object`."""

import ast
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import psutil

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error

MODULE_PREFIX = "dynaprobe_user_"
LIBRARY_DIRECTORIES = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1])

_is_importing = ContextVar("is_importing", default=False)
_imported_packages: set[str] = set()
_appended_directories: set[str] = set()


def split_user_source(source: str) -> tuple[str, str]:
    """Return the path and the expression of `file.py:object` or `file.py:function(arguments)`."""
    if call := re.fullmatch(r"(.+?\.py):(\w+\(.*)", source, re.DOTALL):
        return call[1], call[2]
    path, _, name = source.rpartition(":")
    return path, name


def parse_user_file(source: str) -> Path | None:
    """Return the file that `source` names, or None if `source` does not have the form `file.py:object`."""
    path, _ = split_user_source(source)
    return Path(path).expanduser() if path.endswith(".py") else None


def load_user_object(source: str) -> Any:
    """Run the file in `source`, which has the form `file.py:object`, and return that object.

    For `file.py:function(arguments)`, return the result of that call. Each argument must be a Python literal.
    """
    expression = split_user_source(source)[1]
    name = expression.partition("(")[0]
    call = None if name == expression else _parse_arguments(expression)
    with import_current_user_code(source) as path:
        loader = _UncachedLoader(MODULE_PREFIX + path.stem, str(path.resolve()))
        spec = importlib.util.spec_from_file_location(loader.name, loader.path, loader=loader)  # type: ignore[arg-type]
        assert spec
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(module)
        except Exception as error:
            raise DynaprobeError(f"{path} failed to run: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        public_names = (key for key in vars(module) if not key.startswith("_"))
        raise build_unknown_name_error(f"object in {path}", name, public_names)
    if call is None:
        return getattr(module, name)
    try:
        with import_current_user_code(source):
            return getattr(module, name)(*call[0], **call[1])
    except Exception as error:
        raise DynaprobeError(f"{source} failed: {type(error).__name__}: {error}") from error


def _parse_arguments(expression: str) -> tuple[list[Any], dict[str, Any]]:
    """Return the positional and the keyword arguments of the call `expression`."""
    with suppress(SyntaxError, TypeError, ValueError):
        match ast.parse(expression, mode="eval").body:
            case ast.Call(ast.Name(), arguments, keywords) if all(keyword.arg for keyword in keywords):
                named_values = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
                return list(map(ast.literal_eval, arguments)), named_values
    raise DynaprobeError(
        f'"{expression}" is not a call with literal arguments. Write it as build(step=100, size="small"), '
        "and quote the entire source in YAML."
    )


@contextmanager
def import_current_user_code(source: str) -> Iterator[Path]:
    """Within this context, imports run the user's modules as they are on disk now. Yield the file in `source`.

    A module is imported again if an earlier load imported it, or if it has changed since this process started.
    Installed libraries are never imported twice. Nested uses have no further effect.
    """
    path = parse_user_file(source)
    if path is None or not path.is_file():
        raise DynaprobeError(f'"{source}" names no Python file. Write it as path/to/file.py:object.')
    if _is_importing.get():
        yield path
        return
    directory = path.resolve().parent
    _append_import_directory(str(directory))
    removed_modules = _remove_stale_modules()
    loaded_names, token = set(sys.modules), _is_importing.set(True)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _UncachedFinder)
    try:
        yield path
    finally:
        sys.meta_path.remove(_UncachedFinder)
        _is_importing.reset(token)
        new_packages = {name for name in sys.modules if name not in loaded_names and "." not in name}
        for name, module in removed_modules.items():
            # The caller may rely on its other modules, but a forecast function may yet import one of this directory.
            is_adjacent = any(file.is_relative_to(directory) for file in _list_module_files([module]))
            if name.partition(".")[0] not in new_packages and not is_adjacent:
                sys.modules[name] = module
        _imported_packages.update(new_packages)


def is_library_file(path: Path) -> bool:
    """Return whether an absolute `path` belongs to Python, to dynaprobe or to an installed package."""
    return _is_library_directory(path.parent)


@cache
def _is_library_directory(directory: Path) -> bool:
    directory = directory.resolve()
    if directory in LIBRARY_DIRECTORIES or directory.name in ("site-packages", "dist-packages"):
        return True
    # The target of `pip install --target`, unless it is also the user's project.
    is_project = directory == Path.cwd() or str(directory) in _appended_directories
    if not is_project and next(directory.glob("*.dist-info"), None):
        return directory in (Path(entry).resolve() for entry in sys.path)
    return directory != directory.parent and _is_library_directory(directory.parent)


class _UncachedLoader(SourceFileLoader):
    """Ignores cached bytecode, which counts as current after an edit of equal size within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _UncachedFinder(PathFinder):
    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = super().find_spec(fullname, path, target)
        if spec and type(spec.loader) is SourceFileLoader and not is_library_file(Path(spec.loader.path)):
            spec.loader = _UncachedLoader(fullname, spec.loader.path)
        return spec


def _append_import_directory(directory: str) -> None:
    """Search `directory` after the libraries, and before the directories of user files that were loaded earlier."""
    if directory not in sys.path:
        _appended_directories.add(directory)
        sys.path.append(directory)
    sys.path.sort(
        key=lambda entry: (entry in _appended_directories, entry in _appended_directories - {directory})
    )
    importlib.invalidate_caches()


def get_namespace(module: object) -> dict[str, Any]:
    """Return the globals of an entry of `sys.modules`, without triggering the imports of a lazy module."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def _list_module_files(modules: Sequence[object]) -> list[Path]:
    names = (get_namespace(module).get("__file__") for module in modules)
    return [Path(name) for name in names if isinstance(name, str) and Path(name).is_absolute()]


def _remove_stale_modules() -> dict[str, ModuleType]:
    """Remove the user's packages that may be out of date from `sys.modules`, and return their modules."""
    modules = dict(sys.modules)
    names_by_package: dict[str, list[str]] = {}
    for name in modules:
        names_by_package.setdefault(name.partition(".")[0], []).append(name)
    start_time = psutil.Process().create_time()
    removed_modules: dict[str, ModuleType] = {}
    for package, names in names_by_package.items():
        is_installed = any(map(is_library_file, _list_module_files([modules.get(package)])))
        if is_installed or package in ("__main__", "__mp_main__"):
            continue
        files = _list_module_files([modules[name] for name in names])
        # A compiled extension cannot be imported twice.
        if not files or any(file.suffix != ".py" or is_library_file(file) for file in files):
            continue
        is_modified = any(not file.exists() or file.stat().st_mtime > start_time for file in files)
        if is_modified or package in _imported_packages:
            removed_modules |= {name: sys.modules.pop(name) for name in names}
    return removed_modules
