"""Prints the audit's result on the terminal."""

from dynaprobe.cli.reading_options import append_flag_hints
from dynaprobe.cli.terminal import print_message, print_table
from dynaprobe.studies.audit import wording
from dynaprobe.studies.audit.schema import DatasetResult, Gate, Interval

INDENT = "  "
MAX_LISTED_TARGETS = 25
# The flag for each setting that a message may quote, apart from the reading and panel options.
FLAGS = {
    "context": "--context",
    "horizon": "--horizon",
    "season": "--season",
    "window_count": "--window-count",
    "step": "--step",
    "test_start": "--test-start",
    "seed": "--seed",
    "device": "--device",
    "data_dir": "--data-dir",
    "span_channels": "--no-span-channels",
}
LEGEND = (
    "MASE is the mean absolute error, divided by that of seasonal naive on the history. SQL also scores the "
    "quantiles. Lower is better for both. Coverage is the fraction of actual values inside the forecast band."
)
GATE_OUTCOMES = {
    0: "Gate passed",
    1: "Gate failed: a model could not be scored",
    3: "Gate failed: a model regressed",
}


def print_dataset_result(name: str, result: DatasetResult) -> None:
    """Print the recommendation, the protocol, the leaderboard, the risks and the caveats of one data set."""
    backtest = result.backtest
    _print_paragraph(f"{name}: {result.recommendation.headline}", result.recommendation.statements)
    print_table(_build_leaderboard(result))
    print_message()
    if len(result.targets) > 1:
        print_table(_build_target_table(result))
        print_message()
    _print_paragraph(
        "Left out", [f"{model}: {item.reason}" for model, item in result.excluded_models.items()]
    )
    _print_paragraph(f"Risks of {result.recommended_model}", result.risks)
    _print_paragraph("Before you decide", result.recommendation.caveats)
    notes = [wording.describe_period(backtest), wording.describe_settings(backtest), *backtest.notes]
    notes += [*result.reading.notes, backtest.injection_notes]
    for model_name, model in result.models.items():
        notes += filter(None, [model.frequency_mismatch])
        notes += [f"{model_name}: {note}" for note in model.notes]
        if model.injection_reason and model.injection_reason not in backtest.injection_notes:
            notes.append(f"{model_name}: The injection test was left out. {model.injection_reason}")
    _print_paragraph("What was tested", list(dict.fromkeys(notes)))


def print_gate(gate: Gate) -> None:
    _print_paragraph(GATE_OUTCOMES[gate.exit_status], [check.text for check in gate.checks])


def _print_paragraph(title: str, lines: list[str]) -> None:
    if lines:
        print_message(title)
        for line in lines:
            print_message(append_flag_hints(line, FLAGS), indent=INDENT)
        print_message()


def _build_leaderboard(result: DatasetResult) -> list[list[str]]:
    level = next(iter(result.models.values())).calibration[-1].level
    rows = [[f"{INDENT}Model", "MASE", "95% interval", "SQL", f"Coverage of {level:.0%} band", "Time"]]
    for name, model in result.models.items():
        metrics = result.metrics[name]
        mase = Interval(value=metrics["mase"], low=metrics["mase_low"], high=metrics["mase_high"])
        rows.append(
            [
                INDENT + name,
                wording.format_number(mase.value),
                wording.format_range(mase) or wording.UNDEFINED,
                wording.format_number(metrics["sql"]),
                wording.format_percent(model.calibration[-1].coverage.value),
                wording.format_duration(model.forecast_seconds),
            ]
        )
    return rows


def _build_target_table(result: DatasetResult) -> list[list[str]]:
    rows = [[f"{INDENT}MASE by column", *result.models, ""]]
    for name, target in list(result.targets.items())[:MAX_LISTED_TARGETS]:
        scores = [wording.format_number(target.metrics[model]["mase"]) for model in result.models]
        rows.append([INDENT + name, *scores, "not pooled" if target.exclusion_reason else ""])
    if (omitted_count := len(result.targets) - MAX_LISTED_TARGETS) > 0:
        rows.append([f"{INDENT}and {omitted_count:,} more", *[""] * (len(result.models) + 1)])
    return rows
