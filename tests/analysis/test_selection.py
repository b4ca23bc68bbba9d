import numpy as np
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dynaprobe.analysis.probing.selection import select_logistic_probe, select_ridge_probe


def test_the_ridge_selection_equals_a_grid_search_with_scikit_learn():
    rng, penalties = np.random.default_rng(0), [1e-3, 0.3, 30]
    layers = {name: np.split(rng.normal(size=(120, 12)), 3) for name in "ab"}
    targets = np.concatenate([np.stack(layers[name])[..., :1] for name in "ba"], axis=-1)
    train, validation, _ = targets + [0.01, 1] * rng.normal(size=targets.shape)
    fits = {
        (name, penalty): make_pipeline(StandardScaler(), Ridge(40 * penalty)).fit(layers[name][0], train)
        for name in layers
        for penalty in penalties
    }
    errors = {
        key: np.square(fit.predict(layers[key[0]][1]) - validation).mean(0) for key, fit in fits.items()
    }
    for selection_target, selectors in ((None, (0, 1)), (0, (0, 0))):
        selection = select_ridge_probe(
            list(layers), layers.get, train, validation, penalties, selection_target=selection_target
        )
        for target, selector in enumerate(selectors):
            name, penalty = min(errors, key=lambda key, selector=selector: errors[key][selector])
            assert ("ab"[selection.layer_indices[target]], selection.penalties[target]) == (name, penalty)
            expected = fits[name, penalty].predict(layers[name][2])[:, target]
            np.testing.assert_allclose(selection.test_predictions[target], expected, atol=1e-9)


def test_the_logistic_criterion_decides_between_accuracy_and_likelihood():
    """The "outlier" layer misclassifies 1 validation row with extreme confidence, and "noisy" about 16% of them."""
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    signal = np.tile(2.0 * labels[:, None] - 1, (3, 1, 1))
    layers = {"noisy": signal + rng.normal(size=signal.shape), "outlier": signal.copy()}
    layers["outlier"][1, 0] = 1000
    for criterion, expected in {"accuracy": "outlier", "log_likelihood": "noisy"}.items():
        selected, fits = select_logistic_probe(
            list(layers), layers.get, labels, labels, [1e-2], criterion=criterion
        )
        assert selected.layer == expected
        np.testing.assert_array_equal(fits[1].test_predictions, labels)
