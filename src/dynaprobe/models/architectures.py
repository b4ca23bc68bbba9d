"""The model families: how to recognise their checkpoints, and what those accept. Imports no torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models import adapters
from dynaprobe.models.capabilities import Capabilities
from dynaprobe.models.environments import activate_environment
from dynaprobe.models.quiet import preserve_logging

type CheckpointConfig = dict[str, Any]


@dataclass(frozen=True)
class Limits:
    """The lengths that a model accepts in one forward pass, without truncation or rollout.

    Attributes:
        min_context: The shortest context, in steps.
        max_context: The longest context.
        max_horizon: The longest horizon. It is 0 for a model that gives embeddings and no forecast.
        max_span: The limit on context plus horizon, where there is one.
    """

    min_context: int = 2
    max_context: int = 1_000_000
    max_horizon: int = 1_000_000
    max_span: int | None = None

    @property
    def context_range(self) -> str:
        """The accepted context lengths, as text."""
        if self.min_context == self.max_context:
            return f"exactly {self.max_context}"
        return f"{self.min_context} to {self.max_context}"

    def accepts_context(self, context: int) -> bool:
        """Return whether one forward pass accepts a context of this length."""
        return self.min_context <= context <= self.max_context

    def get_context_error(self, context: int) -> str:
        """Return the reason why a context of this length is not accepted, or "" if it is."""
        return "" if self.accepts_context(context) else f"it takes windows of {self.context_range} steps"

    def validate_lengths(self, model_name: str, context: int, horizon: int) -> None:
        """Raise an error that names the model unless one forward pass accepts `context` and `horizon`."""
        if not self.accepts_context(context):
            raise DynaprobeError(
                f"{model_name} takes a context of {self.context_range} steps, not {context}. "
                'Change "context" or the model.'
            )
        if self.max_horizon and not 1 <= horizon <= self.max_horizon:
            raise DynaprobeError(
                f"{model_name} forecasts 1 to {self.max_horizon} steps in one pass, not {horizon}. "
                'Change "horizon" or the model.'
            )
        if self.max_span and context + horizon > self.max_span:
            raise DynaprobeError(
                f"{model_name} takes {self.max_span} steps of context and horizon together, not "
                f'{context + horizon}. Lower "context" or "horizon".'
            )


@dataclass(frozen=True, repr=False)
class Family:
    """An architecture, with the functions that read its checkpoints' configuration.

    Attributes:
        name: The name in messages.
        adapter_importer: Its function in adapters.py.
        packages: The dependencies of dynaprobe whose versions affect its results.
        edited_positions: Describes the tokens that an edit changes.
        matches_config: Returns whether a checkpoint is of this family.
        get_limits: Returns the lengths of one forward pass.
        get_capabilities: Returns what `predict_quantiles` supports. An empty configuration gives the default.
        environment: The name of its file in envs/, if it needs packages that are not dependencies of dynaprobe.
        has_remote_code: The network's code is part of the checkpoint.
    """

    name: str
    adapter_importer: Callable[[], adapters.Adapter]
    packages: tuple[str, ...]
    edited_positions: str
    matches_config: Callable[[CheckpointConfig], bool]
    get_limits: Callable[[CheckpointConfig], Limits]
    get_capabilities: Callable[[CheckpointConfig], Capabilities] = lambda config: Capabilities()
    environment: str | None = None
    has_remote_code: bool = False

    @property
    def adapter(self) -> str:
        """The name of the adapter's module, for callers that must not import it."""
        return f"dynaprobe.models.families.{self.adapter_importer.__name__.removeprefix('import_')}"

    def import_adapter(self) -> adapters.Adapter:
        """Import the adapter and its libraries, installing the family's environment first if necessary."""
        if self.environment:
            activate_environment(self.environment)
        with preserve_logging():
            return self.adapter_importer()

    def __repr__(self) -> str:
        return f"<Family {self.name}>"


