"""Multinomial logistic regression with balanced classes, solved to convergence."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.blas import strmv
from scipy.linalg.lapack import strtri
from scipy.optimize import OptimizeResult, minimize

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.ridge import LinearMap, Standardizer, validate_penalties

LOGISTIC_PENALTIES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
# The bound on half the squared preconditioned gradient, which estimates the remaining decrease of the loss.
TOLERANCE = 2e-6
MAX_ITERATIONS = 1000
# The preconditioner is recomputed after this many iterations. The Hessian changes fastest after a cold start.
FIRST_ROUND_ITERATIONS, ROUND_ITERATIONS = 8, 60
# Small enough that a batch stays in the CPU cache between its two matrix products.
ROW_BATCH_SIZE = 512


@dataclass(frozen=True)
class LogisticProbe:
    """A fitted probe. Its columns are in the order of `classes`."""

    logits: LinearMap
    classes: Array
    penalty: float
    converged: bool

    def predict_log_probabilities(self, features: Array) -> Array:
        """Map `features`, (row, feature), to the log-probability of each class, (row, class)."""
        return np.concatenate(
            [_compute_log_softmax(self.logits(features[rows])) for rows in _split_batches(len(features))]
        )

    def predict(self, features: Array) -> Array:
        """Map `features`, (row, feature), to the most probable class, (row,)."""
        return self.classes[self.predict_log_probabilities(features).argmax(axis=1)]


class ValidatedProbe(NamedTuple):
    """A probe, and its class-balanced scores on the validation split."""

    probe: LogisticProbe
    accuracy: float
    log_likelihood: float


class LogisticPath:
    """Minimizes the class-balanced mean log loss + penalty/2 · ‖weights‖² on standardized features.

    With three or more classes this equals scikit-learn's fit at alpha = penalty × rows. With two classes,
    scikit-learn has one weight vector, and alpha is half of that.

    Args:
        features: The training features, shape (row, feature).
        labels: The class of each row, shape (row,).
        max_iterations: The iteration limit for each penalty.
    """

    def __init__(self, features: Array, labels: Array, *, max_iterations: int = MAX_ITERATIONS) -> None:
        self._classes, self._labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
        if len(counts) < 2 or len(labels) != len(features):
            raise DynaprobeError(
                f"A logistic probe has {len(features)} rows of features, and {len(labels)} labels of "
                f"{len(counts)} classes. Give one label per row, and at least 2 classes."
            )
        self._row_weights = 1 / (len(counts) * counts[self._labels])
        self._standardizer = Standardizer.fit(features)
        # The last column of ones is for the intercept, which is not penalized.
        self._design = np.ones((len(features), features.shape[1] + 1), np.float32)
        for rows in _split_batches(len(features)):
            self._design[rows, :-1] = self._standardizer(features[rows])
        self._penalty_mask = np.append(np.ones(features.shape[1]), 0)
        self._max_iterations = max_iterations

    def fit(self, penalty: float) -> LogisticProbe:
        """Return the probe at one penalty."""
        return next(self.iterate_fits([penalty]))

    def iterate_fits(self, penalties: Sequence[float] = LOGISTIC_PENALTIES) -> Iterator[LogisticProbe]:
        """Yield the probe at each penalty in decreasing order, with a warm start from the previous one."""
        weights = np.zeros((len(self._classes), self._design.shape[1]))
        for penalty in sorted(validate_penalties(penalties).tolist(), reverse=True):
            remaining_iterations, converged = self._max_iterations, False
            while remaining_iterations > 0 and not converged:
                iterations = min(
                    remaining_iterations, ROUND_ITERATIONS if weights.any() else FIRST_ROUND_ITERATIONS
                )
                weights, converged = self._descend(weights, penalty, iterations)
                remaining_iterations -= iterations
            if not converged:
                warnings.warn(
                    f"A logistic probe at penalty {penalty:g} did not converge in {self._max_iterations} "
                    "iterations, so its score may be too low. Use larger penalties.",
                    RuntimeWarning,
                    stacklevel=2,
                )
            logits = self._standardizer.compose_with(LinearMap(weights[:, :-1].T, weights[:, -1]))
            yield LogisticProbe(logits, self._classes, penalty, converged)

    def validate_path(
        self, features: Array, labels: Array, penalties: Sequence[float] = LOGISTIC_PENALTIES
    ) -> list[ValidatedProbe]:
        """Score the probes on validation `features` and `labels`, in order of decreasing penalty.

        The path stops once the log-likelihood falls, because smaller penalties overfit more and are the slowest to fit.
        """
        true_classes = np.searchsorted(self._classes, labels)
        row_weights = 1 / np.bincount(true_classes)[true_classes]
        candidates: list[ValidatedProbe] = []
        for probe in self.iterate_fits(penalties):
            log_p = probe.predict_log_probabilities(features)
            accuracy = np.average(log_p.argmax(axis=1) == true_classes, weights=row_weights)
            likelihood = np.average(log_p[np.arange(len(true_classes)), true_classes], weights=row_weights)
            candidates.append(ValidatedProbe(probe, round(float(accuracy), 12), float(likelihood)))
            if len(candidates) > 1 and likelihood < candidates[-2].log_likelihood:
                break
        return candidates

    def _descend(self, start: Array, penalty: float, iterations: int) -> tuple[Array, bool]:
        """Run L-BFGS in coordinates in which each class's Hessian at `start` is about the identity."""
        roots = self._compute_preconditioners(start, penalty)
        remaining_loss = np.inf

        def to_weights(step: Array) -> Array:
            by_class = zip(roots, step.reshape(start.shape), strict=True)
            update = np.array([strmv(root, row) for root, row in by_class], np.float64)
            # An update common to all classes changes no probability, and triples the iterations unless removed.
            return start + update - update.mean(axis=0)

        def evaluate_objective(step: Array) -> tuple[float, Array]:
            nonlocal remaining_loss
            loss, gradient = self._compute_loss_and_gradient(to_weights(step), penalty)
            by_class = zip(roots, gradient - gradient.mean(axis=0), strict=True)
            step_gradient = np.concatenate(
                [strmv(root, row, trans=1) for root, row in by_class], dtype=np.float64
            )
            remaining_loss = float(step_gradient @ step_gradient) / 2
            return loss, step_gradient

        def stop_when_converged(intermediate_result: OptimizeResult) -> None:
            if remaining_loss < TOLERANCE:
                raise StopIteration

        options = {"maxiter": iterations, "ftol": 0, "gtol": 0}
        solution = minimize(
            evaluate_objective,
            np.zeros(start.size),
            jac=True,
            method="L-BFGS-B",
            callback=stop_when_converged,
            options=options,
        )
        return to_weights(solution.x), bool(solution.jac @ solution.jac / 2 < TOLERANCE)

    def _compute_loss_and_gradient(self, weights: Array, penalty: float) -> tuple[float, Array]:
        gradient = penalty * weights * self._penalty_mask
        loss = (gradient * weights).sum() / 2
        weights_float32 = weights.astype(np.float32)
        for rows in _split_batches(len(self._design)):
            design, row_weights = self._design[rows], self._row_weights[rows]
            log_p = _compute_log_softmax((weights_float32 @ design.T).T)
            true_classes = np.arange(len(design)), self._labels[rows]
            loss -= row_weights @ log_p[true_classes]
            residual = _compute_probabilities(log_p)
            residual[true_classes] -= 1
            gradient += (residual.T * row_weights).astype(np.float32) @ design
        return float(loss), gradient

    def _compute_preconditioners(self, weights: Array, penalty: float) -> list[Array]:
        """Return, per class, a triangular R such that R·Rᵀ approximates the inverse of its Hessian block."""
        classes, width = weights.shape
        if not weights.any():
            curvature = self._row_weights * (classes - 1) / classes**2
            return [self._compute_inverse_root(curvature, penalty, 4 * width + 256)] * classes
        p = _compute_probabilities(_compute_log_softmax(self._design @ weights.T.astype(np.float32)))
        # Rounding can take a probability to exactly 1.
        curvatures = self._row_weights * np.maximum(p * (1 - p), 1e-12).T
        if classes == 2:  # Their curvatures are equal.
            return [self._compute_inverse_root(curvatures[0], penalty, width + 256)] * 2
        return [self._compute_inverse_root(curvature, penalty, width + 256) for curvature in curvatures]

    def _compute_inverse_root(self, curvature: Array, penalty: float, sample_size: int) -> Array:
        """Invert the Cholesky factor of a Hessian estimate. Rows are sampled by `curvature`, which is mostly tiny."""
        probabilities = np.minimum(1, sample_size * curvature / curvature.sum())
        is_sampled = create_random_stream(0, "curvature").random(len(probabilities)) < probabilities
        rows = self._design[is_sampled]
        rows *= np.sqrt(curvature[is_sampled] / probabilities[is_sampled]).astype(np.float32)[:, None]
        hessian = rows.T @ rows
        rounding = 2 * np.finfo(np.float32).eps * hessian.trace()
        hessian[np.diag_indices_from(hessian)] += penalty + rounding
        return strtri(cholesky(hessian.T, overwrite_a=True, check_finite=False), overwrite_c=True)[0]


def _split_batches(row_count: int) -> list[slice]:
    return [slice(start, start + ROW_BATCH_SIZE) for start in range(0, row_count, ROW_BATCH_SIZE)]


def _compute_log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64)
    shifted -= shifted.max(axis=1, keepdims=True)
    return shifted - np.log(_compute_probabilities(shifted).sum(axis=1, keepdims=True))


def _compute_probabilities(log_p: Array) -> Array:
    # The floor keeps subnormal numbers, which are many times slower, out of the float32 products.
    return np.exp(np.maximum(log_p, -40))
