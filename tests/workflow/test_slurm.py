"""The workflow on real Slurm: one node on loopback, which .ci/slurm sets up."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import dynaprobe

SCRIPT = Path(__file__).parents[2] / ".ci/slurm"
# This cluster has no accounting database, and frequent status checks do no harm.
SLURM_OPTIONS = [
    *("--slurm-no-account", "--slurm-status-command", "squeue"),
    *("--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1"),
]
LARGE_MODEL = """
import os, time
import numpy as np
import dynaprobe

def forecast(x, horizon):
    assert os.environ["HF_HUB_OFFLINE"] == "1"
    held = np.ones(900_000_000, np.uint8)
    time.sleep(3)
    return np.repeat(x[:, -1:], horizon, 1) * held[0]

greedy = dynaprobe.BlackBox(lambda x, horizon: forecast(x, horizon), batched=True)
"""

pytestmark = pytest.mark.slow


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    """Starts the cluster, and gives a function that lists its jobs as (rule, state, memory, minutes, resources)."""
    if os.geteuid() or not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        assert not os.environ.get("CI"), "CI must test on Slurm"
        pytest.skip("needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    directory = tmp_path_factory.mktemp("slurm")
    subprocess.run([SCRIPT, "up", directory], check=True)
    monkeypatch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
    monkeypatch.setenv("PATH", str(directory / "bin"), prepend=os.pathsep)

    def list_jobs():
        fields = "--Format=Comment:200,State,MinMemory,TimeLimit,tres-per-job"
        listed = subprocess.check_output(
            ["squeue", "--noheader", "--states=all", "--sort=i", fields], text=True
        )
        return [
            (re.match("rule_(.*?)_wildcards", line)[1], *line.split()[1:]) for line in listed.splitlines()
        ]

    yield list_jobs
    subprocess.run([SCRIPT, "down", directory], check=True)


def run_on_slurm(project, *arguments, **options):
    return project.run_snakemake(
        *arguments, "--workflow-profile", project.code / "profiles/slurm", *SLURM_OPTIONS, **options
    )


def count_concurrent_local_jobs(log):
    """How many ran at once on the submitting node."""
    running, max_count = set(), 0
    for started, finished_id in re.findall(
        r"localrule \w+:.*?jobid: (\d+)|Finished jobid: (\d+)", log, re.DOTALL
    ):
        running = running | {started} if started else running - {finished_id}
        max_count = max(max_count, len(running))
    return max_count


def test_figure_6_equals_the_local_run(slurm, reference_run, fresh_project):
    run = fresh_project.start(
        "results/figure6.pdf", "--workflow-profile", fresh_project.code / "profiles/slurm", *SLURM_OPTIONS
    )
    while run.poll() is None and not (fresh_project.directory / "results/models").is_dir():
        time.sleep(0.05)
    # Jobs that wait in the queue keep the settings that their run started with.
    with fresh_project.modify_file(
        fresh_project.directory / "config.yaml", lambda text: text.replace(b"chunk:", b"damping: 1\n  chunk:")
    ):
        assert run.wait() == 0, (fresh_project.directory / "started.log").read_text()[-4000:]
    fresh_project.assert_same_numbers(reference_run[0], 1e-5)
    rules = [
        "deploy_edits",
        "extract_features",
        "extract_forecasts",
        *["invert_jacobians"] * 3,
        "probe_parameters",
        "probe_parameters",
        "score_matched_response",
    ]
    assert sorted((rule, state, gpus) for rule, state, _, _, gpus in slurm()) == [
        (rule, "COMPLETED", "N/A") for rule in rules
    ]
    assert count_concurrent_local_jobs((fresh_project.directory / "started.log").read_text()) == 2
    assert not fresh_project.list_pending_files("results/figure6.pdf")


def test_a_job_killed_for_memory_is_retried_with_more(slurm, project):
    (project.directory / "mine.py").write_text(LARGE_MODEL)
    # Our real estimate would take gigabytes to exceed.
    with project.modify_file(
        project.code / "src/dynaprobe/pipeline/resources.py",
        lambda text: text.replace(b"1000 + working_megabytes + weight_megabytes + state_megabytes", b"400"),
    ):
        run_on_slurm(project, "results/forecasts/greedy/laws/LS.nc", "--config", "models=[mine.py:greedy]")
    (_, first, *_), (_, second, *_) = jobs = slurm()
    assert first != "COMPLETED" and second == "COMPLETED"
    assert [memory for _, _, memory, *_ in jobs] == ["920M", "1840M"]


def test_model_jobs_ask_for_a_gpu_and_a_remote_failure_shows_its_reason(slurm, project):
    if pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is a GPU")
    arguments = ["results/forecasts/mine/laws/LS.nc", "--retries", "0", "--config", "device=cuda"]
    assert re.search(
        "^Error: .*finds no GPU", run_on_slurm(project, *arguments, succeeds=False), re.MULTILINE
    )
    assert [(rule, gpus) for rule, *_, gpus in slurm()] == [("extract_forecasts", "gres:gpu:1")]


def test_an_audit_spreads_its_chunks_over_the_cluster(project, slurm):
    settings = ["--config", "models=[seasonal-naive]", "audit={chunk_count: 2}"]
    run_on_slurm(project, "results/audit/load/scores.nc", *settings)
    assert [state for rule, state, *_ in slurm() if rule == "forecast_windows"] == ["COMPLETED"] * 2
    actual = xr.load_dataset(project.directory / "results/audit/load/scores.nc")
    expected = dynaprobe.run_backtest(["seasonal-naive"], project.directory / "load.csv")
    np.testing.assert_allclose(actual["mase"], expected["mase"], rtol=1e-6)
