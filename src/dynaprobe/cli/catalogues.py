"""`dynaprobe models` and `dynaprobe laws`."""

from dynaprobe.cli.terminal import print_message, print_table


def list_models() -> None:
    """List the named models, and what each one supports."""
    from dynaprobe.models.architectures import FAMILIES
    from dynaprobe.models.catalogue import BASELINES, MODELS, TRAINED_BY_WORKFLOW

    sources = [("Name", "Checkpoint", "Download", "Licence", "Verified on")]
    passes = [("Name", "Context of one pass", "Horizon of one pass", "Layers", "Edited positions")]
    for name, model in MODELS.items():
        limits = model.limits
        size = "" if model.repository == TRAINED_BY_WORKFLOW else f"{model.megabytes} MB"
        horizon = f"up to {limits.max_horizon}" if limits.max_horizon else "no forecast"
        horizon += f"; {limits.max_span} with the context" if limits.max_span else ""
        sources.append((name, model.repository, size, model.licence, model.verification))
        passes.append(
            (name, limits.context_range, horizon, str(model.layers or "?"), model.family.edited_positions)
        )
    sources += [(name, "none: a baseline with no layers", "", "", "") for name in BASELINES]
    support = [("Name", "Quantiles", "Past covariates", "Known covariates", "Multivariate", "Missing values")]
    capabilities_by_name = {
        name: model.capabilities for name, model in MODELS.items() if model.limits.max_horizon
    }
    for name, capabilities in (capabilities_by_name | BASELINES).items():
        support.append(
            (
                name,
                "yes" if capabilities.quantiles else "point forecast",
                "yes" if capabilities.past_covariates else "no",
                "yes" if capabilities.known_covariates else "no",
                "yes" if capabilities.multivariate else "no",
                "yes" if capabilities.missing_values else "interpolated",
            )
        )
    for table in sources, support, passes:
        print_table(table)
        print_message()
    print_message(
        "Where the weights were random, the licence, size, limits and layers are not checked against the checkpoint."
    )
    print_message(
        "A TTM that was fine-tuned with channel mixing also supports covariates and multivariate targets."
    )
    families = ", ".join(family.name for family in FAMILIES)
    print_message(
        f"The hub id or directory of any checkpoint or LoRA adapter of these families works too: {families}."
    )
    print_message("Give any other forecaster as file.py:function, and test it with `dynaprobe check`.")


def list_laws() -> None:
    """List the laws and their parameters."""
    from dynaprobe.laws.catalogue import NAMED_LAWS

    rows = [("Law", "Name", "Parameter", "Meaning", "Default range")]
    for law in NAMED_LAWS.values():
        for index, parameter in enumerate(law.parameters):
            span = f"{parameter.low:.3g} to {parameter.high:.3g}"
            rows.append(
                (*(("", "") if index else (law.code, law.name)), parameter.code, parameter.name, span)
            )
    print_table(rows)
    print_message()
    print_message(
        "LM, LZ and MG are optional. They have no conditional reference, and so no normalized scores."
    )
    print_message(
        'Choose laws with the setting "laws", and ranges with "ranges". Give a custom law as file.py:object.'
    )
