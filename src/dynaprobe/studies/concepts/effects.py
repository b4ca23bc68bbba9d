"""The effect of each concept on one forecast, against training windows in which the concept does not hold.

Changing one activation alone would give the decoder a combination that never occurs, such as a day that is no weekday
at all. So each comparison replaces the concept together with its related concepts, by their activations in a stored
training window.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
import torch

from dynaprobe.core.arrays import Array
from dynaprobe.studies.concepts.forecaster import ConceptForecaster, EncodedWindows, ReferenceWindows
from dynaprobe.studies.concepts.interventions import set_activations
from dynaprobe.studies.concepts.labels import Labels
from dynaprobe.studies.concepts.summaries import CALENDAR, STATISTICS
from dynaprobe.studies.concepts.vocabulary import Concept

# What a rule reads: a calendar field, or one kind of statistic of a channel over the look-back or the horizon.
type Quantity = tuple[str, ...]


def compute_effects(model: ConceptForecaster, encoded: EncodedWindows, holds: Labels) -> Array:
    """Return each concept's effect on the forecast of a single window, with shape (concept, horizon).

    In each span where the concept's rule holds, the effect is the median change of the span's mean forecast, over the
    reference windows in which the rule does not hold in that span. It is NaN if there is no such window. In all other
    spans, the effect is 0.

    Args:
        model: The forecaster. A file from version 0.1 has no reference windows, so each concept is compared with
            its own lowest activation instead.
        encoded: The window.
        holds: Its binary labels.
    """
    concepts, reference, forecast = model.vocabulary.concepts, model.reference, model.decode(encoded)
    quantities = {concept: _list_quantities(concept) for concept in concepts}

    @cache
    def compute_changes(replaced: frozenset[Quantity]) -> Array:
        assert reference
        related = [concept for concept in concepts if quantities[concept] & replaced]
        return forecast - model.decode(_substitute(model, encoded, reference, related, ("hour",) in replaced))

    effects = np.zeros((len(concepts), model.task.horizon))
    for effect, concept in zip(effects, concepts, strict=True):
        column = model.vocabulary.select_scope(concept.scope).index(concept)
        span_holds = holds[concept.scope][0, :, column]
        span_steps = np.arange(model.task.horizon).reshape(len(span_holds), -1)
        if reference is None:
            steps = span_steps[span_holds > 0]
            effect[steps] = (
                forecast - model.decode(encoded, set_activations(model, encoded, {concept.name: 0}))
            )[0, steps]
            continue
        for span in np.flatnonzero(span_holds):
            is_control = ~reference.holds[concept.scope][:, span, column]
            changes = compute_changes(quantities[concept])[is_control][:, span_steps[span]].mean(1)
            # Unlike the mean, the median is not shifted by other peaks: it compares a Friday with an ordinary day.
            effect[span_steps[span]] = np.median(changes) if changes.size else np.nan
    return effects


def _list_quantities(concept: Concept) -> frozenset[Quantity]:
    """Return the quantities that the concept's rule reads. Two concepts are related if they share one."""
    period = "lookback" if concept.scope == "lookback" else "horizon"
    quantities = set[Quantity]()
    for node in concept.tree.walk():
        if node.name in CALENDAR:
            quantities.add(("month" if node.name == "season" else node.name,))
        elif node.name in STATISTICS:
            quantities.add((period, STATISTICS[node.name].kind, *sorted(node.channels)))
    return frozenset(quantities)


def _substitute(
    model: ConceptForecaster,
    encoded: EncodedWindows,
    reference: ReferenceWindows,
    concepts: Iterable[Concept],
    replace_hours: bool,
) -> EncodedWindows:
    """Return one copy of the window per reference window, with that window's activations for `concepts`."""
    count = len(reference.hours)
    activations = {scope: values.repeat(count, 0) for scope, values in encoded.activations.items()}
    for concept in concepts:
        column = model.vocabulary.select_scope(concept.scope).index(concept)
        activations[concept.scope][..., column] = reference.activations[concept.scope][..., column]
    # The decoder also receives the hour of day directly, and it must agree with the concepts that name it.
    hours = (
        torch.from_numpy(reference.hours).to(encoded.hours)
        if replace_hours
        else encoded.hours.expand(count, -1)
    )
    start, scale = encoded.start.expand(count, -1), encoded.scale.expand(count, -1)
    return EncodedWindows(activations, encoded.residual.expand(count, -1, -1), hours, start, scale)
