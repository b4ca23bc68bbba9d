"""Audit what a time-series foundation model knows, what it uses, and what it can be made to use."""

import sys

# Python 3.15 defers these imports until first use. Older versions, on which only the model and analysis
# packages run, would import everything at once, so they get no top-level exports.
if sys.version_info >= (3, 15):
    __lazy_modules__ = [
        "dynaprobe.analysis.backtest.api",
        "dynaprobe.analysis.backtest.edited",
        "dynaprobe.analysis.patching.api",
        "dynaprobe.analysis.representations.autoencoder",
        "dynaprobe.analysis.representations.erasers",
        "dynaprobe.analysis.representations.probes",
        "dynaprobe.analysis.representations.similarity",
        "dynaprobe.analysis.steering.readout",
        "dynaprobe.core.errors",
        "dynaprobe.figures.results",
        "dynaprobe.laws.deterministic",
        "dynaprobe.laws.parameter",
        "dynaprobe.laws.simulator",
        "dynaprobe.models.architectures",
        "dynaprobe.models.black_box",
        "dynaprobe.models.capabilities",
        "dynaprobe.models.custom",
        "dynaprobe.models.forecaster",
        "dynaprobe.models.interventions",
        "dynaprobe.models.loading",
        "dynaprobe.models.model",
        "dynaprobe.series.io.reading",
        "dynaprobe.series.panel",
        "dynaprobe.studies.concepts.api",
        "dynaprobe.studies.concepts.model",
        "dynaprobe.studies.concepts.user_proposal",
        "dynaprobe.studies.dynamics.api",
        "dynaprobe.studies.expansion.api",
        "dynaprobe.studies.expansion.extractors",
        "dynaprobe.studies.expansion.transformer",
        "dynaprobe.studies.explanation.api",
        "dynaprobe.studies.injection.api",
        "dynaprobe.studies.mechanisms.api",
        "dynaprobe.studies.shifts.api",
    ]
    from dynaprobe.analysis.backtest.api import run_backtest
    from dynaprobe.analysis.backtest.edited import EditedModel
    from dynaprobe.analysis.patching.api import patch_activations, patch_law
    from dynaprobe.analysis.representations.autoencoder import SparseAutoencoder
    from dynaprobe.analysis.representations.erasers import Eraser
    from dynaprobe.analysis.representations.probes import Probe
    from dynaprobe.analysis.representations.similarity import compare_layers
    from dynaprobe.analysis.steering.readout import DeployedEdit
    from dynaprobe.core.errors import DynaprobeError
    from dynaprobe.figures.results import plot_result
    from dynaprobe.laws.deterministic import DeterministicLaw
    from dynaprobe.laws.parameter import Parameter
    from dynaprobe.laws.simulator import SimulatorLaw
    from dynaprobe.models.architectures import Limits
    from dynaprobe.models.black_box import BlackBox
    from dynaprobe.models.capabilities import Capabilities
    from dynaprobe.models.custom import torch_model
    from dynaprobe.models.forecaster import Forecaster
    from dynaprobe.models.interventions import Ablate, Add, Apply, Replace
    from dynaprobe.models.loading import load_model
    from dynaprobe.models.model import Model
    from dynaprobe.series.io.reading import read_panel, read_series
    from dynaprobe.series.panel import Panel
    from dynaprobe.studies.concepts.api import fit_concept_model
    from dynaprobe.studies.concepts.model import ConceptModel, load_concept_model
    from dynaprobe.studies.concepts.user_proposal import propose_concepts
    from dynaprobe.studies.dynamics.api import (
        fit_edit,
        measure_accessibility,
        measure_geometry,
        measure_response,
        measure_spectrum,
    )
    from dynaprobe.studies.expansion.api import compare_readouts
    from dynaprobe.studies.expansion.extractors import WindowConcept
    from dynaprobe.studies.expansion.transformer import ConceptResidualExpansion
    from dynaprobe.studies.explanation.api import explain_forecast, measure_covariate_response
    from dynaprobe.studies.injection.api import measure_injection
    from dynaprobe.studies.mechanisms.api import (
        fit_eraser,
        fit_probe,
        measure_erasure,
        probe_layers,
        train_sae,
    )
    from dynaprobe.studies.shifts.api import measure_shift_detection

__all__ = [
    "Ablate",
    "Add",
    "Apply",
    "BlackBox",
    "Capabilities",
    "ConceptModel",
    "ConceptResidualExpansion",
    "DeployedEdit",
    "DeterministicLaw",
    "DynaprobeError",
    "EditedModel",
    "Eraser",
    "Forecaster",
    "Limits",
    "Model",
    "Panel",
    "Parameter",
    "Probe",
    "Replace",
    "SimulatorLaw",
    "SparseAutoencoder",
    "WindowConcept",
    "compare_layers",
    "compare_readouts",
    "explain_forecast",
    "fit_concept_model",
    "fit_edit",
    "fit_eraser",
    "fit_probe",
    "load_concept_model",
    "load_model",
    "measure_accessibility",
    "measure_covariate_response",
    "measure_erasure",
    "measure_geometry",
    "measure_injection",
    "measure_response",
    "measure_shift_detection",
    "measure_spectrum",
    "patch_activations",
    "patch_law",
    "plot_result",
    "probe_layers",
    "propose_concepts",
    "read_panel",
    "read_series",
    "run_backtest",
    "torch_model",
    "train_sae",
]
