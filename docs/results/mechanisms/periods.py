"""The follow-up of the mechanisms study: forecasts of the law FD by drive period, on series of another seed.

./run python docs/results/mechanisms/periods.py
"""

from pathlib import Path

import numpy as np
import xarray as xr

import dynaprobe
from dynaprobe.core.arrays import Array
from dynaprobe.laws.banks import probe_bank
from dynaprobe.laws.catalogue import find_law
from dynaprobe.plotting.page import Page, render_figure
from dynaprobe.studies.common.formatting import Estimate

SEED, CONTEXT, HORIZON = 1, 512, 64
SERIES_COUNTS = {"chronos-bolt-tiny": 384, "chronos-2": 96}
PERIOD_BANDS = ((32, 44), (48, 64))
CANDIDATE_PERIODS = np.arange(24, 72.1, 0.25)


def fit_periods(values: Array) -> Array:
    """Return the period of the least-squares sinusoid of each row of `values`, (series, horizon)."""
    angles = 2 * np.pi * np.arange(HORIZON) / CANDIDATE_PERIODS[:, None]
    bases = np.linalg.qr(np.stack([np.ones_like(angles), np.sin(angles), np.cos(angles)], -1)).Q
    return CANDIDATE_PERIODS[np.square(values @ bases).sum(-1).argmax(0)]


def score_forecasts(name: str) -> xr.Dataset:
    """Return each series' drive period, its forecast's period, and its forecast's correlation with the future."""
    sizes = {"test": SERIES_COUNTS[name]}
    series = probe_bank(
        find_law("FD"), sizes, seed=SEED, context=CONTEXT, horizon=HORIZON, include_future=True
    )
    forecast = series["future"].copy(
        data=dynaprobe.load_model(name).forecast(series["context"].values, HORIZON)
    )
    variables = {
        "period": 1 / series["value"].sel(parameter="WC", drop=True),
        "forecast_period": ("series", fit_periods(forecast.values)),
        "correlation": xr.corr(forecast, series["future"], "horizon"),
    }
    return xr.Dataset(variables).drop_vars("split").assign_coords(series=np.arange(len(forecast)))


def draw_periods(page: Page, table: xr.Dataset) -> None:
    (subfigure,) = page.add_subfigures(2.2)
    titles = {
        "correlation": "Correlation of forecast and future",
        "forecast_period": "Period of the forecast",
    }
    for ax, (variable, title) in zip(subfigure.subplots(1, 2), titles.items(), strict=True):
        for name, style in page.styles.items():
            row = table.sel(model=name)
            ax.plot(
                row["period"],
                row[variable],
                **style.get_marker_properties() | {"markersize": 2},
                linestyle="",
            )
        ax.set(title=page.add_panel_letter(title), xlabel="Drive period in steps")
    page.add_note("Each point is one series. The period of a forecast is that of its least-squares sinusoid.")


if __name__ == "__main__":
    results = list(map(score_forecasts, SERIES_COUNTS))
    table = xr.concat(results, xr.DataArray(list(SERIES_COUNTS), dims="model"), join="outer")
    render_figure(draw_periods, table, [Path(__file__).with_suffix(".png")])
    for shortest, longest in PERIOD_BANDS:
        in_band = table.where((table["period"] >= shortest) & (table["period"] <= longest))
        print(
            f"Periods {shortest} to {longest}: median correlation",
            in_band["correlation"].median("series").values,
        )
        last_layer = dynaprobe.probe_layers(
            "chronos-bolt-tiny",
            "FD",
            parameter="WC",
            state_matched=True,
            ranges={"WC": (1 / longest, 1 / shortest)},
            seed=SEED,
            probe={"train": 512, "validation": 128, "test": 128},
        ).isel(layer=-1)
        for variable in "gain", "probe_gain", "readout_gain":
            print(f"  {variable}: {Estimate.from_dataset(last_layer, variable)}")
