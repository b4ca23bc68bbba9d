"""Measures the coverage of the injection study's intervals, against the score of the entire record.

Usage: block_coverage.py RECORD..., each a file or one of the simulated records white, red and walk.
"""

import sys
from collections import defaultdict

import numpy as np
import xarray as xr
from scipy import fft, signal

from dynaprobe.analysis.response.gains import center_over_horizon, compute_inner_product
from dynaprobe.series.components import build_unit_trend, draw_unit_sinusoids
from dynaprobe.series.io.reading import read_series
from dynaprobe.series.windows import WindowPool, classify_windows
from dynaprobe.stats.blocks import MIN_BOOTSTRAP_BLOCKS, Blocks
from dynaprobe.stats.intervals import draw_bootstrap_weights
from dynaprobe.stats.weighted import compute_correlation

CONTEXT, HORIZON, WINDOWS, EXPERIMENTS, STRENGTH = 512, 64, 256, 300, 0.5
WIDTH = CONTEXT + HORIZON
AR_COEFFICIENTS = {"white": 0.0, "red": 0.99, "walk": 1.0}
SCORES = ("trend gain", "sinusoid gain", "probe r")


def simulate_record(coefficient, stream):
    """Seven AR(1) channels that share half their variance, with a daily cycle. It holds 200 of ETTh1's test splits."""
    shocks = stream.standard_normal((200 * 5 * WIDTH, 8))
    values = signal.lfilter([1], [1, -coefficient], shocks[:, 1:] + shocks[:, :1], axis=0)
    time = np.arange(len(values))
    return xr.DataArray(values + 3 * np.sin(np.pi * time / 12)[:, None], {"time": time}, ("time", "channel"))


def estimate_slope(context):
    return context @ build_unit_trend(CONTEXT, 0) / CONTEXT


def forecast_spectral_peaks(context):
    """Continue the five strongest frequencies and a shrunken trend. Both choices depend on the background."""
    line, x = build_unit_trend(CONTEXT, HORIZON), center_over_horizon(context)
    rise = estimate_slope(x)[:, None]
    spectrum = fft.rfft((x - rise * line[:CONTEXT]).astype(np.float32), 2 * CONTEXT)
    size = np.abs(spectrum)
    peaks = size * ((size > np.roll(size, 1, -1)) & (size > np.roll(size, -1, -1)))
    tones = 2 * fft.irfft(spectrum * (peaks >= np.partition(peaks, -5)[:, -5:-4]))
    return tones[:, CONTEXT:WIDTH] + abs(rise) / x.std(axis=1, keepdims=True) * rise * line[CONTEXT:]


def compute_terms(past, stream):
    """By window: ⟨q, r⟩ and ‖r‖² for either component, then a slope that was added and its least-squares estimate."""
    past, trend, results = (
        center_over_horizon(past) / past.std(axis=1, keepdims=True),
        build_unit_trend(CONTEXT, HORIZON),
        [],
    )
    baseline, signs = forecast_spectral_peaks(past), stream.choice([-1, 1], (len(past), 1))
    for added in (
        STRENGTH * signs * trend,
        STRENGTH * draw_unit_sinusoids(len(past), CONTEXT, HORIZON, stream)[0],
    ):
        q, r = (
            center_over_horizon(forecast_spectral_peaks(past + added[:, :CONTEXT]) - baseline),
            center_over_horizon(added[:, CONTEXT:]),
        )
        results += [compute_inner_product(q, r), compute_inner_product(r, r)]
    true = STRENGTH * np.sqrt(3) * stream.uniform(-1, 1, len(past))
    return np.array([*results, true + estimate_slope(past), true])


def compute_scores(terms, weights):
    sums = terms[:4] @ weights.T
    return np.array([sums[0] / sums[1], sums[2] / sums[3], compute_correlation(terms[4], terms[5], weights)])


def sample_population(name):
    """The starts and terms of many windows, from all over a record."""
    stream = np.random.default_rng(0)
    record = simulate_record(AR_COEFFICIENTS[name], stream) if name in AR_COEFFICIENTS else read_series(name)
    pool = WindowPool.from_rows(
        classify_windows(record, CONTEXT, HORIZON), WIDTH, np.arange(record.sizes["time"])
    )
    windows = pool.draw(max(10_000, pool.row_count // 8), stream)
    batches = np.array_split(windows.extract_values(record, CONTEXT), len(windows.start) // 256)
    return windows.start, np.hstack([compute_terms(batch, stream) for batch in batches])


def iterate_experiments(start, blocks):
    """The windows of one stretch after another, and their block labels. Gaps may leave one no interval."""
    stream = np.random.default_rng(1)
    for first in np.linspace(0, start.max() - (blocks - 1) * WIDTH, EXPERIMENTS).astype(int):
        inside = np.flatnonzero((start >= first) & (start <= first + (blocks - 1) * WIDTH))
        selected = stream.permutation(inside)[:WINDOWS]
        labels = (start[selected] - first + WIDTH // 2) // WIDTH
        if Blocks(labels).count >= MIN_BOOTSTRAP_BLOCKS:
            yield selected, labels


def measure_coverage(start, terms, blocks):
    expected, results = compute_scores(terms, np.ones((1, len(start))))[:, 0], defaultdict(list)
    for seed, (selected, labels) in enumerate(iterate_experiments(start, blocks)):
        draws = compute_scores(terms[:, selected], draw_bootstrap_weights(labels, draws=300, seed=seed))
        kinds = {"as if disjoint": Blocks(labels), "default": Blocks(labels, start[selected], WIDTH)}
        for kind, candidate in kinds.items():
            interval = candidate.summarize_draws("x", xr.DataArray(draws, dims=("score", "draw")), "")
            results[kind].append((interval.x_low.values <= expected) & (expected <= interval.x_high.values))
    return {kind: np.mean(hits, axis=0).round(2).tolist() for kind, hits in results.items()}


if __name__ == "__main__":
    print("coverage of", SCORES)
    for name in sys.argv[1:]:
        windows = sample_population(name)
        for blocks in (5, 15):
            print(name, f"{blocks} blocks", measure_coverage(*windows, blocks))
