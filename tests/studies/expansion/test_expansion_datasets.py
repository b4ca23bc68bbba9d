from itertools import combinations

import numpy as np
import pytest

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series import activity, beijing
from dynaprobe.studies.expansion import simulator
from dynaprobe.studies.expansion.activity import build_activity_dataset
from dynaprobe.studies.expansion.air_quality import HEAVY_THRESHOLD, HORIZON_HOURS, build_air_quality_dataset
from dynaprobe.studies.expansion.datasets import build_window_dataset
from dynaprobe.studies.expansion.design_matrix import DesignMatrix
from dynaprobe.studies.expansion.extractors import CHANNELS, TYPED, WindowConcept, forward_fill
from dynaprobe.studies.expansion.synthetic import build_synthetic_dataset
from dynaprobe.studies.expansion.task_builders import build_seeded_tasks


def assert_disjoint_splits(dataset, name):
    """Assert that no unit is in two splits, and that the seed changes training windows but not test windows."""
    first, second = build_seeded_tasks(dataset, name, 0, 2)
    for a, b in combinations((first.train, first.validation, first.refit, first.scored_rows), 2):
        assert len(a) and not np.intersect1d(first.units[a], first.units[b]).size
    assert set(first.train) != set(second.train)
    np.testing.assert_equal(first.tests, second.tests)
    assert np.isfinite(dataset["concepts"]).all()
    return first


def test_forward_fill_uses_previous_value():
    np.testing.assert_equal(
        forward_fill(np.array([[np.nan, 1, np.nan, np.nan, 5, np.nan]])), [[1, 1, 1, 1, 5, 5]]
    )


def test_concepts_of_known_signals():
    t = np.arange(32.0)
    tone, gappy = np.cos(2 * np.pi * (t - 31) / 8), np.where(t < 24, t, np.nan)
    signals = {"a": np.array([t, tone, gappy, np.full(32, 0.1)]), "b": np.array([-t, np.roll(tone, 1), t, t])}
    dataset = build_window_dataset(signals, types={"b": "treatment"}, thresholds={"a": 15.5})
    expected = {
        0: {
            "a level": 29.5,
            "a slope": 15.5,
            "a curvature": 0,
            "a time over threshold": 0.5,
            "a–b synchrony": -1,
        },
        1: {
            "a periodicity": 1,
            "a phase": 1,
            "a amplitude": 2,
            "a–b coherence": 1,
            "a–b synchrony": 0.5**0.5,
        },
        2: {"a missingness": 0.25, "a staleness": 8, "a clipping": 10 / 32, "b change": 4},
        3: {"a memory": 0, "a periodicity": 0, "a quantisation": 1},
    }
    for window, values in expected.items():
        actual = dataset["concepts"].isel(window=window).sel(concept=list(values))
        np.testing.assert_allclose(actual, list(values.values()), atol=1e-9)
    assert dataset["concepts"].sel(concept="a–b lag")[1] > 0
    assert dataset["input_type"].sel(concept="b now") == "treatment"
    assert np.ptp(dataset["context"].values, axis=1).all() and dataset["deviation"][3, 0] == 0


def test_typed_input_requires_valid_input_type():
    with pytest.raises(DynaprobeError, match='Did you mean "control input"'):
        WindowConcept("valve", TYPED, [], "control")


def test_shortcuts_hold_in_training_and_break_in_test():
    task = assert_disjoint_splits(build_synthetic_dataset(0, 16, 1000), "calendar")
    splits = (task.train, task.validation, *task.tests.values())
    agreement = [np.mean(task.shortcut[rows] == (task.targets[rows] > 0)) for rows in splits]
    np.testing.assert_allclose(agreement, [0.95, 0.5, 0.95, 0.5, 0.05], atol=0.04)
    before, after = task.paired_rows["swap"]
    assert (task.units[before] == task.units[after]).all() and (
        task.shortcut[before] != task.shortcut[after]
    ).all()
    assert 0.03 < task.rare.mean() < 0.12 and 0.03 < task.transition.mean() < 0.2


def test_the_simulator_has_every_channel_and_hides_the_action_from_the_ranking():
    dataset = simulator.build_simulator_dataset(0, 16, 600)
    assert set(dataset["channel"].values) == set(CHANNELS)
    assert set(dataset["input_type"].values) == {"", "event", "exogenous variable", "action", "control input"}
    features = np.zeros((dataset.sizes["series"], 1), np.float32)
    ranking, next_state = (
        DesignMatrix(dataset, features, assert_disjoint_splits(dataset, name))
        for name in ("action-ranking", "next-state")
    )
    assert (
        "replicas added" in set(next_state.names) - set(ranking.names)
        and next_state.width == ranking.width + 2
    )
    # A logged cost is one draw of the future that the rollouts average over.
    error = (ranking.task.targets - ranking.task.true_costs)[np.isfinite(ranking.task.targets)]
    assert abs(error.mean()) < 3 * error.std() / np.sqrt(len(error))


def test_rollouts_use_common_random_numbers():
    """At the minimum replica count, removing two has no effect, so equal costs imply common random numbers."""
    load = np.linspace(1, 3, 5)
    costs = simulator.estimate_true_costs(
        simulator.ServiceState(load, load, 0 * load, 0 * load + 2, load < 0), 0.1, seed=0
    )
    np.testing.assert_array_equal(costs[:, 0], costs[:, 1])
    assert costs[-1, 2] < costs[-1, 1]


def test_activity_windows(real_data):
    if not (real_data / "older-activity").is_dir():
        pytest.skip("DYNAPROBE_DATA_DIR holds no older-activity")
    readings = activity.read_trials(activity.load_directory_trials(real_data))
    # The counts on the publisher's page.
    assert (
        readings.sizes["sample"] == 75_128 and len(np.unique(readings["trial"][readings["room"] == 2])) == 27
    )
    task = assert_disjoint_splits(build_activity_dataset(readings, 0, 32, 400), "activity")
    room = dict(zip(readings["trial"].values, readings["room"].values, strict=True))
    assert {room[trial] for trial in task.units[task.train]} == {1}
    assert {room[trial] for trial in task.units[task.tests["held-out room"]]} == {2}


def test_air_windows(real_data):
    if not (real_data / "beijing").is_dir():
        pytest.skip("DYNAPROBE_DATA_DIR holds no beijing")
    names = ("Dongsi", "Dingling", "Tiantan")
    stations = {name: beijing.load_station(beijing.find_station_file(name, real_data)) for name in names}
    task = assert_disjoint_splits(dataset := build_air_quality_dataset(stations, 0, 32, 400), "air-quality")
    hour, station, now = dataset["hour"].values, dataset["station"].values, dataset["pollution"].values[:, 0]
    assert np.abs(hour[task.train, None] - hour[task.scored_rows]).min() >= 32 + HORIZON_HOURS
    assert set(station[task.train]) == {0} and 0 not in station[task.tests["held-out station"]]
    assert now[task.train].max() <= HEAVY_THRESHOLD < now[task.tests["high pollution"]].min()
    log_pollution = np.log1p(stations["Dongsi"].sel(channel="PM2.5").values)
    np.testing.assert_allclose(
        task.targets[task.train, 0],
        log_pollution[hour[task.train] + HORIZON_HOURS] - log_pollution[hour[task.train]],
    )
    last = dataset["context"].values[dataset["series_of"].values[task.train, 0], -1]
    np.testing.assert_allclose(last, log_pollution[hour[task.train]])
