"""Fingerprints of source code, which change with its behavior but not with its comments or layout."""

import ast
import hashlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from dynaprobe.core.digests import compute_syntax_digest
from dynaprobe.core.errors import DynaprobeError

SOURCE_DIRECTORY = Path(__file__).parents[2]
PACKAGE_DIRECTORY = SOURCE_DIRECTORY / "dynaprobe"
# No number in a result depends on these modules: they hold errors, storage, and lists of what exists.
EXCLUDED_MODULES = {
    "dynaprobe.core.errors",
    "dynaprobe.core.progress",
    "dynaprobe.core.result_format",
    "dynaprobe.core.source_tracking",
    "dynaprobe.core.store",
    "dynaprobe.core.user_code",
    "dynaprobe.laws.catalogue",
    "dynaprobe.models.adapters",
    "dynaprobe.models.catalogue",
    "dynaprobe.models.checkpoints",
    "dynaprobe.models.devices",
    "dynaprobe.studies.registry",
}
# These files import alternatives, of which a job uses one. The rule fingerprints that one itself.
DISPATCHER_PATTERNS = ("dynaprobe/pipeline/job.py", "dynaprobe/studies/*/registration.py")

# A file's syntax digest and imported names, by a digest of its bytes and of the parser. Runs share it on disk.
_parse_cache: dict[str, tuple[str, list[str]]] = {}
_new_cache_keys: set[str] = set()
_fingerprinted_files: set[Path] = set()


def get_module_file(name: str) -> Path:
    """Return the source file of a dynaprobe module without importing it."""
    path = SOURCE_DIRECTORY.joinpath(*name.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def compute_code_fingerprint(*files: Path, packages: Iterable[str] = ()) -> str:
    """Return a digest of `files`, of the dynaprobe modules that they import, and of the versions of `packages`.

    Lazy imports and imports inside functions count. Imports under TYPE_CHECKING do not.
    """
    _fingerprinted_files.update(imported_files := collect_imported_files(files))
    digests = map(compute_file_digest, imported_files)
    return hashlib.sha256(
        "\n".join(sorted([*digests, *map(_describe_package, packages)])).encode()
    ).hexdigest()[:16]


def find_loader_file(loader: Callable[[], object]) -> Path:
    """Return the file of the lazily imported function that a registration's `lambda: function` returns."""
    (function_name,) = loader.__code__.co_names
    imported_names = _parse_file(Path(loader.__code__.co_filename))[1]
    qualified_name = next(name for name in imported_names if name.endswith(f".{function_name}"))
    return get_module_file(qualified_name.rpartition(".")[0])


def list_imported_modules(file: Path) -> list[str]:
    """Return the names of the dynaprobe modules that `file` imports directly."""
    return [name for name in _parse_file(file)[1] if _find_library_file(name)]


def compute_file_digest(file: Path) -> str:
    """Return the syntax digest of a Python file, as it was when this process first read it."""
    return _parse_file(file)[0]


def list_file_digests() -> dict[str, str]:
    """Return the syntax digest of each file that a fingerprint has covered so far, by its resolved path."""
    return {str(file.resolve()): compute_file_digest(file) for file in _fingerprinted_files}


def load_parse_cache(file: Path) -> None:
    with suppress(OSError, ValueError):
        _parse_cache.update(json.loads(file.read_text()))


def save_parse_cache(file: Path) -> None:
    if _new_cache_keys:
        with suppress(OSError):
            file.write_text(json.dumps(_parse_cache))


def collect_imported_files(files: Iterable[Path]) -> set[Path]:
    visited, stack = set(), list(files)
    while stack:
        if (file := stack.pop()) not in visited:
            visited.add(file)
            stack += _list_direct_imports(file)
    return visited


@cache
def _list_direct_imports(file: Path) -> list[Path]:
    if any(map(file.match, DISPATCHER_PATTERNS)):
        return []
    names = (name for name in _parse_file(file)[1] if name not in EXCLUDED_MODULES)
    return list(filter(None, map(_find_library_file, names)))


@cache
def _find_library_file(name: str) -> Path | None:
    """Return the file of a dynaprobe module, or None if `name` is any other module or an attribute."""
    parent = name.rpartition(".")[0]
    if not name.startswith("dynaprobe.") or not _is_package(parent):
        return None
    return file if (file := get_module_file(name)).is_file() else None


@cache
def _is_package(name: str) -> bool:
    return SOURCE_DIRECTORY.joinpath(*name.split(".")).is_dir()


@cache
def _describe_package(package: str) -> str:
    return f"{package} {version(package)}"


@cache
def _get_parser_id() -> bytes:
    parser_files = (Path(__file__), get_module_file(compute_syntax_digest.__module__))
    return hashlib.sha256(sys.version.encode() + b"".join(map(Path.read_bytes, parser_files))).digest()


@cache
def _parse_file(file: Path) -> tuple[str, list[str]]:
    """Return the syntax digest of a file, and the names that it imports."""
    try:
        source = file.read_bytes()
        if (key := hashlib.sha256(_get_parser_id() + source).hexdigest()) not in _parse_cache:
            tree = ast.parse(source, file)
            imported_names = list(_iterate_imported_names(tree))
            _parse_cache[key] = compute_syntax_digest(tree), imported_names
            _new_cache_keys.add(key)
    except (OSError, SyntaxError) as error:
        raise DynaprobeError(f"Cannot read the Python file {file}: {error}") from error
    return _parse_cache[key]


def _iterate_imported_names(node: ast.AST) -> Iterator[str]:
    """Yield the absolute names of the imported modules, and of their attributes, which may be submodules."""
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=str(module), names=aliases, level=0):
            yield from (module, *(f"{module}.{alias.name}" for alias in aliases))
        case ast.If(test=ast.Name(id="TYPE_CHECKING"), orelse=statements):
            for statement in statements:
                yield from _iterate_imported_names(statement)
        case _ if not isinstance(node, ast.expr):
            for child in ast.iter_child_nodes(node):
                yield from _iterate_imported_names(child)
