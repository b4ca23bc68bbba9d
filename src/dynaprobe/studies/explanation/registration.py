"""Registers the settings, figure and report section of the study `explanation`."""

from dynaprobe.studies.common.spec import FigureSpec, Study
from dynaprobe.studies.explanation.config import ExplanationSettings
lazy from dynaprobe.studies.explanation.figures.forecast import draw_explanation
lazy from dynaprobe.studies.explanation.figures.response import draw_covariate_response
lazy from dynaprobe.studies.explanation.report import build_section

FIGURES = {
    "covariate_response": FigureSpec(
        lambda: draw_covariate_response,
        "How much of a covariate's known effect each model forecasts, how far an irrelevant covariate moves the "
        "forecast, and whether the hidden states encode the effect size.",
    )
}

STUDY = Study(
    name="explanation",
    title="Response to a covariate with a known effect",
    command="dynaprobe run covariate_response",
    settings_class=ExplanationSettings,
    load_section_builder=lambda: build_section,
    figures=FIGURES,
    result_drawers={
        "forecast_explanation": lambda: draw_explanation,
        "covariate_response": lambda: draw_covariate_response,
    },
)
