"""The baseline of criterion 7: the first half of the model, fine-tuned end to end with a linear head."""

import time
from collections.abc import Sequence
from copy import deepcopy
from typing import cast

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.models.model import Model
from dynaprobe.models.network import flatten_tokens
from dynaprobe.models.precision import enforce_float32
from dynaprobe.stats.intervals import attach_long_name
from dynaprobe.stats.moments import standardize_series
from dynaprobe.stats.ridge import LinearMap, Standardizer
from dynaprobe.studies.expansion import fitting
from dynaprobe.studies.expansion.design_matrix import (
    CLIP_LIMIT,
    SplitData,
    build_side_columns,
    compute_row_weights,
    encode_targets,
)
from dynaprobe.studies.expansion.scoring import BootstrapScores, compute_losses, score_environments
from dynaprobe.studies.expansion.task import ExpansionTask

BATCH_SIZE, LEARNING_RATE, CHECKPOINT_COUNT, MAX_VALIDATION_WINDOWS, ENCODING_BATCH_SIZE = (
    32,
    2e-5,
    4,
    500,
    256,
)


class _LayerReached(Exception):
    """Stops the forward pass at the layer that the head reads."""


class TrainableEncoder:
    """A copy of the model up to its middle layer. For Chronos-Bolt, that is the complete encoder."""

    def __init__(self, model: Model, dataset: xr.Dataset, task: ExpansionTask) -> None:
        self.network, self.device = deepcopy(model.network), model.device
        self.layer = model.layers[(len(model.layers) - 1) // 2]
        self.network.blocks[self.layer].register_forward_hook(self._stop_forward)
        self._contexts, self._series = dataset["context"].values, dataset["series_of"].values
        self._side_columns = build_side_columns(dataset, task)

    def compute_state(self, rows: Array) -> Tensor:
        """Return f for the windows `rows`, shape (row, column), with the columns that the frozen heads use."""
        series, inverse = np.unique(self._series[rows], return_inverse=True)
        batches = np.array_split(series, 1 + len(series) // ENCODING_BATCH_SIZE)
        pooled = torch.cat(
            [
                self._encode_contexts(self.to_tensor(standardize_series(self._contexts[batch])))
                for batch in batches
            ]
        )
        return torch.cat(
            [pooled[inverse.ravel()].reshape(len(rows), -1), self.to_tensor(self._side_columns[rows])], 1
        )

    def compute_frozen_state(self, rows: Array) -> Array:
        with enforce_float32(self.device):
            return self.compute_state(rows).cpu().numpy()

    def to_tensor(self, values: Array) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def _encode_contexts(self, context: Tensor) -> Tensor:
        try:
            self.network.predict(context, 1)
        except _LayerReached as reached:
            return self.network.select_time_tokens(self.layer, flatten_tokens(reached.args[0]), 1).mean(1)
        raise AssertionError(f"The forward pass did not reach {self.layer}.")

    @staticmethod
    def _stop_forward(_block: torch.nn.Module, _inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        raise _LayerReached(output if isinstance(output, Tensor) else output[0])


def fine_tune_encoder(
    model: Model, dataset: xr.Dataset, task: ExpansionTask, *, seed: int, draws: int, tuning_steps: int
) -> xr.Dataset:
    """Fine-tune a copy of `model` on `task`, and return its test scores and training cost.

    The head is initialized by ridge regression on the frozen state. Validation selects among the initial
    weights and CHECKPOINT_COUNT later checkpoints. The dimension `refitted` of the result has the trained
    head, and a ridge head fitted on the refit split.
    """
    start_time, rng, y = time.process_time(), create_random_stream(seed, "fine-tuning"), encode_targets(task)
    encoder, validation_rows = (
        TrainableEncoder(model, dataset, task),
        rng.permutation(task.validation)[:MAX_VALIDATION_WINDOWS],
    )
    standardizer = Standardizer.fit(initial_state := encoder.compute_frozen_state(task.train))

    def standardize_state(state: Array) -> Array:
        return standardizer(state).clip(-CLIP_LIMIT, CLIP_LIMIT)

    def build_split(rows: Array, by_group: bool = False) -> SplitData:
        return SplitData(
            rows,
            standardize_state(encoder.compute_frozen_state(rows)),
            y[rows],
            compute_row_weights(task, rows, by_group=by_group),
        )

    train = SplitData(
        task.train, standardize_state(initial_state), y[task.train], compute_row_weights(task, task.train)
    )
    validation = build_split(validation_rows)
    initial_head = fitting.select_head(task, train, validation, fitting.fit_ridge_candidates)
    initial_arms = cast(Sequence[LinearMap], initial_head.arms)
    weights = encoder.to_tensor(np.hstack([arm.weights for arm in initial_arms])).requires_grad_()
    intercept = encoder.to_tensor(np.hstack([arm.intercept for arm in initial_arms])).requires_grad_()
    module, mean, factor = (
        encoder.network.module,
        encoder.to_tensor(standardizer.mean),
        encoder.to_tensor(standardizer.factor),
    )
    optimizer = torch.optim.Adam(
        [*module.requires_grad_().parameters(), weights, intercept], LEARNING_RATE, fused=True
    )
    validation_scores: list[float] = []
    # The first checkpoint is the initial state, so fine-tuning never lowers the validation score.
    checkpoint_steps = np.linspace(0, tuning_steps, CHECKPOINT_COUNT + 1).astype(int)
    for steps in np.diff(checkpoint_steps, prepend=0):
        with enforce_float32(encoder.device, gradients=True):
            for rows in rng.choice(task.train, (steps, BATCH_SIZE), p=train.weights / train.weights.sum()):
                outputs = ((encoder.compute_state(rows) - mean) * factor).clamp(
                    -CLIP_LIMIT, CLIP_LIMIT
                ) @ weights + intercept
                is_finite = torch.isfinite(targets := encoder.to_tensor(y[rows]))
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(outputs[is_finite], targets[is_finite]).backward()
                optimizer.step()
        head = LinearMap(*(tensor.detach().cpu().numpy().copy() for tensor in (weights, intercept)))
        validation = build_split(validation_rows) if steps else validation
        validation_scores.append(fitting.compute_validation_score(task, validation, head(validation.z)))
        if validation_scores[-1] > max(validation_scores[:-1], default=-np.inf):
            best, best_weights = (head, validation), deepcopy(module.state_dict())
    module.load_state_dict(best_weights)
    seconds = [time.process_time() - start_time]
    refitted = fitting.select_head(
        task, build_split(task.refit, by_group=True), best[1], fitting.fit_ridge_candidates
    )
    seconds.append(time.process_time() - start_time)

    test_inputs = np.zeros((len(task.scored_rows), len(standardizer.mean)), np.float32)
    test_inputs[task.scored_rows.searchsorted(task.test_rows)] = standardize_state(
        encoder.compute_frozen_state(task.test_rows)
    )
    test_outputs = np.array([best[0](test_inputs), fitting.predict_heads([refitted], test_inputs)[0]])
    worst = BootstrapScores(
        task, *compute_losses(task, y, task.scored_rows, test_outputs), draws=draws, seed=seed
    ).worst
    parameter_count = sum(
        tensor.numel()
        for group in optimizer.param_groups
        for tensor in group["params"]
        if tensor.grad is not None
    )
    variables = {
        "tuned_worst_draws": (worst, "worst score, by draw"),
        "tuned_mean_score": (score_environments(task, y, test_outputs).mean(axis=0), "mean score"),
        "tuned_seconds": (np.array(seconds), "processor seconds of training"),
        "tuned_steps": (
            checkpoint_steps[[np.argmax(validation_scores)] * 2],
            "steps, as chosen on validation",
        ),
        "tuned_parameters": (np.array([parameter_count] * 2), "trained numbers"),
    }
    return xr.Dataset(
        {
            name: attach_long_name(
                xr.DataArray(values, dims=("refitted", "draw")[: values.ndim]),
                f"the fine-tuned model's {long_name}",
            )
            for name, (values, long_name) in variables.items()
        }
    )
