"""`dynaprobe audit`: its options, and their conversion to settings."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.models import OptionInfo

from dynaprobe.cli.reading_options import add_panel_options, add_reading_options, append_flag_hints
from dynaprobe.core.errors import DynaprobeError
lazy from dynaprobe.cli.audit_output import FLAGS
lazy from dynaprobe.cli.audit_run import AuditRequest, run_audit
lazy from dynaprobe.core.user_code import parse_user_file, split_user_source
lazy from dynaprobe.models.catalogue import BASELINES, MODELS
lazy from dynaprobe.series.datasets import DATASETS

# An item of the settings `models` and `datasets`: a source, or {name: source}.
type SourceEntry = str | dict[str, str]


def _declare_option(metavar: str | None, description: str, *flags: str) -> OptionInfo:
    return typer.Option(*flags, metavar=metavar, help=description, show_default=False)


@add_panel_options
@add_reading_options
def audit(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE",
            help="A file of series in any format that `dynaprobe inspect` reads, or a public data set such as ETTh1. "
            "NAME=FILE gives it a name.",
        ),
    ],
    *,
    model: Annotated[
        list[str] | None,
        _declare_option(
            "[NAME=]SOURCE",
            "A name from `dynaprobe models`, a hub id, a checkpoint directory, or file.py:function. Repeat it to "
            'compare models. The default is the setting "models".',
            "--model",
            "-m",
        ),
    ] = None,
    panel: dict[str, Any],
    horizon: Annotated[int | None, _declare_option("STEPS", "The number of steps to forecast.")] = None,
    context: Annotated[
        int | None, _declare_option("STEPS", "The number of steps that a model receives.")
    ] = None,
    season: Annotated[
        int | None, _declare_option("STEPS", "The seasonal period, for seasonal naive and MASE.")
    ] = None,
    window_count: Annotated[
        int | None, _declare_option("N", "The number of forecast windows per series.")
    ] = None,
    step: Annotated[
        int | None, _declare_option("STEPS", "The distance between windows. The default is the horizon.")
    ] = None,
    test_start: Annotated[
        str | None,
        _declare_option("TIME", "Score only windows from this time on, to exclude a model's training data."),
    ] = None,
    json_path: Annotated[
        Path | None, _declare_option("FILE", "Also write the result as JSON.", "--json")
    ] = None,
    baseline: Annotated[
        str | None,
        _declare_option(
            "NAME",
            "Exit with 3 if another model named with -m has a higher MASE than this one, "
            "and with 1 if a model cannot run.",
        ),
    ] = None,
    max_regression: Annotated[
        float | None,
        _declare_option(
            "FRACTION", "The increase of MASE that --baseline accepts, such as 0.02. The default is 0."
        ),
    ] = None,
    seed: Annotated[
        int | None, _declare_option("N", "The seed of the windows, components and intervals.")
    ] = None,
    device: Annotated[
        str | None, _declare_option("auto|cpu|cuda", "The device that runs the models.")
    ] = None,
    directory: Annotated[
        Path,
        _declare_option(
            "DIRECTORY",
            "Write results/ and logs/ there, and read its config.yaml. The default is the current directory.",
            "--directory",
            "-d",
        ),
    ] = Path(),
    data_dir: Annotated[
        str | None,
        _declare_option(
            "DIRECTORY", "A directory with the public data sets. By default they are downloaded."
        ),
    ] = None,
    cores: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The number of processors to use. The default is all."),
    ] = None,
    probes: Annotated[
        bool,
        _declare_option(
            None,
            "Also probe the hidden states for the injected components. "
            "This is slower, and writes hundreds of megabytes.",
            "--probes",
        ),
    ] = False,
    controls: Annotated[
        bool, _declare_option(None, "As --probes, and also probe random weights.", "--controls")
    ] = False,
    span_channels: Annotated[
        bool | None,
        _declare_option(
            None,
            "Whether the injection test resamples blocks of time across all channels, or each channel separately. "
            "The second gives a short file intervals, which are valid only if its channels are independent.",
            "--span-channels/--no-span-channels",
        ),
    ] = None,
    reading: dict[str, Any],
) -> None:
    """Find out which model to deploy on your own series.

    Backtests each model and seasonal naive on the same windows, and prints a recommendation, a leaderboard and the
    main risks. The report, results/report.html, adds the forecasts, the calibration and an injection test. A second
    run reuses every result that is still valid.

    \b
        dynaprobe audit sales.csv -m chronos-2 -m ttm-r2
        dynaprobe audit sales.csv -m chronos-2 --target units --known-covariate promo --horizon 28 --json audit.json
        dynaprobe audit sales.csv -m base=ttm-r2 -m tuned=./tuned --baseline base --max-regression 0.02

    Horizon, context, season and window count follow from the file unless they are set. Options override config.yaml
    (see `dynaprobe init`). The layout of a file is inferred, so the options from --columns on are seldom needed.
    `dynaprobe inspect FILE` shows how it is read.
    """
    if max_regression is not None and baseline is None:
        raise DynaprobeError("--max-regression needs --baseline, which names the model to compare with.")
    if max_regression is not None and not 0 <= max_regression < float("inf"):
        raise DynaprobeError(
            f"--max-regression is {max_regression}. Give a fraction of at least 0, such as 0.02."
        )
    has_probes, lengths = probes or controls, {"context": context, "horizon": horizon}
    windows = {"season": season, "window_count": window_count, "step": step, "test_start": test_start}
    options: dict[str, object] = {
        "models": [parse_named_source(argument, [*MODELS, *BASELINES]) for argument in model or ()],
        "datasets": [_parse_dataset_argument(argument) for argument in files],
        "seed": seed,
        "device": device,
        "data_dir": data_dir and str(Path(data_dir).expanduser().absolute()),
        "audit": _drop_unset(lengths | windows),
        "injection": _drop_unset({"probes": has_probes, "span_channels": span_channels}),
        "panel": panel,
        "reading": reading,
    }
    request = AuditRequest(
        # Probes read one forward pass, whose lengths are the top-level settings.
        overrides=_drop_unset(options | lengths if has_probes else options),
        snakemake_arguments=["--cores", str(cores)] if cores else [],
        directory=directory.expanduser(),
        has_probes=has_probes,
        has_controls=controls,
        json_path=json_path and json_path.expanduser(),
        baseline=baseline,
        max_regression=max_regression or 0.0,
    )
    try:
        run_audit(request)
    except DynaprobeError as error:
        raise DynaprobeError(append_flag_hints(str(error), FLAGS)) from error


def _drop_unset(options: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in options.items() if value not in (None, [], {})}


def parse_named_source(argument: str, builtin_names: Collection[str] = ()) -> SourceEntry:
    """Split [NAME=]SOURCE. Both may contain "=", so the longest SOURCE that is an existing path is preferred.

    A path is made absolute, because the workflow would look a relative one up in `--directory` first.
    """
    # The arguments of file.py:function(arguments) are neither split nor treated as a path.
    head = re.split(r"\.py:\w+\(", argument)[0]
    starts = [0, *(match.end() for match in re.finditer("=", head))]
    start = next((start for start in starts if _is_existing_source(argument[start:])), starts[-1])
    if not (source := argument[start:]).strip():
        raise DynaprobeError(f'"{argument}" names nothing to load. Write it as SOURCE or NAME=SOURCE.')
    if source not in builtin_names and _is_existing_source(source):
        file = parse_user_file(source)
        source = (
            f"{file.absolute()}:{split_user_source(source)[1]}"
            if file
            else str(Path(source).expanduser().absolute())
        )
    return {argument[: start - 1]: source} if start else source


def _is_existing_source(source: str) -> bool:
    try:
        return bool(source) and (parse_user_file(source) or Path(source)).expanduser().exists()
    except OSError, RuntimeError:
        return False


def _parse_dataset_argument(argument: str) -> SourceEntry:
    entry = parse_named_source(argument, DATASETS)
    (source,) = entry.values() if isinstance(entry, dict) else [entry]
    if source in DATASETS:
        return entry
    if not _is_existing_source(source):
        raise DynaprobeError(
            f"The file {source} does not exist. Check its path, or name one of {', '.join(DATASETS)}."
        )
    if Path(source).is_dir():
        raise DynaprobeError(f"{source} is a directory. Name the files in it, as {Path(source, '*.csv')}.")
    return entry
