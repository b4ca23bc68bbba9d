"""Figure 1: the decodability of each law, with its controls."""

import xarray as xr

from dynaprobe.plotting import style
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import INTERVAL_NOTE, build_probe_panel, build_training_effect_panel
from dynaprobe.plotting.rows import Row, compute_rows_height, draw_rows


def draw_figure1(page: Page, table: xr.Dataset) -> None:
    laws = zip(table["law"].values, table["law_name"].values, strict=True)
    rows = [Row(f"{style.capitalize_first(name)} ({code})", "", code) for code, name in laws]
    rows.append(Row("Mean over the laws", "", ""))
    extended_table = table.reindex(law=[*table["law"].values, "mean of all"])
    for name in (str(name) for name in extended_table.data_vars if "law" in extended_table[name].dims):
        mean = table.get(f"mean_{name}", "" if name.endswith("_reason") else float("nan"))
        extended_table[name] = extended_table[name].where(extended_table["law"] != "mean of all", mean)
    panels = [
        build_probe_panel("Classification of the laws", "Decodability (0 = chance)", "decodability", 2),
        build_training_effect_panel("decodability"),
    ]
    page.add_note(INTERVAL_NOTE)
    draw_rows(
        page, page.add_subfigures(compute_rows_height(len(rows), table))[0], extended_table, rows, panels
    )
