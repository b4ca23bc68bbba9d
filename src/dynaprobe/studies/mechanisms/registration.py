"""Registers the settings, figures and report section of the study `mechanisms`."""

from dynaprobe.studies.common.spec import FigureSpec, Study
from dynaprobe.studies.mechanisms.config import MechanismsSettings
lazy from dynaprobe.studies.mechanisms.figures.autoencoder import draw_autoencoder
lazy from dynaprobe.studies.mechanisms.figures.layers import draw_erasure, draw_layer_probes, draw_probe
lazy from dynaprobe.studies.mechanisms.figures.maps import draw_patching, draw_similarity
lazy from dynaprobe.studies.mechanisms.report import build_section

FIGURES = {
    "mechanisms/probes": FigureSpec(
        lambda: draw_layer_probes,
        "By layer, how well a probe reads the parameter, and how well a linear forecast responds to it.",
    ),
    "mechanisms/erasure": FigureSpec(
        lambda: draw_erasure,
        "The response that is lost when the parameter is erased at one layer, beside two random erasures.",
    ),
    "mechanisms/patching": FigureSpec(
        lambda: draw_patching, "The fraction of a pair's forecast difference that each activation carries."
    ),
    "mechanisms/similarity": FigureSpec(
        lambda: draw_similarity, "The similarity of each model's layers to those of the first model."
    ),
    "mechanisms/autoencoder": FigureSpec(
        lambda: draw_autoencoder,
        "A sparse autoencoder of one site beside PCA, and the features that track the law's parameters best.",
    ),
}

STUDY = Study(
    name="mechanisms",
    title="Where a parameter is represented and used",
    command="dynaprobe run mechanisms",
    settings_class=MechanismsSettings,
    load_section_builder=lambda: build_section,
    figures=FIGURES,
    result_drawers={
        "probe": lambda: draw_probe,
        "layer_probes": lambda: draw_layer_probes,
        "erasure": lambda: draw_erasure,
        "patching": lambda: draw_patching,
        "similarity": lambda: draw_similarity,
        "autoencoder": lambda: draw_autoencoder,
    },
)
