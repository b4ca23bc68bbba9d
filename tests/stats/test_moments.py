import numpy as np
import pytest
from scipy import stats

from dynaprobe.analysis.probing.raw_features import raw_features
from dynaprobe.stats.moments import compute_kurtosis, compute_skewness, standardize_series


def test_the_moments_are_scipys():
    x = np.random.default_rng(0).exponential(size=(2, 3, 200)) + 50
    z = standardize_series(x)
    np.testing.assert_allclose(z, stats.zscore(x, axis=-1), atol=1e-10)
    np.testing.assert_allclose(compute_skewness(z), stats.skew(x, axis=-1))
    np.testing.assert_allclose(compute_kurtosis(z), stats.kurtosis(x, axis=-1, fisher=False))


@pytest.mark.parametrize("level", [0.1, 20.3])
def test_a_constant_series_is_zero_though_its_mean_is_rounded(level):
    x = np.full((1, 500), level)
    assert not standardize_series(x).any()
    np.testing.assert_array_equal(raw_features(x), raw_features(0 * x))
