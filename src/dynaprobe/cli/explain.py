"""`dynaprobe explain`: attribute one forecast to its inputs, and try other values of its covariates."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dynaprobe.cli.reading_options import add_panel_options, add_reading_options, append_flag_hints
from dynaprobe.cli.terminal import print_message, print_table
from dynaprobe.core.errors import DynaprobeError
lazy from dynaprobe.core.store import write_result
lazy from dynaprobe.plotting.page import render_figure
lazy from dynaprobe.studies.explanation.api import explain_forecast
lazy from dynaprobe.studies.explanation.figures.forecast import draw_explanation
lazy from dynaprobe.studies.explanation.summary import build_contribution_rows, build_what_if_rows

OUTPUT_SUFFIXES = (".png", ".pdf", ".nc")
DEFAULT_OUTPUT_DIRECTORY = "results/explanations"
MAX_FILE_STEM_LENGTH = 200


def _declare_option(flag: str, metavar: str, description: str) -> typer.models.OptionInfo:
    return typer.Option(flag, metavar=metavar, help=description, show_default=False)


@add_panel_options
@add_reading_options
def run_explanation(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `dynaprobe inspect` reads.")],
    model: Annotated[
        str,
        typer.Option(
            "--model",
            "-m",
            metavar="SOURCE",
            help="A name from `dynaprobe models`, a hub id, a checkpoint directory, or file.py:function.",
        ),
    ] = "chronos-2",
    series: Annotated[
        str | None, _declare_option("--series", "NAME", "The series, if there are several.")
    ] = None,
    cutoff: Annotated[
        str | None,
        _declare_option(
            "--cutoff", "TIME", "The first time that is forecast. By default, the latest possible."
        ),
    ] = None,
    horizon: Annotated[int | None, _declare_option("--horizon", "STEPS", "The steps to forecast.")] = None,
    context: Annotated[
        int | None, _declare_option("--context", "STEPS", "The steps that the model sees.")
    ] = None,
    season: Annotated[int | None, _declare_option("--season", "STEPS", "The seasonal period.")] = None,
    assignments: Annotated[
        list[str] | None,
        _declare_option(
            "--set",
            "NAME=VALUE",
            "Also forecast with this future of a known covariate: one value, or one per step with commas. Repeatable.",
        ),
    ] = None,
    segments: Annotated[
        int | None,
        _declare_option("--segments", "N", "The number of segments of the history. By default, 4."),
    ] = None,
    gradients: Annotated[bool, typer.Option(help="Compute integrated gradients for a torch model.")] = True,
    outputs: Annotated[
        list[Path] | None,
        _declare_option(
            "--output",
            "PATH",
            f"A .png, .pdf or .nc file to write. Repeatable. By default, files in {DEFAULT_OUTPUT_DIRECTORY}/.",
        ),
    ] = None,
    directory: Annotated[
        Path,
        _declare_option("--directory", "PATH", "The directory that holds results/ for the default outputs."),
    ] = Path(),
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of sampled permutations.")] = 0,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where the model runs.")] = "auto",
    *,
    panel: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Explain one forecast, and try a what-if.

    Prints how much each covariate and each segment of the history contributes to the forecast, as Shapley values in
    the target's units, and whether the actual values fell inside its band. Writes a figure and a netCDF table.

    \b
        dynaprobe explain sales.csv --target units --known-covariate promo --series S1 --cutoff 2026-11-27
        dynaprobe explain sales.csv --target units --known-covariate promo --series S1 --set promo=1
    """
    _validate_outputs(outputs or [], file)
    what_if = _parse_assignments(assignments or [])
    try:
        explanation = explain_forecast(
            model,
            file,
            series=series,
            cutoff=cutoff,
            horizon=horizon,
            context=context,
            season=season,
            what_if=what_if,
            segment_count=segments,
            integrated_gradients=gradients,
            seed=seed,
            device=device,
            **panel,
            **reading,
        )
    except DynaprobeError as error:
        raise DynaprobeError(append_flag_hints(str(error), {"series": "--series"})) from None
    attrs = explanation.attrs
    for sentence in attrs["summary"].splitlines():
        print_message(sentence)
    for rows in filter(None, (build_contribution_rows(explanation), build_what_if_rows(explanation))):
        print_message()
        print_table(rows)
    print_message()
    for note in attrs["notes"].splitlines():
        print_message(note)

    if not outputs:
        names = [
            file.stem,
            attrs["series"],
            attrs["target"],
            attrs["cutoff"],
            Path(model).name,
            attrs.get("what_if"),
        ]
        stem = re.sub(r"\W+", "-", " ".join(filter(None, names))).strip("-")
        stem = stem.encode()[:MAX_FILE_STEM_LENGTH].decode(errors="ignore")
        outputs = [directory / DEFAULT_OUTPUT_DIRECTORY / f"{stem}{suffix}" for suffix in (".png", ".nc")]
    table_paths = [path for path in outputs if path.suffix.lower() == ".nc"]
    for path in table_paths:
        write_result(explanation, path)
    if figure_paths := [path for path in outputs if path not in table_paths]:
        render_figure(draw_explanation, explanation, figure_paths)
    print_message(f"Wrote {' and '.join(map(str, outputs))}")


def _validate_outputs(outputs: list[Path], data_file: Path) -> None:
    for path in outputs:
        if path.suffix.lower() not in OUTPUT_SUFFIXES:
            raise DynaprobeError(
                f"--output {path} has no known suffix. Use one of {', '.join(OUTPUT_SUFFIXES)}."
            )
        if path.resolve() == data_file.resolve():
            raise DynaprobeError(f"--output {path} is the data file. Choose another path.")


def _parse_assignments(assignments: list[str]) -> dict[str, list[str]]:
    """Return the values of each `--set NAME=VALUE,...` by name."""
    what_if = {}
    for assignment in assignments:
        name, separator, values = (text.strip() for text in assignment.partition("="))
        if not (name and separator and values):
            raise DynaprobeError(f'--set takes NAME=VALUE, such as promo=1; got "{assignment}".')
        if name in what_if:
            raise DynaprobeError(
                f'--set names "{name}" twice. Give one value per step as {name}=1,0,... instead.'
            )
        what_if[name] = [value.strip() for value in values.split(",")]
    return what_if
