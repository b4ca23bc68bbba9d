"""Install the model libraries whose requirements conflict with dynaprobe's. Imports no torch.

An environment is a directory with the packages of envs/NAME.txt and none of their requirements. It is stored in the
hub's cache, since it is needed wherever the checkpoint is. Only a process that loads the model adds it to `sys.path`.
"""

import hashlib
import importlib.metadata
import importlib.util
import platform
import subprocess
import sys
from pathlib import Path

from dynaprobe.core.errors import DynaprobeError

PACKAGE_DIRECTORY = Path(__file__).resolve().parent.parent
# A wheel contains envs/ inside the package. In a checkout it is beside src/.
REQUIREMENTS_DIRECTORY = (
    PACKAGE_DIRECTORY / "bundle"
    if (PACKAGE_DIRECTORY / "bundle").is_dir()
    else PACKAGE_DIRECTORY.parent.parent
) / "envs"
GRANITE_ENVIRONMENT, GRANITE_MODULE = "granite", "tsfm_public"
REMEDY = (
    "On a machine with network access, run the workflow's target `fetch`, or `dynaprobe check` on the model."
)


def read_requirements(name: str) -> list[str]:
    """Return the pinned packages of envs/NAME.txt."""
    lines = (REQUIREMENTS_DIRECTORY / f"{name}.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def is_provided(name: str) -> bool:
    """Return whether this Python can already import the environment's library, as the one of ./run can granite's."""
    return name == GRANITE_ENVIRONMENT and importlib.util.find_spec(GRANITE_MODULE) is not None


def get_package_version(package: str) -> str:
    """Return the installed version of `package`, else the one that first use would install, else ""."""
    pins = dict(line.partition("==")[::2] for line in read_requirements(GRANITE_ENVIRONMENT))
    if package in pins and not is_provided(GRANITE_ENVIRONMENT):
        return pins[package]
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""


def describe_environment(name: str) -> list[str]:
    """Return the `package==version` entries that a model of this environment runs with."""
    requirements = read_requirements(name)
    if not is_provided(name):
        return requirements
    packages = [requirement.partition("==")[0] for requirement in requirements]
    return [f"{package}=={get_package_version(package)}" for package in packages]


def ensure_environment(name: str, packages: list[str]) -> Path:
    """Return the directory of an environment with these packages. If it is absent, install it from the network."""
    from filelock import FileLock
    from huggingface_hub import constants

    spec = " ".join([*packages, sys.implementation.cache_tag, sys.platform, platform.machine()])
    digest = hashlib.sha256(spec.encode()).hexdigest()[:12]
    directory = Path(constants.HF_ASSETS_CACHE, "dynaprobe", f"{name}-{digest}")
    if directory.is_dir():
        return directory
    if constants.HF_HUB_OFFLINE:
        raise DynaprobeError(f"The environment {name} is not built, and HF_HUB_OFFLINE is set. {REMEDY}")
    staging_directory = directory.with_suffix(".partial")
    command = [
        *(sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable),
        *("--target", str(staging_directory), "--no-deps", "--only-binary", ":all:"),
        *("--reinstall", "--compile-bytecode", "--quiet", *packages),
    ]
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        if not directory.is_dir():
            print(f"Installing the environment {name} into {directory}", file=sys.stderr)
            process = subprocess.run(command, capture_output=True, text=True)
            if process.returncode:
                cause = " ".join(process.stderr.split())
                raise DynaprobeError(f"Cannot build the environment {name} ({cause}). {REMEDY}")
            staging_directory.rename(directory)
    return directory


def install_environment(name: str) -> Path | None:
    """Return the directory of the environment of envs/NAME.txt, or None where `is_provided` makes it unnecessary."""
    return None if is_provided(name) else ensure_environment(name, read_requirements(name))


def activate_environment(name: str) -> None:
    """Make the packages of envs/NAME.txt importable in this process."""
    if (directory := install_environment(name)) and str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
