"""The compared heads. Each linear head is a choice of coordinates for z = [f; c], stored as a linear map of z."""

from functools import cached_property, partial
from typing import NamedTuple, TypedDict

import numpy as np

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.stats.ridge import LinearMap, RidgePath
from dynaprobe.studies.expansion import fitting
from dynaprobe.studies.expansion.design_matrix import DesignMatrix, SplitData
from dynaprobe.studies.expansion.fitting import Candidates, FittedHead
from dynaprobe.studies.expansion.names import BLOCKWISE, DUPLICATED, EXPANDED, MLP, RANDOM, WHITENED
from dynaprobe.studies.expansion.transformer import (
    compute_principal_axes,
    fit_concept_map,
    fit_residual_projection,
    whiten_axes,
)

# Two heads have a second hyperparameter. Each of its three values is combined with every third penalty.
COMPONENT_COUNTS, CONCEPT_PENALTIES = (32, 128, 512), (10.0, 0.1, 0.001)
# With at most this number of columns besides f, the ridge solver reuses the factorization of f.
MAX_APPENDED_COLUMNS = 400


class HeadOptions(TypedDict):
    """The settings of the residual, which are the keyword arguments of `HeadFitter`."""

    residual: str
    rank: int
    residual_penalty: float


class Coordinates(NamedTuple):
    """A head's inputs: f if `state` is true, followed by z @ `extra`."""

    state: bool
    extra: Array


