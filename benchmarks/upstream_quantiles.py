"""The upstream packages' documented quantile calls, which `predict_quantiles` must equal and is timed against."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from dynaprobe.core.arrays import Array

DECILES = tuple(level / 10 for level in range(1, 10))
TIMESFM_OPTIONS = (
    "normalize_inputs",
    "use_continuous_quantile_head",
    "force_flip_invariance",
    "infer_is_positive",
    "fix_quantile_crossing",
)


@dataclass(frozen=True)
class Panel:
    """The arguments of one forecast call. Each sequence has one array per series."""

    targets: Sequence[Array]
    horizon: int
    quantile_levels: Sequence[float] = DECILES
    past_covariates: Sequence[Array] | None = None
    known_covariates: Sequence[Array] | None = None


QuantileCall = Callable[[Panel, int], Array]
"""`(panel, batch size in series)` ↦ (series, horizon, quantile), or (series, variate, horizon, quantile)."""


def build_chronos_input(panel: Panel, index: int) -> dict[str, object]:
    """Return series `index` of `panel` in the dictionary format of Chronos-2 and Chronos-3."""
    past, known = (
        {}
        if covariates is None
        else {f"{prefix}{row}": values for row, values in enumerate(covariates[index])}
        for prefix, covariates in (("past", panel.past_covariates), ("known", panel.known_covariates))
    )
    return {
        "target": panel.targets[index],
        "past_covariates": past | {name: values[: -panel.horizon] for name, values in known.items()},
        "future_covariates": {name: values[-panel.horizon :] for name, values in known.items()},
    }


def load_chronos(directory: Path, device: str = "cpu") -> QuantileCall:
    """Return `predict_quantiles` of the upstream pipeline of a Chronos-Bolt, Chronos-2 or Chronos-3 checkpoint."""
    from chronos import BaseChronosPipeline, ChronosBoltPipeline

    pipeline = BaseChronosPipeline.from_pretrained(str(directory))
    pipeline.model.to(device)

    def predict_batch(panel: Panel, indices: range) -> Array:
        arguments = panel.horizon, list(panel.quantile_levels)
        if isinstance(pipeline, ChronosBoltPipeline):
            arrays = [panel.targets[index] for index in indices]
            # Upstream is faster with one tensor than with a list.
            targets = (
                torch.tensor(np.stack(arrays), dtype=torch.float32)
                if len(set(map(len, arrays))) == 1
                else [torch.tensor(array, dtype=torch.float32) for array in arrays]
            )
            return pipeline.predict_quantiles(targets, *arguments)[0].numpy()
        inputs = [build_chronos_input(panel, index) for index in indices]
        quantiles = np.stack(pipeline.predict_quantiles(inputs, *arguments, batch_size=1 << 20)[0])
        return quantiles[:, 0] if panel.targets[0].ndim == 1 else quantiles

    def predict(panel: Panel, batch_size: int) -> Array:
        indices = range(len(panel.targets))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "We recommend keeping prediction length")
            return np.concatenate(
                [predict_batch(panel, indices[start : start + batch_size]) for start in indices[::batch_size]]
            )

    return predict


def load_timesfm(directory: Path, device: str = "cpu") -> QuantileCall:
    """Return the deciles of TimesFM 2.5 with `TIMESFM_OPTIONS` on, compiled for the shortest lengths that fit."""
    import timesfm

    model = timesfm.TimesFM_2p5_200M_torch(torch_compile=False)
    model.model.device, model.model.device_count = torch.device(device), 1
    model.load_checkpoint(str(directory))

    def predict(panel: Panel, batch_size: int) -> Array:
        lengths = {"max_context": max(map(len, panel.targets)), "max_horizon": panel.horizon}
        options = dict.fromkeys(TIMESFM_OPTIONS, True)
        model.compile(timesfm.ForecastConfig(**lengths, **options, per_core_batch_size=batch_size))
        # The first output feature is the mean.
        return model.forecast(panel.horizon, list(panel.targets))[1][..., 1:]

    return predict


def batch_equal_lengths(predict_batch: Callable[[Array, int], Array]) -> QuantileCall:
    """Return the call that applies `predict_batch(targets, horizon)` to a panel of one length, in batches."""

    @torch.no_grad()
    def predict(panel: Panel, batch_size: int) -> Array:
        targets = np.stack(panel.targets)
        starts = range(0, len(targets), batch_size)
        return np.concatenate(
            [predict_batch(targets[start : start + batch_size], panel.horizon) for start in starts]
        )

    return predict


def load_ttm(directory: Path, device: str = "cpu") -> QuantileCall:
    """Return the point forecast of TinyTimeMixer, as the only quantile."""
    from tsfm_public.models.tinytimemixer import TinyTimeMixerForPrediction

    module = TinyTimeMixerForPrediction.from_pretrained(directory).to(device).eval()

    def predict_batch(targets: Array, horizon: int) -> Array:
        output = module(torch.tensor(targets[..., None], dtype=torch.float32, device=device))
        return output.prediction_outputs[:, :horizon].cpu().numpy()

    return batch_equal_lengths(predict_batch)


def load_flowstate(directory: Path, device: str = "cpu") -> QuantileCall:
    """Return the deciles of FlowState at the checkpoint's scale factor."""
    from tsfm_public.models.flowstate import FlowStateForPrediction

    module = FlowStateForPrediction.from_pretrained(directory).to(device).eval()

    def predict_batch(targets: Array, horizon: int) -> Array:
        context = torch.tensor(targets[..., None], dtype=torch.float32, device=device)
        output = module(context, prediction_length=horizon, prediction_type="median")
        return output.quantile_outputs[..., 0].mT.cpu().numpy()

    return batch_equal_lengths(predict_batch)


