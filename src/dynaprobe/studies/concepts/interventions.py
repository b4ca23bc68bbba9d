"""Set a forecaster's activations, and score it under such interventions."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from sklearn.metrics import roc_auc_score

from dynaprobe.core.arrays import create_random_stream
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.studies.concepts.forecaster import ConceptForecaster, EncodedWindows
from dynaprobe.studies.concepts.labels import Labels
from dynaprobe.studies.concepts.metrics import compute_window_errors
from dynaprobe.studies.concepts.rule_language import classify_rule
from dynaprobe.studies.concepts.windows import ConceptWindows


def score_models(models: Sequence[ConceptForecaster], windows: ConceptWindows) -> xr.Dataset:
    """Return the errors per window under each intervention, for models that differ only in their seed."""
    first = models[0]
    labels, binary = first.compute_labels(windows), first.compute_labels(windows, graded=False)
    scores = []
    for model in models:
        encoded, stream = (
            model.encode(model.build_inputs(windows)),
            create_random_stream(model.record["seed"], "random"),
        )
        replaced = {
            "binary oracle": binary,
            "flipped": {scope: 1 - values for scope, values in labels.items()},
            "random": {scope: stream.integers(2, size=values.shape) for scope, values in labels.items()},
        }
        forecasts = model.decode_variants(encoded)
        forecasts["oracle"] = model.decode(encoded, labels)
        forecasts |= {
            name: model.decode(encoded, _clip_to_training_range(model, values))
            for name, values in replaced.items()
        }
        forecasts |= {f"{scope} blocked": model.decode(encoded, blocked=[scope]) for scope in labels}
        extras = {
            "auroc": (
                "concept",
                _compute_aurocs(binary, encoded.activations),
                {"long_name": "AUROC against the rule"},
            ),
            "training_seconds": (
                (),
                model.record["cpu_seconds"],
                {"long_name": "processor seconds of training"},
            ),
            "epochs": ((), len(model.record["validation_mae"]), {"long_name": "epochs trained"}),
            "validation_mae": ((), min(model.record["validation_mae"]), {"long_name": "validation MAE"}),
        }
        scores.append(compute_window_errors(forecasts, windows).assign(extras))
    seeds = xr.DataArray([model.record["seed"] for model in models], dims="seed", name="seed")
    result = xr.concat(scores, seeds, data_vars="all").assign(observed=scores[0]["observed"])
    return result.assign_coords(describe_concepts(first)).assign_attrs(
        origin=first.vocabulary.origin, anchor=first.scaling.anchor
    )


def _clip_to_training_range(model: ConceptForecaster, activations: Labels) -> Labels:
    """Clip to the range of the training labels, since a degree of 1 stands for an infinite margin."""
    ends = np.cumsum([values.shape[-1] for values in activations.values()])
    lowest, highest = (np.split(np.array(model.record[name]), ends) for name in ("lowest", "highest"))
    return {
        scope: values.clip(lowest[i], highest[i]) for i, (scope, values) in enumerate(activations.items())
    }


def _compute_aurocs(labels: Labels, activations: Labels) -> list[float]:
    """Return each concept's AUROC, which is NaN if its rule always or never holds in these windows."""
    columns = [
        (labels[scope][..., index].ravel(), activations[scope][..., index].ravel())
        for scope in labels
        for index in range(labels[scope].shape[-1])
    ]
    return [roc_auc_score(holds, scores) if np.ptp(holds) else np.nan for holds, scores in columns]


def describe_concepts(model: ConceptForecaster) -> dict[str, tuple[str, list[str]]]:
    concepts = model.vocabulary.concepts
    coords = {
        field: [getattr(concept, field) for concept in concepts] for field in ("scope", "definition", "rule")
    }
    coords |= {
        "concept": [concept.name for concept in concepts],
        "kind": [classify_rule(concept.tree) for concept in concepts],
    }
    return {name: ("concept", values) for name, values in coords.items()}


def set_activations(
    model: ConceptForecaster, encoded: EncodedWindows, assignments: Mapping[str, float | Sequence[float]]
) -> Labels:
    """Return the activations of `encoded`, with `assignments` by concept name.

    A value is a number from 0 to 1, or one per sub-window. It is clipped to the range of the training labels.
    """
    activations = {scope: values.copy() for scope, values in encoded.activations.items()}
    concepts = {concept.name: concept for concept in model.vocabulary.concepts}
    for name, value in assignments.items():
        if name not in concepts:
            raise build_unknown_name_error("concept", name, concepts)
        scope_values = activations[concepts[name].scope]
        level = np.asarray(value)
        valid = level.dtype.kind in "biuf" and level.shape in ((), scope_values.shape[1:2])
        if not valid or not ((level >= 0) & (level <= 1)).all():
            sequence_hint = (
                f", or {scope_values.shape[1]} of them, one for each sub-window"
                if scope_values.shape[1] > 1
                else ""
            )
            raise DynaprobeError(
                f'"{name}" cannot be set to {value!r}. Give a number from 0 to 1{sequence_hint}.'
            )
        low, high = (model.record[end][list(concepts).index(name)] for end in ("lowest", "highest"))
        scope_values[..., model.vocabulary.select_scope(concepts[name].scope).index(concepts[name])] = (
            level.clip(low, high)
        )
    return activations
