"""The size, fonts, colors and markers of every figure."""

import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

from dynaprobe.models.catalogue import MODELS

WIDTH = 7.0  # inches: a page's text width, at which no text is under FONT_SIZE points
FONT_SIZE = 7.0
CHARACTERS_PER_INCH = 18
PNG_DPI = 200
INK, MUTED, RULE, SHADE = "#1a1a1a", "#666666", "#c4c4c4", "#f4f4f4"

# Okabe and Ito's colors, then three of Tol's.
COLORS = ("#0072B2", "#D55E00", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#332288", "#882255", "#999933")
MARKERS = ("o", "s", "D", "^", "v", "P", "X", "p", "*", "h")
# These factors give all markers the same apparent size.
MARKER_SCALES = {"s": 0.9, "D": 0.82, "^": 1.1, "v": 1.1, "P": 1.2, "X": 1.2, "p": 1.15, "*": 1.5}
MARKER_SIZE = 3.8

RC_PARAMS: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": FONT_SIZE,
    "text.color": INK,
    # Labels contain user-provided names, which may include "$".
    "text.parse_math": False,
    "text.hinting": "none",
    "pdf.fonttype": 42,
    "axes.titlesize": FONT_SIZE + 1,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titlepad": 4,
    "axes.labelpad": 3,
    "axes.linewidth": 0.6,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.labelsize": FONT_SIZE,
    "figure.constrained_layout.w_pad": 0.05,
    "legend.frameon": False,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.35,
    "legend.columnspacing": 1.4,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0,
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in {"major.size": 2.5, "major.width": 0.6, "major.pad": 2, "color": MUTED}.items()
    },
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
}

# Keyword arguments of a matplotlib line.
LineProperties = dict[str, Any]


class SeriesStyle(NamedTuple):
    """The color and marker of one model or method."""

    color: str
    marker: str

    def get_marker_properties(self, *, hollow: bool = False) -> LineProperties:
        """Return keyword arguments of `Axes.plot` for a filled or `hollow` marker."""
        return {
            "color": self.color,
            "marker": self.marker,
            "markersize": MARKER_SIZE * MARKER_SCALES.get(self.marker, 1) * (1.2 if hollow else 1),
            "markerfacecolor": "white" if hollow else self.color,
            "markeredgewidth": 0.7 if hollow else 0.3,
        }


NEUTRAL = SeriesStyle(MUTED, "o")


def assign_model_styles(models: Iterable[str]) -> dict[str, SeriesStyle]:
    """Return a style per model. A model of the catalogue has the same style in every figure."""
    names = list(map(str, models))
    slots = {name: slot for slot, name in enumerate(list(MODELS)[: len(COLORS)]) if name in names}
    free_slots = (slot for slot in range(len(names) + len(slots)) if slot not in slots.values())
    assigned = {name: slots[name] if name in slots else next(free_slots) for name in names}
    return {
        name: SeriesStyle(COLORS[s % len(COLORS)], MARKERS[s % len(MARKERS)]) for name, s in assigned.items()
    }


def wrap_text(text: object, inches: float, lines: int = 2) -> str:
    """Wrap `text` to a width of `inches`, and truncate it with an ellipsis after `lines` lines."""
    width = int(inches * CHARACTERS_PER_INCH)
    wrapped_lines = textwrap.wrap(str(text), width)
    if len(wrapped_lines) > lines:
        wrapped_lines[lines - 1 :] = [wrapped_lines[lines - 1][: width - 1] + "…"]
    return "\n".join(wrapped_lines)


def capitalize_first(text: object) -> str:
    """Capitalize the first character of `text`, and leave the rest unchanged."""
    return str(text)[:1].upper() + str(text)[1:]
