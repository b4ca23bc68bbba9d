"""`measure_shift_detection`. The workflow's tests check that it equals the workflow's tables."""

import numpy as np
import pytest

import dynaprobe
from dynaprobe.studies.shifts.experiments import BASELINES

SIZES = {"train": 32, "validation": 16, "test": 32, "layers": 1, "length": 64}
BOLT = "chronos-bolt-tiny"


def measure(model, series=None, analysis="strength", **shifts):
    return dynaprobe.measure_shift_detection(
        model, series, analysis=analysis, shifts=SIZES | shifts, bootstrap={"draws": 40}
    )


def test_scores_are_at_chance_without_a_shift():
    result = measure(BOLT, analysis="random_phi", random_strengths=[1, 0])
    scores = result["random_phi_macro_f1"]
    assert scores["method"].values.tolist() == [BOLT, *BASELINES]
    np.testing.assert_allclose(scores.sel(random_phi_strength=0), 0.25, atol=0.12)
    assert scores.sel(random_phi_strength=1).min() > 0.55
    ax = dynaprobe.plot_result(result).axes[0]
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), scores[0])


def test_length_sweep_omits_lengths_that_the_model_rejects():
    result = measure("ttm-r2", analysis="length", lengths=[512], length_strengths=[1])
    ttm = result.sel(length_method="ttm-r2", length_strength=1)
    assert ttm["length_macro_f1"].isnull().values.tolist() == [True, False]
    assert ttm["length_macro_f1_reason"].values.tolist() == ["it takes windows of exactly 512 steps", ""]
    assert "ttm-r2 is left out at some lengths" in dynaprobe.plot_result(result).texts[0].get_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "ttm-r2"}, "exactly 512 steps, not 128"),
        ({"model": "naive"}, "no layers"),
        ({"analysis": "lenght"}, 'Did you mean "length"'),
        ({"analysis": "length", "series": np.arange(9.0)}, "needs simulated windows"),
        ({"series": np.sin(np.arange(300.0))}, "use a longer file"),
        ({"horizon": 8}, "would have no effect"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(dynaprobe.DynaprobeError, match=message):
        dynaprobe.measure_shift_detection(**{"model": BOLT} | arguments)


def test_random_weights_need_a_model_source():
    with pytest.raises(dynaprobe.DynaprobeError, match="not a loaded model"):
        dynaprobe.measure_shift_detection(dynaprobe.load_model("naive"), analysis="random_weights")
