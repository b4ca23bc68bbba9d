import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter

from dynaprobe import DynaprobeError, read_series
from dynaprobe.series.splits import assign_splits
from dynaprobe.studies.concepts.anchors import fit_blend_weights, has_unstable_level, select_anchor
from dynaprobe.studies.concepts.baselines import fit_baselines
from dynaprobe.studies.concepts.case_windows import load_case_windows
from dynaprobe.studies.concepts.metrics import compute_mae, compute_window_errors
from dynaprobe.studies.concepts.summaries import STATISTICS, ScopeSummaries
from dynaprobe.studies.concepts.user_tables import UserTable
from dynaprobe.studies.concepts.windows import ConceptTask, compute_calendar, split_windows


def build_split_windows(table, split, stride=1):
    series = assign_splits(read_series(table))
    return split_windows(
        series, ConceptTask.from_series(series, table.columns[0], None, 16, 8), split, stride
    )


def test_gaps_are_filled_from_the_past_and_within_the_split(shop):
    table = shop.copy()
    table.iloc[[630, 631, 640, 646], :] = np.nan
    first = build_split_windows(table, "validation")[:1]
    assert first.times[0, 0] == table.index[630]
    np.testing.assert_array_equal(first.past[0, :2], [table[:630].median()] * 2)
    np.testing.assert_array_equal(first.past[0, 10], table.iloc[639])
    np.testing.assert_array_equal(first.future_covariates[0, 0], table.iloc[645, 1:])
    assert np.isnan(first.target[0]).tolist() == [True] + [False] * 7
    errors = compute_window_errors({"off by 2": np.nan_to_num(first.target, nan=1e9) + 2}, first)
    assert (errors["observed"].item(), errors["absolute"].item()) == (7, pytest.approx(14))


def test_no_window_spans_a_gap_in_time(shop):
    windows = build_split_windows(shop.drop(shop.index[100:105]), "train")
    assert (np.diff(windows.times) == np.timedelta64(1, "h")).all()
    assert len(windows) == 626 - 2 * 23


def test_the_calendar_is_that_of_pandas():
    times = pd.date_range("1969-11-20", periods=400, freq="53h")
    actual = compute_calendar(times.values)
    for name, expected in {"hour": times.hour, "weekday": times.day_of_week, "month": times.month}.items():
        np.testing.assert_array_equal(actual[name], expected)
    assert set(times.month[actual["season"] == 0]) == {12, 1, 2}


def test_statistics_match_scipy_and_known_shapes():
    x, y = np.random.default_rng(0).gamma(2, size=(2, 48))
    t = np.arange(48.0)
    tone = np.sin(2 * np.pi * t / 12)
    cases = [
        ("skew", [x], stats.skew(x)),
        ("kurtosis", [x], stats.kurtosis(x)),
        ("slope", [x], stats.linregress(t, x).slope),
        ("curvature", [x], 2 * np.polyfit(t, x, 2)[0]),
        ("corr", [x, y], stats.pearsonr(x, y).statistic),
        ("shift", [t], 24),
        ("recent", [t], 44.5),
        ("variation", [np.array([0.0, 3, 1])], 5),
        ("monotonicity", [-(t**2)], -1),
        ("peak_position", [np.array([0.0, 3, 1])], 0.5),
        ("period", [tone], 12),
        ("periodicity", [tone], 1),
    ]
    for name, arguments, expected in cases:
        assert STATISTICS[name].compute(*(argument[None] for argument in arguments)) == pytest.approx(
            expected
        ), name


@pytest.mark.parametrize("steps", [1, 2, 7])
def test_a_flat_span_has_no_shape(steps):
    for name in ("std", "skew", "kurtosis", "slope", "shift", "monotonicity", "curvature"):
        assert STATISTICS[name].compute(np.full((1, steps), 0.1)) == 0, name


