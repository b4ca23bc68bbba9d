"""Heat maps that print each cell's value, with one row per model and one column per parameter."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from dynaprobe.core.arrays import Array
from dynaprobe.plotting import style

LABEL_INCHES = 1.5
ROW_INCHES, ROTATED_ROW_INCHES = 0.145, 0.36
# With more columns, a horizontal value of five characters is wider than its cell.
MAX_HORIZONTAL_COLUMNS = 17
# Values are left of center by this fraction of a cell, which leaves room for a flag.
TEXT_OFFSET = 0.05
# Colors saturate at this fraction of the color map's range, so that dark text is legible in every cell.
MAX_COLOR_FRACTION = 0.55


def compute_matrix_height(row_count: int, column_count: int) -> float:
    """Return the height in inches of a matrix with its title and column labels."""
    is_rotated = column_count > MAX_HORIZONTAL_COLUMNS
    return 0.42 + row_count * (ROTATED_ROW_INCHES if is_rotated else ROW_INCHES)


def format_score(value: float) -> str:
    """Format `value` with two decimals, or with three significant digits from 10 on."""
    text = f"{round(value, 2) + 0:.2f}" if abs(value) < 10 else f"{value:.3g}"
    return text.replace("-", "−")


def draw_matrix(
    ax: Axes,
    values: Array,
    shades: Array,
    row_labels: Sequence[str],
    column_labels: Sequence[str],
    format_cell: Callable[[int, int], str] | None = None,
) -> None:
    """Draw a matrix in which cell (row, column) is centered at x = column and y = row.

    Args:
        ax: The axes to draw on.
        values: Shape (row, column). A NaN cell shows a dash.
        shades: Shape (row, column), from -1 (red) through 0 (white) to 1 (blue).
        row_labels: The label of each row.
        column_labels: The label of each column.
        format_cell: Returns the text of a cell from its indices. The default is `format_score` of its value.
    """
    row_count, column_count = values.shape
    rotation = 90 if column_count > MAX_HORIZONTAL_COLUMNS else 0
    ax.pcolormesh(
        np.arange(column_count + 1) - 0.5,
        np.arange(row_count + 1) - 0.5,
        np.clip(shades, -1, 1),
        cmap=colormaps["RdBu"].with_extremes(bad="white"),
        norm=Normalize(-1 / MAX_COLOR_FRACTION, 1 / MAX_COLOR_FRACTION),
        edgecolors="white",
        linewidth=0.5,
    )
    for (row, column), value in np.ndenumerate(values):
        is_missing = np.isnan(value)
        text = "–" if is_missing else format_cell(row, column) if format_cell else format_score(value)
        color = style.MUTED if is_missing else style.INK
        ax.text(
            column - TEXT_OFFSET,
            row,
            text,
            color=color,
            ha="center",
            va="center_baseline",
            rotation=rotation,
            in_layout=False,
        )
    column_inches = (style.WIDTH - LABEL_INCHES) / column_count
    has_long_labels = max(map(len, column_labels)) > column_inches * style.CHARACTERS_PER_INCH
    ax.set_xticks(range(column_count), column_labels, rotation=90 if has_long_labels else 0)
    ax.set_yticks(range(row_count), [style.wrap_text(label, LABEL_INCHES, lines=1) for label in row_labels])
    ax.set(xlim=(-0.5, column_count - 0.5), ylim=(row_count - 0.5, -0.5))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
