import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def build_sales():
    """Return a builder of daily sales in a long table, whose series end on the same day."""

    def build_table(lengths, seed=0):
        rng = np.random.default_rng(seed)
        series = np.repeat(np.arange(len(lengths)), lengths)
        days = np.arange(len(series)) - np.cumsum(lengths)[series]
        promo = (rng.random(len(series)) < 0.2).astype(float)
        rates = rng.lognormal(1.5, 1, len(lengths))[series] * (1 + 0.8 * np.sin(2 * np.pi * days / 7))
        return pd.DataFrame(
            {
                "id": [f"S{index:03}" for index in series],
                "timestamp": pd.Timestamp("2025-01-01") + pd.to_timedelta(days, "D"),
                "units": rng.poisson(rates * (1 + promo)).astype(float),
                "promo": promo,
            }
        )

    return build_table
