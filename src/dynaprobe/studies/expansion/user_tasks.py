"""Validates a user's targets and environments, and builds a task for each seed from them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import MIN_BOOTSTRAP_BLOCKS, Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.stats.overlaps import WindowPositions
from dynaprobe.studies.expansion.extractors import forward_fill
from dynaprobe.studies.expansion.task import ExpansionTask

MIN_TRAINING_WINDOWS, MIN_ENVIRONMENT_WINDOWS, MIN_CLASS_WINDOWS, RUN_COUNT, MAX_OUTPUTS = 250, 50, 3, 40, 32
# The minimum bootstrap block length, in window lengths. Shorter blocks give intervals that are too narrow.
RUN_WIDTHS = 4
MIN_DISJOINT_WINDOWS, MAX_GROUPS = 150, 100
ORDINARY_ENVIRONMENT = "held-out training units"


def build_user_tasks(
    x: Array,
    targets: ArrayLike,
    environments: ArrayLike,
    *,
    train: ArrayLike | None,
    validation: ArrayLike | None,
    units: ArrayLike | None,
    groups: ArrayLike | None = None,
    start: ArrayLike | None = None,
    record: ArrayLike | None = None,
    seed: int,
    seeds: int,
) -> list[ExpansionTask]:
    """Return one task per seed. The arguments are those of `compare_readouts`, with `x` for its `windows`.

    A fifth of the training units is the in-distribution test set. Each seed reserves another fifth for the
    refit, so the seeds have different training sets. Windows that overlap a later split are dropped.
    """
    environment, labels = _encode_labels(environments, len(x), "environments")
    train_codes, validation_codes = _resolve_roles(labels, train, validation)
    is_train, is_validation = np.isin(environment, train_codes), np.isin(environment, validation_codes)
    _check_count(MIN_TRAINING_WINDOWS, is_train.sum(), "training windows")
    for code in np.unique(environment[~is_train]):
        _check_count(
            MIN_ENVIRONMENT_WINDOWS,
            (environment == code).sum(),
            f'windows in the environment "{labels[code]}"',
        )
    records = None if record is None else _encode_labels(record, len(x), "record")[0]
    positions = WindowPositions.detect(x, start=start, group=records)
    unit = (
        _assign_runs(environment, positions.order)
        if units is None
        else _encode_labels(units, len(x), "units")[0]
    )
    if any(np.intersect1d(unit[mask], unit[~mask]).size for mask in (is_train, is_validation)):
        raise DynaprobeError(
            "A unit has windows in more than one of training, validation and test, which would leak data between them. "
            "Give units that each belong to one split."
        )
    pool = create_random_stream(seed, "own", "test").permutation(np.unique(unit[is_train]))
    _check_count(5 * MIN_BOOTSTRAP_BLOCKS, len(pool), "training units")
    # Consecutive runs may overlap, so the test set is the contiguous block of the last runs.
    held_out = is_train & (
        unit % RUN_COUNT >= 0.8 * RUN_COUNT if units is None else np.isin(unit, pool[: len(pool) // 5])
    )
    tests = {ORDINARY_ENVIRONMENT: np.flatnonzero(held_out)}
    tests |= {
        labels[code]: np.flatnonzero(environment == code)
        for code in np.unique(environment[~is_train & ~is_validation])
    }
    y, classes = _parse_targets(targets, len(x))
    for name, rows in tests.items():
        unit[rows] = _assign_test_units(
            positions, rows, None if units is None else unit[rows], unit.max() + 1
        )
        _check_count(
            MIN_BOOTSTRAP_BLOCKS, len(np.unique(unit[rows])), f'independent units in the environment "{name}"'
        )
        _check_split(y[rows], classes if name == ORDINARY_ENVIRONMENT else [], f'"{name}"')
    test_rows = np.concatenate(list(tests.values()))
    validation_rows = positions.select_disjoint_rows(np.flatnonzero(is_validation), test_rows)
    train_pool = positions.select_disjoint_rows(
        np.flatnonzero(is_train & ~held_out), np.concatenate([test_rows, validation_rows])
    )
    _check_disjoint_count(MIN_ENVIRONMENT_WINDOWS, len(validation_rows), is_validation.sum(), "validation")
    _check_disjoint_count(MIN_DISJOINT_WINDOWS, len(train_pool), (is_train & ~held_out).sum(), "training")
    group = environment if groups is None else _encode_groups(groups, len(x))
    if classes:
        regimes, rare = y, y == np.bincount(y[train_pool], minlength=len(classes)).argmin()
    else:
        # Regimes are terciles of the input. Within a range of the target, shrinkage alone would raise the score.
        last_value = forward_fill(x[:, 0])[:, -1]
        regimes = np.digitize(last_value, np.quantile(last_value[train_pool], (1 / 3, 2 / 3)))
        rare = y[:, 0] > np.quantile(y[train_pool, 0], 0.9)
    tasks, pool = [], np.unique(unit[train_pool])
    for seed_index in range(seeds):
        order = create_random_stream(seed, "own", seed_index).permutation(pool)
        is_refit = np.isin(unit[train_pool], order[: max(1, len(pool) // 4)])
        train_rows, refit_rows = train_pool[~is_refit], train_pool[is_refit]
        for name, rows in {
            "training": train_rows,
            "refit": refit_rows,
            "validation": validation_rows,
        }.items():
            _check_split(y[rows], classes, name)
        tasks.append(
            ExpansionTask(
                "classes" if classes else "values",
                y,
                train_rows,
                validation_rows,
                refit_rows,
                tests,
                unit,
                group,
                regimes,
                rare,
            )
        )
    return tasks


def select_usable_recipes(recipes: Sequence[str], task: ExpansionTask, *, strict: bool) -> list[str]:
    """Return `recipes`, without those that refit if no class has two groups. With `strict`, raise instead."""
    rows = np.concatenate([task.train, task.refit])
    classes = task.targets[rows] if task.kind == "classes" else np.zeros(len(rows), int)
    if np.unique([classes, task.groups[rows]], axis=1).shape[1] > len(np.unique(classes)):
        return list(recipes)
    usable_recipes = [recipe for recipe in recipes if "refit" not in recipe]
    if strict and len(usable_recipes) < len(recipes):
        raise DynaprobeError(
            "A refit balances groups, and the training windows are all of one group, or of one in each class. Give "
            "groups= a label per window, such as the suspected shortcut, train on several environments, or name "
            'recipes without "refit".'
        )
    return usable_recipes


def _assign_test_units(
    positions: WindowPositions, rows: Array, user_units: Array | None, first_id: int
) -> Array:
    """Return the bootstrap unit of each of `rows`.

    Without `user_units`, units are runs of windows, numbered from `first_id`. Otherwise, units that start in
    the same run are merged.
    """
    runs = positions.assign_blocks(rows, RUN_WIDTHS)
    if user_units is None:
        return first_id + runs * min(RUN_COUNT, runs.max() + 1) // (runs.max() + 1)
    labels, first, unit = np.unique(user_units, return_index=True, return_inverse=True)
    _, representative, merged = np.unique(runs[first], return_index=True, return_inverse=True)
    return labels[representative][merged][unit]


def _encode_groups(groups: ArrayLike, count: int) -> Array:
    codes, names = _encode_labels(groups, count, "groups")
    if len(names) > MAX_GROUPS:
        raise DynaprobeError(f"groups has {len(names)} labels, and the limit is {MAX_GROUPS}. Give fewer.")
    return codes


def _check_disjoint_count(
    minimum: int, disjoint_count: int, total_count: int | np.integer, split: str
) -> None:
    if disjoint_count < min(minimum, total_count):
        raise DynaprobeError(
            f"{total_count - disjoint_count} of the {total_count} {split} windows share samples with a "
            f"later split, and only {disjoint_count} remain without them. "
            "Make each environment and unit a time span of many window lengths."
        )


def _resolve_roles(
    labels: list[str], train: ArrayLike | None, validation: ArrayLike | None
) -> tuple[list[int], list[int]]:
    """Return the codes of the training and validation environments. The defaults are the first unused labels."""
    requested = [
        [] if role is None else [str(label) for label in np.ravel(role)] for role in (train, validation)
    ]
    for label in {*requested[0], *requested[1]} - set(labels):
        raise build_unknown_name_error("environment", label, labels)
    unassigned = [label for label in labels if label not in requested[0] + requested[1]]
    if (
        set(requested[0]) & set(requested[1])
        or len(unassigned) < 1 + requested.count([])
        or ORDINARY_ENVIRONMENT in labels
    ):
        raise DynaprobeError(
            f"The environments are {', '.join(labels)}, but training, validation and testing need separate "
            "environments. Give at least 3, and name none in both train and validation."
        )
    train_codes, validation_codes = (
        [labels.index(label) for label in role or [unassigned.pop(0)]] for role in requested
    )
    return train_codes, validation_codes


def _parse_targets(targets: ArrayLike, count: int) -> tuple[Array, list[str]]:
    """Return (window, output) values and no class names, or class indices and the class names."""
    if np.asarray(targets).dtype.kind != "f":
        y, classes = _encode_labels(targets, count, "targets")
    else:
        y, classes = np.asarray(targets, np.float64), []
        y = y[:, None] if y.ndim == 1 else y
        if y.ndim != 2 or len(y) != count or not y.size or not np.isfinite(y).all():
            raise DynaprobeError(
                f"targets needs finite values for each of {count} windows; its shape is {y.shape}."
            )
    if (outputs := len(classes) or y.shape[1]) > MAX_OUTPUTS:
        raise DynaprobeError(
            f"targets has {outputs} classes or outputs, and the limit is {MAX_OUTPUTS}. Integers count as "
            "classes: give them as floats to predict their value."
        )
    return y, classes


def _check_split(y: Array, classes: Sequence[str], name: str) -> None:
    if not len(y) or not np.ptp(y, axis=0).all():
        raise DynaprobeError(
            f"The target is constant in the {name} split, so no head can be evaluated. Give more windows."
        )
    for label, size in zip(classes, np.bincount(y, minlength=len(classes)) if classes else (), strict=True):
        _check_count(MIN_CLASS_WINDOWS, size, f'windows of the class "{label}" in the {name} split')


def _check_count(minimum: int, count: int | np.integer, description: str) -> None:
    if count < minimum:
        raise DynaprobeError(f"There are {count} {description}, which is too few. Give at least {minimum}.")


def _encode_labels(labels: ArrayLike, count: int, name: str) -> tuple[Array, list[str]]:
    """Return the integer code of each label and the distinct labels, in order of first appearance."""
    values = np.asarray(labels, dtype=object)
    if values.shape != (count,) or pd.isna(values).any():
        raise DynaprobeError(
            f"{name} needs one label, not missing, for each of {count} windows; its shape is {values.shape}."
        )
    codes, names = pd.factorize(values.astype(str))
    return codes, list(map(str, names))


def _assign_runs(environment: Array, order: Array) -> Array:
    """Divide each environment's windows, in the time order `order`, into RUN_COUNT consecutive units."""
    unit = np.zeros(len(environment), int)
    for code, size in enumerate(np.bincount(environment)):
        unit[order[environment[order] == code]] = code * RUN_COUNT + np.arange(size) * RUN_COUNT // size
    return unit
