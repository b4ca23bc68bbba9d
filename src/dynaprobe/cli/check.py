"""`dynaprobe check`."""

from functools import partial
from math import isnan
from typing import Annotated

import typer

from dynaprobe.cli.terminal import print_message
from dynaprobe.core.errors import DynaprobeError


def run_model_checks(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A name, a hub id, a checkpoint's directory, or file.py:function."
        ),
    ],
    context: Annotated[
        int | None,
        typer.Option(
            min=2, help="The context length. By default 512, or the nearest one that the model accepts."
        ),
    ] = None,
    horizon: Annotated[
        int | None,
        typer.Option(min=1, help="The number of steps to forecast. By default 64, or the model's limit."),
    ] = None,
    covariate_count: Annotated[
        int,
        typer.Option(min=1, help="How many past and known covariates to pass to a model that reads them."),
    ] = 2,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Test that a model is connected correctly.

    Its forecasts must be repeatable and independent of the other series in a batch, also with gaps, unequal lengths
    and covariates. If it has layers, a zero edit must change nothing, its Jacobians must match central differences,
    and its fast path must equal the upstream modules. The exit status is 1 if any check fails.

    \b
        dynaprobe check ttm-r2
        dynaprobe check my_model.py:load --context 96 --horizon 24
    """
    from dynaprobe.models.checks import check_model, format_exception
    from dynaprobe.models.loading import load_model
    from dynaprobe.pipeline.config import Settings

    try:
        forecaster = load_model(model, device)
    except DynaprobeError:
        raise
    except Exception as error:  # The function that builds the model may be the user's.
        raise DynaprobeError(f"Cannot load {model}. {format_exception(error)}") from error
    limits, defaults = forecaster.limits, Settings()
    context = context or min(max(defaults.context, limits.min_context), limits.max_context)
    horizon = horizon or min(defaults.horizon, limits.max_horizon)
    limits.validate_lengths(model, context, horizon)
    layer_text = f"{len(forecaster.layers)} layers" if forecaster.layers else "no layers to edit"
    horizon_text = f"horizon {horizon}" if limits.max_horizon else "no forecast"
    print_message(f"{model}: {layer_text}, context {context}, {horizon_text}")
    passed = True
    for result in check_model(
        forecaster, context, horizon, partial(load_model, model, device, fast=False), covariate_count
    ):
        measurement = f"relative error {result.error:.0e}, limit {result.tolerance:.0e}"
        status = "ok" if result.passed else "FAILED"
        print_message(f"{status:8}{result.name:32}{'could not run' if isnan(result.error) else measurement}")
        if not result.passed:
            passed = False
            print_message(result.advice, indent=" " * 8)
    raise typer.Exit(0 if passed else 1)
