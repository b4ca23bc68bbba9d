import numpy as np
import pandas as pd
import pytest

from dynaprobe.series.io.reading import read_series
from dynaprobe.series.splits import assign_splits
from dynaprobe.studies.concepts.api import fit_concept_model
from dynaprobe.studies.concepts.windows import ConceptTask, split_windows


@pytest.fixture(scope="session")
def shop():
    """Hourly sales that fall by 10 for each unit of price, and do not depend on the wind."""
    rng, hours = np.random.default_rng(0), pd.date_range("2024", periods=900, freq="h", name="time")
    price, wind = rng.normal(5, 1, 300).repeat(3), rng.gamma(2, size=900)
    columns = {"sales": 100 - 10 * price + rng.normal(0, 1, 900), "price": price, "wind (m/s)": wind}
    return pd.DataFrame(columns, hours)


@pytest.fixture(scope="session")
def shop_series(shop):
    return assign_splits(read_series(shop))


@pytest.fixture(scope="session")
def shop_windows(shop_series):
    """The windows of the training and validation splits."""
    task = ConceptTask.from_series(shop_series, "sales", None, 16, 8)
    return [split_windows(shop_series, task, split, 5) for split in ("train", "validation")]


@pytest.fixture(scope="session")
def shop_model(shop):
    return fit_concept_model(
        shop, "sales", future_known=True, lookback=16, horizon=8, epochs=12, device="cpu"
    )
