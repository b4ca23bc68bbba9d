import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dynaprobe


@pytest.fixture(scope="session")
def sales():
    """Two daily series of 200 days from 2026-01-01, followed by 7 days of known covariates."""
    rng, days = np.random.default_rng(0), pd.date_range("2026-01-01", periods=207)
    tables = []
    for name in ("S1", "S2"):
        promo, footfall = (rng.random(207) < 0.3).astype(float), rng.normal(50, 5, 207)
        units = 20 + 3 * np.sin(np.arange(207) * 2 * np.pi / 7) + 6 * promo + rng.normal(0, 1, 207)
        units[200:] = footfall[200:] = np.nan
        columns = {"date": days, "store": name, "units": units, "promo": promo, "footfall": footfall}
        other_columns = {"price": rng.uniform(1, 2, 207), "weather": rng.choice(["dry", "rain"], 207)}
        tables.append(pd.DataFrame(columns | other_columns))
    return pd.concat(tables, ignore_index=True)


@pytest.fixture(scope="session")
def chronos2_directory(tmp_path_factory):
    """A checkpoint of the Chronos-2 architecture with small random weights."""
    directory = tmp_path_factory.mktemp("chronos2")
    runpy.run_path(str(Path(__file__).parents[2] / "models/tiny.py"))["save_chronos2"](directory)
    return directory


@pytest.fixture(scope="session")
def chronos2(chronos2_directory):
    return dynaprobe.load_model(chronos2_directory, "cpu", name="tiny")
