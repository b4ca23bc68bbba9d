"""Ridge regression for every penalty and target from one eigendecomposition."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError

# From ordinary least squares, which nearly noiseless laws need, to a fit that predicts about the train mean.
RIDGE_PENALTIES = tuple(10.0**power for power in range(-9, 5))


@dataclass(frozen=True)
class LinearMap:
    """The affine map `features @ weights + intercept`, with weights (feature, target) and intercept (target,)."""

    weights: Array
    intercept: Array

    def __call__(self, features: Array) -> Array:
        return np.asarray(features) @ self.weights + self.intercept

    def __repr__(self) -> str:
        return f"LinearMap(weights of shape {self.weights.shape})"


@dataclass(frozen=True)
class Standardizer:
    """Scales each column to mean 0 and variance 1, and maps a constant column to 0."""

    mean: Array
    factor: Array

    @classmethod
    def fit(cls, features: Array) -> Self:
        """Estimate the column means and scales of `features`, shape (row, feature)."""
        features = np.asarray(features)
        if features.ndim != 2 or len(features) < 2:
            raise DynaprobeError(
                f"A probe needs training features of shape (series, feature) with at least 2 series; "
                f"got {features.shape}. Raise the size of the training split."
            )
        if not np.isfinite(features).all():
            raise DynaprobeError(
                "The training features hold NaN or infinite values. Check the model's output on these series."
            )
        mean = features.mean(axis=0, dtype=np.float64)
        # Batches avoid a float64 copy of a large array.
        batches = np.array_split(features, 1 + len(features) // 128)
        deviation = np.sqrt(sum(np.square(batch - mean).sum(axis=0) for batch in batches) / len(features))
        # A column that differs only in its last bits is rounding noise, which must not be scaled up.
        varies = deviation > 4 * np.finfo(np.result_type(features, np.float32)).eps * np.abs(mean)
        varies &= (features != features[0]).any(axis=0)
        return cls(mean, np.divide(1, deviation, out=np.zeros_like(mean), where=varies))

    def __call__(self, features: Array) -> Array:
        standardized = np.asarray(features) - self.mean
        standardized *= self.factor
        return standardized

    def compose_with(self, fitted: LinearMap) -> LinearMap:
        """Convert `fitted`, a map of standardized features, to a map of the original features."""
        weights = fitted.weights * self.factor[:, None]
        return LinearMap(weights, fitted.intercept - self.mean @ weights)


class RidgePath:
    """Minimizes mean squared error + penalty · ‖weights‖², with an unpenalized intercept.

    The penalty is per row, so its meaning does not depend on the row count: scikit-learn's alpha is penalty × rows.

    Args:
        features: The training features, shape (row, feature).
        row_weights: The weight of each row in the mean squared error, shape (row,).
        standardize: Whether to scale each feature to variance 1. Features are always centered.
    """

    def __init__(
        self, features: Array, *, row_weights: Array | None = None, standardize: bool = True
    ) -> None:
        self._row_weights = None if row_weights is None else row_weights / np.mean(row_weights)
        fitted = Standardizer.fit(features)
        self._standardizer = Standardizer(
            fitted.mean if row_weights is None else self._compute_mean(features),
            fitted.factor if standardize else np.sign(fitted.factor),
        )
        z = self._standardized = self._apply_row_weights(self._standardizer(features))
        self._is_dual = z.shape[0] < z.shape[1]
        eigenvalues, self._eigenvectors = np.linalg.eigh(z @ z.T if self._is_dual else z.T @ z)
        self._eigenvalues = np.maximum(eigenvalues, 0)

    def predict(self, new_features: Array, targets: Array, penalties: Sequence[float] | Array) -> Array:
        """Fit `targets`, (row, target), at each penalty, and return predictions (penalty, new row, target)."""
        targets = np.asarray(targets, dtype=np.float64).reshape(len(targets), -1)
        new = self._standardizer(new_features)
        flat = np.linalg.multi_dot([new, *self._compute_weight_factors(targets, penalties)])
        return flat.reshape(len(new), len(penalties), -1).swapaxes(0, 1) + self._compute_mean(targets)

    def fit(self, targets: Array, penalty: float) -> LinearMap:
        """Fit `targets`, (row, target), at one penalty, and return a map of the original features."""
        targets = np.asarray(targets, dtype=np.float64).reshape(len(targets), -1)
        weights = np.linalg.multi_dot(self._compute_weight_factors(targets, [penalty]))
        return self._standardizer.compose_with(LinearMap(weights, self._compute_mean(targets)))

    def fit_with_extra_features(
        self, extra: Array, targets: Array, penalties: Sequence[float] | Array
    ) -> list[LinearMap]:
        """Fit `targets` on [features, extra] at each penalty, without a new eigendecomposition.

        `extra` has shape (row, extra feature), and is not standardized.
        """
        targets = np.asarray(targets, dtype=np.float64).reshape(len(targets), -1)
        columns, extra_count = np.hstack([extra, targets]), extra.shape[1]
        projected, mean = self._project_targets(columns), self._compute_mean(columns)
        centered = self._apply_row_weights(columns - mean)
        products, solved = centered.T @ centered, []
        for alpha in validate_penalties(penalties) * len(columns):
            shrunk = projected / (self._eigenvalues + alpha)[:, None]
            # The Schur complement: the columns' products, minus the part that the features explain.
            complement = (
                products - (projected * self._eigenvalues[:, None] if self._is_dual else projected).T @ shrunk
            )
            extra_weights = np.linalg.solve(
                complement[:extra_count, :extra_count] + alpha * np.eye(extra_count),
                complement[:extra_count, extra_count:],
            )
            solved.append((shrunk[:, extra_count:] - shrunk[:, :extra_count] @ extra_weights, extra_weights))
        weights = np.linalg.multi_dot(
            [*self._get_basis_factors(), np.hstack([shrunk for shrunk, _ in solved])]
        )
        fits = []
        for feature_weights, (_, extra_weights) in zip(np.hsplit(weights, len(solved)), solved, strict=True):
            feature_map = self._standardizer.compose_with(
                LinearMap(feature_weights, mean[extra_count:] - mean[:extra_count] @ extra_weights)
            )
            fits.append(LinearMap(np.vstack([feature_map.weights, extra_weights]), feature_map.intercept))
        return fits

    def _compute_weight_factors(self, targets: Array, penalties: Sequence[float] | Array) -> list[Array]:
        """Return matrices whose product is the weights, (feature, penalty × target), for `multi_dot` to order."""
        projected = self._project_targets(targets)
        alphas = validate_penalties(penalties) * len(targets)
        shrunk = projected[:, None, :] / (self._eigenvalues[:, None] + alphas)[:, :, None]
        return [*self._get_basis_factors(), shrunk.reshape(len(projected), -1)]

    def _project_targets(self, targets: Array) -> Array:
        z = self._standardized
        if len(targets) != len(z):
            raise DynaprobeError(
                f"Ridge has {len(z)} rows of features but {len(targets)} of targets. Give one per series."
            )
        centered = self._apply_row_weights(targets - self._compute_mean(targets))
        return self._eigenvectors.T @ (centered if self._is_dual else z.T @ centered)

    def _get_basis_factors(self) -> list[Array]:
        return [*([self._standardized.T] if self._is_dual else []), self._eigenvectors]

    def _compute_mean(self, columns: Array) -> Array:
        return np.average(columns, axis=0, weights=self._row_weights)

    def _apply_row_weights(self, centered: Array) -> Array:
        return centered if self._row_weights is None else centered * np.sqrt(self._row_weights)[:, None]


def validate_penalties(penalties: Sequence[float] | Array) -> Array:
    """Return `penalties` as a float64 array, or raise an error if it is empty or has a nonpositive value."""
    values = np.asarray(penalties, dtype=np.float64)
    if values.size == 0 or not (values > 0).all():
        raise DynaprobeError(f"A probe's penalties are {values.tolist()}. Give one or more, all above 0.")
    return values
