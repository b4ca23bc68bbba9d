import numpy as np
import pandas as pd
import pytest

import dynaprobe
from dynaprobe.studies.common.thresholds import Thresholds
from dynaprobe.studies.injection.findings import build_findings
from dynaprobe.tables import build_table
from dynaprobe.tables.results import Results

SMALL = {
    "bootstrap": {"draws": 50},
    "injection": {"strengths": [1.0], "train": 4, "validation": 4, "test": 16},
}


def build_noise(length, frequency="h"):
    times = pd.date_range("1900", periods=length, freq=frequency)
    return pd.Series(np.random.default_rng(0).normal(size=length), times)


def test_a_forecaster_without_layers_gets_gains_and_a_reason_for_the_probe():
    series = dynaprobe.read_series(build_noise(8000)).isel(channel=0)
    result = dynaprobe.measure_injection("seasonal-naive", series, **SMALL)
    assert result["gain"].notnull().all() and result["probe_r"].isnull().all()
    assert "no layers" in result["probe_r_reason"].values.flat[0]


def test_the_naive_forecast_follows_the_level_of_a_trend_and_none_of_its_slope():
    trend = dynaprobe.measure_injection("naive", build_noise(2000), context=48, horizon=12, **SMALL).sel(
        component="trend"
    )
    # The trend is centered on the context, and the naive forecast repeats its last value there.
    line = np.arange(60) - 23.5
    assert trend["raw_gain"].item() == pytest.approx(line[47] * line[48:].sum() / (line[48:] ** 2).sum())
    assert trend["gain"].item() == pytest.approx(0, abs=1e-9) and trend["sign_agreement"] == 1


def test_the_study_forecasts_with_predict_quantiles_at_the_datas_frequency(monkeypatch):
    model, frequencies = dynaprobe.load_model("naive"), set()

    def predict_zero(x, horizon, quantile_levels, frequency):
        frequencies.add(frequency)
        return np.zeros((len(x), horizon, len(quantile_levels)))

    monkeypatch.setattr(model, "predict_quantiles", predict_zero)
    result = dynaprobe.measure_injection(model, build_noise(2000, "15min"), context=48, horizon=12, **SMALL)
    assert (result["raw_gain"] == 0).all() and frequencies == {"15min"}
    assert result.attrs["forecast_method"] == "predict_quantiles"


@pytest.mark.parametrize(("frequency", "is_mismatched"), [("h", False), ("MS", True)])
def test_the_findings_state_a_frequency_that_the_checkpoint_was_not_pretrained_on(
    ttm, frequency, is_mismatched
):
    result = dynaprobe.measure_injection(ttm, build_noise(600, frequency), **SMALL)
    files = {("data_responses", "ttm", "sales"): result, ("data_probes", "ttm", "sales"): result}
    _, finding = build_findings(
        build_table("figure7", Results(files, ["ttm"], datasets=["sales"])), Thresholds()
    )
    assert ("pretrained on minutely to hourly data" in finding.lines[0]) == is_mismatched


def test_windows_that_the_trend_cancels_are_skipped_and_counted():
    table = pd.DataFrame({"sales": build_noise(2000)}).assign(odometer=np.arange(2000.0))
    result = dynaprobe.measure_injection("naive", table, context=48, horizon=12, **SMALL)
    assert result["raw_gain"].notnull().all() and result.attrs["skipped_canceled"] > 0
    assert f"skipped: {result.attrs['skipped_canceled']}" in result.attrs["window_notes"]


def test_covariates_are_not_audited_and_a_filled_gap_skips_no_window():
    table = pd.DataFrame({"units": build_noise(400, "D"), "price": np.arange(400.0) % 7})
    table = table.drop(table.index[50::50])
    panel = {"target": "units", "known_covariates": "price", "fill": "zero"}
    result = dynaprobe.measure_injection("naive", table, context=48, horizon=12, panel=panel, **SMALL)
    assert [result.attrs[name] for name in ("channels", "skipped_gap", "skipped_missing")] == [1, 0, 0]
    with pytest.raises(dynaprobe.DynaprobeError, match="no usable window"):
        dynaprobe.measure_injection("naive", table, context=48, horizon=12, **SMALL)
