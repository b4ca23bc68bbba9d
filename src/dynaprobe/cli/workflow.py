"""The workflow that ships with the package: `dynaprobe init` and `dynaprobe run`."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from dynaprobe.cli.terminal import print_message
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error

PACKAGE_DIRECTORY = Path(__file__).resolve().parent.parent
SETTINGS_FILE = Path("config.yaml")
# Snakemake's options that take any number of values, and what their values look like.
LIST_OPTIONS = {
    r"-C|--config|--res(ources)?|--set-[\w-]+|--groups|--group-components": r".*=.*",
    r"--allowed-rules|--default-res(ources)?|--envvars|--sdm|--[\w-]*deployment-method": r"(?!results/).*",
    r"--configfiles?": r".*\.(ya?ml|json)|/dev/.*",
    r"-q|--quiet": r"all|host|progress|reason|rules",
    r"--rerun-triggers": r"code|input|mtime|params|software-env",
}


def get_workflow_directory() -> Path:
    """Return the directory of the Snakefile: inside the package in a wheel, and beside src/ in a checkout."""
    for directory in (PACKAGE_DIRECTORY / "bundle", PACKAGE_DIRECTORY.parent.parent):
        if (directory / "Snakefile").is_file():
            return directory
    raise DynaprobeError(
        f"The installation in {PACKAGE_DIRECTORY} lacks its Snakefile. Install dynaprobe again."
    )


def build_snakemake_command(arguments: Sequence[str]) -> list[str]:
    # -P keeps a user's random.py or statistics.py from shadowing the standard library's.
    python = [sys.executable, "-P", "-m", "dynaprobe.pipeline.launch"]
    return [*python, "--snakefile", str(get_workflow_directory() / "Snakefile"), *arguments]


def init() -> None:
    """Write a commented config.yaml into this directory.

    It holds every setting at its default. `run` and `audit` then read it. An existing file is never replaced.
    """
    template = (get_workflow_directory() / SETTINGS_FILE).read_bytes()
    try:
        with SETTINGS_FILE.open("xb") as file:
            file.write(template)
    except FileExistsError:
        raise DynaprobeError(f"{SETTINGS_FILE} is already here. Edit it, or move it away first.") from None
    except OSError as error:
        raise DynaprobeError(
            f"Cannot write {SETTINGS_FILE} ({error.strerror}). Change to a directory that you can write to."
        ) from error
    print_message(f"Wrote {SETTINGS_FILE}. Edit it, then start with `dynaprobe run results/report.html`.")


class PassthroughCommand(TyperCommand):
    """Passes on every argument except --help as it was typed, including "--"."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        super().parse_args(ctx, ["--help"] if {"--help", "-h"} & set(args) else [])
        ctx.args = args
        return args


def run(context: typer.Context) -> None:
    """Run the workflow in this directory.

    Settings come from config.yaml here, if there is one, and from --config. Every option goes on to Snakemake (see
    `snakemake --help`). All processors are used unless --cores says otherwise.

    \b
    Targets:
        results/report.html    the report on whatever is here; in an empty directory, on figure 6
        results/figure6.pdf    what each model knows, uses and can be made to use; also figures 1 to 5 and 7
        injection              figure 7 and its appendix, from the data sets
        results/shifts.pdf     the non-stationarity study; also expansion.pdf and concepts.pdf
        fetch                  the downloads alone
        (none)                 all of the main study that needs no data file, and the report

    \b
        dynaprobe run results/figure6.pdf --config 'models=[chronos-2]' 'laws=[TW]'
        dynaprobe run --dry-run
        dynaprobe run --workflow-profile gpu --configfile config/paper.yaml
    """
    command = build_snakemake_command(normalize_snakemake_arguments(context.args))
    # Snakemake replaces this process, so it receives the signals and sets the exit status.
    os.execve(command[0], command, os.environ | {"PWD": str(Path.cwd())})


def normalize_snakemake_arguments(arguments: Sequence[str]) -> list[str]:
    """Move each target that a list option would consume to the front, and resolve bundled profiles and presets."""
    targets: list[str] = []
    other_arguments: list[str] = []
    value_pattern = None
    for argument in (part for unsplit in arguments for part in _split_path_option(unsplit)):
        if argument.startswith("-"):
            value_pattern = next(
                (pattern for name, pattern in LIST_OPTIONS.items() if re.fullmatch(name, argument)), None
            )
            other_arguments.append(argument)
        elif other_arguments[-1:] == ["--workflow-profile"]:
            other_arguments.append(_resolve_profile(argument))
        elif (
            value_pattern
            and not re.fullmatch(value_pattern, argument, re.DOTALL)
            and not _is_first_value(other_arguments[-1])
        ):
            targets.append(argument)
        else:
            other_arguments.append(_resolve_bundled_path(argument))
    return targets + other_arguments


def _split_path_option(argument: str) -> list[str]:
    return (
        argument.split("=", 1)
        if re.match("--(workflow-profile|profile|configfile)=", argument)
        else [argument]
    )


def _is_first_value(previous: str) -> bool:
    """Only --quiet may have no value. After any other option, a mismatch is a wrong value, which Snakemake reports."""
    return previous.startswith("-") and previous not in ("-q", "--quiet")


def _resolve_bundled_path(path: str) -> str:
    """Return the package's copy of config/… or profiles/…, unless the path exists in the working directory."""
    if re.match("(config|profiles)/", path) and not Path(path).exists():
        bundled_path = get_workflow_directory() / path
        return str(bundled_path) if bundled_path.exists() else path
    return path


def _resolve_profile(name: str) -> str:
    """Return the path of a workflow profile. Snakemake would ignore one that it cannot find."""
    for path in map(_resolve_bundled_path, (name, f"profiles/{name}")):
        if name == "none" or Path(path).exists():
            return path
    bundled_names = sorted(directory.name for directory in (get_workflow_directory() / "profiles").iterdir())
    raise build_unknown_name_error(
        "profile", name, bundled_names, "The path of a profile's directory also works."
    )
