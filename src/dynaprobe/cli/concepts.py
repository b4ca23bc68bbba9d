"""`dynaprobe concepts`: forecast the user's own table through named concepts."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, cast

import typer
lazy import pandas as pd

from dynaprobe.cli.reading_options import add_reading_options
from dynaprobe.cli.terminal import print_message, print_table
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.options import FillPolicy, PanelArguments, ReadingArguments
from dynaprobe.series.io.patterns import format_count
from dynaprobe.studies.concepts.sources import is_proposal_file
lazy from dynaprobe.core.progress import enable_line_progress
lazy from dynaprobe.studies.concepts.api import fit_concept_model
lazy from dynaprobe.studies.concepts.design import ANCHOR_DESCRIPTIONS
lazy from dynaprobe.studies.concepts.forecaster import is_model_file
lazy from dynaprobe.studies.concepts.model import load_concept_model
lazy from dynaprobe.studies.concepts.user_proposal import propose_concepts
lazy from dynaprobe.studies.concepts.user_tables import read_table

HELP = """Forecast your own table through concepts that you can read and change.

\b
    dynaprobe concepts fit air.csv --target PM2.5 --output air.safetensors
    dynaprobe concepts predict air.safetensors air.csv
    dynaprobe concepts explain air.safetensors air.csv
    dynaprobe concepts predict air.safetensors air.csv --set past_PM2.5_ends_high=0
