"""Array types and the seeded random streams that every stage draws from."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
MIN_BOOTSTRAP_BLOCKS = 5


def create_random_stream(seed: int, *labels: str | int) -> np.random.Generator:
    """Return a generator that depends only on `seed` and `labels`. Changing a label changes published numbers."""
    digest = hashlib.blake2b(repr((int(seed), *map(str, labels))).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))
