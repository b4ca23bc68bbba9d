"""The gate for continuous integration: does a named model have a higher MASE than the baseline?"""

from collections.abc import Iterator, Sequence
from math import inf, isnan, nan
from typing import Final

from dynaprobe.studies.audit.schema import AuditResult, DatasetResult, Gate, GateCheck

ERROR_STATUS: Final = 1
REGRESSION_STATUS: Final = 3


def evaluate_gate(
    result: AuditResult, datasets: Sequence[str], models: Sequence[str], baseline: str, max_regression: float
) -> Gate:
    """Compare each of `models` with `baseline` on each of `datasets`.

    Args:
        result: The audit. A data set or a model that it lacks is an error, which takes precedence over a regression.
        datasets: The names of the data sets that were requested.
        models: The names of the models that were requested, without the automatic baselines.
        baseline: The model to compare with.
        max_regression: The largest accepted increase of MASE, as a fraction of the baseline's.
    """
    checks = [
        check
        for name in datasets
        for check in _check_dataset(name, result.datasets.get(name), models, baseline, max_regression)
    ]
    statuses = {check.status for check in checks}
    return Gate(
        baseline=baseline,
        max_regression=max_regression,
        exit_status=ERROR_STATUS
        if "error" in statuses
        else REGRESSION_STATUS
        if "regressed" in statuses
        else 0,
        checks=checks,
    )


def _check_dataset(
    name: str, dataset: DatasetResult | None, models: Sequence[str], baseline: str, max_regression: float
) -> Iterator[GateCheck]:
    for model in (model for model in models if model != baseline):
        if dataset is None:
            error = "the data set could not be audited."
        else:
            error = _explain_missing_score(dataset, baseline) or _explain_missing_score(dataset, model)
        if error or dataset is None:
            yield GateCheck(
                dataset=name, model=model, regression=nan, status="error", text=f"On {name}, {error}"
            )
            continue
        mase, baseline_mase = (dataset.metrics[key]["mase"] for key in (model, baseline))
        regression = mase / baseline_mase - 1 if baseline_mase else inf if mase else 0.0
        yield GateCheck(
            dataset=name,
            model=model,
            regression=regression,
            status="regressed" if regression > max_regression else "passed",
            text=f"On {name}, the MASE of {model} is {mase:.3f}, and that of {baseline} is {baseline_mase:.3f}: "
            f"a change of {regression:+.1%}, where the limit is {max_regression:+.1%}.",
        )


def _explain_missing_score(dataset: DatasetResult, model: str) -> str:
    if model in dataset.excluded_models:
        return f"{model} could not run: {dataset.excluded_models[model].reason}"
    return f"the MASE of {model} is undefined." if isnan(dataset.metrics[model]["mase"]) else ""
