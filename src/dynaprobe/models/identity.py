"""Identify a model in a user's file by what it really loads and computes. The caller imports no torch."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import packages_distributions, version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.source_tracking import track_sources
from dynaprobe.models.checks import format_exception, generate_contexts
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.models.loading import load_model


@dataclass(frozen=True)
class ModelIdentity:
    """What a user's model loads and computes. Neither digest depends on the directories of its files.

    Attributes:
        source_digest: Covers the user's code and files that loading read, and the weights. It equals the
            `source_digest` of the loaded model, in any process and on any device.
        forecast_digest: Covers the forecast of fixed series, the files that computing it read, and the versions of
            the imported packages. Rounding may change it between CPU types, so it is only a reason to recompute.
        files: The absolute paths of those files.
    """

    source_digest: str
    forecast_digest: str
    files: tuple[str, ...]


def identify_user_model(source: str, context: int, horizon: int) -> ModelIdentity:
    """Load `source`, of the form `file.py:object`, in a new process, and forecast at these lengths on the CPU."""
    with TemporaryDirectory(prefix="dynaprobe-") as directory:
        result_file, log_file = Path(directory, "identity.json"), Path(directory, "output.log")
        command = [sys.executable, "-P", "-m", __name__, source, str(context), str(horizon), str(result_file)]
        # The child exits when this pipe closes, so it cannot outlive this process.
        with (
            log_file.open("wb") as log,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log) as process,
        ):
            status = process.wait()
        if not result_file.is_file():
            cause = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status}"
            last_line = log_file.read_text(errors="replace").strip().rpartition("\n")[2]
            raise DynaprobeError(f"The process that loads {source} exited with {cause}. {last_line}".strip())
        result = json.loads(result_file.read_bytes())
    if "error" in result:
        raise DynaprobeError(result["error"])
    return ModelIdentity(**result | {"files": tuple(result["files"])})


def _compute_identity(source: str, context: int, horizon: int) -> ModelIdentity:
    with track_sources() as loading:
        model = load_model(source, "cpu")
    if loading.written_paths:
        # The first load may have created a file, such as a cache, that every later load reads.
        with track_sources() as loading:
            model = load_model(source, "cpu")
    with track_sources() as forecasting:
        outputs = _compute_reproducible_outputs(model, context, horizon)
    distributions = packages_distributions()
    packages = {package for name in list(sys.modules) for package in distributions.get(name, ())} - {
        "dynaprobe"
    }
    digest = hashlib.sha256(outputs + forecasting.compute_digest().encode())
    digest.update(" ".join(f"{package}=={version(package)}" for package in sorted(packages)).encode())
    files = tuple(sorted({str(file) for file in (*loading.files, *forecasting.files)}))
    return ModelIdentity(model.source_digest, digest.hexdigest(), files)


def _compute_reproducible_outputs(model: Forecaster, context: int, horizon: int) -> bytes:
    """Return the forecast of fixed series, or nothing if it is random or fails. A job reports the failure."""

    def compute_outputs() -> Array:
        x = generate_contexts(context)[:2]
        if model.limits.max_horizon:
            return model.predict_quantiles(x, horizon)
        return model.require_layers().activations(x)[model.layers[-1]]

    with suppress(Exception):
        if np.array_equal(outputs := compute_outputs(), compute_outputs()):
            return outputs.tobytes()
    return b""


def _exit_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


def main() -> None:
    """Write the identity of the model in the command-line arguments, or the error that loading it raised."""
    source, context, horizon, result_file = sys.argv[1:]
    threading.Thread(target=_exit_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        result = vars(_compute_identity(source, int(context), int(horizon)))
    except DynaprobeError as error:
        result = {"error": str(error)}
    except Exception as error:  # The user's function that builds the model may raise anything.
        result = {"error": f"Cannot load {source}. {format_exception(error)}"}
    Path(result_file).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
