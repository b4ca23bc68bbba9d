"""Train TOTEM's tokenizer on the training splits of some data sets, and score it on their test splits."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import mse_loss

from dynaprobe.core.arrays import create_random_stream
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.progress import track_progress
from dynaprobe.models.families.totem import Tokenizer
from dynaprobe.models.windows import WindowScaler
from dynaprobe.series.windows import WindowPool, classify_windows
from dynaprobe.stats.intervals import attach_long_name, build_reason_variable, merge_variables

# The authors' window, learning rate and commitment cost.
WINDOW_LENGTH, LEARNING_RATE, COMMITMENT_COST = 96, 1e-3, 0.25
# At LEARNING_RATE, the codes of a short run converge much more slowly than the encoder. Tuned on validation splits.
CODEBOOK_LEARNING_RATE = 2e-2
BATCH_SIZE, TRAINING_WINDOW_COUNT, TEST_WINDOW_COUNT = 64, 32_768, 2048
CODE_RESET_INTERVAL = 50


def sample_split_windows(series: xr.DataArray, split: str, count: int, seed: int) -> Tensor:
    """Return up to `count` standardised windows that lie entirely within `split`, shape (window, time)."""
    rows = np.flatnonzero(series["split"].values == split)
    pool = WindowPool.from_rows(classify_windows(series, WINDOW_LENGTH, 0), WINDOW_LENGTH, rows)
    windows = pool.draw(count, create_random_stream(seed, "totem", split)).extract_values(
        series, WINDOW_LENGTH
    )
    return torch.tensor(
        WindowScaler.from_windows(windows, scale_free=True).apply(windows), dtype=torch.float32
    )


def fit_tokenizer(windows: list[Tensor], steps: int, seed: int) -> Tokenizer:
    """Minimise the VQ-VAE loss with Adam. Each data set contributes an equal number of windows to every batch."""
    torch.manual_seed(int(create_random_stream(seed, "totem").integers(1 << 62)))
    tokenizer = Tokenizer()
    codebook, windows_per_dataset = tokenizer.codes.book.weight, -(-BATCH_SIZE // len(windows))
    other_parameters = [weight for weight in tokenizer.parameters() if weight is not codebook]
    groups: list[dict[str, Any]] = [
        {"params": other_parameters},
        {"params": [codebook], "lr": CODEBOOK_LEARNING_RATE},
    ]
    optimiser = torch.optim.Adam(groups, LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    is_unused = torch.ones(len(codebook), dtype=torch.bool)
    for step in track_progress(range(steps), "training"):
        batch = torch.cat(
            [
                dataset_windows[torch.randint(len(dataset_windows), (windows_per_dataset,))]
                for dataset_windows in windows
            ]
        )
        latent = tokenizer.encode(batch)
        # A code that no token selects gets no gradient, so it is reset to a random token.
        if step % CODE_RESET_INTERVAL == 0 and step <= 0.8 * steps:
            tokens = latent.detach().flatten(0, 1)
            codebook.data[is_unused] = tokens[torch.randint(len(tokens), (int(is_unused.sum()),))]
            is_unused[:] = True
        code_indices = tokenizer.codes.find_nearest(latent)
        is_unused[code_indices] = False
        vectors = tokenizer.codes.book(code_indices)
        reconstruction = tokenizer.decode(latent + (vectors - latent).detach())
        loss = mse_loss(reconstruction, batch) + mse_loss(vectors, latent.detach())
        optimiser.zero_grad()
        (loss + COMMITMENT_COST * mse_loss(latent, vectors.detach())).backward()
        optimiser.step()
        schedule.step()
    return tokenizer


@torch.no_grad()
def score_tokenizer(tokenizer: Tokenizer, windows: Tensor) -> tuple[float, float, int, int]:
    """Return the reconstruction error, the error of four-step means, and the numbers of used codes and of windows."""
    if not len(windows):
        return np.nan, np.nan, 0, 0
    code_indices = tokenizer.codes.find_nearest(tokenizer.encode(windows))
    error = mse_loss(tokenizer.decode(tokenizer.codes.book(code_indices)), windows)
    coarse_error = windows.unflatten(1, (-1, 4)).var(2, correction=0).mean()
    return float(error), float(coarse_error), len(code_indices.unique()), len(windows)


def train_tokenizer(
    datasets: Mapping[str, xr.DataArray], output_directory: Path, *, seed: int, steps: int
) -> xr.Dataset:
    """Save a trained tokenizer in `output_directory`, and return its scores on each data set's test split."""
    samples = (
        sample_split_windows(series, "train", TRAINING_WINDOW_COUNT, seed) for series in datasets.values()
    )
    if not (training := [item for item in samples if len(item)]):
        raise DynaprobeError(
            f"TOTEM trains on windows of {WINDOW_LENGTH} steps, and no training split of {', '.join(datasets)} has one "
            'that is complete and varies. Add a longer file to "datasets".'
        )
    with torch.random.fork_rng(devices=[]):
        tokenizer = fit_tokenizer(training, steps, seed)
    output_directory.mkdir(parents=True, exist_ok=True)
    save_file(tokenizer.state_dict(), output_directory / "model.safetensors")
    (output_directory / "config.json").write_text(json.dumps({"architectures": ["Totem"]}))
    rows = [
        score_tokenizer(tokenizer, sample_split_windows(item, "test", TEST_WINDOW_COUNT, seed))
        for item in datasets.values()
    ]
    long_names = {
        "reconstruction_error": "mean squared error of the reconstruction of standardised test windows",
        "coarse_error": "the same error where each four steps are replaced by their mean",
        "codes_used": "codes that the test windows use",
        "windows": "test windows",
    }
    result = xr.Dataset(
        {
            name: attach_long_name(xr.DataArray(list(column), {"dataset": list(datasets)}), long_name)
            for (name, long_name), column in zip(long_names.items(), zip(*rows, strict=True), strict=True)
        }
    )
    reasons = xr.where(
        result["windows"] == 0, f"the test split has no usable window of {WINDOW_LENGTH} steps", ""
    )
    return merge_variables(
        result,
        build_reason_variable("reconstruction_error", reasons),
        build_reason_variable("coarse_error", reasons),
    )
