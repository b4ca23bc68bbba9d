"""The quadrature, on posteriors whose moments are known."""

import numpy as np
import pytest
from scipy.stats import truncnorm

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.law import Explanation
from dynaprobe.laws.posterior import integrate_posterior


def compute_moments(log_likelihood, count=1):
    """On [0, 1], with cos(40z) as the forecast."""

    def explain(series, z):
        return Explanation(log_likelihood(series, z)[None, None], np.cos(40 * z)[..., None])

    return [moment[0, 0].squeeze() for moment in integrate_posterior(explain, count, 0.0, 1.0)]


@pytest.mark.parametrize("width", [1e-6, 1e-4, 1e-2, 1.0])
def test_a_gaussian_peak_inside_on_or_beyond_the_edge(width):
    centers = np.array([0.3137, 0.5, 0.0, width, -3 * width, 1 + 20 * width])
    mean, deviation, _ = compute_moments(
        lambda i, z: -(((z - centers[i, None]) / width) ** 2) / 2, len(centers)
    )
    exact = truncnorm(-centers / width, (1 - centers) / width, centers, width)
    np.testing.assert_allclose((mean - exact.mean()) / exact.std(), 0, atol=2e-3)
    np.testing.assert_allclose(deviation[:-1], exact.std()[:-1], rtol=2e-3)


def test_the_forecast_is_averaged_over_the_posterior():
    *_, forecast = compute_moments(lambda _, z: -(((z - 0.5) / 0.03) ** 2) / 2)
    assert forecast == pytest.approx(np.cos(20) * np.exp(-((40 * 0.03) ** 2) / 2), abs=1e-5)


def test_two_sharp_peaks_are_weighed_by_their_mass():
    # Equal widths, at 0.2 and 0.7, and the second is three times as high.
    mean, _, _ = compute_moments(lambda _, z: -1e9 * ((z - 0.2) * (z - 0.7)) ** 2 + np.log(3) * z / 0.5)
    assert mean == pytest.approx(0.25 * 0.2 + 0.75 * 0.7, abs=1e-4)


def test_a_likelihood_with_jumps():
    mean, deviation, _ = compute_moments(lambda _, z: -50.0 * np.abs(np.floor(z * 100) - 37))
    assert mean == pytest.approx(0.375, abs=2e-5)
    assert deviation == pytest.approx(0.01 / np.sqrt(12), rel=0.01)


def test_a_likelihood_of_pure_noise_is_rejected():
    with pytest.raises(DynaprobeError, match="too rough"):
        compute_moments(lambda _, z: np.random.default_rng(0).standard_normal(z.shape))
