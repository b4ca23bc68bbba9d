"""Each check passes on a correct model, and fails on one with the defect that it targets."""

import numpy as np
import pytest
import torch
from torch import nn

import dynaprobe
from dynaprobe.models.checks import check_model

CONTEXT, HORIZON, WIDTH = 32, 8, 64
DETERMINISM, BATCH = "Determinism", "Batch independence"
HISTORIES, COVARIATES = "Gaps and unequal lengths", "Covariates are read"
FAST_QUANTILES = "Fast and plain quantiles agree"
ZERO_EDIT, DIFFERENCES = "A zero edit changes nothing", "Jacobians match differences"
FAST_PASS, FAST_JACOBIANS = "Fast and plain passes agree", "Fast and plain Jacobians agree"


def build_network(between=lambda hidden: hidden):
    """A ReLU network, with `between` applied to its first block's output."""
    torch.manual_seed(0)
    layers = [nn.Linear(CONTEXT, WIDTH), nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, WIDTH))]
    module = nn.ModuleList([*layers, nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, HORIZON))])
    return dynaprobe.torch_model(module, layers, lambda x, _: module[2](module[1](between(module[0](x)))))


def collect_failures(model):
    return {
        result.name: result.advice for result in check_model(model, CONTEXT, HORIZON) if not result.passed
    }


def test_a_correct_relu_network_passes_the_checks_that_need_no_fast_path():
    results = check_model(
        build_network(), CONTEXT, HORIZON, load_reference=lambda: pytest.fail("loaded twice")
    )
    expected = [DETERMINISM, BATCH, HISTORIES, ZERO_EDIT, DIFFERENCES]
    assert [(result.name, result.passed) for result in results] == [(name, True) for name in expected]


def test_a_forecaster_with_no_layers_gets_only_the_forecast_checks():
    results = check_model(dynaprobe.load_model("seasonal-naive"), CONTEXT, HORIZON)
    assert [(result.name, result.passed) for result in results] == [
        (DETERMINISM, True),
        (BATCH, True),
        (HISTORIES, True),
    ]


def test_dropout_that_stays_on_fails_determinism():
    assert DETERMINISM in collect_failures(
        build_network(lambda hidden: nn.functional.dropout(hidden, 0.1, training=True))
    )


def test_a_sampling_black_box_fails_determinism():
    rng = np.random.default_rng(0)
    assert DETERMINISM in collect_failures(
        dynaprobe.BlackBox(lambda x, steps: x[-1] + rng.normal(0, 0.01, steps))
    )


def test_statistics_of_the_batch_fail_batch_independence():
    failed = collect_failures(build_network(lambda hidden: hidden - 0.05 * hidden.mean(0)))
    assert BATCH in failed and DETERMINISM not in failed


def test_a_black_box_that_pools_its_series_fails_only_batch_independence():
    pooled = dynaprobe.BlackBox(lambda x, steps: x[:, -steps:] / x.std(), batched=True)
    assert list(collect_failures(pooled)) == [BATCH, HISTORIES]


def test_declared_covariates_that_are_ignored_fail():
    def forecast(x, horizon, past_covariates, known_covariates):
        return x[-horizon:] + (0 if past_covariates is None else past_covariates[0, -1])

    failed = collect_failures(dynaprobe.BlackBox(forecast, past_covariates=True, known_covariates=True))
    assert list(failed) == [COVARIATES] and "known_covariates" in failed[COVARIATES]


def test_an_edited_pass_that_differs_from_the_unedited_one_fails_only_the_zero_edit_check(monkeypatch):
    model = build_network()
    replay = model.engine.replay
    monkeypatch.setattr(model.engine, "replay", lambda trace, edits: replay(trace, edits) + 0.01)
    assert list(collect_failures(model)) == [ZERO_EDIT]


@pytest.mark.parametrize(
    "between",
    [
        lambda hidden: 0.8 * hidden + 0.2 * hidden.detach(),
        lambda hidden: torch.cat([hidden[:, :48], hidden[:, 48:].detach()], 1),
        lambda hidden: 0 * hidden + hidden.detach(),
    ],
    ids=["a detached branch", "detached features", "a Jacobian of zeros"],
)
def test_a_cut_gradient_fails_only_the_jacobian_check_and_names_the_layer(between):
    failed = collect_failures(build_network(between))
    assert list(failed) == [DIFFERENCES] and "layer 0." in failed[DIFFERENCES]


def test_an_exception_in_the_users_code_is_a_failure_that_names_its_line():
    failed = collect_failures(dynaprobe.BlackBox(lambda x, steps: {}["weights"]))
    assert failed[DETERMINISM].startswith(f"KeyError at {__file__}, line")


def test_ttm_passes_and_a_fast_path_that_differs_from_the_upstream_modules_fails(ttm):
    reference = dynaprobe.load_model("ttm-r2", "cpu", fast=False)

    def collect_pass_flags():
        return {result.name: result.passed for result in check_model(ttm, 512, HORIZON, lambda: reference)}

    assert list(collect_pass_flags().values()) == [True] * 8
    reference.network.module.head.base_forecast_block.weight.mul_(1.02)
    assert [name for name, passed in collect_pass_flags().items() if not passed] == [
        FAST_PASS,
        FAST_QUANTILES,
        FAST_JACOBIANS,
    ]
