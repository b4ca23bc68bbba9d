"""Train a concept forecaster. An interrupted run resumes after its last epoch, and gives the same weights."""

import hashlib
import json
import time
from dataclasses import replace
from datetime import timezone
from math import cos, pi
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, relu

from dynaprobe.analysis.tensor_files import read_metadata, read_tensors, write_tensors
from dynaprobe.core.arrays import create_random_stream
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.progress import track_progress
from dynaprobe.core.store import PathLike
from dynaprobe.models.devices import configure_allocator, find_device
from dynaprobe.studies.concepts.design import ConceptDesign
from dynaprobe.studies.concepts.forecaster import ConceptForecaster
from dynaprobe.studies.concepts.labels import compute_label_statistics
from dynaprobe.studies.concepts.metrics import compute_mae
from dynaprobe.studies.concepts.network import ScopeTensors
from dynaprobe.studies.concepts.quantiles import fit_error_quantiles
from dynaprobe.studies.concepts.scaling import NetworkInputs
from dynaprobe.studies.concepts.vocabulary import Vocabulary
from dynaprobe.studies.concepts.windows import ConceptWindows, compute_step_seconds

BOUNDARY_WEIGHT, VARIANCE_WEIGHT, MIN_VARIANCE = 0.01, 0.05, 0.05
WARMUP_FRACTION = 0.1
REFERENCE_SAMPLE_SIZE = 64
SHRINKAGE_FACTORS = (1.0, 0.75, 0.5, 0.25)
# This quantile of a covariate's missing values per training horizon is the maximum that a forecast accepts.
MISSING_COUNT_QUANTILE = 0.9


def compute_loss_terms(
    model: ConceptForecaster, inputs: NetworkInputs, labels: ScopeTensors, target: Tensor
) -> dict[str, Tensor]:
    """Return each weighted term of the loss. `target` is in standard deviations, and NaN if unobserved."""
    design, (logits, residual) = model.design, model.network.encode(inputs)
    activations = {scope: logit.sigmoid() for scope, logit in logits.items()}
    teacher_draw, dropout_draw = torch.rand(2, len(target), 1, 1, device=target.device)
    decoder_inputs = {
        scope: torch.where(teacher_draw < design.teacher, labels[scope], p)
        for scope, p in activations.items()
    }
    output = model.network.decode(
        decoder_inputs, residual * (dropout_draw >= design.residual_dropout), inputs.hours
    )
    forecast, observed = model.scaling.compute_z_scores(output, inputs.start, inputs.scale), ~target.isnan()
    leads = torch.linspace(0, 1, target.shape[1], device=target.device)
    weights = observed * (1 + design.near_weight * torch.exp(-8 * leads))
    # Dividing by the scale gives all series of a panel the same weight.
    errors = (forecast - target.nan_to_num()).abs() / inputs.scale
    sub_windows = (forecast / inputs.scale).unflatten(1, (model.sub_windows, -1))
    jumps = (sub_windows[:, 1:, 0] - sub_windows[:, :-1, -1]).abs()
    variances = torch.cat([p.var(0, correction=0).mean(0) for p in activations.values()])
    entropies = [binary_cross_entropy_with_logits(logits[scope], labels[scope]) for scope in logits]
    return {
        "forecast": (errors * weights).sum() / weights.sum(),
        "concepts": design.concept_weight * torch.stack(entropies).sum(),
        "boundary": BOUNDARY_WEIGHT * jumps.sum() / max(jumps.numel(), 1),
        "variance": VARIANCE_WEIGHT * relu(MIN_VARIANCE - variances).mean(),
        "residual": design.alpha * residual.square().mean(),
    }


def train_forecaster(
    train: ConceptWindows,
    validation: ConceptWindows,
    vocabulary: Vocabulary,
    future_known: bool,
    design: ConceptDesign,
    *,
    seed: int = 0,
    device: str = "auto",
    checkpoint: PathLike | None = None,
    code: str = "",
) -> ConceptForecaster:
    """Return the forecaster with the weights of the epoch that has the lowest validation error.

    `checkpoint` is written after each epoch. Training resumes from it only if the data, concepts, design, `seed` and
    `code` are unchanged. The caller deletes it after saving the model.
    """
    torch_device = find_device(device)
    validate_checkpoint_path(checkpoint)
    configure_allocator()
    with torch.random.fork_rng([torch_device] if torch_device.type == "cuda" else []), torch.enable_grad():
        torch.manual_seed(seed)
        model = ConceptForecaster.from_training_windows(train, vocabulary, future_known, design)
        model.network.to(torch_device)
        run = _TrainingRun(model, train, validation, seed)
        key = run.compute_key(code) if checkpoint else ""
        if checkpoint:
            run.resume(checkpoint, key)
        for epoch in track_progress(range(len(run.errors), design.epochs), "epochs"):
            if run.errors and epoch - np.argmin(run.errors) > design.patience:
                break
            run.train_epoch(epoch)
            if checkpoint:
                run.write_checkpoint(checkpoint, key)
    model.network.load_state_dict(run.best)
    model.scaling = replace(model.scaling, shrinkage=run.validate_network()[1])
    model.error_quantiles = fit_error_quantiles(model, validation)
    model.training_end = _format_last_time(validation)
    model.record = {"seed": seed, "validation_mae": run.errors, "cpu_seconds": run.seconds}
    model.record["step"] = compute_step_seconds(train.times[0])
    model.record["usual_gaps"] = np.quantile(
        (~train.future_observed).sum(1), MISSING_COUNT_QUANTILE, 0, method="lower"
    ).tolist()
    model.record["usual"], model.record["lowest"], model.record["highest"] = compute_label_statistics(
        {scope: labels.cpu().numpy() for scope, labels in run.labels.items()}
    )
    sample = create_random_stream(seed, "reference").permutation(len(train))[:REFERENCE_SAMPLE_SIZE]
    model.reference = model.build_reference(train[sample])
    return model


