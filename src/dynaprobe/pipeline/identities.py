"""Identifies models and laws by everything that determines their values. Imports no torch."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from dynaprobe.core.digests import compute_content_digest
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.user_code import parse_user_file
from dynaprobe.laws.catalogue import BUILTIN_LAW_FILES, find_law
from dynaprobe.models.architectures import FAMILIES, Family, Limits
from dynaprobe.models.catalogue import BASELINES, MODELS
from dynaprobe.models.checkpoints import Checkpoint, find_cached_snapshot, parse_hub_address, read_checkpoint
from dynaprobe.models.environments import describe_environment, is_provided
from dynaprobe.models.fitted_files import is_fitted_model_file, read_fit_record
from dynaprobe.pipeline.deferred_imports import MODEL_LOADING_MODULES
from dynaprobe.pipeline.fingerprints import compute_code_fingerprint, get_module_file
from dynaprobe.pipeline.provenance import compute_value_digest
from dynaprobe.studies.common.config import CommonSettings
lazy from dynaprobe.core.source_tracking import track_sources
lazy from dynaprobe.laws.banks import generate_law_dataset
lazy from dynaprobe.models.identity import identify_user_model

LOADER_MODULE = "dynaprobe.models.loading"
LOADER_FILE = get_module_file(LOADER_MODULE)
FITTED_MODEL_MODULE = "dynaprobe.studies.concepts.model"
LAW_SAMPLE_COUNT = 4


class ModelSpec(TypedDict):
    """A model's identity.

    Attributes:
        digest: Covers its source and weights. For a user's model, it also covers a forecast.
        code: The fingerprint of the library code and packages that run it.
        source_digest: For a user's model, the `source_digest` that it must have in every job.
        files: The user's files that it reads.
        error: Why a user's model cannot be loaded, if so. The job that fetches it then fails with this message,
            and the jobs of other models proceed.
    """

    digest: str
    code: str
    source_digest: str
    files: list[str]
    error: str


class LawSpec(TypedDict):
    """A law's identity, apart from its ranges. The fields are those of `ModelSpec`, and `digest` includes the code."""

    digest: str
    source_digest: str
    files: list[str]


def find_model_limits(source: str) -> Limits:
    """Validate a model's source, and return its limits as far as they are known without a download."""
    if (file := parse_user_file(source)) and not file.is_file():
        raise DynaprobeError(f'The file {file} does not exist. Check its path in "models".')
    if file or source in BASELINES:
        return Limits()
    if is_fitted_model_file(source):
        return Limits(max_horizon=read_fit_record(source).horizon)
    if source in MODELS:
        return MODELS[source].limits
    if checkpoint := _read_local_checkpoint(source):
        return checkpoint.limits
    snapshot = (address := parse_hub_address(source)) and find_cached_snapshot(*address)
    return read_checkpoint(snapshot).limits if snapshot else Limits()


def compute_model_spec(source: str, context: int, horizon: int) -> ModelSpec:
    """Identify a model. A user's model is loaded in a subprocess, and forecasts at `context` and `horizon`."""
    origin: list[str] = [source]
    source_digest, error, files = "", "", []
    if file := parse_user_file(source):
        wrapper_files = map(get_module_file, ["dynaprobe.models.custom", "dynaprobe.models.black_box"])
        code = compute_code_fingerprint(file.absolute(), *wrapper_files, LOADER_FILE, packages=["torch"])
        try:
            identity = identify_user_model(source, context, horizon)
        except DynaprobeError as load_error:
            error = str(load_error)
        else:
            source_digest, files = identity.source_digest, list(identity.files)
            origin += [identity.source_digest, identity.forecast_digest]
    elif is_fitted_model_file(source):
        code = compute_code_fingerprint(get_module_file(FITTED_MODEL_MODULE), packages=["torch"])
        origin, files = [source, compute_content_digest([Path(source)])], [source]
    elif source in BASELINES:
        code = compute_code_fingerprint(LOADER_FILE, packages=["statsmodels"])
    else:
        families = _list_possible_families(source)
        packages = {"torch", *(package for family in families for package in family.packages)}
        environments = {
            family.environment: describe_environment(family.environment)
            for family in families
            if family.environment
        }
        fingerprint = compute_code_fingerprint(*_list_adapter_files(families), packages=packages)
        code = compute_value_digest([fingerprint, environments])
        # The job that fetches a model also installs its environment, so it must run again when that changes.
        origin += [
            entry for name, entries in environments.items() if not is_provided(name) for entry in entries
        ]
        if checkpoint := _read_local_checkpoint(source):
            origin.append(checkpoint.compute_digest())
            files = list(map(str, checkpoint.files))
        else:
            # A name's address is in the catalogue, which no fingerprint covers.
            origin += filter(None, parse_hub_address(source) or ())
    return ModelSpec(
        digest=compute_value_digest(origin), code=code, source_digest=source_digest, files=files, error=error
    )


def list_preloadable_modules(source: str) -> list[str]:
    """Return the modules that load this model, as far as they can be imported without activating an environment."""
    if source in BASELINES:
        return [LOADER_MODULE]
    if is_fitted_model_file(source):
        return [FITTED_MODEL_MODULE]
    families = [] if parse_user_file(source) else _list_possible_families(source)
    if any(family.environment and not is_provided(family.environment) for family in families):
        families = []
    uses_transformers = any("transformers" in family.packages for family in families)
    return [
        *(LOADER_MODULE, "dynaprobe.models.model"),
        *(family.adapter for family in families),
        *(MODEL_LOADING_MODULES if uses_transformers else []),
    ]


def compute_law_spec(source: str, settings: CommonSettings) -> LawSpec:
    """Identify a law. A user's law is identified by the files that it reads, and by a few of its series."""
    if not (file := parse_user_file(source)):
        return LawSpec(digest=compute_code_fingerprint(BUILTIN_LAW_FILES[source]), source_digest="", files=[])
    with track_sources() as load_tracker:
        law = find_law(source, settings.ranges)
    values = hashlib.sha256()
    # If the law fails at these lengths, the job that generates its series reports that.
    with track_sources() as sample_tracker, suppress(Exception):
        pairs = generate_law_dataset(
            law,
            "pairs",
            seed=0,
            context=settings.context,
            horizon=settings.horizon,
            count=LAW_SAMPLE_COUNT,
            noisy_count=LAW_SAMPLE_COUNT,
            futures=0,
        )
        values.update(pairs["context"].values.tobytes() + pairs["reference"].values.tobytes())
    code = compute_code_fingerprint(
        file.absolute(), *filter(Path.is_file, [get_module_file(type(law).__module__)])
    )
    source_digest = load_tracker.compute_digest()
    return LawSpec(
        digest=compute_value_digest(
            [code, source_digest, sample_tracker.compute_digest(), values.hexdigest()]
        ),
        source_digest=source_digest,
        files=list(map(str, [*load_tracker.files, *sample_tracker.files])),
    )


def _read_local_checkpoint(source: str) -> Checkpoint | None:
    is_directory = parse_hub_address(source) is None and source.partition("@")[0] not in MODELS
    return read_checkpoint(Path(source)) if is_directory else None


def _list_possible_families(source: str) -> Sequence[Family]:
    """A hub id may be of any family, because its configuration is not known before the download."""
    if listed_model := MODELS.get(source.partition("@")[0]):
        return [listed_model.family]
    checkpoint = _read_local_checkpoint(source)
    return [checkpoint.family] if checkpoint else FAMILIES


def _list_adapter_files(families: Sequence[Family]) -> list[Path]:
    return [*(get_module_file(family.adapter) for family in families), LOADER_FILE]
