"""Attributions of the real Chronos-2 checkpoint against Captum on the upstream pipeline."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dynaprobe import explain_forecast, load_model
from dynaprobe.models.environments import install_environment


@pytest.mark.slow
def test_shapley_values_and_integrated_gradients_equal_captum(sales):
    model = load_model("chronos-2", "cpu")
    inputs = [sales.units[136:200].tolist(), sales.promo[136:207].tolist(), sales.footfall[136:200].tolist()]
    search_path = os.pathsep.join([str(install_environment("captum")), *sys.path])
    output = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("captum_reference.py"), model.checkpoint.directory],
        input=json.dumps(inputs),
        text=True,
        env=os.environ | {"PYTHONPATH": search_path},
    )
    expected_values, expected_gradients = json.loads(output)
    arguments = {"target": "units", "series": "S1", "context": 64, "horizon": 7, "segment_count": 2}
    result = explain_forecast(model, sales, **arguments, known_covariates="promo", past_covariates="footfall")
    np.testing.assert_allclose(result.shapley, expected_values, atol=2e-4)
    assert np.abs(result.shapley.loc["promo"]).max() > 1
    result = explain_forecast(model, sales, **arguments)
    np.testing.assert_allclose(result.integrated_gradients, expected_gradients, atol=2e-4)
