"""Digests of file contents and of Python source code."""

import ast
import hashlib
from collections.abc import Iterable
from pathlib import Path

from dynaprobe.core.errors import DynaprobeError


def compute_content_digest(files: Iterable[Path]) -> str:
    """Return a digest of the files' bytes, which does not change when they are copied or touched."""
    digest = hashlib.sha256()
    for file in files:
        try:
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        except OSError as error:
            raise DynaprobeError(f"Cannot read {file}: {error.strerror}. Check its permissions.") from error
    return f"sha256:{digest.hexdigest()}"


def compute_syntax_digest(tree: ast.Module) -> str:
    """Return a digest of parsed code that ignores comments and layout. Docstrings are removed from `tree`."""
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_docstring(statement)]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest()


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
