import numpy as np
import pytest

import dynaprobe
from dynaprobe.models.extraction import extract_temporary_features
from dynaprobe.stats.moments import standardize_series
from dynaprobe.studies.expansion.synthetic import build_synthetic_dataset


@pytest.fixture(scope="session")
def bolt():
    return dynaprobe.load_model("chronos-bolt-tiny", "cpu")


@pytest.fixture(scope="session")
def machine(bolt):
    """The synthetic dataset at a seed other than the published one, and a real encoder's features."""
    dataset = build_synthetic_dataset(seed=7, window=32, windows=600)
    with extract_temporary_features(bolt, dataset, 16, ["encoder.1"]) as features:
        return dataset, features["encoder.1"].values


@pytest.fixture(scope="session")
def narrow_features():
    """Builds two layers of 12 random rectified features, for tests that do not depend on the encoder."""

    def build_features(dataset):
        z, rng = standardize_series(dataset["context"].values), np.random.default_rng(0)
        return {name: np.abs(z @ rng.normal(size=(z.shape[1], 12))).astype(np.float32) for name in "ab"}

    return build_features


@pytest.fixture(scope="session")
def head_options():
    return {"residual": "pca", "rank": 8, "residual_penalty": 0.01}
