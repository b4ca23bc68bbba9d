"""The concept–residual expansion, as a scikit-learn transformer."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh, svd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.stats.ridge import RidgePath, Standardizer
from dynaprobe.studies.expansion.names import RESIDUALS

TRANSFORMS = ("none", *RESIDUALS)
SUPERVISED_PENALTY = 1.0
# A smaller variance, in standardized units, is rounding error, which whitening must not amplify.
MIN_VARIANCE = 1e-6


class ConceptResidualExpansion(TransformerMixin, BaseEstimator):
    """Transforms rows [f, c] into standardized rows [f, c, r], where r = f − cW is the residual of the state f.

    Args:
        n_concepts: The number of trailing columns that are concepts.
        residual: The transform of r: "none", "full", its leading principal components ("pca" or "whitened"),
            the directions that predict `y` ("supervised", at most one per class or output), or "random"
            orthogonal directions.
        rank: The maximum number of columns of a reduced residual.
        penalty: The ridge penalty per row of the regression that gives W.
        blocked: The indices, among the concepts, of those that W uses but the output omits.
        random_state: The seed of the "random" transform.

    Attributes:
        concept_map_: W, shape (concept, state).
        projection_: The map from r to its output columns, shape (state, column).
    """

    def __init__(
        self,
        n_concepts: int = 1,
        residual: str = "pca",
        rank: int = 64,
        penalty: float = 0.01,
        blocked: Sequence[int] = (),
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_concepts, self.residual, self.rank, self.penalty = n_concepts, residual, rank, penalty
        self.blocked, self.random_state = blocked, random_state

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Fit W and the projection on `X`, shape (row, state + concept). Only "supervised" reads the targets `y`."""
        validation_options = {
            "dtype": [np.float64, np.float32],
            "ensure_min_samples": 2,
            "ensure_min_features": 2,
        }
        if self.residual == "supervised":
            rows, targets = validate_data(self, X, y, multi_output=True, **validation_options)
            is_discrete = targets.ndim == 1 and type_of_target(targets, raise_unknown=True) != "continuous"
            if is_discrete and targets.dtype.kind != "f":
                targets = targets[:, None] == np.unique(targets)
        else:
            rows, targets = validate_data(self, X, **validation_options), None
        self._check_parameters()
        self.standardizer_ = Standardizer.fit(rows)
        f, c = np.hsplit(self.standardizer_(rows), [-self.n_concepts])
        self.concept_map_ = fit_concept_map(f, c, self.penalty)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(1 << 31))
        self.projection_ = fit_residual_projection(
            f - c @ self.concept_map_, self.residual, self.rank, targets, rng
        )
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return [f, c, r] for `X`, shape (row, state + concept), without the blocked concepts."""
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        f, c = np.hsplit(self.standardizer_(rows), [-self.n_concepts])
        r = (f - c @ self.concept_map_) @ self.projection_
        return np.hstack([f, np.delete(c, list(self.blocked), axis=1), r])

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """Return the input names without the blocked concepts, followed by residual0, residual1 and so on."""
        check_is_fitted(self)
        default_names = [f"x{index}" for index in range(self.n_features_in_)]
        names = (
            getattr(self, "feature_names_in_", default_names) if input_features is None else input_features
        )
        blocked_columns = {len(names) - self.n_concepts + index for index in self.blocked}
        retained_names = [name for index, name in enumerate(names) if index not in blocked_columns]
        return np.array(
            [*retained_names, *(f"residual{index}" for index in range(self.projection_.shape[1]))], object
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.residual == "supervised"
        return tags

    def _check_parameters(self) -> None:
        if self.residual not in TRANSFORMS:
            raise build_unknown_name_error("residual", self.residual, TRANSFORMS)
        if not isinstance(self.n_concepts, Integral) or not 0 < self.n_concepts < self.n_features_in_:
            raise DynaprobeError(
                f"n_concepts is {self.n_concepts!r}, and X has {self.n_features_in_} columns. Put the state first "
                "and the concepts last, with at least one column of each."
            )
        if not isinstance(self.rank, Integral) or not isinstance(self.penalty, Real) or self.rank < 1:
            raise DynaprobeError(f"rank is {self.rank!r} and penalty {self.penalty!r}. Give numbers above 0.")
        if not all(isinstance(index, Integral) and 0 <= index < self.n_concepts for index in self.blocked):
            raise DynaprobeError(
                f"blocked is {self.blocked!r}. Give indices from 0 to {self.n_concepts - 1}."
            )


def fit_concept_map(f: Array, c: Array, penalty: float) -> Array:
    """Return the ridge weights W, shape (concept, state), that predict the standardized `f` from `c`."""
    return RidgePath(c, standardize=False).fit(f, penalty).weights


def fit_residual_projection(
    r: Array, residual: str, rank: int, targets: Array | None, rng: np.random.Generator
) -> Array:
    """Return the (state, column) matrix of the transform `residual`, fitted on the centered training residual."""
    width = r.shape[1]
    match residual:
        case "none" | "full":
            return np.eye(width, width if residual == "full" else 0)
        case "random":
            return np.linalg.qr(rng.normal(size=(width, min(rank, width))))[0]
        case "supervised":
            assert targets is not None
            targets = np.reshape(targets, (len(r), -1)).astype(np.float64)
            weights = RidgePath(r, standardize=False).fit(
                Standardizer.fit(targets)(targets), SUPERVISED_PENALTY
            )
            return weights.weights @ whiten_axes(*compute_principal_axes(r @ weights.weights, rank))
    variances, axes = compute_principal_axes(r, rank)
    return whiten_axes(variances, axes) if residual == "whitened" else axes


def compute_principal_axes(centered: Array, rank: int) -> tuple[Array, Array]:
    """Return up to `rank` largest variances in decreasing order, and their axes, shape (column, axis)."""
    row_count, width = centered.shape
    if 2 * row_count < width:
        # The covariance's eigendecomposition is cubic in the width, and this is cubic in the row count.
        axes, singular_values, _ = svd(centered.T, full_matrices=False, check_finite=False)
        variances, axes = singular_values[:rank] ** 2 / row_count, axes[:, :rank]
    else:
        largest = (max(0, width - rank), width - 1)
        variances, axes = eigh(centered.T @ centered / row_count, subset_by_index=largest, check_finite=False)
        variances, axes = variances[::-1], axes[:, ::-1]
    return variances, axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])


def whiten_axes(variances: Array, axes: Array) -> Array:
    keep_mask = variances > MIN_VARIANCE
    return axes[:, keep_mask] / np.sqrt(variances[keep_mask])
