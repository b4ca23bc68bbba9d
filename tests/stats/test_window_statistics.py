import numpy as np
import pytest
from scipy import signal
from statsmodels.tsa.stattools import acf, ccf

from dynaprobe.stats import window_statistics as statistics
from dynaprobe.stats.moments import standardize_series

X, Y = np.random.default_rng(0).normal(size=(2, 41)).cumsum(axis=1)


def test_correlations_equal_statsmodels():
    np.testing.assert_allclose(statistics.compute_autocorrelation(X, 5), acf(X, nlags=5)[1:])
    lagged = statistics.compute_lagged_product(standardize_series(X), standardize_series(Y), 3)
    assert lagged == pytest.approx(ccf(Y, X, adjusted=True)[3])


@pytest.mark.parametrize("degree", [1, 2])
def test_the_leading_coefficient_equals_polyfit(degree):
    expected = np.polyfit(np.arange(41), X, degree)[0]
    assert statistics.compute_leading_coefficient(X, degree) == pytest.approx(expected)


def test_the_periodogram_is_proportional_to_scipys():
    np.testing.assert_allclose(statistics.compute_periodogram(X) * 2 / 41, signal.periodogram(X)[1][1:])


def test_the_peak_power_fraction_of_two_tones_and_of_a_constant():
    angle = 2 * np.pi * np.arange(64) / 64
    periodogram = statistics.compute_periodogram(
        np.array([2 * np.sin(3 * angle) + np.cos(8 * angle), 0 * angle])
    )
    assert statistics.compute_peak_power_fraction(periodogram) == pytest.approx([4 / 5, 0])


def test_segment_statistics_and_total_variation():
    x = np.array([[1.0, 4, 1, 0, 6]])
    assert statistics.compute_segment_means(x, 2).tolist() == [[2], [3]]
    assert statistics.compute_segment_variances(x, 2).tolist() == [[2], [9]]
    assert statistics.compute_total_variation(x).tolist() == [13]
