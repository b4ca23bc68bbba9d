"""Times autoencoder training beside sparsify and tsfm-lens, to the same held-out explained variance.

    OMP_NUM_THREADS=1 ./run python benchmarks/autoencoder.py [--seconds 3]

All trainers get the same stored tokens, scaled to variance 1 per coordinate. Each peer trains for about `--seconds` of
processor time: first at each learning rate, then at each batch size with the best rate. dynaprobe has no setting but
the number of steps, which is raised until it reaches the best explained variance of any peer.
"""

import argparse
import time
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from autoencoder_peers import Reconstruction, activate_peers, train_with_lens, train_with_sparsify
from quantiles import print_row
from torch import Tensor

from dynaprobe.analysis.representations.autoencoder_training import train_autoencoder
from dynaprobe.analysis.representations.token_stream import BATCH_SIZE
from dynaprobe.laws.banks import probe_bank
from dynaprobe.laws.catalogue import find_law
from dynaprobe.models.loading import load_model

MODEL, SITE, FEATURE_COUNT, K = "chronos-bolt-tiny", "encoder.2", 1024, 16
LAWS, SERIES_PER_LAW = ("SN", "AR", "SA", "DO", "CH", "SS", "TW", "FD"), 128
BATCH_SIZES = (256, 128, 512)
# Each peer's training function, and the learning rates that it tries.
PEERS: dict[str, tuple[Callable[..., Reconstruction], tuple[float, ...]]] = {
    "tsfm-lens": (train_with_lens, (5e-3, 1e-2, 2e-2)),
    "sparsify, Signum": (partial(train_with_sparsify, "signum"), (1e-2, 2e-2, 4e-2)),
    "sparsify, Adam": (partial(train_with_sparsify, "adam"), (5e-3, 1e-2, 2e-2)),
}
CALIBRATION_STEP_COUNT, FIRST_STEP_COUNT, STEP_COUNT_RATIO = 20, 120, 1.1


def extract_tokens() -> tuple[Tensor, Tensor]:
    """Return the training tokens, and those of a held-out fifth of the series."""
    datasets = (
        probe_bank(find_law(law), {"train": SERIES_PER_LAW}, seed=0, context=512, horizon=64) for law in LAWS
    )
    contexts = np.random.default_rng(0).permutation(np.concatenate([item["context"] for item in datasets]))
    activations = load_model(MODEL, "cpu").require_layers().run_with_cache(contexts, sites=SITE)[1]
    splits = torch.tensor(activations[SITE].values).tensor_split([len(contexts) * 4 // 5])
    train, test = (split.flatten(0, 1) for split in splits)
    mean, deviation = train.mean(0), train.var(0).mean().sqrt()
    return (train - mean) / deviation, (test - mean) / deviation


def measure_training(train: Callable[[], Reconstruction], test: Tensor) -> tuple[float, float]:
    """Return the explained variance of `test`, and the processor seconds of `train`."""
    start = time.process_time()
    reconstruct = train()
    seconds = time.process_time() - start
    with torch.no_grad():
        return 1 - float((reconstruct(test) - test).square().sum() / test.square().sum()), seconds


def tune_peer(name: str, train: Tensor, test: Tensor, seconds: float) -> tuple[float, float]:
    """Print one row per setting, and return the best one's explained variance and seconds."""
    function, learning_rates = PEERS[name]

    def run_steps(step_count: int, batch_size: int, learning_rate: float) -> tuple[float, float]:
        token_count, generator = step_count * batch_size, torch.Generator().manual_seed(0)
        epochs = [
            torch.randperm(len(train), generator=generator) for _ in range(token_count // len(train) + 1)
        ]
        tokens = train[torch.cat(epochs)[:token_count]]
        return measure_training(partial(function, tokens, FEATURE_COUNT, K, batch_size, learning_rate), test)

    @cache
    def calibrate_step_count(batch_size: int) -> int:
        calibration_seconds = run_steps(CALIBRATION_STEP_COUNT, batch_size, learning_rates[0])[1]
        return round(CALIBRATION_STEP_COUNT * seconds / calibration_seconds)

    @cache
    def run_setting(batch_size: int, learning_rate: float) -> tuple[float, float]:
        step_count = calibrate_step_count(batch_size)
        variance, duration = run_steps(step_count, batch_size, learning_rate)
        print_row(
            [name, *map(str, (batch_size, learning_rate, step_count)), f"{duration:.2f}", f"{variance:.4f}"]
        )
        return variance, duration

    run_steps(2, BATCH_SIZES[0], learning_rates[0])  # Imports the peer.
    best_rate = max(learning_rates, key=partial(run_setting, BATCH_SIZES[0]))
    return max(run_setting(batch_size, best_rate) for batch_size in BATCH_SIZES)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=3, help="the training time of each run of a peer")
    options = parser.parse_args()
    train, test = extract_tokens()
    activate_peers()
    header = ["Trainer", "Batch", "Learning rate", "Steps", "Seconds", "Explained variance"]
    print_row(header)
    print_row(["---"] * len(header))
    peer_variance, peer_seconds = max(tune_peer(name, train, test, options.seconds) for name in PEERS)

    def train_dynaprobe(step_count: int) -> Reconstruction:
        sizes = {"feature_count": FEATURE_COUNT, "k": K, "step_count": step_count}
        return train_autoencoder(lambda: [train], SITE, **sizes, seed=0)[0]

    step_count, variance, seconds = FIRST_STEP_COUNT, 0.0, 0.0
    while variance < peer_variance and seconds < peer_seconds:
        variance, seconds = measure_training(partial(train_dynaprobe, step_count), test)
        print_row(["dynaprobe", str(BATCH_SIZE), "", str(step_count), f"{seconds:.2f}", f"{variance:.4f}"])
        step_count = round(step_count * STEP_COUNT_RATIO)
    outcome = f"{peer_seconds / seconds:.1f}× sooner" if variance >= peer_variance else "not reached"
    print(f"\nThe best peer's explained variance of {peer_variance:.4f}: {outcome}.")


if __name__ == "__main__":
    main()
