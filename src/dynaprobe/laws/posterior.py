"""Posterior expectations over one parameter with a uniform prior.

A posterior can be ten thousand times narrower than its prior, be multimodal, or be truncated by the range, but the
log-likelihood is smooth. So the likelihood is evaluated only at the Chebyshev nodes of a few panels, and the
quadrature uses the interpolating polynomial. A panel is dropped if its mass is negligible, and bisected if the
polynomial or the quadrature does not resolve it.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import chebyshev, legendre

from dynaprobe.core.arrays import Array
from dynaprobe.laws.law import Explanation, NoReference

DEGREE = 16
NODES = chebyshev.chebpts2(DEGREE + 1)
TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(NODES, DEGREE))
SCAN = np.linspace(-1, 1, 129)
TO_SCAN = chebyshev.chebvander(SCAN, DEGREE) @ TO_COEFFICIENTS
GAUSS_POINTS, GAUSS_WEIGHTS = legendre.leggauss(48)

NEGLIGIBLE_LOG_RATIO = 20.0
LOG_TOLERANCE = 1e-2
FORECAST_TOLERANCE = 1e-3
# A panel is dropped only if it stays negligible when raised by this many times its error.
ERROR_MARGIN = 20.0
ALIASING_THRESHOLD = 0.03
# A peak is resolved when no quadrature point holds more than this fraction of its mass.
MAX_POINT_WEIGHT = 0.35
# A likelihood with jumps never becomes smooth, so the number of bisections is limited.
MAX_BISECTIONS = 16
MAX_ALIASED_BISECTIONS = 8
MAX_SUBPANELS = 1024
# A series that needs this many subpanels is integrated alone first, so that a rough likelihood fails quickly.
TRIAL_SUBPANELS = 16
PANEL_BATCH_SIZE = 64

# Takes series indices (panel,) and candidate values (panel, candidate).
Explainer = Callable[[Array, Array], Explanation]


class Posterior(NamedTuple):
    """The mean and standard deviation, (noise factor, history, series), and the expected forecast, (..., horizon)."""

    mean: Array
    deviation: Array
    forecast: Array


class _Panels(NamedTuple):
    series: Array
    center: Array
    radius: Array

    def select(self, index: Array | slice) -> Self:
        return type(self)(*(column[index] for column in self))

    def bisect_panels(self) -> Self:
        centers = self.center[:, None] + self.radius[:, None] * np.array([-0.5, 0.5])
        return type(self)(self.series.repeat(2), centers.ravel(), self.radius.repeat(2) / 2)

    def map_points(self, points: Array) -> Array:
        return self.center[:, None] + self.radius[:, None] * points


class _IntegratedPanels(NamedTuple):
    series: Array
    floor: Array
    log_mass: Array
    moments: Array


def integrate_posterior(
    explain: Explainer, count: int, low: float, high: float, panels: int = 1
) -> Posterior:
    """Return the posteriors of `count` series under a prior that is uniform on [low, high].

    Args:
        explain: Maps series indices (panel,) and candidate values (panel, candidate) to their likelihoods.
        count: The number of series.
        low: The lower end of the prior.
        high: The upper end of the prior.
        panels: The number of equal panels that the range is first divided into.
    """
    radius = (high - low) / (2 * panels)
    centers = low + radius * (2 * np.arange(panels) + 1)
    pending = _Panels(
        np.arange(count).repeat(panels), np.tile(centers, count), np.full(count * panels, radius)
    )
    integrated_batches: list[_IntegratedPanels] = []
    needs_trial = count > 1
    for depth in range(MAX_BISECTIONS + 1):
        log_likelihood, forecast = _explain_panels(explain, pending)
        floor, ceiling = _bound_peaks(log_likelihood, ignore_aliasing=depth >= MAX_ALIASED_BISECTIONS)
        highest_floor = np.full((count, *floor.shape[:2]), -np.inf)
        for series, reached in [
            (pending.series, floor),
            *((integrated.series, integrated.floor) for integrated in integrated_batches),
        ]:
            np.maximum.at(highest_floor, series, reached.transpose(2, 0, 1))
        is_significant = ceiling > highest_floor[pending.series].transpose(1, 2, 0) - NEGLIGIBLE_LOG_RATIO

        active = np.flatnonzero(is_significant.any((0, 1)))
        pending = pending.select(active)
        log_likelihood, forecast, floor, is_significant = (
            x[:, :, active] for x in (log_likelihood, forecast, floor, is_significant)
        )
        log_mass, moments, resolved = _integrate_panels(pending, log_likelihood, forecast)
        log_mass[~is_significant] = -np.inf
        done = np.asarray((resolved | ~is_significant).all((0, 1)) | (depth == MAX_BISECTIONS))
        integrated_batches.append(
            _IntegratedPanels(pending.series[done], *(x[:, :, done] for x in (floor, log_mass, moments)))
        )
        if done.all():
            break
        pending = pending.select(~done).bisect_panels()
        panel_counts = np.bincount(pending.series)
        if panel_counts.max() > panels * MAX_SUBPANELS:
            raise NoReference(
                "The likelihood is too rough to integrate. Narrow the range, or make the signal a smooth "
                "function of the parameter that draws no random numbers."
            )
        if needs_trial and panel_counts.max() > panels * TRIAL_SUBPANELS:
            integrate_posterior(_select_series(explain, int(panel_counts.argmax())), 1, low, high, panels)
            needs_trial = False
    return _combine_panels(integrated_batches, count)


def _select_series(explain: Explainer, index: int) -> Explainer:
    return lambda series, candidates: explain(np.full_like(series, index), candidates)


def _explain_panels(explain: Explainer, panels: _Panels) -> Explanation:
    batches = (
        panels.select(slice(i, i + PANEL_BATCH_SIZE)) for i in range(0, len(panels.series), PANEL_BATCH_SIZE)
    )
    log_likelihoods, forecasts = [], []
    for batch in batches:
        log_likelihood, forecast = explain(batch.series, batch.map_points(NODES))
        log_likelihoods.append(log_likelihood)
        forecasts.append(np.array(forecast, ndmin=5))
    return Explanation(np.concatenate(log_likelihoods, axis=2), np.concatenate(forecasts, axis=2))


def _estimate_error(values: Array, terms: int = 2) -> Array:
    """Estimate the interpolation error of `values` at the nodes from the last `terms` Chebyshev coefficients."""
    return np.abs(values @ TO_COEFFICIENTS[-terms:].T).sum(-1)


def _scan_polynomial(log_likelihood: Array) -> tuple[Array, Array]:
    """Return the interpolating polynomial on a uniform grid, and a bound on its rise between two grid points."""
    scan = log_likelihood @ TO_SCAN.T
    return scan, np.abs(np.diff(scan, 2)).max(-1) / 4


def _bound_peaks(log_likelihood: Array, ignore_aliasing: bool) -> tuple[Array, Array]:
    """Return a lower and an upper bound on the maximum log-likelihood in each panel."""
    scan, slack = _scan_polynomial(log_likelihood)
    margin = ERROR_MARGIN * _estimate_error(log_likelihood)
    floor, ceiling = np.maximum(log_likelihood.max(-1), scan.max(-1) - margin), scan.max(-1) + slack + margin
    # Where the likelihood oscillates faster than the nodes, a peak of any height can lie between them.
    aliased = (
        _estimate_error(log_likelihood, terms=4)
        > ALIASING_THRESHOLD * np.ptp(log_likelihood, axis=-1) + LOG_TOLERANCE
    )
    return floor, ceiling if ignore_aliasing else np.where(aliased, np.inf, ceiling)


def _integrate_panels(panels: _Panels, log_likelihood: Array, forecast: Array) -> tuple[Array, Array, Array]:
    """Return each panel's log mass, its expectations of z, z² and the forecast, and whether these are accurate."""
    scan, slack = _scan_polynomial(log_likelihood)
    plausible = scan >= (scan.max(-1) - slack - NEGLIGIBLE_LOG_RATIO)[..., None]
    first = SCAN[np.maximum(plausible.argmax(-1) - 1, 0)]
    last = SCAN[::-1][np.maximum(plausible[..., ::-1].argmax(-1) - 1, 0)]
    half_window = (last - first) / 2
    points = first[..., None] + half_window[..., None] * (GAUSS_POINTS + 1)

    basis = chebyshev.chebvander(points, DEGREE)
    log_density = np.einsum("...pk,...k->...p", basis, log_likelihood @ TO_COEFFICIENTS.T)
    peak = log_density.max(-1)
    weights = GAUSS_WEIGHTS * np.exp(log_density - peak[..., None])
    total = weights.sum(-1)
    weights /= total[..., None]

    z = panels.map_points(points)
    node_weights = np.einsum("...pk,...p->...k", basis, weights) @ TO_COEFFICIENTS
    expected_forecast = (node_weights[..., None, :] @ forecast)[..., 0, :]
    moments = [np.vecdot(weights, z)[..., None], np.vecdot(weights, z**2)[..., None], expected_forecast]
    log_mass = peak + np.log(total * half_window * panels.radius)

    smooth = _estimate_error(log_likelihood) < LOG_TOLERANCE
    # Across a jump the polynomial overshoots, so the values at the nodes bound the mass.
    cap = np.where(smooth, np.inf, log_likelihood.max(-1) + np.log(2 * panels.radius))
    resolved = smooth & (weights.max(-1) < MAX_POINT_WEIGHT)
    resolved &= _estimate_error(forecast.swapaxes(-1, -2)).max(-1) < FORECAST_TOLERANCE
    return np.minimum(log_mass, cap), np.concatenate(moments, -1), resolved


def _combine_panels(integrated_batches: list[_IntegratedPanels], count: int) -> Posterior:
    """Average the panels of each series, weighted by their mass."""
    series_indices, _, log_masses, all_moments = zip(*integrated_batches, strict=True)
    series = np.concatenate(series_indices)
    order = series.argsort(kind="stable")
    log_mass, moments = (np.concatenate(arrays, axis=2)[:, :, order] for arrays in (log_masses, all_moments))
    starts = np.searchsorted(series[order], np.arange(count))
    mass = np.exp(log_mass - np.maximum.reduceat(log_mass, starts, axis=2)[..., series[order]])[..., None]
    expected = np.add.reduceat(mass * moments, starts, axis=2) / np.add.reduceat(mass, starts, axis=2)
    mean, mean_square = expected[..., 0], expected[..., 1]
    return Posterior(mean, np.sqrt(np.maximum(mean_square - mean**2, 0)), expected[..., 2:])
