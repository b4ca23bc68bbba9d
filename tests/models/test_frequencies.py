"""Sampling frequencies, against the tables and functions of granite-tsfm."""

import re

import numpy as np
import pytest
import torch

import dynaprobe
from dynaprobe.models.frequencies import compute_flowstate_scale, get_ttm_frequency_token
from dynaprobe.models.quiet import preserve_logging


def test_frequency_tokens_equal_upstream():
    with preserve_logging():
        from tsfm_public.toolkit.time_series_preprocessor import DEFAULT_FREQUENCY_MAPPING

    expected = {
        name: token for name, token in DEFAULT_FREQUENCY_MAPPING.items() if name not in ("oov", "H", "d")
    }
    expected |= {"60min": 7, "B": 8, "W-MON": 9, "MS": 0, None: 0}
    assert {name: get_ttm_frequency_token(name) for name in expected} == expected
    assert [get_ttm_frequency_token(name, vocabulary_size=5) for name in ("10min", "15min")] == [4, 0]


def test_flowstate_scales_equal_upstream():
    with preserve_logging():
        from tsfm_public.models.flowstate.utils.utils import get_fixed_factor

    upstream_aliases = {
        "10s": "10S",
        "15min": "15T",
        "h": "H",
        "6h": "6H",
        "D": "D",
        "W": "W",
        "MS": "M",
        "ME": "M",
    }
    for frequency, upstream in (upstream_aliases | {"QS": "Q", "YE": "A"}).items():
        assert compute_flowstate_scale(frequency, None) == pytest.approx(get_fixed_factor(upstream))
    assert compute_flowstate_scale("D", 7) == get_fixed_factor("D", "Sales")


@pytest.mark.parametrize(
    ("frequency", "context", "horizon", "expected"),
    [
        ("D", 512, 64, "is daily .* picks ttm-r2@512-96-ft-r2.1, which takes a context of 512 steps.$"),
        ("W-MON", 100, 12, "is weekly .* picks ttm-r2@90-30-ft-r2.1"),
        ("MS", 60, 12, "is monthly .* picks ttm-r2@52-16-ft-r2.1.*no TTM r2 revision was pretrained"),
        ("MS", 512, 64, "is monthly .* no better TTM r2 revision"),
        ("D", 512, 200, "no better TTM r2 revision"),
        ("h", 512, 64, "^$"),
        (None, 512, 64, "^$"),
    ],
)
def test_ttm_names_the_revision_for_the_frequency(ttm, frequency, context, horizon, expected):
    assert re.search(expected, ttm.describe_frequency_mismatch(frequency, context, horizon))


def test_load_model_passes_the_frequency_to_a_frequency_tuned_ttm(tmp_path, windows):
    with preserve_logging():
        from tsfm_public import TinyTimeMixerConfig, TinyTimeMixerForPrediction

    config = TinyTimeMixerConfig(context_length=64, prediction_length=16, resolution_prefix_tuning=True)
    upstream = TinyTimeMixerForPrediction(config).eval().requires_grad_(False)
    upstream.save_pretrained(tmp_path)
    x, model = windows[:1, :64], dynaprobe.load_model(tmp_path, "cpu", frequency="10min")
    expected = upstream(torch.tensor(x[..., None]).float(), freq_token=torch.tensor([4])).prediction_outputs
    np.testing.assert_allclose(model.forecast(x, 16), expected[..., 0], atol=1e-5)
    assert model.describe_frequency_mismatch("D", 64, 16) == ""
