import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr

from dynaprobe.core.store import write_result
from dynaprobe.pipeline.config import Settings
from dynaprobe.report.page import write_report
from dynaprobe.report.sources import CurrentRun


def build_estimate(name, dims, value, spread, reason=""):
    value = xr.DataArray(value, dims=dims)
    return {
        name: value,
        f"{name}_low": value - spread,
        f"{name}_high": value + spread,
        f"{name}_reason": xr.where((value + spread).isnull(), reason, ""),
    }


def build_compared_estimate(name, dims, value, spread, reason=""):
    variables = build_estimate(name, dims, value, spread, reason)
    difference = variables[name] - variables[name].rename(model="other_model")
    return variables | build_estimate(f"{name}_difference", difference.dims, difference.values, spread)


class ResultsDirectory:
    """Builds tables with known values, and renders their report."""

    def __init__(self, path):
        self.path = path

    @staticmethod
    def build_injection_table(gains, spread=0.05, dataset="sales", reason="", raw_gains=None):
        """Both gains are by model, at strengths 0.5 and 1, for both components. By default they are equal."""
        dims, models = ("model", "dataset", "component", "strength"), list(gains)
        gain, raw_gain = (
            np.broadcast_to(np.array(list(values.values()), float)[:, None, None], (len(gains), 1, 2, 2))
            for values in (gains, raw_gains or gains)
        )
        counts = {"channels": 2, "skipped_gap": 3, "skipped_missing": 0, "skipped_flat": 0}
        texts = {"notes": "Found 1 gap in time.", "window_notes": "32 windows from the test split."}
        return xr.Dataset(
            build_compared_estimate("gain", dims, gain, spread, reason)
            | build_compared_estimate("raw_gain", dims, raw_gain, spread, reason)
            | build_estimate("sign_agreement", dims, (raw_gain > 0).astype(float), 0)
            | build_compared_estimate("probe_r", dims, np.full(gain.shape, 0.9), 0.02)
            | build_estimate("probe_r_raw", dims[1:], np.full(gain.shape[1:], 0.8), 0.03)
            | build_estimate("error", dims, np.full(gain.shape, 0.5), 0.05)
            | {"gain_no_injection": (dims, np.zeros(gain.shape))}
            | {name: ("dataset", [value]) for name, value in (counts | texts).items()},
            {"model": models, "other_model": models, "dataset": [dataset], "checkpoint": ("model", models)}
            | {"revision": ("model", models), "component": ["trend", "sinusoid"], "strength": [0.5, 1.0]},
        )

    @staticmethod
    def build_dynamics_table(models=("base", "tuned")):
        """Both models encode TL. The first does not use it, and the second does. Neither has a response for TH."""
        dims = ("model", "parameter")
        return xr.Dataset(
            build_compared_estimate("accessibility", dims, [[0.99, 0.2], [0.99, 0.7]], 0.01)
            | build_compared_estimate(
                "response", dims, [[0.1, np.nan], [0.9, np.nan]], 0.05, "the future does not change"
            )
            | build_compared_estimate("net_recovery", dims, [[0.9, 0.4], [0.5, 0.4]], 0.05)
            | build_estimate("net_recovery", dims, [[0.9, 0.4], [0.5, 0.4]], np.array([0.05, 0.5]))
            | build_estimate("accessibility_raw", ("parameter",), [0.77, 0.77], 0.01)
            | build_estimate("state_only", ("parameter",), [0.95, 0.95], 0.01),
            {"model": list(models), "other_model": list(models), "parameter": ["TL", "TH"]}
            | {"parameter_name": ("parameter", ["low tone", "high tone"])}
            | {
                "parameter_law": ("parameter", ["TW"] * 2),
                "parameter_law_name": ("parameter", ["two tones"] * 2),
            },
        )

    @staticmethod
    def build_examples_table(models=("base", "tuned")):
        """The first model ignores the change, and the edit restores it. The second has no edit."""
        wave, labels = np.sin(np.arange(24) / 2), ResultsDirectory.build_dynamics_table(models).coords
        past, future = (("parameter", "time"), [wave[:16]] * 2), (("parameter", "horizon"), [wave[16:]] * 2)
        change, dims = np.array([wave[16:]] * 2), ("model", "parameter", "horizon")
        return xr.Dataset(
            {"context": past, "context_b": past, "future": future, "reference": future}
            | {
                "matched_change": (dims, [0 * change, change]),
                "deployed_change": (dims, [change, np.nan * change]),
            },
            labels,
        )

    def write_table(self, name, table, modified=None, **settings):
        write_result(table.assign_attrs(settings=json.dumps(settings)), path := self.path / f"{name}.nc")
        if modified is not None:
            os.utime(path, (modified, modified))

    def render_report(
        self, models=("base", "tuned"), datasets=None, checkpoints=None, updated_tables=(), **settings
    ):
        files = {"model": dict.fromkeys(models, ()), "dataset": datasets or {"sales": ()}, "law": {"TW": ()}}
        values = Settings().select_values("seed", "findings") | settings
        current = CurrentRun(values, checkpoints or {model: model for model in models}, files, updated_tables)
        write_report(self.path / "report.html", current)
        return (self.path / "report.html").read_text()

    def evaluate_in_browser(self, frames_page):
        """Open `frames_page` beside the report in Chromium, and return the JSON that it writes into <pre>."""
        if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
            pytest.skip("Chromium is not on PATH")
        (frames := self.path / "frames.html").write_text(frames_page, encoding="utf-8")
        flags = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
        ]
        flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={self.path / 'browser'}"]
        flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        command = [chromium, *flags, "--allow-file-access-from-files", "--dump-dom", frames.as_uri()]
        document = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
        return json.loads(html.unescape(re.search("<pre>(.*)</pre>", document)[1]))


@pytest.fixture
def results(tmp_path):
    return ResultsDirectory(tmp_path)