def _format_last_time(windows: ConceptWindows) -> str:
    """Return the last time of `windows` on the table's clock, with its UTC offset unless that is 0."""
    index = windows.times[:, -1].argmax()
    local_time = windows.clock[index, -1]
    if local_time.dtype.kind != "M":
        return str(local_time)
    offset = pd.Timedelta(local_time - windows.times[index, -1])
    return pd.Timestamp(local_time).tz_localize(timezone(offset) if offset else None).isoformat()


def validate_checkpoint_path(checkpoint: PathLike | None) -> None:
    """Raise an error if writing `checkpoint` would replace anything but an earlier checkpoint."""
    exists = checkpoint and Path(checkpoint).expanduser().exists()
    if checkpoint and exists and not {"key", "progress"} <= read_metadata(checkpoint).keys():
        raise DynaprobeError(
            f"Training keeps its state in {checkpoint}, which exists and is not a checkpoint of dynaprobe. "
            "Move that file, or choose another name."
        )


class _TrainingRun:
    def __init__(
        self, model: ConceptForecaster, train: ConceptWindows, validation: ConceptWindows, seed: int
    ) -> None:
        design, device = model.design, model.device
        self.model, self.seed, self.inputs = model, seed, model.build_inputs(train)
        self.labels = {
            scope: torch.from_numpy(labels).to(device)
            for scope, labels in model.compute_labels(train).items()
        }
        self.target = torch.tensor(model.scaling.to_z(train.target), dtype=torch.float32, device=device)
        self.validation = model.build_inputs(validation), validation.target
        optimizer_class = torch.optim.Adam if design.schedule == "constant" else torch.optim.AdamW
        self.optimizer = optimizer_class(
            model.network.parameters(), design.learning_rate, weight_decay=design.weight_decay, fused=True
        )
        self.errors: list[float] = []
        self.best: dict[str, Tensor] = {}
        self.seconds = 0.0

    def train_batch(self, rows: Tensor) -> None:
        model, labels = self.model, {scope: scope_labels[rows] for scope, scope_labels in self.labels.items()}
        terms = compute_loss_terms(model, self.inputs.select_rows(rows), labels, self.target[rows])
        self.optimizer.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        if model.design.clip:
            torch.nn.utils.clip_grad_norm_(model.network.parameters(), model.design.clip, foreach=True)
        self.optimizer.step()

    def validate_network(self) -> tuple[float, float]:
        """Return the lowest validation MAE, and the factor on the network's output that gives it."""
        model, (inputs, target) = self.model, self.validation
        model.network.eval()
        encoded = model.encode(inputs)
        return min(
            (compute_mae(model.decode(replace(encoded, scale=factor * encoded.scale)), target), factor)
            for factor in (SHRINKAGE_FACTORS if model.scaling.anchor == "blend" else (1.0,))
        )

    def train_epoch(self, epoch: int) -> None:
        model, design, started = self.model, self.model.design, time.process_time()
        # Each epoch is seeded by its index, so a checkpoint needs no generator state.
        stream = create_random_stream(self.seed, "epoch", epoch)
        torch.manual_seed(int(stream.integers(2**62)))
        batches = torch.from_numpy(stream.permutation(len(self.target))).to(model.device).split(design.batch)
        model.network.train()
        for index, rows in enumerate(batches):
            self.optimizer.param_groups[0]["lr"] = _compute_learning_rate(
                design, (epoch + (index + 0.5) / len(batches)) / design.epochs
            )
            self.train_batch(rows)
        error = self.validate_network()[0]
        if not np.isfinite(error):
            raise DynaprobeError(f"Training diverged in epoch {epoch + 1}. Check for outliers in the table.")
        if error < min(self.errors, default=np.inf):
            self.best = {name: tensor.clone() for name, tensor in model.network.state_dict().items()}
        self.errors.append(error)
        self.seconds += time.process_time() - started

    def compute_key(self, code: str) -> str:
        digest = hashlib.sha256(json.dumps([self.model.build_metadata(), self.seed, code]).encode())
        for tensor in (*self.inputs, *self.labels.values(), self.target, *self.validation[0]):
            digest.update(tensor.cpu().numpy().tobytes())
        digest.update(self.validation[1].tobytes())
        return digest.hexdigest()

    def write_checkpoint(self, path: PathLike, key: str) -> None:
        groups = {"now": self.model.network.state_dict(), "best": self.best} | self.optimizer.state_dict()[
            "state"
        ]
        tensors = {
            f"{group}/{name}": tensor for group, state in groups.items() for name, tensor in state.items()
        }
        write_tensors(tensors, {"key": key, "progress": json.dumps([self.errors, self.seconds])}, path)

    def resume(self, path: PathLike, key: str) -> None:
        try:
            tensors, metadata = read_tensors(path)
        except DynaprobeError:
            return  # The checkpoint is absent or damaged. Training from the start gives the same model.
        if metadata.get("key") != key:
            return
        groups: dict[str, dict[str, Tensor]] = {}
        for label, tensor in tensors.items():
            group, _, name = label.partition("/")
            groups.setdefault(group, {})[name] = tensor
        self.model.network.load_state_dict(groups.pop("now"))
        self.best = groups.pop("best")
        moments = {int(index): state for index, state in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.errors, self.seconds = json.loads(metadata["progress"])


def _compute_learning_rate(design: ConceptDesign, progress: float) -> float:
    if design.schedule == "constant":
        return design.learning_rate
    return design.learning_rate * min(progress / WARMUP_FRACTION, (1 + cos(pi * progress)) / 2)
