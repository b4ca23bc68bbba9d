import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.ridge import RidgePath


def make_problem(rows, width):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(rows + 20, width)) * rng.uniform(0.01, 100, width) + 5
    return features[:rows], rng.normal(size=(rows, 3)) + 2, features[rows:]


@pytest.mark.parametrize(("rows", "width"), [(80, 15), (30, 70), (10, 1)])
def test_ridge_equals_scikit_learn(rows, width):
    features, targets, new_features = make_problem(rows, width)
    path, penalties = RidgePath(features), [1e-6, 0.1, 10]
    for penalty, predicted in zip(penalties, path.predict(new_features, targets, penalties), strict=True):
        expected = (
            make_pipeline(StandardScaler(), Ridge(penalty * rows))
            .fit(features, targets)
            .predict(new_features)
        )
        np.testing.assert_allclose(predicted, expected, atol=1e-7)
        np.testing.assert_allclose(path.fit(targets, penalty)(new_features), expected, atol=1e-7)


def test_constant_and_rounding_noise_columns_are_ignored():
    features, targets, new_features = (array.astype(np.float32) for array in make_problem(50, 4))
    last_bit = np.where(targets[:, 0] > 2, np.float32(0.1), np.nextafter(np.float32(0.1), np.float32(1)))
    padded = np.column_stack([features, np.zeros_like(last_bit), last_bit])
    np.testing.assert_allclose(
        RidgePath(padded).predict(np.column_stack([new_features, np.ones((20, 2))]), targets, [1e-3]),
        RidgePath(features).predict(new_features, targets, [1e-3]),
    )


def test_repeating_the_rows_changes_no_prediction():
    features, targets, new_features = make_problem(30, 40)
    np.testing.assert_allclose(
        RidgePath(np.tile(features, (3, 1))).predict(new_features, np.tile(targets, (3, 1)), [0.1]),
        RidgePath(features).predict(new_features, targets, [0.1]),
    )


def test_bad_input_is_rejected_by_name():
    features, targets, _ = make_problem(30, 4)
    with pytest.raises(DynaprobeError, match="above 0"):
        RidgePath(features).fit(targets, 0)
    with pytest.raises(DynaprobeError, match="30 rows of features but 29"):
        RidgePath(features).fit(targets[1:], 1)
    with pytest.raises(DynaprobeError, match="at least 2 series"):
        RidgePath(features[:1])
    with pytest.raises(DynaprobeError, match="NaN"):
        RidgePath(features * np.nan)