@pytest.mark.parametrize("count", [1, 2, 4, 8])
def test_sub_windows_partition_the_horizon(shop, shop_windows, count):
    summaries = ScopeSummaries(shop_windows[0], "subwindow", count)
    horizon = shop.iloc[3 * 5 + 16 :][:8]
    np.testing.assert_allclose(
        summaries("mean", "price")[3], horizon["price"].values.reshape(count, -1).mean(1)
    )
    np.testing.assert_array_equal(summaries("hour")[3], horizon.index.hour[:: 8 // count])


def test_only_a_drifting_target_is_anchored(shop):
    walk = shop.assign(sales=np.random.default_rng(0).normal(size=len(shop)).cumsum())
    assert [select_anchor(build_split_windows(table, "train")) for table in (shop, walk)] == ["none", "last"]


def test_a_persistent_but_stationary_target_has_a_stable_level(shop):
    noise = np.random.default_rng(0).normal(size=len(shop))
    tables = [shop.assign(sales=lfilter([1], [1, -coefficient], noise + 0.1)) for coefficient in (0.9, 1)]
    assert [has_unstable_level(build_split_windows(table, "train")) for table in tables] == [False, True]


def test_the_blend_weights_of_an_autoregression_are_the_powers_of_its_coefficient():
    paths = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(20_000, 40)))
    paths[::3, -1] = np.nan
    assert fit_blend_weights(paths[:, :-4], paths[:, -4:]) == pytest.approx(0.8 ** np.arange(1, 5), abs=0.03)


def test_baselines_reach_the_noise_only_with_future_covariates(shop):
    splits = [build_split_windows(shop, split, 2) for split in ("train", "validation", "test")]
    known, unknown = (
        {
            name: compute_mae(baseline.forecast, splits[2].target)
            for name, baseline in fit_baselines(*splits, future).items()
        }
        for future in (True, False)
    )
    assert known["linear"] == pytest.approx(np.sqrt(2 / np.pi), rel=0.2)
    assert known["boosting"] < 1.6
    assert min(unknown.values()) > 6


def test_a_useless_future_covariate_does_not_cost_boosting_the_look_back():
    noise, useless = np.random.default_rng(0).normal(size=(2, 700))
    table = pd.DataFrame({"y": 3 * np.sin(np.arange(700) * 2 * np.pi / 17) + 0.3 * noise, "x": useless})
    splits = [build_split_windows(table, split, 2) for split in ("train", "validation", "test")]
    errors = {
        name: compute_mae(baseline.forecast, splits[2].target)
        for name, baseline in fit_baselines(*splits, True).items()
    }
    assert errors["boosting-context"] < 0.5 < 1.5 < errors["boosting"]


def test_the_workflow_uses_the_papers_stride_only_on_public_data():
    table = pd.DataFrame({"y": np.arange(30_000.0)}, pd.date_range("2020", periods=30_000, freq="h"))
    series, task = (
        assign_splits(read_series(table)),
        {"target": "y", "without": [], "lookback": 4, "horizon": 2},
    )
    for stride, public, expected in [(None, True, 6), (None, False, 11), (3, False, 3), (3, True, 3)]:
        (train,) = load_case_windows(series, ["train"], **task, stride=stride, public=public)
        assert set(np.diff(train.rows)) == {expected}
    assert set(np.diff(UserTable.read(table, "y", None, 4, 2, {}).build_windows("train").rows)) == {11}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("sale", None, 16, 8), 'Did you mean "sales"'),
        (("sales", ["sales"], 16, 8), "cannot be a covariate"),
        (("sales", None, 16, 5000), "between 1 and 1024"),
        (("sales", None, 96, 96), "validation split has 90 rows"),
    ],
)
def test_an_invalid_task_raises(shop_series, arguments, message):
    with pytest.raises(DynaprobeError, match=message):
        split_windows(shop_series, ConceptTask.from_series(shop_series, *arguments), "validation", 1)
