"""The design matrix z = [f; c] of a task, standardized with statistics of the training windows only."""

from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.stats.ridge import Standardizer
from dynaprobe.studies.expansion.extractors import ENVIRONMENT_CHANNELS
from dynaprobe.studies.expansion.task import ExpansionTask

# In training standard deviations. Without clipping, a concept that is nearly constant in training
# can dominate a head's output in a test environment.
CLIP_LIMIT = 6.0


class SplitData(NamedTuple):
    """One split: window indices, (row, column) inputs, (row, output) targets and row weights."""

    rows: Array
    z: Array
    y: Array
    weights: Array

    def split_by_arm(self, task: ExpansionTask) -> list[SplitData]:
        """Return one subset per action, with the rows that logged it. Tasks without actions have one arm."""
        if task.kind != "actions":
            return [self]
        return [
            SplitData(
                self.rows[is_logged], self.z[is_logged], self.y[is_logged, arm, None], self.weights[is_logged]
            )
            for arm, is_logged in enumerate(np.isfinite(self.y).T)
        ]


def encode_targets(task: ExpansionTask) -> Array:
    """Return the targets, shape (window, output): one-hot classes, or standardized values."""
    if task.kind == "classes":
        return np.eye(task.targets.max() + 1)[task.targets]
    train_targets = task.targets[task.train]
    # The costs of all actions have one scale, so that they remain comparable.
    axis = None if task.kind == "actions" else 0
    return (task.targets - np.nanmean(train_targets, axis)) / np.nanstd(train_targets, axis)


def compute_row_weights(task: ExpansionTask, rows: Array, *, by_group: bool = False) -> Array:
    """Return weights with mean 1 that balance the classes and, with `by_group`, the groups within each class."""
    classes = task.targets[rows] if task.kind == "classes" else np.zeros(len(rows), int)
    weights = np.ones(len(rows))
    if by_group:
        _, cell, counts = np.unique(
            [classes, task.groups[rows]], axis=1, return_inverse=True, return_counts=True
        )
        # The lower bound limits the weight of a window in a very small group.
        weights /= np.maximum(counts, 10)[cell]
    weights /= np.bincount(classes, weights)[classes]
    return weights / weights.mean()


def build_side_columns(dataset: xr.Dataset, task: ExpansionTask) -> Array:
    """Return the columns of f besides the activations: signal means, log deviations and side inputs."""
    deviation = dataset["deviation"].values
    floor = 0.01 * deviation[task.train].mean(axis=0) + np.finfo(np.float32).tiny
    is_side_input = dataset["side_input"].values & ~np.isin(dataset["concept"], task.withheld_concepts)
    return np.hstack(
        [dataset["mean"].values, np.log(deviation + floor), dataset["concepts"].values[:, is_side_input]]
    )


class DesignMatrix:
    """Builds the rows of z from one layer's `features`, shape (series, width).

    Attributes:
        width: The number of leading columns of z that form f. The remaining columns are the concepts.
        names: The concept names.
        channels: The channel of each concept.
        y: The encoded targets, shape (window, output).
    """

    def __init__(self, dataset: xr.Dataset, features: Array, task: ExpansionTask) -> None:
        self.task, self.y = task, encode_targets(task)
        concepts = dataset["concepts"].drop_sel(concept=list(task.withheld_concepts))
        self.names, self.channels = (
            concepts["concept"].values,
            dataset["channel"].sel(concept=concepts["concept"]).values,
        )
        self._features, self._series = features, dataset["series_of"].values
        self._extra_columns = np.hstack([build_side_columns(dataset, task), concepts.values])
        self._standardizer = Standardizer.fit(self._gather_columns(task.train))
        self.width = len(self._standardizer.mean) - len(self.names)

    def add_concept(self, name: str, values: Array) -> DesignMatrix:
        """Return a copy with one more concept, whose `values` have shape (window,). No recipe blocks it."""
        design = copy(self)
        for split in ("train", "validation", "refit"):
            vars(design).pop(split, None)
        design.names, design.channels = np.append(self.names, name), np.append(self.channels, "")
        design._extra_columns = np.column_stack([self._extra_columns, values])
        design._standardizer = Standardizer.fit(design._gather_columns(self.task.train))
        return design

    def transform_rows(self, rows: Array) -> Array:
        """Return the standardized and clipped z of the windows `rows`, shape (row, column)."""
        return self._standardizer(self._gather_columns(rows)).clip(-CLIP_LIMIT, CLIP_LIMIT).astype(np.float32)

    def select_split(self, rows: Array, *, by_group: bool = False) -> SplitData:
        return SplitData(
            rows,
            self.transform_rows(rows),
            self.y[rows],
            compute_row_weights(self.task, rows, by_group=by_group),
        )

    def get_concept_columns(self, block: bool) -> Array:
        """Return the concept columns of z. With `block`, those in ENVIRONMENT_CHANNELS are excluded."""
        return self.width + np.flatnonzero(~(block & np.isin(self.channels, ENVIRONMENT_CHANNELS)))

    @cached_property
    def train(self) -> SplitData:
        return self.select_split(self.task.train)

    @cached_property
    def validation(self) -> SplitData:
        return self.select_split(self.task.validation)

    @cached_property
    def refit(self) -> SplitData:
        return self.select_split(self.task.refit, by_group=True)

    def _gather_columns(self, rows: Array) -> Array:
        return np.hstack(
            [self._features[self._series[rows]].reshape(len(rows), -1), self._extra_columns[rows]]
        )
