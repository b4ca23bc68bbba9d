"""The sensitivity of the main scores to the settings of the analysis."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import INTERVAL_NOTE
from dynaprobe.plotting.rows import Mark, Panel, build_parameter_rows, compute_rows_height, draw_rows

RESPONSE_MARK, GAIN_MARK = Mark("response", "As reported"), Mark("deployed_gain", "As reported")
SETTING_PANELS = [
    Panel(
        "Observer's σ",
        "Normalized response",
        [RESPONSE_MARK, Mark("noise_halved", "Halved", "ring"), Mark("noise_doubled", "Doubled", "tick")],
    ),
    Panel(
        "Pooling",
        "Normalized response",
        [RESPONSE_MARK, Mark("response_pooled", "From pooled gains", "ring")],
    ),
    Panel(
        "Damping",
        "Deployed gain",
        [
            GAIN_MARK,
            Mark("damping_tenth_gain", "A tenth", "ring"),
            Mark("damping_tenfold_gain", "Tenfold", "tick"),
        ],
    ),
    Panel(
        "Discovery size",
        "Deployed gain",
        [
            GAIN_MARK,
            Mark("discovery_half_gain", "1/2", "tick"),
            Mark("discovery_quarter_gain", "1/4", "cross"),
            Mark("discovery_eighth_gain", "1/8", "ring"),
        ],
    ),
]
WIDE_RANGE_PANELS = [
    Panel(
        "Wider ranges",
        label,
        [Mark(name, "As reported"), Mark(f"{name}_wide", "Wider frequency ranges", "ring")],
    )
    for name, label in {
        "accessibility": "Accessibility",
        "response": "Normalized response",
        "deployed_gain": "Deployed gain",
    }.items()
]


def draw_sensitivity(page: Page, table: xr.Dataset) -> None:
    by_noise = table["response_by_noise"].reindex(noise_factor=[0.5, 2.0])
    table = table.assign(noise_halved=by_noise[..., 0], noise_doubled=by_noise[..., 1])
    widened = table.isel(parameter=table["response_wide"].notnull().any("model").values)
    sections = [
        (section_table, panels)
        for section_table, panels in ((table, SETTING_PANELS), (widened, WIDE_RANGE_PANELS))
        if section_table.sizes["parameter"]
    ]
    heights = [
        compute_rows_height(
            section_table.sizes["parameter"], section_table, 0.3 * section_table.sizes["parameter"]
        )
        for section_table, _ in sections
    ]
    page.add_note(INTERVAL_NOTE)
    for subfigure, (section_table, panels) in zip(page.add_subfigures(*heights), sections, strict=True):
        draw_rows(page, subfigure, section_table, build_parameter_rows(section_table), panels)
