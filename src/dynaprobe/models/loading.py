"""Load a model from its name, a hub id, a directory or a user's file. Baselines and black boxes import no torch."""

import hashlib
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, overload

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.source_tracking import track_sources
from dynaprobe.core.user_code import (
    import_current_user_code,
    load_user_object,
    parse_user_file,
    split_user_source,
)
from dynaprobe.models.architectures import FLOWSTATE, TTM
from dynaprobe.models.baselines import Baseline
from dynaprobe.models.catalogue import BASELINES, BaselineName
from dynaprobe.models.checkpoints import Checkpoint, find_checkpoint
from dynaprobe.models.environments import (
    GRANITE_ENVIRONMENT,
    GRANITE_MODULE,
    activate_environment,
    is_provided,
)
from dynaprobe.models.forecaster import Forecaster, validate_sampling
from dynaprobe.models.frequencies import compute_flowstate_scale, get_ttm_frequency_token
from dynaprobe.models.quiet import preserve_logging

if TYPE_CHECKING:
    from dynaprobe.models.model import Model
    from dynaprobe.models.network import Network

WRAPPING_ADVICE = (
    "Wrap a torch module with dynaprobe.torch_model(module, blocks, forecast), "
    "and any other forecaster with dynaprobe.BlackBox(function)."
)


@overload
def load_model(  # type: ignore[overload-overlap]
    source: BaselineName,
    device: str = ...,
    *,
    name: str | None = ...,
    frequency: str | None = ...,
    season: int | None = ...,
) -> Forecaster: ...
@overload
def load_model(
    source: str | os.PathLike[str],
    device: str = ...,
    *,
    name: str | None = ...,
    frequency: str | None = ...,
    season: int | None = ...,
    positions: Literal["read", "all"] = ...,
    random_seed: int | None = ...,
    fast: bool = ...,
    exclusive: bool = ...,
) -> "Model": ...
def load_model(
    source: str | os.PathLike[str],
    device: str = "auto",
    *,
    name: str | None = None,
    frequency: str | None = None,
    season: int | None = None,
    positions: Literal["read", "all"] = "read",
    random_seed: int | None = None,
    fast: bool = True,
    exclusive: bool = False,
) -> Forecaster:
    """Load a forecasting model.

    Args:
        source: A model's name or a hub id, either with an optional `@revision`; the directory of a checkpoint or
            of a LoRA adapter; or `file.py:object`, where the object is a model or a function that returns one.
            The function may get literal arguments, as in `file.py:build(step=100)`.
        device: "auto", "cpu" or "cuda".
        name: The name in results. The default is `source`.
        frequency: The sampling frequency as a pandas alias, for every call of the model.
        season: The seasonal period in steps, for every call of the model.
        positions: Edits apply to the tokens that the forecast is "read" from, or to "all" tokens.
        random_seed: Replace the weights by random ones from this seed, as a control.
        fast: False runs the upstream modules with hooks, which gives the same values more slowly.
        exclusive: Wait for a GPU that no other job in this working directory is using.

    Returns:
        A `Model`. A baseline or a user's `BlackBox` is only a `Forecaster`, which has no layers.
    """
    if not isinstance(source, str | os.PathLike):
        raise DynaprobeError(
            f"Expected a model's name, hub id or path; got a {type(source).__name__}. {WRAPPING_ADVICE}"
        )
    validate_sampling(frequency, season)
    source = os.fspath(source)
    model: Forecaster
    if source in BASELINES:
        model = Baseline(source)
    else:
        model = (
            _load_user_model(source)
            if parse_user_file(source)
            else _load_checkpoint(source, frequency, season)
        )
    if model.layers:
        model = model.require_layers()
        model.configure(device, positions=positions, fast=fast, random_seed=random_seed, exclusive=exclusive)
    model.name, model.frequency, model.season = (
        name or source,
        frequency or model.frequency,
        season or model.season,
    )
    return model


def _load_user_model(source: str) -> Forecaster:
    try:
        with track_sources() as tracker, import_current_user_code(source):
            model = load_user_object(source)
            # A torch module is callable too.
            model = model() if callable(model) and not hasattr(model, "state_dict") else model
    except (DynaprobeError, ModuleNotFoundError) as error:
        if getattr(error.__cause__ or error, "name", None) != GRANITE_MODULE or is_provided(
            GRANITE_ENVIRONMENT
        ):
            raise
        activate_environment(GRANITE_ENVIRONMENT)
        return _load_user_model(source)
    if not isinstance(model, Forecaster):
        raise DynaprobeError(
            f"{source} must give a dynaprobe model; got a {type(model).__name__}. {WRAPPING_ADVICE}"
        )
    weights_digest = model.require_layers().compute_weights_digest() if model.layers else ""
    object_name = split_user_source(source)[1]
    digest = hashlib.sha256(f"{object_name} {tracker.compute_digest()} {weights_digest}".encode())
    model.source_digest = f"sha256:{digest.hexdigest()}"
    return model


def _load_checkpoint(source: str, frequency: str | None, season: int | None) -> "Model":
    from dynaprobe.models.model import Model

    checkpoint, revision = find_checkpoint(source)
    if checkpoint.family is TTM and frequency:
        token = get_ttm_frequency_token(frequency, checkpoint.config.get("frequency_token_vocab_size", 5))
        checkpoint = replace(checkpoint, config=checkpoint.config | {"freq_token": token})
    if checkpoint.family is FLOWSTATE and (scale := compute_flowstate_scale(frequency, season)):
        checkpoint = replace(checkpoint, config=checkpoint.config | {"scale_factor": scale})
    network, limits, capabilities = _load_network(checkpoint), checkpoint.limits, checkpoint.capabilities
    # The fast path copies weights, so `load_model` builds it only after choosing the device and the weights.
    model = Model(
        network, source, limits, capabilities=capabilities, device="cpu", fast=False, owns_network=True
    )
    model.checkpoint, model.checkpoint_revision = checkpoint, revision
    return model


def _load_network(checkpoint: Checkpoint) -> "Network":
    adapter = checkpoint.family.import_adapter()
    try:
        with preserve_logging():
            network = adapter.load_network(checkpoint)
            if checkpoint.lora_directory:
                from dynaprobe.models.lora import merge_lora

                merge_lora(network, checkpoint.lora_directory)
    except (DynaprobeError, MemoryError):
        raise
    except Exception as error:  # Upstream constructors raise any type of error for an invalid setting.
        cause = " ".join(str(error).split())
        raise DynaprobeError(
            f"Cannot build the {checkpoint.family.name} model in {checkpoint.lora_directory or checkpoint.directory} "
            f"({type(error).__name__}: {cause}). Check its configuration, or save the model again."
        ) from error
    return network
