import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d
from scipy.signal import detrend

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.moments import standardize_series
from dynaprobe.stats.overlaps import WindowPositions

rng = np.random.default_rng(0)
NOISE, STEPS = rng.normal(size=4000), np.arange(32)
SEPARATE = rng.normal(size=(1000, 32))
ORDER = rng.permutation(400)


@pytest.mark.parametrize(
    ("record", "stride", "preprocess"),
    [
        (NOISE, 1, np.asarray),
        (NOISE, 9, np.asarray),
        (NOISE.cumsum().round(), 4, np.asarray),
        (NOISE > 0, 1, np.asarray),
        (np.where(np.arange(4000) % 24 < 12, 0, NOISE), 1, np.asarray),
        (np.where(NOISE > 1, np.nan, NOISE), 3, np.asarray),
        (NOISE.cumsum(), 2, lambda x: standardize_series(x).astype(np.float32)),
        (NOISE, 2, lambda x: np.stack([x, -x], axis=1)),
    ],
)
def test_the_starts_of_shuffled_windows_are_recovered(record, stride, preprocess):
    positions = WindowPositions.detect(preprocess(record[stride * ORDER[:, None] + STEPS]).astype(float))
    np.testing.assert_array_equal(positions.starts, stride * ORDER)
    np.testing.assert_array_equal(ORDER[positions.order], np.arange(400))


@pytest.mark.parametrize(
    "windows",
    [
        SEPARATE,
        SEPARATE > 0,
        SEPARATE > 2,
        (SEPARATE.cumsum(axis=1) / 5).round(),
        SEPARATE * (np.abs(STEPS - 16) < rng.integers(1, 16, (1000, 1))),
        SEPARATE[:, :1].round() + 0 * STEPS,
        SEPARATE[:, :1] * STEPS,
        np.sin(SEPARATE[:, :1] * STEPS + SEPARATE[:, 1:2]),
        SEPARATE[:5],
        detrend(SEPARATE.cumsum(axis=1)),
        detrend(SEPARATE > 0),
        NOISE[:32] + SEPARATE[:, :1] * STEPS,
        NOISE[:32] + 0.01 * SEPARATE,
        NOISE[(STEPS + np.arange(1000)[:, None]) % 12] + 0.01 * SEPARATE,
        NOISE[(STEPS + np.arange(1000)[:, None]) % 24] + 0.01 * SEPARATE,
        (np.arange(1000)[:, None] % 30 < STEPS) + 0.001 * SEPARATE,
    ],
)
def test_independent_windows_do_not_overlap(windows):
    positions = WindowPositions.detect(windows.astype(float))
    assert not positions.overlap and (positions.order == np.arange(len(windows))).all()


def test_copies_and_a_few_overlaps_are_found_among_separate_windows():
    positions = WindowPositions.detect(
        np.vstack([SEPARATE, SEPARATE[7], np.r_[SEPARATE[9, 20:], NOISE[:20]]])
    )
    assert positions.starts[[1000, 1001]].tolist() == [positions.starts[7], positions.starts[9] + 20]
    assert len(positions.select_disjoint_rows(np.arange(1000), np.array([1000, 1001]))) == 998


def test_interleaved_records_keep_their_order_and_have_separate_blocks():
    starts = np.arange(100)[:, None] + [0, 2000]
    positions = WindowPositions.detect(NOISE[starts.reshape(-1, 1) + STEPS])
    np.testing.assert_array_equal(positions.order, np.arange(200))
    assert np.bincount(positions.assign_blocks(np.arange(200))).tolist() == [34, 33, 33] * 2


def test_a_record_that_repeats_itself_is_one_record():
    positions = WindowPositions.detect(np.tile(NOISE[:50], 10)[np.arange(400)[:, None] + STEPS])
    assert sorted(set(positions.starts)) == list(range(50))


def remove_cubic(x):
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, x.shape[1]), 3)
    return x - (basis @ np.linalg.lstsq(basis, x.T)[0]).T


@pytest.mark.parametrize(
    "record", [NOISE, NOISE.cumsum(), (2 * NOISE).round()], ids=["white", "walk", "integers"]
)
@pytest.mark.parametrize(
    "normalize",
    [
        detrend,
        lambda x: standardize_series(detrend(x)).astype(np.float32),
        lambda x: detrend(x).round(3),
        lambda x: np.stack([detrend(x), standardize_series(-x), 0 * x], axis=1),
        remove_cubic,
        lambda x: np.arcsinh(standardize_series(x)),
        lambda x: x - uniform_filter1d(x, 13, axis=1),
    ],
    ids=["linear", "float32", "rounded", "signals", "cubic", "arcsinh", "moving average"],
)
def test_the_starts_of_separately_normalized_windows_are_recovered(record, normalize):
    starts = 5 * ORDER[ORDER < 150]
    windows = normalize(record[starts[:, None] + np.arange(128)]).astype(float)
    np.testing.assert_array_equal(WindowPositions.detect(windows).starts, starts)


def test_one_detrended_overlap_is_found_among_independent_windows():
    overlapping = 3 * np.r_[SEPARATE[9, 4:], NOISE[:4]]
    positions = WindowPositions.detect(detrend(np.vstack([SEPARATE, overlapping])))
    assert positions.starts[1000] == positions.starts[9] + 4
    assert len(positions.select_disjoint_rows(np.arange(1000), np.array([1000]))) == 999


def test_given_starts_overlap_only_within_a_group():
    positions = WindowPositions.detect(SEPARATE[:4], start=[100, 131, 132, 100], group=list("aaab"))
    assert positions.select_disjoint_rows(np.arange(1, 4), np.array([0])).tolist() == [2, 3]
    assert WindowPositions.detect(SEPARATE[:3], start=[7, -3, 9.0]).starts.tolist() == [10, 0, 12]


def test_groups_without_starts_are_merged_if_their_windows_overlap():
    windows = np.vstack([SEPARATE[:5], np.r_[SEPARATE[0, 8:], NOISE[:8]]])
    positions = WindowPositions.detect(windows, group=list("aabbcc"))
    assert positions.assign_blocks(np.arange(6)).tolist() == [0, 0, 1, 1, 0, 0]


@pytest.mark.parametrize(
    "keywords",
    [
        {"start": [0, 1]},
        {"start": [0, 1, 2.5]},
        {"start": [0, 1, np.nan]},
        {"start": np.arange(3).astype("datetime64[D]")},
        {"group": "abc"},
        {"group": ["a", None, "b"]},
    ],
)
def test_invalid_starts_and_groups_are_rejected(keywords):
    with pytest.raises(
        DynaprobeError, match=f"{next(iter(keywords))} must hold one .* each of the 3 windows"
    ):
        WindowPositions.detect(SEPARATE[:3], **keywords)