class HeadFitter:
    """Fits heads for one design matrix and seed. All transforms are fitted on `design.train`."""

    def __init__(
        self, design: DesignMatrix, seed: int, *, residual: str, rank: int, residual_penalty: float
    ) -> None:
        self.design, self.seed, self.residual, self.rank = design, seed, residual, rank
        self.residual_penalty = residual_penalty
        self._paths: dict[bytes, RidgePath] = {}
        self._projections: dict[str, Array] = {}
        self._axes: dict[bool, tuple[Array, Array]] = {}

    def add_concept(self, name: str, values: Array) -> HeadFitter:
        """Return a fitter with one more concept. The state is unchanged, so its factorizations are shared."""
        fitter = HeadFitter(
            self.design.add_concept(name, values),
            self.seed,
            residual=self.residual,
            rank=self.rank,
            residual_penalty=self.residual_penalty,
        )
        fitter._paths = self._paths
        return fitter

    @cached_property
    def concept_map(self) -> Array:
        """W, shape (concept, state)."""
        f, c = np.hsplit(self.design.train.z, [self.design.width])
        return fit_concept_map(f, c, self.residual_penalty).astype(np.float32)

    def compute_residual(self, z: Array) -> Array:
        """Return r = f − cW, shape (row, state)."""
        return z[:, : self.design.width] - z[:, self.design.width :] @ self.concept_map

    @cached_property
    def train_residual(self) -> Array:
        r = self.compute_residual(self.design.train.z)
        return r - r.mean(axis=0)

    def get_residual_projection(self, residual: str) -> Array:
        """Return the cached matrix that maps z to the transform `residual` of r."""
        if residual not in self._projections:
            rng, y = create_random_stream(self.seed, "residual"), np.nan_to_num(self.design.train.y)
            if residual == "whitened":
                pca = self.get_residual_projection("pca")
                projection = whiten_axes((self.design.train.z @ pca).var(axis=0), pca)
            elif residual == "full":
                projection = np.vstack([np.eye(self.design.width, dtype=np.float32), -self.concept_map])
            else:
                axes = fit_residual_projection(self.train_residual, residual, self.rank, y, rng)
                projection = np.vstack([axes, -self.concept_map @ axes], dtype=np.float32)
            self._projections[residual] = projection
        return self._projections[residual]

    def build_coordinates(self, head: str, block: bool) -> dict[str, Coordinates]:
        """Return the head's coordinates by the label of its second hyperparameter, which is "" if it has none."""
        c = self._build_selector(self.design.get_concept_columns(block))
        if head == BLOCKWISE:
            return {
                f"concepts' × {ratio:g}, ": Coordinates(True, c / np.sqrt(ratio))
                for ratio in CONCEPT_PENALTIES
            }
        if head == WHITENED:
            axes = whiten_axes(*self._get_principal_axes(block))
            return {
                f"{count} components, ": Coordinates(False, axes[:, :count]) for count in COMPONENT_COUNTS
            }
        blocks = [c] if ";c" in head or head in ("[c]", RANDOM, DUPLICATED) else [c[:, :0]]
        if ";r]" in head:
            blocks.append(self.get_residual_projection(head.partition(" ")[2] or self.residual))
        if head in (RANDOM, DUPLICATED):
            blocks.append(self._build_control_columns(head, block))
        return {"": Coordinates(head != "[c]", np.hstack(blocks))}

    def fit(self, head: str, recipe: str) -> FittedHead:
        """Fit `head` with the options in `recipe`, and select its hyperparameters on validation."""
        design, block = self.design, "block" in recipe
        if head == MLP:
            rng = create_random_stream(self.seed, "perceptron")
            fit_candidates = partial(
                fitting.fit_perceptron_candidates,
                columns=self._get_visible_columns(block),
                hidden=self.count_hidden_units(block),
                rng=rng,
            )
        else:
            fit_candidates = partial(
                self.fit_linear_candidates, coordinates=self.build_coordinates(head, block), l1="l1" in recipe
            )
        return fitting.select_head(
            design.task,
            design.refit if "refit" in recipe else design.train,
            design.validation,
            fit_candidates,
        )

    def fit_linear_candidates(
        self, split: SplitData, coordinates: dict[str, Coordinates], l1: bool = False
    ) -> Candidates:
        penalties = fitting.L1_FRACTIONS if l1 else fitting.PENALTIES
        penalties = penalties[len(coordinates) // 2 :: len(coordinates)]
        candidates: Candidates = {}
        for label, (state, extra) in coordinates.items():
            f, extra_columns = (
                split.z[:, : self.design.width * state],
                split.z @ extra.astype(np.float32, copy=False),
            )
            if l1:
                fits = fitting.fit_lasso_path(np.hstack([f, extra_columns]), split, penalties)
            elif state and extra_columns.shape[1] <= MAX_APPENDED_COLUMNS:
                fits = self.get_state_path(split).fit_with_extra_features(extra_columns, split.y, penalties)
            else:
                fits = fitting.build_ridge_path(np.hstack([f, extra_columns]), split).fit_with_extra_features(
                    f[:, :0], split.y, penalties
                )
            stacked = np.hstack([fit.weights for fit in fits])
            weights = extra @ stacked[f.shape[1] :].astype(extra.dtype)
            weights[: f.shape[1]] += stacked[: f.shape[1]]
            for penalty, candidate_weights, fit in zip(
                penalties, np.hsplit(weights, len(fits)), fits, strict=True
            ):
                candidates[f"{label}penalty {penalty:.2g}"] = LinearMap(candidate_weights, fit.intercept)
        return candidates

    def get_state_path(self, split: SplitData) -> RidgePath:
        if (key := split.rows.tobytes() + split.weights.tobytes()) not in self._paths:
            self._paths[key] = fitting.build_ridge_path(split.z[:, : self.design.width], split)
        return self._paths[key]

    def count_inputs(self, head: str, block: bool) -> int:
        """Return the head's maximum number of inputs over its candidates."""
        if head == MLP:
            return len(self._get_visible_columns(block))
        return max(
            self.design.width * state + extra.shape[1]
            for state, extra in self.build_coordinates(head, block).values()
        )

    def count_parameters(self, head: str, block: bool) -> int:
        """Return the number of fitted parameters between z and the output, including W and the projection of r."""
        output_count, width, state_width = (
            self.design.y.shape[1],
            self.count_inputs(head, block),
            self.design.width,
        )
        if head == MLP:
            return (
                self._arm_count * (width + 1) * self.count_hidden_units(block)
                + (self.count_hidden_units(block) + 1) * output_count
            )
        count = (width + 1) * output_count + (
            width * len(self._get_visible_columns(block)) if head == WHITENED else 0
        )
        if ";r]" in head:
            residual = head.partition(" ")[2] or self.residual
            projection_width = (
                0 if residual in ("full", "random") else self.get_residual_projection(residual).shape[1]
            )
            count += state_width * (len(self.design.names) + projection_width)
        return count

    def count_hidden_units(self, block: bool) -> int:
        """Return the perceptron width that matches the expanded head's parameter count."""
        per_unit = self._arm_count * (len(self._get_visible_columns(block)) + 1) + self.design.y.shape[1]
        return max(1, round(self.count_parameters(EXPANDED, block) / per_unit))

    @property
    def _arm_count(self) -> int:
        return self.design.y.shape[1] if self.design.task.kind == "actions" else 1

    def _get_visible_columns(self, block: bool) -> Array:
        return np.concatenate([np.arange(self.design.width), self.design.get_concept_columns(block)])

    def _build_selector(self, columns: Array) -> Array:
        return (np.arange(self.design.train.z.shape[1])[:, None] == columns).astype(np.float32)

    def _get_principal_axes(self, block: bool) -> tuple[Array, Array]:
        if block not in self._axes:
            z, visible = self.design.train.z, self._get_visible_columns(block)
            variances, visible_axes = compute_principal_axes(
                z[:, visible] - z[:, visible].mean(axis=0), max(COMPONENT_COUNTS)
            )
            axes = np.zeros((z.shape[1], visible_axes.shape[1]), np.float32)
            axes[visible] = visible_axes
            self._axes[block] = variances, axes
        return self._axes[block]

    def _build_control_columns(self, head: str, block: bool) -> Array:
        """Return the map to as many control columns as r has. Random columns also match its total variance."""
        z, visible, residual = (
            self.design.train.z,
            self._get_visible_columns(block),
            self.get_residual_projection(self.residual),
        )
        rng, count = create_random_stream(self.seed, head), residual.shape[1]
        if head == DUPLICATED:
            return self._build_selector(rng.permutation(visible)[:count])
        mixing = np.zeros((z.shape[1], count), np.float32)
        mixing[visible] = rng.normal(size=(len(visible), count))
        return mixing * np.sqrt((z @ residual).var(axis=0).sum() / (z @ mixing).var(axis=0).sum())