def _match_architecture(name: str) -> Callable[[CheckpointConfig], bool]:
    return lambda config: name in (config.get("architectures") or ())


def _match_keys(*keys: str) -> Callable[[CheckpointConfig], bool]:
    return lambda config: all(key in config for key in keys)


def _get_size(config: CheckpointConfig, key: str, default: int | None = None) -> int:
    """Return a positive integer setting. `default` stands for one that is absent or null."""
    value = default if config.get(key) is None else config[key]
    if type(value) is not int or value < 1:
        raise ValueError(f'"{key}" must be a positive integer; got {value!r}')
    return value


def _get_ttm_limits(config: CheckpointConfig) -> Limits:
    context = _get_size(config, "masked_context_length", _get_size(config, "context_length"))
    horizon = _get_size(config, "prediction_filter_length", _get_size(config, "prediction_length"))
    return Limits(context, context, horizon)


def _get_bolt_limits(config: CheckpointConfig) -> Limits:
    config = config["chronos_config"]
    return Limits(2, _get_size(config, "context_length"), _get_size(config, "prediction_length"))


def _get_chronos_limits(config: CheckpointConfig) -> Limits:
    config = config["chronos_config"]
    horizon = _get_size(config, "max_output_patches", 1) * _get_size(config, "output_patch_size")
    return Limits(2, _get_size(config, "context_length"), horizon)


def _get_flowstate_limits(config: CheckpointConfig) -> Limits:
    """Upstream advises at most 30 patches. All but the first come from masked steps, which count as context."""
    scale = config.get("scale_factor", 1.0)
    context = min(16_384, int(_get_size(config, "context_length") / scale))
    patch = int(_get_size(config, "decoder_patch_len") / scale)
    return Limits(2, context, patch * (30 if config.get("with_missing", True) else 1), context + patch)


def _get_patchtst_limits(config: CheckpointConfig) -> Limits:
    """It masks as many future patches as it did in training, however short the horizon is."""
    masked_patch_count = max(config["pretrain_mask_cont"] * (2 if config.get("randomize_cpm") else 1), 2)
    span = _get_size(config, "context_length")
    return Limits(2, span - masked_patch_count * _get_size(config, "d_patch"), span - 2, span)


def _get_moirai_limits(config: CheckpointConfig) -> Limits:
    patch = _get_size(config, "patch_size")
    horizon = _get_size(config, "num_predict_token", 1) * patch
    return Limits(2, _get_size(config, "max_seq_len") * patch - horizon, horizon)


def _get_timer_limits(config: CheckpointConfig) -> Limits:
    patch = _get_size(config, "input_token_len")
    return Limits(patch, 30 * patch, int(max(config["output_token_lens"])))


def _get_ttm_capabilities(config: CheckpointConfig) -> Capabilities:
    """A TTM that mixes channels has target channels, exogenous ones, and others that it reads only in the past."""
    mixes_forecasts = bool(config.get("enable_forecast_channel_mixing"))
    channel_count = _get_size(config, "num_input_channels", 1)
    mixes_states = "mix_channel" in (config.get("mode"), config.get("decoder_mode"))
    has_quantiles = bool(config.get("multi_quantile_head"))
    if channel_count == 1 or not (mixes_forecasts or mixes_states):
        return Capabilities(quantiles=has_quantiles)
    exogenous_count = len(config.get("exogenous_channel_indices") or ())
    target_count = len(config.get("prediction_channel_indices") or ()) or channel_count - exogenous_count
    past_count = channel_count - target_count - exogenous_count
    return Capabilities(
        quantiles=has_quantiles,
        channel_counts=(target_count, past_count, exogenous_count),
        past_covariates=past_count > 0,
        known_covariates=exogenous_count > 0,
        multivariate=target_count > 1,
    )


NO_EDITS = "none"
_CHRONOS_PACKAGES = ("chronos-forecasting", "transformers")
_UNIVARIATE = Capabilities(quantiles=True, missing_values=True)
_MULTIVARIATE = replace(_UNIVARIATE, past_covariates=True, known_covariates=True, multivariate=True)

