"""Jobs that share their imports must behave as processes of their own do."""

import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import dynaprobe
from dynaprobe.core.machine import has_gpu_driver
from dynaprobe.pipeline.forking import ForkServer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="jobs are forked on Linux alone")
REPORT = """
import json, os, sys, tempfile
shared = "numpy" in sys.modules
import numpy, scipy.linalg, threadpoolctl
threads = sorted({pool["num_threads"] for pool in threadpoolctl.threadpool_info()})
observed = [shared, hasattr(numpy, "mark"), threads, tempfile.gettempdir(), sys.argv, numpy.random.rand()]
with open(__file__ + ".json", "w") as file:
    json.dump(observed, file)
numpy.mark = 1
os._exit(0)
"""
COUNT_INHERITED_MODULES = """
import os, sys
from dynaprobe.pipeline.supervision import EXIT_HOOKS
count = sum(name in sys.modules for name in ("scipy.constants", "colorsys"))
import colorsys, scipy.constants
for hook in EXIT_HOOKS:
    hook()
os._exit(count)
"""
FORECAST = """
import json, os, sys
import numpy, dynaprobe
x = numpy.sin(numpy.arange(512.0))[None]
names = "ttm-r2", "chronos-bolt-tiny"
forecasts = {name: dynaprobe.load_model(name, "cpu").forecast(x, 8).tolist() for name in names}
with open(__file__ + ".json", "w") as file:
    json.dump([forecasts, sorted({"torch._dynamo", "sklearn", "datasets"} & set(sys.modules))], file)
os._exit(0)
"""
PARENT = """
import dynaprobe, numpy, psutil
def model():
    open("parent", "w").write(" ".join(psutil.Process().parent().cmdline()))
    return dynaprobe.BlackBox(lambda x, steps: numpy.zeros(steps))
"""


@pytest.fixture(scope="module")
def server():
    return ForkServer.start()


def run_code(server, directory, code, modules=(), thread_count=1):
    (script := directory / "job.py").write_text(code)
    return server.run_script(str(script), modules, thread_count, str(directory))


def test_each_job_has_the_imports_its_thread_count_and_no_state_of_another(server, tmp_path):
    draws = set()
    for thread_count in 2, 1:
        result = run_code(server, tmp_path, REPORT, ["numpy.random", "no_such_module"], thread_count)
        *observed, draw = json.loads((tmp_path / "job.py.json").read_text())
        assert observed == [True, False, [thread_count], str(tmp_path), [str(tmp_path / "job.py")]]
        assert result["status"] == 0 and draw not in draws
        draws.add(draw)


@pytest.mark.parametrize(
    ("code", "status"), [("os._exit(3)", 3), ("os.kill(os.getpid(), 9)", -9), ("1 / 0", 1), ("def", 1)]
)
def test_a_failure_is_known_by_its_status(server, tmp_path, code, status):
    assert run_code(server, tmp_path, f"import os\n{code}")["status"] == status


def test_a_result_has_the_peak_memory_of_its_own_job(server, tmp_path):
    large, small = (
        run_code(server, tmp_path, f"import os\ndata = b'x' * {size}\nos._exit(0)")["peak_kibibytes"]
        for size in (100 << 20, 0)
    )
    assert large - small == pytest.approx(100 << 10, rel=0.05)


def test_a_server_imports_a_library_module_that_two_jobs_needed(server, tmp_path):
    statuses = [run_code(server, tmp_path, COUNT_INHERITED_MODULES)["status"] for _ in range(3)]
    assert statuses == [0, 0, 1]


def test_a_job_that_waits_for_an_interrupted_server_fails_and_later_ones_are_not_accepted(
    tmp_path, monkeypatch
):
    (tmp_path / "endless.py").write_text(
        f"import os, time; os.mkdir({str(tmp_path / 'started')!r}); time.sleep(600)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    earlier_children = set(psutil.Process().children())
    server = ForkServer.start()
    (process,) = set(psutil.Process().children()) - earlier_children
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(run_code, server, tmp_path, "", ["endless"])
        while not (tmp_path / "started").exists() and not waiting.done():
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert waiting.result()["status"] == 1
    process.wait()
    assert run_code(server, tmp_path, "") is None


@pytest.mark.slow
def test_deferred_imports_load_no_unused_library_and_change_no_forecast(server, tmp_path):
    result = run_code(server.fork(defers_imports=True), tmp_path, FORECAST)
    forecasts, unused_modules = json.loads((tmp_path / "job.py.json").read_text())
    assert result["status"] == 0 and unused_modules == []
    for name, forecast in forecasts.items():
        expected = dynaprobe.load_model(name, "cpu").forecast(np.sin(np.arange(512.0))[None], 8)
        np.testing.assert_allclose(forecast, expected, atol=1e-5)


@pytest.mark.skipif(has_gpu_driver(), reason="with a GPU, model jobs are not forked")
def test_the_workflows_model_jobs_are_forks(project):
    (project.directory / "mine.py").write_text(PARENT)
    project.run_snakemake("results/forecasts/model/laws/LS.nc", "--config", "models=[mine.py:model]")
    assert "dynaprobe.pipeline.fork_server" in (project.directory / "parent").read_text()
