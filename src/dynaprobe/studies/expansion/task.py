"""A prediction task on a dataset of windows: the targets and the splits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from dynaprobe.core.arrays import Array


@dataclass(frozen=True)
class ExpansionTask:
    """The targets and splits of one task for one seed.

    Splits are arrays of window indices. All other arrays have one row per window of the dataset. The seed
    determines `train`, `validation` and `refit`; the test windows are the same for all seeds.
    """

    kind: Literal["classes", "values", "actions"]
    targets: Array
    """Class indices, (window, output) values, or (window, action) costs that are NaN unless the action was logged."""
    train: Array
    validation: Array
    refit: Array
    tests: Mapping[str, Array]
    """The test windows by environment. The first environment has the training distribution."""
    units: Array
    """The unit index. Windows of one unit are dependent, so the bootstrap resamples them together."""
    groups: Array
    """The group index. The refit gives the groups equal weight within each class."""
    regimes: Array
    rare: Array
    paired_rows: Mapping[str, tuple[Array, Array]] = field(default_factory=dict)
    """Matching windows before and after the shortcut is swapped ("swap") or a nuisance is added ("nuisance")."""
    transition: Array | None = None
    precursor: Array | None = None
    true_costs: Array | None = None
    """The expected costs from rollouts, shape (window, action). Only test scores read them."""
    propensities: Array | None = None
    """The action probabilities under the policy that logged the training data, shape (window, action)."""
    logged_actions: Array | None = None
    withheld_concepts: tuple[str, ...] = ()
    """The concepts of the dataset that are unknown at prediction time."""
    shortcut: Array | None = None
    mechanism: tuple[str, ...] = ()
    """The concepts that determine the target, if they are known. The discovery test hides the first."""

    @property
    def in_distribution_rows(self) -> Array:
        return next(iter(self.tests.values()))

    @cached_property
    def test_rows(self) -> Array:
        """The sorted indices of the windows in any test environment."""
        return np.unique(np.concatenate(list(self.tests.values())))

    @cached_property
    def scored_rows(self) -> Array:
        """The sorted union of `test_rows` and `paired_rows`."""
        return np.unique(
            np.concatenate([self.test_rows, *(rows for pair in self.paired_rows.values() for rows in pair)])
        )

    @property
    def swap_rows(self) -> tuple[Array, Array] | None:
        """The paired windows on which the discovery loop measures `swap_shift`."""
        return self.paired_rows.get("swap", self.paired_rows.get("nuisance"))
