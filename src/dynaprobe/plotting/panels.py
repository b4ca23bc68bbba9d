"""The panels, labels and notes that several figures share."""

from dataclasses import replace

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.plotting.rows import Mark, Panel
from dynaprobe.stats.intervals import INTERVAL_SUFFIXES

INTERVAL_NOTE = "Lines and bands are 95% bootstrap intervals."
STATE_MATCHED_NOTE = (
    "State-matched pairs differ in the parameter but have the same state at the last context step, so a forecaster "
    "that tracks only the state scores 0."
)
RAW_FEATURES_LABEL, STATE_ONLY_LABEL = "Raw-series features", "State-only baseline"
# The ideal observer has a solid line.
RAW_FEATURES_LINE, STATE_ONLY_LINE = (0, (3.0, 1.5)), (0, (1.0, 1.0))
RESPONSE_PANEL = Panel(
    "Response",
    "Normalized response\n(1 = ideal observer)",
    [Mark("response", marker="bar"), Mark("state_only", STATE_ONLY_LABEL, "rule", linestyle=STATE_ONLY_LINE)],
)
STATE_MATCHED_PANEL = Panel(
    "Same state",
    "State-matched\nresponse",
    [Mark("state_matched_response", marker="bar")],
)
DEPLOYED_PANEL = Panel(
    "Recovery by an edit",
    "Pooled gain\n(1 = true change)",
    [
        Mark("deployed_gain", "Deployed edit", "bar"),
        Mark("fixed_gain", "Fixed direction", "ring"),
        Mark("output_only_gain", "Output-only baseline", "cross"),
        Mark("reference_gain", "Ideal observer", "rule"),
    ],
)


def format_model_labels(table: xr.Dataset) -> list[str]:
    """Return each model's name, with a footnote symbol if `combine_models` recorded other settings for it."""
    symbols = _assign_footnote_symbols(table)
    changes = table["changed_settings"].values if symbols else [""] * table.sizes["model"]
    return [
        f"{model}{symbols.get(text, '')}" for model, text in zip(table["model"].values, changes, strict=True)
    ]


def annotate_changed_settings(page: Page, table: xr.Dataset) -> None:
    """Mark the models that have `changed_settings` in the legend, and list those settings in a note."""
    labels = dict(zip(table["model"].values.tolist(), format_model_labels(table), strict=True))
    page.legend = [(labels.get(label, label), properties) for label, properties in page.legend]
    for text, symbol in _assign_footnote_symbols(table).items():
        page.add_note(f"{symbol} Unlike the unmarked models and the baselines, run with {text}.")


def _assign_footnote_symbols(table: xr.Dataset) -> dict[str, str]:
    changes = table["changed_settings"].values.tolist() if "changed_settings" in table.coords else []
    texts = filter(None, dict.fromkeys(changes))
    return {text: "*†‡"[index % 3] * (1 + index // 3) for index, text in enumerate(texts)}


def add_unnormalized_mark(
    page: Page, table: xr.Dataset, panel: Panel, variable: str, description: str
) -> tuple[xr.Dataset, Panel]:
    """Show `variable` where no model has the panel's first score, as for a law without a conditional reference."""
    if variable not in table:
        return table, panel
    is_shown = table[variable].notnull() & table[panel.marks[0].variable].isnull().all("model")
    if not is_shown.any():
        return table, panel
    codes = ", ".join(table["parameter"].values[is_shown.any("model").values])
    page.add_note(
        f"For {codes}, the panel “{panel.title}” shows {description} instead, which is not normalized."
    )
    name = f"unnormalized_{variable}"
    shown = {name + suffix: table[variable + suffix].where(is_shown) for suffix in INTERVAL_SUFFIXES}
    return table.assign(shown), replace(panel, marks=[*panel.marks, Mark(name)])


def build_probe_panel(title: str, label: str, score: str, width: float = 1.0) -> Panel:
    """Return a panel of the variable `score` with its random-weights, raw-series and shuffled-label controls."""
    marks = [
        Mark(score, "Pretrained"),
        Mark(f"{score}_random", "Random weights", "ring"),
        Mark(f"{score}_raw", RAW_FEATURES_LABEL, "rule", linestyle=RAW_FEATURES_LINE),
        Mark(f"{score}_shuffled", "Shuffled labels", "cross", whiskers=True),
    ]
    return Panel(title, label, marks, width=width)


def build_training_effect_panel(score: str) -> Panel:
    """Return a panel of the difference in `score` between pretrained and random weights."""
    marks = [Mark(f"{score}_above_random", marker="bar")]
    return Panel("Effect of training", "Pretrained minus\nrandom weights", marks, guides=(0,))
