"""The `dynaprobe` command. Each subcommand imports its libraries when it runs, so that --help is instant."""

import sys

import typer

from dynaprobe.cli import concepts
from dynaprobe.cli.audit import audit
from dynaprobe.cli.catalogues import list_laws, list_models
from dynaprobe.cli.check import run_model_checks
from dynaprobe.cli.explain import run_explanation
from dynaprobe.cli.inspect import inspect_file
from dynaprobe.cli.terminal import print_message
from dynaprobe.cli.workflow import PassthroughCommand, init, run
from dynaprobe.core.errors import DynaprobeError

HELP = """Audit what a time-series foundation model knows, uses, and can be made to use.

\b
Does a model carry on a trend or a cycle in your own series?
    dynaprobe audit sales.csv --model chronos-2
What did fine-tuning change?
    dynaprobe audit sales.csv --model ttm-r2 --model tuned=./checkpoint
Which inputs drive a forecast, and what if a covariate changes?
    dynaprobe explain sales.csv --target units --known-covariate promo --set promo=1
Which parameters of known dynamics does a model know and use?
    dynaprobe run results/report.html
Forecast your own series through concepts that you can read and change:
    dynaprobe concepts fit sales.csv --target units --output sales.safetensors

Results go to results/ in the current folder, and are reused until something that they depend on changes.
"""

app = typer.Typer(
    help=HELP,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command(no_args_is_help=True)(audit)
app.command("explain", no_args_is_help=True)(run_explanation)
app.command("inspect", no_args_is_help=True)(inspect_file)
app.command()(init)
app.command(cls=PassthroughCommand, options_metavar="[TARGET]... [SNAKEMAKE OPTIONS]")(run)
app.command("models")(list_models)
app.command("laws")(list_laws)
app.command("check", no_args_is_help=True)(run_model_checks)
app.add_typer(concepts.app, name="concepts")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print_message(f"dynaprobe {version('dynaprobe')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, help="Show the version and exit."
    ),
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="dynaprobe")
    except DynaprobeError as error:
        print_message(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
