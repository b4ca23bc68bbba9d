"""Registers the settings, tables, figures and report section of the study `shifts`."""

from dynaprobe.studies.common.spec import FigureSpec, Study
from dynaprobe.studies.shifts.config import ShiftsSettings
lazy from dynaprobe.studies.shifts.figures.confusions import draw_confusions
lazy from dynaprobe.studies.shifts.figures.lengths import draw_length_sweep, draw_random_weights
lazy from dynaprobe.studies.shifts.figures.overview import draw_random_phi_scores, draw_shifts_overview
lazy from dynaprobe.studies.shifts.figures.persistence import draw_persistence_sweep
lazy from dynaprobe.studies.shifts.figures.real import draw_real_shifts
lazy from dynaprobe.studies.shifts.report import build_section

FIGURES = {
    "shifts": FigureSpec(
        lambda: draw_shifts_overview,
        "Which departures from a stable regime each model and each plain statistic detects, and down to "
        "what strength.",
    ),
    "shifts/confusions": FigureSpec(
        lambda: draw_confusions, "Which classes each method confuses, with a fixed and with a random ϕ."
    ),
    "shifts/lengths": FigureSpec(lambda: draw_length_sweep, "The macro-F1 of each method by window length."),
    "shifts/random_weights": FigureSpec(
        lambda: draw_random_weights,
        "The macro-F1 of each model with its trained weights and with random weights.",
    ),
    "shifts/persistence": FigureSpec(
        lambda: draw_persistence_sweep,
        "How each model's last layer changes as ϕ rises through the unit root, and how well a probe predicts ϕ.",
    ),
    "shifts/real": FigureSpec(
        lambda: draw_real_shifts,
        "The same shifts in windows of real series: macro-F1 by strength, and the smallest strength that is"
        " detected.",
    ),
}

STUDY = Study(
    name="shifts",
    title="Departures from a stable regime",
    command="dynaprobe run results/shifts.pdf",
    settings_class=ShiftsSettings,
    load_section_builder=lambda: build_section,
    figures=FIGURES,
    result_drawers={
        "shift_strength": lambda: draw_shifts_overview,
        "shift_random_phi": lambda: draw_random_phi_scores,
        "shift_length": lambda: draw_length_sweep,
        "shift_random_weights": lambda: draw_random_weights,
        "shift_persistence": lambda: draw_persistence_sweep,
        "real_shifts": lambda: draw_real_shifts,
    },
)