TTM = Family(
    "TinyTimeMixer",
    adapters.import_ttm,
    ("transformers",),
    "all patches",
    _match_architecture("TinyTimeMixerForPrediction"),
    _get_ttm_limits,
    _get_ttm_capabilities,
    environment="granite",
)
BOLT = Family(
    "Chronos-Bolt",
    adapters.import_bolt,
    _CHRONOS_PACKAGES,
    "all tokens",
    _match_architecture("ChronosBoltModelForForecasting"),
    _get_bolt_limits,
    lambda config: _UNIVARIATE,
)
CHRONOS_2 = Family(
    "Chronos-2",
    adapters.import_chronos2,
    _CHRONOS_PACKAGES,
    "the future patches",
    _match_architecture("Chronos2Model"),
    _get_chronos_limits,
    lambda config: replace(_MULTIVARIATE, target_encoding=True),
)
CHRONOS_3 = replace(
    CHRONOS_2,
    name="Chronos-3",
    adapter_importer=adapters.import_chronos3,
    matches_config=_match_architecture("Chronos3Model"),
)
TIMESFM = Family(
    "TimesFM 2.5",
    adapters.import_timesfm,
    ("timesfm",),
    "the last token",
    # The upstream class fixes the architecture, and its save_pretrained may write no key but "torch_compile".
    lambda config: config.get("quantile_horizon_length") == 1024 or "torch_compile" in config,
    lambda config: Limits(2, 16_384 - 128, 128),
    lambda config: _UNIVARIATE,
)
TIMESFM_3 = Family(
    "TimesFM 3",
    adapters.import_timesfm3,
    ("timesfm",),
    "the tokens that forecast",
    _match_keys("input_patch_len", "transformer_config"),
    lambda config: Limits(2, 15_360, 1024),
    lambda config: _MULTIVARIATE,
)
FLOWSTATE = Family(
    "FlowState",
    adapters.import_flowstate,
    ("transformers",),
    "the last step and the masked ones",
    lambda config: config.get("model_type") == "flowstate",
    _get_flowstate_limits,
    lambda config: replace(_UNIVARIATE, missing_values=config.get("with_missing", True)),
    environment="granite",
)
PATCHTST = Family(
    "PatchTST-FM",
    adapters.import_patchtst,
    ("transformers",),
    "the future patches",
    lambda config: config.get("model_type") == "patchtst_fm",
    _get_patchtst_limits,
    lambda config: _UNIVARIATE,
    environment="granite",
)
MOIRAI = Family(
    "Moirai 2",
    adapters.import_moirai,
    (),
    "the last token",
    _match_keys("num_predict_token", "patch_size", "max_seq_len"),
    _get_moirai_limits,
    lambda config: _UNIVARIATE,
    environment="moirai",
)
TIMER = Family(
    "Timer-XL",
    adapters.import_timer,
    ("transformers",),
    "the last token",
    _match_architecture("TimerForPrediction"),
    _get_timer_limits,
    has_remote_code=True,
)
MOMENT = Family(
    "MOMENT",
    adapters.import_moment,
    ("transformers",),
    NO_EDITS,
    _match_keys("t5_config", "patch_len", "seq_len"),
    lambda config: Limits(_get_size(config, "patch_len"), _get_size(config, "seq_len"), 0),
    environment="moment",
)
TOTEM = Family(
    "TOTEM",
    adapters.import_totem,
    (),
    NO_EDITS,
    _match_architecture("Totem"),
    lambda config: Limits(8, 16_384, 0),
)

FAMILIES = (
    TTM,
    BOLT,
    CHRONOS_2,
    CHRONOS_3,
    TIMESFM_3,
    TIMESFM,
    FLOWSTATE,
    PATCHTST,
    MOIRAI,
    TIMER,
    MOMENT,
    TOTEM,
)