def load_patchtst(directory: Path, device: str = "cpu") -> QuantileCall:
    """Return the deciles of PatchTST-FM, without the bfloat16 autocasting that upstream enables on a GPU."""
    from tsfm_public.models.patchtst_fm import PatchTSTFMForPrediction

    module = PatchTSTFMForPrediction.from_pretrained(directory).to(device).eval()
    module.backbone.forward = torch.autocast("cuda", enabled=False)(module.backbone.forward)

    def predict_batch(targets: Array, horizon: int) -> Array:
        context = torch.tensor(targets[..., None], dtype=torch.float32, device=device)
        output = module(context, prediction_length=horizon, quantile_levels=list(DECILES))
        return output.quantile_outputs[..., 0].mT.cpu().numpy()

    return batch_equal_lengths(predict_batch)


def load_timesfm3(directory: Path, device: str = "cpu") -> QuantileCall:
    """Return the deciles of `TimesFM3Forecaster.predict_batch`."""
    from timesfm3.torch.timesfm3_forecaster import TimesFM3Forecaster

    forecaster = TimesFM3Forecaster.from_pretrained(str(directory), device, per_core_batch_size=1 << 20)

    def predict_batch(targets: Array, horizon: int) -> Array:
        outputs = forecaster.predict_batch(list(targets), horizon, return_quantiles=True)
        return np.stack([output.quantiles for output in outputs])

    return batch_equal_lengths(predict_batch)


def load_moirai(directory: Path, device: str = "cpu") -> QuantileCall:
    """Return the deciles of `Moirai2Forecast.predict`."""
    from uni2ts.model.moirai2 import Moirai2Forecast, Moirai2Module

    module = Moirai2Module.from_pretrained(directory).eval()

    def predict_batch(targets: Array, horizon: int) -> Array:
        forecaster = Moirai2Forecast(horizon, 1, 0, 0, targets.shape[1], module=module).to(device)
        return forecaster.predict(list(targets)).swapaxes(1, 2)

    return batch_equal_lengths(predict_batch)
