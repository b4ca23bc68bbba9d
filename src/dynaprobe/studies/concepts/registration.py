"""Registers the settings, tables, figures and report section of the study `concepts`."""

from dynaprobe.studies.common.spec import FigureSpec, Study
from dynaprobe.studies.concepts.config import ConceptsSettings
lazy from dynaprobe.studies.concepts.figures.ablations import draw_concept_ablations
lazy from dynaprobe.studies.concepts.figures.effects import draw_concept_effects
lazy from dynaprobe.studies.concepts.figures.errors import draw_concept_errors
lazy from dynaprobe.studies.concepts.figures.explanation import draw_concept_explanation
lazy from dynaprobe.studies.concepts.report import build_section

FIGURES = {
    "concepts": FigureSpec(
        lambda: draw_concept_errors,
        "The mean absolute error of the concept forecaster, of its forecast from the concepts alone, and of "
        "each baseline. Lower is better.",
    ),
    "concepts/explanation": FigureSpec(
        lambda: draw_concept_explanation,
        "Two forecasts with the concepts that affect them most, the same forecasts with one concept set to "
        "values from 0 to 1, and how well the network recognizes each concept (AUROC).",
    ),
    "concepts/ablations": FigureSpec(
        lambda: draw_concept_ablations,
        "The forecast error as a function of the number of concepts, the residual penalty and the number of "
        "sub-windows, and the error when the activations are replaced or a bottleneck is blocked.",
    ),
}

STUDY = Study(
    name="concepts",
    title="Forecasts through named concepts",
    command="dynaprobe run results/concepts.pdf",
    settings_class=ConceptsSettings,
    load_section_builder=lambda: build_section,
    figures=FIGURES,
    result_drawers={"concept_effects": lambda: draw_concept_effects},
)
