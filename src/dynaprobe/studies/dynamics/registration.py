"""Registers the settings, tables, figures and report section of the study `dynamics`."""

from dynaprobe.studies.common.spec import FigureSpec, Study, TableSpec
from dynaprobe.studies.dynamics.config import DynamicsSettings
lazy from dynaprobe.studies.dynamics.figures.checkpoint_sweep import draw_checkpoint_sweep
lazy from dynaprobe.studies.dynamics.figures.confusions import draw_confusions
lazy from dynaprobe.studies.dynamics.figures.cost import draw_cost
lazy from dynaprobe.studies.dynamics.figures.depth import draw_depth
lazy from dynaprobe.studies.dynamics.figures.figure1 import draw_figure1
lazy from dynaprobe.studies.dynamics.figures.figure2 import draw_figure2
lazy from dynaprobe.studies.dynamics.figures.figure3 import draw_figure3
lazy from dynaprobe.studies.dynamics.figures.figure4 import draw_figure4
lazy from dynaprobe.studies.dynamics.figures.figure5 import draw_figure5
lazy from dynaprobe.studies.dynamics.figures.figure6 import draw_figure6
lazy from dynaprobe.studies.dynamics.figures.geometry_controls import draw_geometry_controls
lazy from dynaprobe.studies.dynamics.figures.induced import draw_induced
lazy from dynaprobe.studies.dynamics.figures.layers import draw_layers
lazy from dynaprobe.studies.dynamics.figures.results import (
    draw_accessibility,
    draw_geometry,
    draw_geometry_profile,
    draw_response,
)
lazy from dynaprobe.studies.dynamics.figures.seeds import draw_seeds
lazy from dynaprobe.studies.dynamics.figures.sensitivity import draw_sensitivity
lazy from dynaprobe.studies.dynamics.figures.side_effects import draw_side_effects
lazy from dynaprobe.studies.dynamics.figures.spectrum import draw_spectrum, draw_spectrum_result
lazy from dynaprobe.studies.dynamics.figures.steering import draw_steering
lazy from dynaprobe.studies.dynamics.figures.steps import draw_steps
lazy from dynaprobe.studies.dynamics.report import build_section
lazy from dynaprobe.studies.dynamics.tables.cost import build_cost_table
lazy from dynaprobe.studies.dynamics.tables.diagnostics import (
    build_geometry_controls_table,
    build_induced_table,
    build_sensitivity_table,
    build_side_effects_table,
    build_steering_table,
)
lazy from dynaprobe.studies.dynamics.tables.examples import build_examples_table
lazy from dynaprobe.studies.dynamics.tables.findings import build_findings_table
lazy from dynaprobe.studies.dynamics.tables.geometry import (
    build_depth_table,
    build_figure4_table,
    build_figure5_table,
)
lazy from dynaprobe.studies.dynamics.tables.overview import build_figure6_table
lazy from dynaprobe.studies.dynamics.tables.probes import (
    build_confusions_table,
    build_figure1_table,
    build_figure2_table,
    build_layers_table,
)
lazy from dynaprobe.studies.dynamics.tables.references import build_references_table
lazy from dynaprobe.studies.dynamics.tables.responses import build_figure3_table, build_steps_table
lazy from dynaprobe.studies.dynamics.tables.spectrum import build_spectrum_table

