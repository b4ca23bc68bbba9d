import os
from pathlib import Path

import numpy as np
import pytest

import dynaprobe

# .ci/run provides these, so a test that skips for lack of one fails there.
CI_PREREQUISITES = ("DYNAPROBE_DATA_DIR", "Chromium", "slurm", "llama-server")


def pytest_configure():
    # The two test processes inherit this. More threads would only compete for the same cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep tests that share expensive fixtures in one process: all workflow tests, and those of any one file."""
    for item in items:
        group = "workflow" if item.path.parent.name == "workflow" else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("DYNAPROBE_REQUIRE_PREREQUISITES"):
        reason = str(report.longrepr[-1])
        if any(name.lower() in reason.lower() for name in CI_PREREQUISITES):
            report.outcome, report.longrepr = "failed", f"A prerequisite is missing. {reason}"
    return report


@pytest.fixture(scope="session")
def windows():
    """Noisy tones on a trend, (8, 512), each with its own offset and scale."""
    rng = np.random.default_rng(0)
    t = np.arange(512)
    tones = np.sin(t * rng.uniform(0.1, 0.3, (8, 1)) + rng.uniform(0, 6, (8, 1))) + t * rng.normal(
        0, 0.002, (8, 1)
    )
    return rng.uniform(-2, 2, (8, 1)) + rng.uniform(0.7, 2, (8, 1)) * (tones + rng.normal(0, 0.1, (8, 512)))


@pytest.fixture(scope="session")
def ttm():
    return dynaprobe.load_model("ttm-r2", "cpu")


@pytest.fixture(scope="session")
def real_data():
    directory = Path(os.environ.get("DYNAPROBE_DATA_DIR", "data")).resolve()
    if not (directory / "ETTh1.csv").is_file():
        pytest.skip("DYNAPROBE_DATA_DIR names no directory that holds ETTh1.csv")
    return directory
