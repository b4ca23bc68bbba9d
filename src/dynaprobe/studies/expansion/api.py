"""The comparison of heads on a user's windows, in one call."""

import os
import time
from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple, TypedDict, Unpack

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.core.machine import get_peak_megabytes
from dynaprobe.models.extraction import extract_temporary_features
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.models.layers import select_evenly_spaced_layers
from dynaprobe.models.loading import load_model
from dynaprobe.stats.intervals import INTERVAL_SUFFIXES
from dynaprobe.studies.expansion.catalog import HORIZON
from dynaprobe.studies.expansion.comparison import compare_heads
from dynaprobe.studies.expansion.config import ExpansionConfig, Recipe
from dynaprobe.studies.expansion.extractors import WindowConcept
from dynaprobe.studies.expansion.heads import HeadOptions
from dynaprobe.studies.expansion.names import Residual
from dynaprobe.studies.expansion.tables import EncoderCost, build_task_table
from dynaprobe.studies.expansion.user_dataset import build_user_dataset, validate_windows
from dynaprobe.studies.expansion.user_tasks import build_user_tasks, select_usable_recipes
lazy from dynaprobe.models.model import Model
lazy from dynaprobe.studies.expansion.finetuning import fine_tune_encoder

MAX_STATE_WIDTH, MAX_FEATURE_BYTES, BOOTSTRAP_DRAWS = 8192, 1e9, 1000
TABLE_COLUMNS = ("mean_utility", "worst_utility", "regime_utility", "worst_advantage")


class ReadoutSettings(TypedDict, total=False):
    """The settings of the section `expansion` that `compare_readouts` accepts."""

    recipes: Recipe | Sequence[Recipe]
    residual: Residual
    rank: int
    residual_penalty: float
    seeds: int
    layers: int
    tuning_steps: int


class ReadoutComparison(NamedTuple):
    """The result of `compare_readouts`.

    Attributes:
        table: The scores and their 95% intervals for the first recipe, with one row per head.
        verdict: One line per criterion, and the conclusion, for the first recipe.
        results: All measures, for all recipes.
    """

    table: pd.DataFrame
    verdict: str
    results: xr.Dataset

    def __repr__(self) -> str:
        conclusion = self.results["conclusion"].isel(recipe=0).item()
        return f"ReadoutComparison({len(self.table)} heads, conclusion={conclusion!r})"