# Each kind of result, with its path below results/. "{joint}" is a law with several parameters.
RESULT_PATHS = {
    "pairs": "series/laws/{law}/pairs",
    "geometry_pairs": "series/laws/{law}/geometry",
    "probe_reference": "conditional/laws/{law}/probe",
    "pair_reference": "conditional/laws/{law}/pairs",
    "features": "costs/features/{model}/laws/{law}",
    "forecasts": "forecasts/{model}/laws/{law}",
    "decodability": "probes/{model}/decodability",
    "random_decodability": "probes/{model}+random/decodability",
    "raw_decodability": "probes/+raw/decodability",
    "probes": "probes/{model}/laws/{law}",
    "random_probes": "probes/{model}+random/laws/{law}",
    "raw_probes": "probes/+raw/laws/{law}",
    "wide_probes": "probes/{model}/laws/{joint}+wide",
    "responses": "responses/{model}/laws/{law}",
    "wide_responses": "responses/{model}/laws/{joint}+wide",
    "matched_responses": "matched_responses/{model}/{law}",
    "spectra": "spectra/{model}",
    "profiles": "profiles/{model}/{law}",
    "random_profiles": "profiles/{model}+random/{law}",
    "null_profiles": "null_profiles/{law}",
    "depths": "depths/{model}/{law}",
    "edits": "edits/{model}/{law}",
    "random_edits": "edits/{model}+random/{law}",
    "wide_edits": "edits/{model}/{joint}+wide",
    "diagnostics": "diagnostics/{model}/{law}",
}
TABLES = {
    "figure1": TableSpec(
        lambda: build_figure1_table, ("decodability", "random_decodability", "raw_decodability")
    ),
    "figure2": TableSpec(lambda: build_figure2_table, ("probes", "random_probes", "raw_probes")),
    "figure3": TableSpec(lambda: build_figure3_table, ("probes", "responses", "matched_responses")),
    "figure4": TableSpec(lambda: build_figure4_table, ("profiles", "random_profiles", "null_profiles")),
    "figure5": TableSpec(lambda: build_figure5_table, ("edits",)),
    "figure6": TableSpec(
        lambda: build_figure6_table, ("probes", "raw_probes", "responses", "matched_responses", "edits")
    ),
    "spectrum": TableSpec(lambda: build_spectrum_table, ("spectra",)),
    "references": TableSpec(
        lambda: build_references_table, ("probe_reference", "pair_reference", "pairs"), ("seed", "bootstrap")
    ),
    "findings": TableSpec(
        lambda: build_findings_table,
        ("probes", "random_probes", "responses", "matched_responses", "edits"),
        ("findings",),
    ),
    "examples": TableSpec(lambda: build_examples_table, ("edits", "geometry_pairs")),
    "appendix/layers": TableSpec(
        lambda: build_layers_table,
        ("probes", "random_probes", "raw_probes", "decodability", "random_decodability"),
    ),
    "appendix/confusions": TableSpec(lambda: build_confusions_table, ("decodability",)),
    "appendix/steps": TableSpec(lambda: build_steps_table, ("responses",)),
    "appendix/depth": TableSpec(lambda: build_depth_table, ("depths",)),
    "appendix/induced": TableSpec(lambda: build_induced_table, ("edits", "diagnostics")),
    "appendix/steering": TableSpec(lambda: build_steering_table, ("edits", "diagnostics")),
    "appendix/geometry_controls": TableSpec(
        lambda: build_geometry_controls_table, ("edits", "random_edits", "diagnostics")
    ),
    "appendix/sensitivity": TableSpec(
        lambda: build_sensitivity_table,
        ("probes", "responses", "edits", "diagnostics", "wide_probes", "wide_responses", "wide_edits"),
    ),
    "appendix/side_effects": TableSpec(lambda: build_side_effects_table, ("edits",)),
    "appendix/cost": TableSpec(
        lambda: build_cost_table,
        (
            "features",
            "forecasts",
            "probes",
            "decodability",
            "responses",
            "directions",
            "profiles",
            "edits",
            "diagnostics",
        ),
    ),
}
FIGURES = {
    "figure1": FigureSpec(
        lambda: draw_figure1, "The decodability of each law from the hidden states, with three controls."
    ),
    "figure2": FigureSpec(
        lambda: draw_figure2,
        "Accessibility of the single-parameter laws' parameters, with controls and layer profiles.",
    ),
    "figure3": FigureSpec(
        lambda: draw_figure3,
        "Response against accessibility, in ordinary and in state-matched pairs, with the forecast error.",
    ),
    "figure4": FigureSpec(
        lambda: draw_figure4,
        "Local and projected gain by layer and rank, and k90 beside that of random weights and of no model.",
    ),
    "figure5": FigureSpec(
        lambda: draw_figure5, "The gain of the deployed edit and of its controls, for every parameter."
    ),
    "figure6": FigureSpec(
        lambda: draw_figure6,
        "Accessibility, response and deployed gain for the laws with several parameters.",
    ),
    "spectrum": FigureSpec(
        lambda: draw_spectrum, "Accessibility and response against the period of a sinusoid."
    ),
    "checkpoint_sweep": FigureSpec(
        lambda: draw_checkpoint_sweep, "Accessibility and response over training steps."
    ),
    "appendix/layers": FigureSpec(
        lambda: draw_layers, "Probe scores at every layer, with trained and with random weights."
    ),
    "appendix/confusions": FigureSpec(
        lambda: draw_confusions, "The confusion matrix of each model's law probe."
    ),
    "appendix/steps": FigureSpec(
        lambda: draw_steps,
        "The normalized response at each step size, and the uncentered gains.",
    ),
    "appendix/depth": FigureSpec(
        lambda: draw_depth,
        "The deployed edit against the output-only baseline, with both fitted at each layer.",
    ),
    "appendix/induced": FigureSpec(
        lambda: draw_induced,
        "The change of state that a parameter induces, against the change that the response requires.",
    ),
    "appendix/steering": FigureSpec(
        lambda: draw_steering, "The deployed edit against steering with one direction for all inputs."
    ),
    "appendix/geometry_controls": FigureSpec(
        lambda: draw_geometry_controls,
        "The deployed gain with random weights, with shuffled references, and of the output-only baseline.",
    ),
    "appendix/sensitivity": FigureSpec(
        lambda: draw_sensitivity,
        "The sensitivity of the main scores to the noise level, pooling, damping, sample size and ranges.",
    ),
    "appendix/side_effects": FigureSpec(
        lambda: draw_side_effects,
        "The side effects of the deployed edit on the forecast and the hidden state.",
    ),
    "appendix/cost": FigureSpec(lambda: draw_cost, "Time and peak memory by stage and model."),
}

STUDY = Study(
    name="dynamics",
    title="Parameters of known dynamics",
    command="dynaprobe run results/figure6.pdf",
    settings_class=DynamicsSettings,
    load_section_builder=lambda: build_section,
    figures=FIGURES,
    tables=TABLES,
    result_paths=RESULT_PATHS,
    result_drawers={
        "accessibility": lambda: draw_accessibility,
        "response": lambda: draw_response,
        "spectrum": lambda: draw_spectrum_result,
        "seeds": lambda: draw_seeds,
        "geometry": lambda: draw_geometry,
        "geometry_profile": lambda: draw_geometry_profile,
    },
)
