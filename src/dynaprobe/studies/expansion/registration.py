"""Registers the settings, tables, figures and report section of the study `expansion`."""

from dynaprobe.studies.common.spec import FigureSpec, Study
from dynaprobe.studies.expansion.config import ExpansionSettings
lazy from dynaprobe.studies.expansion.figures.discovery import draw_expansion_discovery
lazy from dynaprobe.studies.expansion.figures.encoders import draw_encoder_comparison
lazy from dynaprobe.studies.expansion.figures.feedback import draw_expansion_feedback
lazy from dynaprobe.studies.expansion.figures.overview import draw_expansion_overview
lazy from dynaprobe.studies.expansion.figures.real import draw_real_stage
lazy from dynaprobe.studies.expansion.figures.result import draw_readout_comparison
lazy from dynaprobe.studies.expansion.figures.shortcuts import draw_real_shortcuts
lazy from dynaprobe.studies.expansion.figures.simulator import draw_simulator_stage
lazy from dynaprobe.studies.expansion.figures.synthetic import draw_synthetic_stage
lazy from dynaprobe.studies.expansion.report import build_section

FIGURES = {
    "expansion": FigureSpec(
        lambda: draw_expansion_overview,
        "Mean against worst-environment utility of every head, and the verdict on the expanded head [f;c;r].",
    ),
    "expansion/synthetic": FigureSpec(
        lambda: draw_synthetic_stage,
        "Stage 1: every head when a synthetic shortcut is aligned with the target, removed or reversed.",
    ),
    "expansion/real": FigureSpec(
        lambda: draw_real_stage,
        "Stage 2: every head on older people's activity and on Beijing's PM2.5, in held-out environments.",
    ),
    "expansion/shortcuts": FigureSpec(
        lambda: draw_real_shortcuts,
        "Every head on the real data, when a synthetic shortcut is aligned with the target, removed or reversed.",
    ),
    "expansion/simulator": FigureSpec(
        lambda: draw_simulator_stage,
        "Stage 3: every head at ranking a service's scaling actions and predicting its latency, with action"
        " overlap.",
    ),
    "expansion/discovery": FigureSpec(
        lambda: draw_expansion_discovery,
        "The discovery loop, with the true concept and the shortcut hidden: its tests, and the windows "
        "behind a direction.",
    ),
    "expansion/feedback": FigureSpec(
        lambda: draw_expansion_feedback,
        "What each head gains when a direction that the discovery loop accepts is added to the concepts.",
    ),
    "expansion/encoders": FigureSpec(
        lambda: draw_encoder_comparison,
        "The encoders side by side: what the expanded head [f;c;r] gains in the worst environment, and each"
        " verdict.",
    ),
}

STUDY = Study(
    name="expansion",
    title="Concepts and residuals beside the frozen state",
    command="dynaprobe run results/expansion.pdf",
    settings_class=ExpansionSettings,
    load_section_builder=lambda: build_section,
    figures=FIGURES,
    result_drawers={"readout_comparison": lambda: draw_readout_comparison},
)
