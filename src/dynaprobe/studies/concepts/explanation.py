"""Explain single forecasts by their concepts' activations and effects."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import build_unknown_name_error
from dynaprobe.core.store import build_dataset
from dynaprobe.studies.concepts.effects import compute_effects
from dynaprobe.studies.concepts.forecaster import ConceptForecaster
from dynaprobe.studies.concepts.interventions import describe_concepts, set_activations
from dynaprobe.studies.concepts.labels import Labels
from dynaprobe.studies.concepts.windows import ConceptWindows

SWEEP_LEVELS = (0.0, 0.25, 0.5, 0.75, 1.0)
EXAMPLE_QUANTILES = {"low": 0.1, "high": 0.9}
PAPER_SWEPT_CONCEPT = "calm"


def explain_window(model: ConceptForecaster, window: ConceptWindows) -> xr.Dataset:
    """Return the forecast of a single window, and each concept's activation and effect at each lead."""
    encoded = model.encode(model.build_inputs(window))
    forecast, coordinates = model.decode(encoded)[0], describe_concepts(model)
    holds = model.compute_labels(window, graded=False)

    def expand_to_steps(labels: Labels) -> Array:
        return np.vstack([x[0].repeat(model.task.horizon // x.shape[1], 0).T for x in labels.values()])

    variables = {
        "forecast": ("lead", forecast, "forecast"),
        "concepts_only": (
            "lead",
            model.decode(encoded, residual=False)[0],
            "forecast from the concepts alone",
        ),
        "truth": ("lead", window.target[0], "observed target"),
        "history": ("lag", window.past[0, :, 0], "target in the look-back"),
        "activation": (("concept", "lead"), expand_to_steps(encoded.activations), "activation"),
        "holds": (("concept", "lead"), expand_to_steps(holds), "whether the rule holds"),
        "effect": (
            ("concept", "lead"),
            compute_effects(model, encoded, holds),
            "forecast minus that of reference windows in which the concept does not hold",
        ),
        "usual": ("concept", model.record["usual"], "mean label in the training split"),
    }
    steps = {"lead": np.arange(1, model.task.horizon + 1), "lag": np.arange(1 - model.task.lookback, 1)}
    return build_dataset(variables, steps).assign_coords(coordinates)


def summarize_explanation(explanation: xr.Dataset) -> pd.DataFrame:
    """Return one row per concept for a result of `explain_window`, in descending order of `size`."""
    effect, step_counts = explanation["effect"], explanation["holds"].sum("lead").astype(int)
    summary = explanation[["usual"]].assign(
        activation=explanation["activation"].mean("lead"),
        steps=step_counts,
        effect=effect.sum("lead", skipna=False) / step_counts.clip(1),
        size=abs(effect).mean("lead", skipna=False),
    )
    columns = ["scope", "activation", "usual", "effect", "size", "steps", "definition", "rule"]
    return summary.to_dataframe()[columns].sort_values("size", ascending=False, kind="stable")


def build_case_study(
    model: ConceptForecaster, windows: ConceptWindows, swept: Sequence[str] | None
) -> xr.Dataset:
    """Explain the windows at the 10% and 90% quantiles of the target's mean, and sweep some concepts in each.

    Those are the concept with the largest effect, and `swept`, whose default is the paper's concept if it exists.
    """
    available = [concept.name for concept in model.vocabulary.concepts]
    for name in swept or ():
        if name not in available:
            raise build_unknown_name_error("concept", name, available, 'It is named in "concepts.swept".')
    swept = [name for name in available if name == PAPER_SWEPT_CONCEPT] if swept is None else swept
    order = np.argsort(np.nanmean(windows.target, 1))
    selected = windows[order[[int(quantile * len(order)) for quantile in EXAMPLE_QUANTILES.values()]]]
    examples = xr.DataArray(list(EXAMPLE_QUANTILES), dims="example", name="example")
    table = xr.concat([explain_window(model, selected[i : i + 1]) for i in range(len(selected))], examples)
    strongest = str(abs(table["effect"]).mean(["example", "lead"]).to_series().idxmax())
    names = list(dict.fromkeys([*swept, strongest]))
    encoded = model.encode(model.build_inputs(selected))
    sweeps = [
        [model.decode(encoded, set_activations(model, encoded, {n: p})) for p in SWEEP_LEVELS] for n in names
    ]
    table["sweep"] = (
        ("swept", "level", "example", "lead"),
        sweeps,
        {"long_name": "forecast with one concept set"},
    )
    coords = {
        "swept": names,
        "level": list(SWEEP_LEVELS),
        "start": ("example", selected.clock[:, model.task.lookback]),
    }
    return table.assign_coords(coords).assign_attrs(target=model.task.channels[0])