"""
EFFECT_NOTE = (
    "An effect is the change of the forecast at the steps where the concept holds, against the median of training "
    "windows in which it does not."
)
MAX_NAMED_CONCEPTS = 8

app = typer.Typer(help=HELP, no_args_is_help=True, rich_markup_mode=None)

Table = Annotated[Path, typer.Argument(metavar="TABLE", help="A file that `dynaprobe inspect` can read.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `dynaprobe concepts fit`.")]
Target = Annotated[str, typer.Option(metavar="NAME", help="The column to forecast.")]
Covariates = Annotated[
    list[str] | None,
    typer.Option(
        "--covariate",
        metavar="NAME",
        help="A column to forecast from. Repeatable; by default all columns of a single series.",
    ),
]
Lookback = Annotated[int, typer.Option(metavar="STEPS", help="Steps that a forecast looks back.")]
Horizon = Annotated[int, typer.Option(metavar="STEPS", help="Steps that it forecasts.")]
SubWindows = Annotated[int | None, typer.Option(metavar="N", help="The number of equally long sub-windows.")]
At = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", help="The forecast's first step; by default, that after the target's last value."
    ),
]
Series = Annotated[str | None, typer.Option(metavar="NAME", help="One series of a long table.")]
KnownCovariates = Annotated[
    list[str] | None,
    typer.Option(
        "--known-covariate", metavar="NAME", help="A column that is known over the horizon. Repeatable."
    ),
]
PastCovariates = Annotated[
    list[str] | None,
    typer.Option(
        "--past-covariate", metavar="NAME", help="A column that is read over the look-back only. Repeatable."
    ),
]
Fill = Annotated[
    FillPolicy | None,
    typer.Option(help="Replace missing target values and time steps by 0, as for sales data."),
]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="Where the model runs.")]


def _register_command(function: Callable[..., None]) -> Callable[..., None]:
    return app.command(no_args_is_help=True)(add_reading_options(function))


def _check_output(output: Path, replace: bool, is_replaceable: Callable[[Path], bool], kind: str) -> None:
    """Raise an error if `output` exists, unless `replace` is set and it is a `kind` that dynaprobe wrote."""
    if not output.exists(follow_symlinks=False):
        return
    if not (output.is_file() and is_replaceable(output)):
        raise DynaprobeError(
            f"{output} exists, and is not a {kind} that dynaprobe wrote. Name another --output."
        )
    if not replace:
        raise DynaprobeError(f"{output} already exists. Name another --output, or add --replace.")


def _check_order(model: Path, table: Path) -> None:
    if table.suffix == ".safetensors" != model.suffix:
        raise DynaprobeError(f"The model comes first, and then the table. Write: {table} {model}")


def _report_dropped_concepts(dropped: dict[str, str]) -> None:
    for reason in dict.fromkeys(dropped.values()):
        names = [name for name in dropped if dropped[name] == reason]
        more = f" and {len(names) - MAX_NAMED_CONCEPTS} more" * (len(names) > MAX_NAMED_CONCEPTS)
        print_message(f"Left out {', '.join(names[:MAX_NAMED_CONCEPTS])}{more}: {reason}.")


def _print_notes(*notes: str) -> None:
    """Print notes on standard error, because standard output may be a CSV file."""
    if any(notes):
        print_message(" ".join(filter(None, notes)), file=sys.stderr)


Replace = Annotated[bool, typer.Option("--replace", help="Replace an earlier output of this command.")]


@_register_command
def propose(
    table: Table,
    target: Target,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The YAML file to write.")],
    covariates: Covariates = None,
    known_covariates: KnownCovariates = None,
    past_covariates: PastCovariates = None,
    fill: Fill = None,
    lookback: Lookback = 96,
    horizon: Horizon = 96,
    sub_windows: SubWindows = None,
    server: Annotated[str | None, typer.Option(metavar="URL", help="An OpenAI-compatible address.")] = None,
    language_model: Annotated[str | None, typer.Option(metavar="NAME", help="Its model.")] = None,
    about: Annotated[
        str, typer.Option(metavar="TEXT", help="A description of the data, for the language model.")
    ] = "",
    timeout: Annotated[
        float | None, typer.Option(min=0.001, metavar="SECONDS", help="For each request; by default 600.")
    ] = None,
    reply_tokens: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The maximum length of a reply, with its reasoning."),
    ] = None,
    free_form: Annotated[
        bool,
        typer.Option("--free-form", help="Let a large language model write its own rules, in one reply."),
    ] = False,
    replace: Replace = False,
    *,
    reading: ReadingArguments,
) -> None:
    """Write a concept file that you can edit.

    With --server, a language model proposes the concepts from the columns' names and training statistics. Its key
    is read from DYNAPROBE_API_KEY. Without, they come from templates, and nothing leaves this machine.
    """
    _check_output(output, replace, is_proposal_file, "concept file")
    options = PanelArguments(
        **reading, known_covariates=known_covariates, past_covariates=past_covariates, fill=fill
    )
    panel = read_table(table, options, target, covariates, future_known=True)
    _print_notes(*panel.report.notes)
    vocabulary = propose_concepts(
        panel,
        target,
        covariates,
        known_covariates=known_covariates,
        past_covariates=past_covariates,
        fill=fill,
        lookback=lookback,
        horizon=horizon,
        sub_windows=sub_windows,
        server=server,
        language_model=language_model,
        about=about,
        timeout=timeout,
        reply_tokens=reply_tokens,
        free_form=free_form,
    )
    vocabulary.save(output)
    print_message(
        f"Wrote {format_count(len(vocabulary.concepts), 'concept')} to {output} ({vocabulary.origin})."
    )


@_register_command
def fit(
    table: Table,
    target: Target,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The model's file, as NAME.safetensors.")],
    covariates: Covariates = None,
    known_covariates: KnownCovariates = None,
    past_covariates: PastCovariates = None,
    fill: Fill = None,
    future_known: Annotated[
        bool, typer.Option("--future-known", help="Each --covariate is known over the horizon, as a plan is.")
    ] = False,
    lookback: Lookback = 96,
    horizon: Horizon = 96,
    sub_windows: SubWindows = None,
    concepts: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, templates.")] = None,
    design: Annotated[str, typer.Option(metavar="ours|paper", help="The network and its training.")] = "ours",
    alpha: Annotated[float | None, typer.Option(metavar="X", help="The residual channel's penalty.")] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Passes over the training windows.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Seed of the weights and batches.")] = 0,
    device: Device = "auto",
    replace: Replace = False,
    *,
    reading: ReadingArguments,
) -> None:
    """Train a forecaster, and score it beside baselines on the table's last 20%.

    One model is fitted on all series of a long table. `dynaprobe audit -m FILE` compares it with other models.
    After an interruption, the same command resumes from the last epoch.
    """
    _check_output(output, replace, is_model_file, "concept model")
    if not sys.stderr.isatty():
        enable_line_progress("fit")
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    options = PanelArguments(
        **reading, known_covariates=known_covariates, past_covariates=past_covariates, fill=fill
    )
    panel = read_table(table, options, target, covariates, future_known)
    _print_notes(*panel.report.notes)
    model = fit_concept_model(
        panel,
        target,
        covariates,
        known_covariates=known_covariates,
        past_covariates=past_covariates,
        fill=fill,
        future_known=future_known,
        lookback=lookback,
        horizon=horizon,
        concepts=concepts,
        design=cast(Literal["ours", "paper"], design),
        sub_windows=sub_windows,
        alpha=alpha,
        epochs=epochs,
        seed=seed,
        device=device,
        checkpoint=checkpoint,
        **reading,
    )
    model.save(output)
    checkpoint.unlink()
    _report_dropped_concepts(model.dropped)
    print_message(f"Covariates: {', '.join(model.forecaster.task.channels[1:]) or 'none'}.")
    print_table([("Method", "Test MAE"), *((str(name), f"{mae:.4g}") for name, mae in model.scores.items())])
    print_message('"constant" forecasts the training median, and "persistence" the last value.')
    if model.warning:
        print_message(model.warning)
    print_message(f"Wrote {output}, with {format_count(len(model.concepts.concepts), 'concept')}.")


@_register_command
def predict(
    model: ModelFile,
    table: Table,
    at: At = None,
    series: Series = None,
    quantile_levels: Annotated[
        list[float] | None,
        typer.Option(
            "--quantile", metavar="LEVEL", help="Also print this quantile, such as 0.9. Repeatable."
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="CONCEPT=X", help="Also forecast with this activation, 0 to 1. Repeatable."
        ),
    ] = None,
    device: Device = "auto",
    *,
    reading: ReadingArguments,
) -> None:
    """Print a forecast as CSV, beside that from the concepts alone."""
    _check_order(model, table)
    values = dict(map(_parse_concept_value, settings or []))
    loaded = load_concept_model(model, device)
    panel = loaded.read(table, **reading)
    _print_notes(*panel.report.notes)
    forecasts = {
        "forecast": loaded.predict(panel, at, series=series),
        "concepts_only": loaded.predict(panel, at, series=series, concepts_only=True),
    }
    if values:
        forecasts["with_concepts_set"] = loaded.predict(panel, at, series=series, concepts=values)
    if quantile_levels:
        quantiles = loaded.predict(panel, at, series=series, quantile_levels=quantile_levels)
        forecasts |= {f"quantile_{level:g}": column for level, column in quantiles.items()}
    _print_notes(forecasts["forecast"].attrs["notes"])
    pd.DataFrame(forecasts).to_csv(sys.stdout, float_format="%.9g")


def _parse_concept_value(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name.strip(), float(value)
    except ValueError:
        raise DynaprobeError(f'--set cannot be "{text}". Write it as CONCEPT=0.5.') from None


@_register_command
def explain(
    model: ModelFile,
    table: Table,
    at: At = None,
    series: Series = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="Concepts to show.")] = 10,
    device: Device = "auto",
    *,
    reading: ReadingArguments,
) -> None:
    """List the concepts that move one forecast most.

    An effect is how much higher the forecast is at the steps where a concept holds, compared with typical training
    windows in which it does not hold. Its size is its absolute value, averaged over all steps of the horizon.
    """
    _check_order(model, table)
    loaded = load_concept_model(model, device)
    panel = loaded.read(table, **reading)
    _print_notes(*panel.report.notes)
    explanation = loaded.explain(panel, at, series=series)
    formats = {
        "scope": "",
        "activation": ".2f",
        "usual": ".2f",
        "effect": "+.3g",
        "size": ".3g",
        "steps": "",
        "rule": "",
    }
    rows = [
        [str(name), *(format(row[column], spec) for column, spec in formats.items())]
        for name, row in explanation.head(top).iterrows()
    ]
    print_table([["Concept", *map(str.capitalize, formats)], *rows])
    if anchor := ANCHOR_DESCRIPTIONS.get(loaded.forecaster.scaling.anchor):
        print_message(f"The concepts forecast the change from {anchor}, which is added outside them.")
    span_steps = loaded.forecaster.task.horizon // loaded.forecaster.sub_windows
    if span_steps > 1 and loaded.concepts.select_scope("subwindow"):
        _print_notes(f"A sub-window has {span_steps} steps, and a calendar rule refers to the first of them.")
    _print_notes(EFFECT_NOTE if loaded.forecaster.reference else "", explanation.attrs["notes"])