def compare_readouts(
    windows: ArrayLike,
    targets: ArrayLike,
    environments: ArrayLike,
    *,
    model: Forecaster | str | os.PathLike[str] = "chronos-bolt-tiny",
    train: ArrayLike | None = None,
    validation: ArrayLike | None = None,
    units: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    start: ArrayLike | None = None,
    record: ArrayLike | None = None,
    concepts: Sequence[WindowConcept] = (),
    swapped: ArrayLike | None = None,
    fine_tune: bool = True,
    seed: int = 0,
    **settings: Unpack[ReadoutSettings],
) -> ReadoutComparison:
    """Test whether a head on [state; concepts; residual] is more robust across environments than its controls.

    Args:
        windows: Shape (window, time) or (window, signal, time), with NaN for missing values.
        targets: Floats of shape (window,) or (window, output) are regression targets. Any other type gives
            class labels, shape (window,).
        environments: The environment label of each window, such as its site, shape (window,).
        model: The frozen encoder, or any source that `load_model` accepts.
        train: The label or labels of the training environments. The default is the first to appear.
        validation: The label or labels of the environments that select hyperparameters. The default is the
            next to appear. All remaining environments are test environments.
        units: The unit label of each window, such as its patient, shape (window,). A unit stays in one split,
            and the bootstrap resamples units. By default, each environment is divided into runs of consecutive
            windows, so the windows should be in time order.
        groups: The label that the refit balances within each class, shape (window,). The default is the
            environment. If the training windows have one group, the default recipes omit those that refit.
        start: The integer index of each window's first sample in its record, shape (window,). It determines
            which windows overlap. By default, overlaps are detected from the values.
        record: The label of the series that each window was cut from, shape (window,). With `start`, windows
            of different records never overlap. Without it, all windows of a record count as overlapping.
        concepts: Concepts in addition to those that are extracted from `windows`.
        swapped: `windows` with a suspected shortcut changed, in the same shape. Criterion 4 needs it.
        fine_tune: Whether to fine-tune a copy of `model`. Criterion 7 needs it.
        seed: The seed of the splits, the random heads and the bootstrap.
        settings: The settings in `ReadoutSettings`, with the meanings and defaults that config.yaml gives.

    Returns:
        A named tuple of the table of heads, the verdict as text, and a dataset with all measures.
    """
    for name in settings.keys() - ReadoutSettings.__optional_keys__:
        raise build_unknown_name_error("setting", name, sorted(ReadoutSettings.__optional_keys__))
    if not isinstance(seed, Integral):
        raise DynaprobeError(f"The seed cannot be {seed!r}. Give an integer.")
    config = ExpansionConfig.parse(settings, "expansion.")
    x = validate_windows(windows)
    tasks = build_user_tasks(
        x,
        targets,
        environments,
        train=train,
        validation=validation,
        units=units,
        groups=groups,
        start=start,
        record=record,
        seed=seed,
        seeds=config.seeds,
    )
    recipes = select_usable_recipes(
        config.recipes, tasks[0], strict="recipes" in settings or groups is not None
    )
    dataset, tasks = build_user_dataset(x, concepts, swapped, tasks)
    encoder = (model if isinstance(model, Forecaster) else load_model(model)).require_layers()
    if not encoder.limits.accepts_context(x.shape[2]):
        raise DynaprobeError(
            f"{encoder.name} takes windows of {encoder.limits.context_range} steps, not {x.shape[2]}. "
            "Give another model, or windows of that length."
        )
    layers = select_evenly_spaced_layers(encoder.layers, config.layers)
    _check_feature_size(encoder, dataset, layers)
    options = HeadOptions(
        residual=config.residual, rank=config.rank, residual_penalty=config.residual_penalty
    )
    start_time = time.process_time()
    with extract_temporary_features(encoder, dataset, HORIZON, layers) as features:
        cost = EncoderCost((time.process_time() - start_time) / dataset.sizes["series"], get_peak_megabytes())
        comparison = compare_heads(
            dataset, features, tasks, seed=seed, draws=BOOTSTRAP_DRAWS, recipes=recipes, **options
        )
    tuned = None
    if fine_tune:
        tuned = fine_tune_encoder(
            encoder, dataset, tasks[0], seed=seed, draws=BOOTSTRAP_DRAWS, tuning_steps=config.tuning_steps
        )
    results = build_task_table(comparison, cost, tuned)
    return _summarize_results(results.assign_attrs(kind="readout_comparison", encoder=encoder.name))


def _summarize_results(results: xr.Dataset) -> ReadoutComparison:
    first = results.isel(recipe=0, drop=True)
    columns = [name + suffix for name in TABLE_COLUMNS for suffix in INTERVAL_SUFFIXES]
    criteria = zip(*(first[name].values for name in ("criterion", "answer", "evidence")), strict=True)
    lines = [
        f"{number}. {criterion}: {answer} ({evidence})"
        for number, (criterion, answer, evidence) in enumerate(criteria, 1)
    ]
    lines.append(f"Conclusion: {first['conclusion'].item()} ({first['attribution'].item()})")
    return ReadoutComparison(
        first[[*columns, "width", "parameters"]].to_dataframe(), "\n".join(lines), results
    )


def _check_feature_size(encoder: Model, dataset: xr.Dataset, layers: Sequence[str]) -> None:
    """Raise an error if the widest layer exceeds the size limits. Layers are read one at a time."""
    sample = encoder.activations(dataset["context"].values[:1], HORIZON)
    largest_state = max((sample[layer][0] for layer in layers), key=len)
    width, size = dataset.sizes["signal"] * len(largest_state), dataset.sizes["series"] * largest_state.nbytes
    if width > MAX_STATE_WIDTH or size > MAX_FEATURE_BYTES:
        raise DynaprobeError(
            f"The frozen state would have {width:,} columns and a layer's features take {size / 1e9:.1f} GB; "
            f"the limits are {MAX_STATE_WIDTH:,} and {MAX_FEATURE_BYTES / 1e9:.0f} GB. Give fewer signals or windows."
        )
