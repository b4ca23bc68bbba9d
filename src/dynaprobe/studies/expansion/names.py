"""The names of the heads. The figures and the report import this module, so it has no project imports."""

from typing import Literal, get_args

Residual = Literal["full", "pca", "whitened", "supervised", "random"]
RESIDUALS: tuple[str, ...] = get_args(Residual)
PLAIN, EXPANDED = "[f]", "[f;c;r]"
WHITENED, RANDOM, DUPLICATED = "whitened [f;c]", "random expansion", "duplicated"
MLP, BLOCKWISE = "MLP [f;c]", "blockwise [f;c]"
CONTROLS = ("[f;c]", WHITENED, RANDOM, DUPLICATED, MLP, BLOCKWISE)
# What the feedback step adds to the concepts. The last two are controls.
ADDED_CONCEPTS = ("none", "accepted direction", "random direction", "true concept")


def list_head_names(residual: str) -> list[str]:
    """Return all head names. [f;r] and [f;c;r] use the transform `residual`; other transforms are a suffix."""
    other_residuals = [name for name in RESIDUALS if name != residual]
    return [PLAIN, "[c]", "[f;r]", EXPANDED, *(f"{EXPANDED} {name}" for name in other_residuals), *CONTROLS]
