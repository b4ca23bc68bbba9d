"""The layout of a figure with its legend and notes, and its output files."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import matplotlib.style
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from dynaprobe.core.errors import build_unknown_name_error
from dynaprobe.core.store import replace_atomically
from dynaprobe.plotting import style

MARGIN = 0.05


class Page:
    """A figure under construction. `finish` adds its legend above the subfigures, and its notes below them.

    Attributes:
        figure: The matplotlib figure.
        styles: The style of each model or method, in the order of the table.
        legend: The label and line properties of each legend entry.
    """

    def __init__(self, table: xr.Dataset) -> None:
        self.figure = Figure((style.WIDTH, 1))
        FigureCanvasAgg(self.figure)
        self.set_styles(style.assign_model_styles(table["model"].values if "model" in table.dims else []))
        self.notes: dict[str, None] = {}
        self._letters = iter(ascii_lowercase)

    def set_styles(self, styles: dict[str, style.SeriesStyle]) -> None:
        """Set the series that curves and rows draw, and replace the legend with their names."""
        self.styles = styles
        self.legend = [
            (name, series_style.get_marker_properties() | {"linestyle": ""})
            for name, series_style in styles.items()
        ]

    def add_subfigures(self, *heights: float) -> list[SubFigure]:
        """Divide the figure into vertically stacked subfigures with these `heights` in inches."""
        self.figure.set_figheight(sum(heights))
        self.figure.set_layout_engine("constrained")
        return list(self.figure.subfigures(len(heights), height_ratios=heights, squeeze=False).flat)

    def add_panel_letter(self, title: str) -> str:
        """Prefix `title` with the next panel letter."""
        return f"{next(self._letters)}  {title}"

    def add_note(self, text: str) -> None:
        """Add `text` below the figure, unless it is already there."""
        self.notes[text] = None

    def add_reason_notes(self, table: xr.Dataset, variable: str, score_name: str = "") -> None:
        """Add a note for each reason in `<variable>_reason`, naming the affected models, parameters or datasets.

        `score_name` starts each note, for a figure that shows several scores.
        """
        if (reasons := table.get(f"{variable}_reason")) is None:
            return
        for reason in filter(None, dict.fromkeys(reasons.values.ravel().tolist())):
            has_reason = reasons == reason
            names: list[str] = []
            for dim in (dim for dim in ("parameter", "law", "dataset", "model") if dim in reasons.dims):
                other_dims = [other for other in reasons.dims if other != dim]
                is_affected = has_reason.any(other_dims)
                # Model names are omitted if these cells are missing for every model, for any reason.
                is_shared = (
                    dim == "model" and names and (reasons != "").where(has_reason.any(dim), True).all()
                )
                names += (
                    []
                    if is_affected.all() or is_shared
                    else [", ".join(map(str, is_affected[dim].values[is_affected.values]))]
                )
            prefix = "Undefined" if (has_reason & table[variable].isnull()).any() else "No interval"
            prefix = f"{score_name}: {prefix.lower()}" if score_name else prefix
            self.add_note(f"{prefix}{' for ' if names else ''}{' in '.join(names)}: {reason.rstrip('.')}.")

    def finish(self) -> Figure:
        """Add the legend and the notes, enlarge the figure to hold them, and compute its layout."""
        figure, text_width = self.figure, style.WIDTH - 2 * MARGIN
        notes = "\n".join(style.wrap_text(note, text_width, lines=3) for note in self.notes)
        footer = figure.text(
            MARGIN, MARGIN, notes, color=style.MUTED, va="bottom", transform=figure.dpi_scale_trans
        )
        below, above = self._measure_height(footer) + 2 * MARGIN if notes else MARGIN, 0.0
        if self.legend:
            legend = add_legend(figure, self.legend, text_width, loc="upper center", borderaxespad=0.4)
            above = self._measure_height(legend) + 2 * MARGIN
            legend.set_in_layout(False)
        body = figure.get_figheight()
        figure.set_figheight(height := below + body + above)
        # With any layout engine, even "none", each output file is drawn twice.
        figure.set_layout_engine(None)
        ConstrainedLayoutEngine(rect=(0, below / height, 1, body / height)).execute(figure)
        return figure

    def _measure_height(self, artist: Artist) -> float:
        return artist.get_window_extent().height / self.figure.dpi


def add_legend(
    parent: Figure | Axes,
    entries: Sequence[tuple[str, style.LineProperties]],
    inches: float,
    **legend_options: Any,
) -> Legend:
    """Add a legend of (label, line properties) `entries`, in as few rows as fit in a width of `inches`."""
    labels = [style.wrap_text(label, min(inches - 0.2, 3.0), lines=2) for label, _ in entries]
    widths = [0.35 + max(map(len, label.split("\n"))) / style.CHARACTERS_PER_INCH for label in labels]
    for rows in range(1, len(labels) + 1):
        columns = [max(widths[start : start + rows]) for start in range(0, len(widths), rows)]
        if sum(columns) <= inches:
            break
    handles = [Line2D([], [], **properties) for _, properties in entries]
    return parent.legend(handles, labels, ncols=len(columns), **legend_options)


def render_figure(
    draw: Callable[[Page, xr.Dataset], None], table: xr.Dataset, outputs: Sequence[str | os.PathLike[str]]
) -> Figure:
    """Call `draw(page, table)` in the project's style, write the PDF or PNG `outputs`, and return the figure."""
    for suffix in {Path(output).suffix.lower() for output in outputs} - set(FORMATS):
        raise build_unknown_name_error("figure file suffix", suffix, FORMATS)
    with matplotlib.style.context(["default", style.RC_PARAMS]):
        draw(page := Page(table), table)
        figure = page.finish()
        for output in outputs:
            with replace_atomically(output) as temporary_path:
                FORMATS[Path(output).suffix.lower()](figure, temporary_path)
    return figure


def _save_pdf(figure: Figure, path: Path) -> None:
    # Without a creation date, the same table gives an identical file.
    figure.savefig(path, format="pdf", metadata={"CreationDate": None})


def _save_png(figure: Figure, path: Path) -> None:
    figure.savefig(path, format="png", dpi=style.PNG_DPI, metadata={"Software": "dynaprobe"})


FORMATS = {".pdf": _save_pdf, ".png": _save_png}
