"""`dynaprobe explain`."""

import pytest
import xarray as xr

from dynaprobe.cli import main

MODEL_FILE = """import dynaprobe
def forecast(x, horizon, known_covariates):
    return x[-1] + 6 * known_covariates[0, -horizon:]
model = dynaprobe.BlackBox(forecast, known_covariates=True)
"""
ARGUMENTS = ["explain", "sales.csv", "--target", "units", "--known-covariate", "promo", "-m", "mine.py:model"]


@pytest.fixture
def run_command(sales, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sales.to_csv("sales.csv", index=False)
    (tmp_path / "mine.py").write_text(MODEL_FILE)

    def run_with_options(*options):
        with pytest.raises(SystemExit) as exit_info:
            main([*ARGUMENTS, *options])
        return exit_info.value.code, capsys.readouterr()

    return run_with_options


def test_what_if_is_printed_drawn_and_stored(run_command, sales, tmp_path):
    code, output = run_command("--series", "S1", "--set", "promo=1")
    assert (
        code == 0 and "With promo = 1, the mean forecast rises" in output.out and "2026-07-26" in output.out
    )
    path = tmp_path / "results/explanations/sales-S1-units-2026-07-20-mine-py-model-promo-1.nc"
    assert xr.load_dataset(path).what_if_change.values == pytest.approx(6 * (1 - sales.promo[200:207].values))
    assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "As an option: --series"),
        (["--set", "promo"], "--set takes NAME=VALUE"),
        (["--set", "promo=1", "--set", "promo=0"], "twice"),
        (["--output", "figure.jpg"], "Use one of .png, .pdf, .nc"),
    ],
)
def test_errors_write_nothing(run_command, tmp_path, options, message):
    code, output = run_command(*options)
    assert code == 1 and message in output.err and not (tmp_path / "results").exists()
