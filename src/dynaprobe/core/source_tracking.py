"""Record which of the user's files some code really reads, including the modules that it imports."""

import ast
import hashlib
import importlib.util
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from dynaprobe.core.digests import compute_content_digest, compute_syntax_digest
from dynaprobe.core.user_code import get_namespace, is_library_file

SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc")

_active_trackers: list["SourceTracker"] = []


@dataclass(eq=False)
class SourceTracker:
    """The paths that were opened for reading and for writing, other than by a library while it was imported."""

    read_paths: set[Path] = field(default_factory=set)
    written_paths: set[Path] = field(default_factory=set)
    ignored_threads: frozenset[threading.Thread] = frozenset()

    @property
    def files(self) -> list[Path]:
        """The user's files that were read and not written, as sorted absolute paths."""
        paths = {_get_source_path(path).resolve() for path in self.read_paths - self.written_paths}
        return sorted(path for path in paths if path.is_file() and not _is_ignored(path))

    def compute_digest(self) -> str:
        """Return a digest of `files` that ignores their directories, and the comments and layout of Python files."""
        entries = sorted(f"{file.name} {_compute_content_digest(file)}" for file in self.files)
        return hashlib.sha256("\n".join(entries).encode()).hexdigest()


@contextmanager
def track_sources() -> Iterator[SourceTracker]:
    """Record the files that Python code opens within this context. Files that only compiled code opens are missed.

    Those can be listed, like directories, in a module-level `FILES` of any user module that runs in the context.
    Relative paths there are looked up in the working directory and in the module's directory.
    Other threads that were already running, such as a job's supervisor, are ignored.
    """
    _install_audit_hook()
    tracker = SourceTracker(ignored_threads=frozenset(threading.enumerate()) - {threading.current_thread()})
    _active_trackers.append(tracker)
    try:
        yield tracker
    finally:
        _active_trackers.remove(tracker)
    tracker.read_paths.update(_list_declared_files({str(file) for file in tracker.files}))


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_record_open_event)


def _record_open_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _active_trackers or isinstance(arguments[0], int):
        return
    path, is_written = Path(os.fsdecode(arguments[0])).absolute(), arguments[2] & (os.O_WRONLY | os.O_CREAT)
    if not (_is_importing_library(sys._getframe()) or _is_formatting_source(sys._getframe())):
        for tracker in _active_trackers:
            if threading.current_thread() not in tracker.ignored_threads:
                (tracker.written_paths if is_written else tracker.read_paths).add(path)


def _is_importing_library(frame: FrameType | None) -> bool:
    """What a library reads on import is left out, since it depends on what the process had imported before."""
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is None or not frame.f_back or "importlib" not in frame.f_back.f_code.co_filename:
        return False
    return is_library_file(Path(frame.f_code.co_filename).absolute())


def _is_formatting_source(frame: FrameType) -> bool:
    """A warning or a stack trace reads the source of the callers, which differ between processes."""
    return any(caller.f_globals.get("__name__") == "linecache" for caller, _ in traceback.walk_stack(frame))


def _get_source_path(path: Path) -> Path:
    with suppress(ValueError):
        return Path(importlib.util.source_from_cache(path))
    return path


def _is_ignored(path: Path) -> bool:
    """Libraries, system files and download caches are not the user's sources."""
    cache_directories = (
        "~/.cache",
        *filter(None, map(os.environ.get, ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE"))),
    )
    directories = [Path(name).expanduser().resolve() for name in (*SYSTEM_DIRECTORIES, *cache_directories)]
    return is_library_file(path) or any(
        path.is_relative_to(directory) and not Path.cwd().is_relative_to(directory)
        for directory in directories
    )


def _list_declared_files(source_files: set[str]) -> Iterator[Path]:
    for module in list(sys.modules.values()):
        namespace = get_namespace(module)
        if "FILES" not in namespace or os.path.realpath(namespace.get("__file__") or "") not in source_files:
            continue
        declared = namespace["FILES"]
        for name in declared if isinstance(declared, list | tuple | set) else [declared]:
            if isinstance(name, str | os.PathLike):
                for directory in Path.cwd(), Path(namespace["__file__"]).parent:
                    path = directory / Path(name).expanduser()
                    yield from (path, *path.rglob("*"))


def _compute_content_digest(file: Path) -> str:
    if file.suffix == ".py":
        with suppress(SyntaxError, ValueError):
            return compute_syntax_digest(ast.parse(file.read_bytes()))
    return compute_content_digest([file])
