"""Registers the settings, tables, figures and report section of the study `injection`."""

from dynaprobe.studies.common.spec import FigureSpec, Study, TableSpec
from dynaprobe.studies.injection.config import InjectionSettings
lazy from dynaprobe.studies.injection.figures.controls import draw_injection_controls
lazy from dynaprobe.studies.injection.figures.figure7 import draw_figure7
lazy from dynaprobe.studies.injection.figures.result import draw_injection_result
lazy from dynaprobe.studies.injection.report import build_section
lazy from dynaprobe.studies.injection.tables.examples import build_injection_examples_table
lazy from dynaprobe.studies.injection.tables.scores import build_figure7_table, build_injection_controls_table

# Each kind of result, with its path below results/.
RESULT_PATHS = {
    "data_pairs": "series/data/{dataset}/pairs",
    "data_forecasts": "forecasts/{model}/data/{dataset}",
    "data_probes": "probes/{model}/data/{dataset}",
    "random_data_probes": "probes/{model}+random/data/{dataset}",
    "raw_data_probes": "probes/+raw/data/{dataset}",
    "data_responses": "responses/{model}/data/{dataset}",
}
TABLES = {
    "figure7": TableSpec(
        lambda: build_figure7_table, ("data_probes", "raw_data_probes", "data_responses", "data_pairs")
    ),
    "injection_examples": TableSpec(lambda: build_injection_examples_table, ("data_forecasts", "data_pairs")),
    "appendix/injection": TableSpec(
        lambda: build_injection_controls_table,
        ("data_probes", "random_data_probes", "raw_data_probes", "data_responses", "data_pairs"),
    ),
}
FIGURES = {
    "figure7": FigureSpec(
        lambda: draw_figure7,
        "Probe correlation and both gains for components injected into real series. The uncentered gain scores the "
        "forecast's entire change, and the centered gain only its shape within the horizon.",
    ),
    "appendix/injection": FigureSpec(
        lambda: draw_injection_controls,
        "The probes of injected components with their three controls, and both gains.",
    ),
}

STUDY = Study(
    name="injection",
    title="Trends and cycles added to real series",
    command="dynaprobe audit FILE",
    settings_class=InjectionSettings,
    load_section_builder=lambda: build_section,
    figures=FIGURES,
    tables=TABLES,
    result_paths=RESULT_PATHS,
    result_drawers={"injection": lambda: draw_injection_result},
)
