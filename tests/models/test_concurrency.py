import threading

import numpy as np
import pytest
import torch

from dynaprobe import load_model
from dynaprobe.models import concurrency, quantile_pipeline, run, tracing
from dynaprobe.models.concurrency import map_concurrently

from . import tiny


@pytest.fixture
def three_threads():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(thread_count)


def test_batches_overlap_keep_their_order_and_leave_the_thread_count_unchanged(three_threads):
    barrier = threading.Barrier(3, timeout=30)

    def describe_worker(batch):
        barrier.wait()
        return batch, torch.get_num_threads(), torch.is_grad_enabled()

    assert map_concurrently(describe_worker, range(6), "") == [(batch, 1, False) for batch in range(6)]
    assert torch.get_num_threads() == 3


def test_an_error_in_a_batch_reaches_the_caller(three_threads):
    with pytest.raises(ZeroDivisionError):
        map_concurrently(lambda batch: 1 / batch, [2, 1, 0, 4], "")
    assert torch.get_num_threads() == 3


@pytest.mark.parametrize(("save", "covariate_count"), [(tiny.save_bolt, 0), (tiny.save_chronos2, 2)])
def test_concurrent_batches_equal_the_upstream_modules(
    save, covariate_count, three_threads, tmp_path, monkeypatch
):
    save(tmp_path)
    rng, batch_sizes = np.random.default_rng(0), []
    x = rng.normal(size=(25, 96)).cumsum(-1)
    x[::2, 10:50] = np.nan
    options = {"known_covariates": rng.normal(size=(25, 2, 96 + 80))} if covariate_count else {}

    def record_batches(function, batches, label):
        batch_sizes.extend(len(batch.target) for batch in batches)
        return map_concurrently(function, batches, label)

    monkeypatch.setattr(concurrency, "MIN_VALUES_PER_THREAD", 1)
    monkeypatch.setattr(quantile_pipeline, "map_concurrently", record_batches)
    actual = load_model(tmp_path, "cpu").predict_quantiles(x, 80, **options)
    expected = load_model(tmp_path, "cpu", fast=False).predict_quantiles(x, 80, **options)
    assert batch_sizes == [9, 8, 8]
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.nanstd(x, 1).min(), rtol=0)


@pytest.mark.parametrize(
    "save",
    [
        tiny.save_ttm,
        tiny.save_bolt,
        tiny.save_chronos2,
        tiny.save_flowstate,
        tiny.save_patchtst,
    ],
)
def test_concurrent_sweeps_equal_autograd_on_the_upstream_modules(save, three_threads, tmp_path, monkeypatch):
    save(tmp_path)
    fast, generic = (load_model(tmp_path, "cpu", fast=fast) for fast in (True, False))
    x = np.random.default_rng(0).normal(size=(6, max(40, fast.limits.min_context))).cumsum(-1)
    horizon, batch_counts = min(50, fast.limits.max_horizon), []

    def record_batches(function, batches, label):
        batch_counts.append(len(batches))
        return map_concurrently(function, batches, label)

    monkeypatch.setattr(concurrency, "MIN_VALUES_PER_THREAD", 1)
    monkeypatch.setattr(tracing, "map_concurrently", record_batches)
    actual = [fast.activations(x, horizon), fast.jacobians(x, horizon)]
    assert batch_counts == [3, 3] and torch.backends.cudnn.enabled
    torch.set_num_threads(1)
    for values, expected in zip(
        actual, [generic.activations(x, horizon), generic.jacobians(x, horizon)], strict=True
    ):
        for layer in fast.layers:
            assert np.linalg.norm(values[layer] - expected[layer]) < 1e-4 * np.linalg.norm(expected[layer])


def test_a_run_yields_concurrent_sweeps_in_order(three_threads, tmp_path, monkeypatch):
    tiny.save_bolt(tmp_path)
    model, x = load_model(tmp_path, "cpu"), np.random.default_rng(0).normal(size=(4, 40))
    layer, batch_counts = model.layers[0], []
    expected = np.concatenate([model.jacobians(row[None], 5, [layer])[layer] for row in x])

    def record_batches(function, batches, label):
        batch_counts.append(len(batches))
        return map_concurrently(function, batches, label)

    monkeypatch.setattr(run, "CPU_SWEEP_VALUES", 1)
    monkeypatch.setattr(run, "map_concurrently", record_batches)
    rows, jacobians = zip(*next(model.runs(x, 5, [layer])).iterate_jacobians([layer]), strict=True)
    assert batch_counts == [3] and [row.start for row in rows] == [0, 1, 2, 3]
    actual = np.concatenate([jacobian[layer] for jacobian in jacobians])
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("save", [tiny.save_ttm, tiny.save_flowstate, tiny.save_patchtst])
def test_concurrent_quantiles_of_equal_lengths_equal_the_upstream_modules(
    save, three_threads, tmp_path, monkeypatch
):
    save(tmp_path)
    x = np.random.default_rng(0).normal(size=(6, 40)).cumsum(-1)
    x[:, :3] = np.nan
    monkeypatch.setattr(concurrency, "MIN_VALUES_PER_THREAD", 1)
    actual, expected = (
        load_model(tmp_path, "cpu", fast=fast).predict_quantiles(x, 30, [0.5]) for fast in (True, False)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.nanstd(x, 1).min(), rtol=0)
