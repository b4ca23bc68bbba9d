"""A model or data set under the name that its user gave it."""

import hashlib
import re
from dataclasses import dataclass

# What every result of a model records about its weights.
PROVENANCE_ATTRIBUTES = ("checkpoint", "revision")


@dataclass(frozen=True)
class NamedSource:
    """A model or data set. `name` is its display name and may be any text; `source` specifies what to load."""

    name: str
    source: str

    @property
    def key(self) -> str:
        """The name in a form that is safe in paths."""
        if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", self.name):
            return self.name
        slug = re.sub(r"[^A-Za-z0-9]+", "-", self.name).strip("-")[:40] or "name"
        return f"{slug}-{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"
