import numpy as np
import pytest

from dynaprobe.analysis.probing.accessibility import probe_parameters
from dynaprobe.analysis.probing.raw_features import raw_features
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.banks import probe_bank
from dynaprobe.laws.catalogue import find_law


@pytest.mark.parametrize("code", ["LT", "SN", "AR", "CH"])
def test_the_control_reads_simple_parameters_including_their_sign(code):
    sizes = {"train": 256, "validation": 64, "test": 64}
    dataset = probe_bank(find_law(code), sizes, seed=0, context=512, horizon=64)
    result = probe_parameters({"raw": raw_features(dataset.context)}, dataset, None, draws=0, seed=0)
    assert result.probe_r > 0.9


def test_features_are_invariant_to_level_scale_and_other_series():
    context = np.random.default_rng(0).normal(size=(2, 300, 50))
    features = raw_features(context)
    np.testing.assert_allclose(features[1, -3:], raw_features(1e-3 * context[1, -3:] + 40), atol=1e-4)


@pytest.mark.filterwarnings("error")
def test_flat_empty_and_short_contexts():
    flat = raw_features(np.ones((2, 16)))
    assert np.isfinite(flat).all()
    assert raw_features(np.ones((3, 0, 16))).shape == (3, 0, flat.shape[1])
    with pytest.raises(DynaprobeError, match="needs 16 steps"):
        raw_features(np.ones((2, 15)))
