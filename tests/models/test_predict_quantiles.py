"""The part of `predict_quantiles` that all models share, observed through forecast functions with known outputs."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import dynaprobe
from dynaprobe import BlackBox, Capabilities, DynaprobeError
from dynaprobe.models.categorical import encode_covariate

NAN = np.nan
X = np.arange(20.0).reshape(2, 10)


def repeat_last(context, horizon, **covariates):
    return np.full(horizon, context[-1])


def build_echo(**options):
    """Return a model whose forecast is the start of the context that it receives, with -1 for NaN."""
    return BlackBox(lambda context, horizon: np.nan_to_num(context[:horizon], nan=-1), **options)


def test_series_of_unequal_lengths_are_passed_unpadded_and_returned_in_order():
    lengths = [40, 1, 7, 300, 7, 5]
    model = BlackBox(lambda x, horizon: np.stack([x.sum(1), np.full(len(x), x.shape[1])], 1), batched=True)
    result = model.predict_quantiles([np.full(length, index) for index, length in enumerate(lengths)], 2)
    assert result[..., 0].tolist() == [[index * length, length] for index, length in enumerate(lengths)]


def test_a_univariate_model_forecasts_each_variate_with_the_covariates_of_its_series():
    model = BlackBox(
        lambda x, horizon, known_covariates: x[-1] + known_covariates[0, -horizon:], known_covariates=True
    )
    x, known = np.arange(24.0).reshape(2, 3, 4), np.arange(12.0).reshape(2, 1, 6) * 100
    result = model.predict_quantiles(x, 2, known_covariates=known)
    np.testing.assert_array_equal(result, (x[..., -1:] + known[..., -2:])[..., None])


def test_gaps_are_interpolated_and_counted_unless_the_model_accepts_them():
    x = np.array([[NAN, 2, NAN, NAN, 8, NAN]])
    assert build_echo().predict_quantiles(x, 6).ravel().tolist() == [2, 2, 4, 6, 8, 8]
    assert build_echo(missing_values=True).predict_quantiles(x, 6).ravel().tolist() == [-1, 2, -1, -1, 8, -1]
    assert [build_echo(missing_values=flag).count_interpolated_values(x) for flag in (False, True)] == [4, 0]
    assert np.isnan(x).sum() == 4


@pytest.mark.parametrize("convert", [lambda x: x, list])
def test_masked_values_are_missing(convert):
    x = convert(np.ma.masked_equal([[1, 999, 3]], 999))
    assert build_echo().predict_quantiles(x, 3).ravel().tolist() == [1, 2, 3]
    with pytest.raises(DynaprobeError, match=r"Series 0 has missing \(NaN or masked\)"):
        build_echo().forecast(x, 3)


def test_tensors_that_require_gradients_are_accepted(ttm, windows):
    x, edit = torch.tensor(windows, requires_grad=True), torch.zeros(8, 1024, requires_grad=True)
    np.testing.assert_allclose(ttm.forecast(x, edit={"decoder.1": edit}), ttm.forecast(windows), atol=1e-5)
    np.testing.assert_array_equal(build_echo().predict_quantiles(list(x), 3)[..., 0], windows[:, :3])


def test_levels_are_interpolated_between_the_declared_ones_and_clamped_beyond_them():
    model = BlackBox(lambda x, horizon: np.tile([0, 10, 50], (horizon, 1)), quantile_levels=[0.1, 0.5, 0.9])
    np.testing.assert_allclose(model.predict_quantiles(X, 3, [0.7, 0.01, 0.2, 0.99])[1, 2], [30, 0, 2.5, 50])
    assert model.predict_quantiles(X, 3).shape == (2, 3, 9)
    assert (model.forecast(X, 3) == 10).all()
    with pytest.raises(DynaprobeError, match=r"increase and include 0.5; got \[0.1, 0.9\]"):
        BlackBox(repeat_last, quantile_levels=[0.1, 0.9])
    with pytest.raises(DynaprobeError, match=r"\(series, horizon, quantile\) = \(2, 3, 2\); got \(2, 3\)"):
        BlackBox(repeat_last, quantile_levels=[0.5, 0.9]).predict_quantiles(X, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X[0]}, r"must have shape \(series, context\).*got \(10,\)"),
        ({"x": []}, r"must have shape .*got \(0,\)"),
        ({"x": [X[0], []]}, r"Series 1 of x has shape \(0,\)"),
        ({"x": [X, X[:1]]}, r"Series 1 of x has shape \(1, 10\).*\(2, 10\)"),
        ({"x": [["a", "b"]]}, "real numbers"),
        ({"x": [[1, 2], [1, -np.inf]]}, "Series 1 of x must hold finite values.*-inf at step 1"),
        ({"x": [[1, 2], [NAN]]}, "Series 1 of x has no observed value"),
        ({"horizon": 0}, "horizon must be a positive integer; got 0"),
        ({"horizon": 2.5}, "got 2.5"),
        ({"quantile_levels": [0.5, 1]}, r"in \(0, 1\); got \[0.5, 1.0\]"),
        ({"quantile_levels": [NAN]}, r"in \(0, 1\)"),
        ({"quantile_levels": [0.1, 0.5]}, r"point forecast.*\[0.5\]; got \[0.1, 0.5\]"),
        ({"known_covariates": X[:, None]}, r"context \+ horizon\) = \(2, 1, 13\); got \(2, 1, 10\)"),
        ({"known_covariates": [X, X]}, r"Series 0 .* = \(any, 13\); got \(2, 10\)"),
        (
            {"known_covariates": {"promo": X[:1]}},
            r'\["promo"\] must have one entry for each of 2 series; got 1',
        ),
        ({"known_covariates": np.full((2, 1, 13), np.inf)}, "known_covariates must hold finite values"),
        ({"known_covariates": np.zeros((2, 1, 13), "M8[D]")}, "numbers or categories; got datetime"),
        ({"past_covariates": X[:, None]}, "repeat_last cannot read past_covariates"),
        ({"frequency": "hourly"}, "pandas frequency alias.*got 'hourly'"),
        ({"season": -1}, "season must be a positive integer"),
    ],
)
def test_invalid_arguments_are_reported_with_the_expected_and_received_values(arguments, message):
    with pytest.raises(DynaprobeError, match=message):
        BlackBox(repeat_last, known_covariates=True).predict_quantiles(**{"x": X, "horizon": 3} | arguments)


@pytest.mark.parametrize("variate_count", [1, 2])
@pytest.mark.parametrize(
    "column",
    [
        np.array(["b", "a", "b", "c", "a", "b", "unseen", "a"]),
        np.array(["b", None, "b", "c", None, "b", None, "c"], dtype=object),
        np.array([True, False, False, True, False, False, True, False]),
    ],
)
def test_categories_are_encoded_as_by_the_chronos_pipeline(column, variate_count):
    from chronos.chronos2.preprocess import from_list_of_dicts

    target = np.array([[3, 1, NAN, 7, 2, 5]] * variate_count)
    item = {"target": target, "past_covariates": {"z": column[:6]}, "future_covariates": {"z": column[6:]}}
    (prepared,) = from_list_of_dicts([item], prediction_length=2)
    expected = np.append(prepared["context"][-1], prepared["future_covariates"][-1])
    capabilities = Capabilities(missing_values=True, target_encoding=True)
    np.testing.assert_allclose(encode_covariate(column, target, capabilities, "z"), expected, rtol=1e-6)


def test_numeric_and_categorical_covariates_can_be_mixed():
    model = BlackBox(lambda x, horizon, past_covariates: past_covariates.ravel(), past_covariates=True)
    columns = {
        "price": [[1.5, None, 2.5]],
        "store": [pd.Categorical([30, 10, 30])],
        "open": [[True, False, True]],
    }
    result = model.predict_quantiles(X[:1, :3], 9, past_covariates=columns)
    assert result.ravel().tolist() == [1.5, 2, 2.5, 1, 0, 1, 1, 0, 1]
    stacked = np.array([[[1.5, 2, 2.5], ["y", "x", "y"]]], dtype=object)
    assert model.predict_quantiles(X[:1, :3], 6, past_covariates=stacked).ravel().tolist() == [
        1.5,
        2,
        2.5,
        1,
        0,
        1,
    ]


def test_a_torch_model_receives_its_covariates_and_has_its_quantiles_rescaled():
    def forecast(x, horizon, known_covariates):
        effect = 0 if known_covariates is None else known_covariates[:, 0, -horizon:]
        return (block(x)[:, -horizon:] + effect)[..., None] + torch.tensor([-1.0, 0, 1])

    block = nn.Identity()
    options = {
        "quantile_levels": [0.1, 0.5, 0.9],
        "known_covariates": True,
        "limits": dynaprobe.Limits(2, 4, 2),
    }
    model = dynaprobe.torch_model(block, [block], forecast, standardise=True, **options)
    # The first context is truncated to mean 1e9 and standard deviation 3. The second is constant.
    x, known = [1e9 + np.array([99, -3, 3, -3, 3]), np.full(2, 7)], [np.ones((1, 7)), np.zeros((1, 4))]
    result = model.predict_quantiles(x, 2, [0.1, 0.5], known_covariates=known)
    assert (result - [[[1e9]], [[0]]]).tolist() == [[[-3, 0], [3, 6]], [[6, 7], [6, 7]]]
    np.testing.assert_allclose(model.forecast(X[:, :4], 2), X[:, 2:4], atol=1e-6)
    with pytest.raises(DynaprobeError, match="1 to 2 steps in one pass, not 3"):
        model.predict_quantiles(X, 3)


def test_unsupported_inputs_are_listed():
    capabilities = Capabilities(known_covariates=True)
    assert capabilities.list_unsupported_inputs(past_covariates=True, known_covariates=True) == [
        "past_covariates"
    ]
    assert repr(capabilities) == "Capabilities(known_covariates=True)"
