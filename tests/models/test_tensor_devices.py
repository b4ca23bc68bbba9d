"""A check without a GPU that the fast paths create their tensors on the model's device."""

import numpy as np
import pytest
import torch

from .tiny_models import CONTEXT, FAST_FAMILIES, HORIZON, get_tiny_model


def compute_results(model, x):
    forecast, features = model.forecast_and_activations(x, HORIZON)
    edit = {model.layers[0]: model.states(x, HORIZON)[model.layers[0]]}
    return [
        forecast,
        model.forecast(x, HORIZON, edit),
        *features.values(),
        *model.jacobians(x, HORIZON).values(),
    ]


@pytest.mark.parametrize("family", [*FAST_FAMILIES, "patchtst"])
def test_results_do_not_depend_on_the_default_device(family, windows):
    model, x = get_tiny_model(family), windows[:1, :CONTEXT]
    expected = compute_results(model, x)
    # A tensor that is created without `device=` is then on another device than the model, as it is with a GPU.
    with torch.device("meta"):
        actual = compute_results(model, x)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)
