"""Estimates the disk space that the default target's series, features and directions take, and can measure it.

./run python benchmarks/disk.py config/paper.yaml [--measure]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from dynaprobe.cli.workflow import build_snakemake_command
from dynaprobe.laws.banks import generate_law_dataset
from dynaprobe.models.layers import select_evenly_spaced_layers, select_last_layers
from dynaprobe.models.loading import load_model
from dynaprobe.pipeline.plan import Plan
from dynaprobe.pipeline.settings_files import load_plan

FLOAT_BYTES = 4
SAMPLE_COUNT = 8
POLL_SECONDS = 0.2


def iterate_set_bytes(plan: Plan) -> Iterator[int]:
    """Yield the size of each set of intermediates. Laws with several parameters also run with wider ranges."""
    settings, geometry = plan.settings, plan.settings.geometry
    probe_count = settings.probe.train + settings.probe.validation + settings.probe.test
    x = np.sin(np.arange(settings.context))[None]
    for entry in plan.models.values():
        model = load_model(entry.source, "cpu", positions=geometry.positions)
        width = sum(features.shape[1] for features in model.activations(x, settings.horizon).values())
        sizes = model.get_state_sizes(x, settings.horizon)
        readout_size, profile_size = (
            FLOAT_BYTES * row_count * sum(sizes[layer] for layer in layers)
            for row_count, layers in (
                (geometry.discovery, select_last_layers(model.layers, geometry.readout_layers)),
                (
                    min(geometry.discovery, geometry.profile_discovery),
                    select_evenly_spaced_layers(model.layers, geometry.profile_layers),
                ),
            )
        )
        # The trained and the random weights each have a set.
        yield from [FLOAT_BYTES * probe_count * width * len(plan.laws)] * 2
        for law in plan.laws.values():
            # A state, and a direction for each parameter.
            factor = 1 + len(law.parameters)
            yield from [factor * readout_size, factor * profile_size] * 2
            if len(law.parameters) > 1:
                yield from (factor * readout_size, FLOAT_BYTES * probe_count * width)


def estimate_series_bytes(plan: Plan) -> float:
    """Scale up the size of a few series of each law's datasets."""
    settings, geometry, total = plan.settings, plan.settings.geometry, 0.0
    options = {"seed": 0, "context": settings.context, "horizon": settings.horizon}
    for law in plan.laws.values():
        series_counts = {
            "probe": settings.probe.train + settings.probe.validation + settings.probe.test,
            "pairs": settings.pairs.noisy_count if law.noisy_response else settings.pairs.count,
            "geometry": 2 * geometry.discovery + geometry.selection + geometry.evaluation,
        }
        samples = {
            "probe": {"train": SAMPLE_COUNT},
            "pairs": {"count": SAMPLE_COUNT, "noisy_count": SAMPLE_COUNT, "futures": settings.pairs.futures},
            "geometry": {"discovery": SAMPLE_COUNT},
        }
        for name, count in series_counts.items():
            sample = generate_law_dataset(law, name, **options, **samples[name])
            total += sample.nbytes * count / SAMPLE_COUNT * (2 if len(law.parameters) > 1 else 1)
    return total


def count_bytes(directory: Path) -> int:
    total = 0
    for parent, _, names in directory.walk():
        for name in names:
            with suppress(FileNotFoundError):
                total += (parent / name).stat().st_size
    return total


def measure_bytes(settings_file: Path) -> dict[str, int]:
    """Run the default target, and sample the size of its intermediates."""
    with tempfile.TemporaryDirectory() as directory:
        command = build_snakemake_command(["--quiet", "--configfile", str(settings_file.absolute())])
        process, results, peak = subprocess.Popen(command, cwd=directory), Path(directory, "results"), 0
        while process.poll() is None:
            paths = [*results.glob("features/[!+]*"), results / "directions"]
            peak = max(peak, sum(map(count_bytes, paths)))
            time.sleep(POLL_SECONDS)
        if process.returncode:
            sys.exit(process.returncode)
        series = count_bytes(results / "series")
        return {
            "intermediates at their peak": peak,
            "series": series,
            "all files at the end": count_bytes(results),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings_file", type=Path)
    parser.add_argument(
        "--measure", action="store_true", help="also run the workflow, in a temporary directory"
    )
    arguments = parser.parse_args()
    plan = load_plan([arguments.settings_file], {})
    set_bytes = sorted(iterate_set_bytes(plan), reverse=True)
    rows = {
        "estimate: all intermediates": sum(set_bytes),
        "estimate: intermediates at their peak, at most": sum(set_bytes[: plan.settings.max_intermediates]),
        "estimate: series": estimate_series_bytes(plan),
    }
    if arguments.measure:
        rows |= {f"measured: {name}": size for name, size in measure_bytes(arguments.settings_file).items()}
    for name, size in rows.items():
        print(f"| {name} | {size / 1e6:,.1f} MB |")


if __name__ == "__main__":
    main()
