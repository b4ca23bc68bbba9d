import numpy as np
import pytest
import xarray as xr
import yaml

from dynaprobe.studies.expansion.catalog import MAIN_TASKS

pytestmark = pytest.mark.slow
SMALL = {"windows": 300, "window": 16, "layers": 1, "rank": 8, "recipes": ["plain"], "tuning_steps": 4}
STAGE = "results/expansion/simulator.pdf"


def write_config(project, **changes):
    settings = {"expansion": SMALL | changes, "bootstrap": {"draws": 40}}
    (project.directory / "config.yaml").write_text(yaml.safe_dump(settings))


def test_a_stage_runs_with_no_data_and_reruns_only_what_a_setting_changes(project):
    write_config(project)
    project.run_snakemake(STAGE, "results/report.html")
    with xr.open_dataset(project.directory / "results/expansion/simulator.nc") as table:
        assert dict(table["worst_score"].sizes) == {"task": 2, "head": 14, "seed": 5}
        assert table["environment_score"].sel(head="[c]", environment="ordinary").min() > 0.1
        assert np.isfinite(table["tuned_advantage"]).all()
        assert table.attrs["checkpoint"] == "amazon/chronos-bolt-tiny"
    assert "Criterion 7" in (project.directory / "results/report.html").read_text()

    def list_pending_kinds():
        return {
            tuple(path.split("/")[1:3]) for path in project.list_pending_files(STAGE) if path.count("/") == 3
        }

    write_config(project, rank=9)
    assert list_pending_kinds() == {("chronos-bolt-tiny", "comparisons")}
    write_config(project, encoder="chronos-bolt-small")
    assert list_pending_kinds() == {("chronos-bolt-small", "features"), ("chronos-bolt-small", "comparisons")}
    write_config(project)
    assert not project.list_pending_files(STAGE)


def test_the_study_has_every_task_and_only_the_real_stage_needs_data(project):
    write_config(project)
    pending = project.list_pending_files("results/expansion.pdf")
    assert {f"expansion/chronos-bolt-tiny/comparisons/{task}.nc" for task in MAIN_TASKS} < pending
    assert "downloads/older-activity.zip" in pending and not any("small" in path for path in pending)
    assert not any(
        "downloads" in path for path in project.list_pending_files("results/expansion/synthetic.pdf")
    )


def test_shortcut_and_feedback_tables_need_only_their_own_jobs(project):
    write_config(project, fine_tune=False)
    pending = project.list_pending_files("results/expansion/shortcuts.pdf", "results/expansion/feedback.pdf")
    prefix = "expansion/chronos-bolt-tiny"
    assert {path for path in pending if path.startswith(prefix) and "/features/" not in path} == {
        *(f"{prefix}/comparisons/{task}-shortcut.nc" for task in ("activity", "air-quality")),
        *(f"{prefix}/feedback/{task}.nc" for task in MAIN_TASKS),
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoder": "ttm-r2"}, "ttm-r2 takes windows of exactly 512 steps"),
        ({"tuned_model": "autoregression"}, "has no layers"),
        ({"stations": ["Dongsi", "Dongsi", "Wanliu"]}, "names a station twice"),
        ({"recipes": ["refit+block"]}, "Did you mean"),
    ],
)
def test_invalid_settings_are_rejected_before_any_job(project, changes, message):
    write_config(project, **changes)
    assert message in project.capture_error("--dry-run", "results/expansion.pdf")
