"""A rule reruns when, and only when, something that it depends on has changed."""

import re
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest
import xarray as xr

ALL_TARGETS = ("all", "injection")
MODEL_STAGES = {"features", "forecasts", "directions", "edits", "profiles", "diagnostics"}
MODEL_STAGES |= {"matched_responses", "spectra", "depths"}
PER_MODEL = MODEL_STAGES | {"probes", "responses"}


def exclude_tables(pending):
    """Return the pending files without the tables and figures, which any change affects."""
    return {path for path in pending if "/" in path and not path.startswith("appendix/")}


def list_stages(pending):
    return {path.partition("/")[0] for path in exclude_tables(pending)}


def get_library_file(project, module):
    return project.code / "src/dynaprobe" / module


def append_statement(text):
    return text + b"\nADDED = 1\n"


def test_nothing_reruns_for_comments_docstrings_or_the_device(completed_project):
    def add_comment(text):
        return b"# A comment.\n" + text.replace(b'"""', b'"""Reworded. ', 1)

    with (
        completed_project.modify_file(completed_project.directory / "config.yaml", add_comment),
        completed_project.modify_file(
            get_library_file(completed_project, "laws/builtin/two_tones.py"), add_comment
        ),
        completed_project.modify_file(get_library_file(completed_project, "models/engines.py"), add_comment),
        completed_project.modify_file(
            completed_project.code / "workflow/scripts/dynamics/generate_bank.py", add_comment
        ),
    ):
        assert "Nothing to be done" in completed_project.run_snakemake(
            *ALL_TARGETS, "--cores", "1", "--config", "device=cpu"
        )


@pytest.mark.parametrize(
    ("setting", "rerun"),
    [
        ("findings={used_yes: 0.8}", set()),
        ("geometry={ranks: [2]}", {"edits", "diagnostics", "depths"}),
        ("geometry={damping: 0.01}", {"directions", "edits", "profiles", "diagnostics", "depths"}),
        (
            "geometry={evaluation: 12}",
            {"series", "conditional", "edits", "profiles", "diagnostics", "depths", "null_profiles"},
        ),
        ("pairs={count: 20}", {"series", "conditional", "forecasts", "responses"}),
        ("injection={train: 40}", {"series", "features", "probes"}),
    ],
)
def test_a_setting_reruns_what_reads_it(completed_project, setting, rerun):
    pending = completed_project.list_pending_files(*ALL_TARGETS, "--config", setting)
    assert pending and list_stages(pending) == rerun


def test_a_changed_law_or_range_reruns_that_law(completed_project):
    with completed_project.modify_file(
        get_library_file(completed_project, "laws/builtin/level_shift.py"), append_statement
    ):
        by_code = exclude_tables(completed_project.list_pending_files(*ALL_TARGETS))
    assert by_code == exclude_tables(
        completed_project.list_pending_files(*ALL_TARGETS, "--config", "ranges={LS: [-2, 2]}")
    )
    assert "edits/mine/LS.nc" in by_code
    assert all("/LS" in path or "decodability" in path for path in by_code)


def test_only_a_models_adapter_reruns_it(completed_project):
    with completed_project.modify_file(
        get_library_file(completed_project, "models/families/bolt.py"), append_statement
    ):
        assert not completed_project.list_pending_files(*ALL_TARGETS)
    with completed_project.modify_file(
        get_library_file(completed_project, "models/families/ttm.py"), append_statement
    ):
        pending = completed_project.list_pending_files(*ALL_TARGETS)
    assert list_stages(pending) == PER_MODEL and all("/mine" in path for path in exclude_tables(pending))


def test_an_upgraded_model_package_reruns_its_models(completed_project, tmp_path):
    def list_pending_after_upgrade(package):
        record = tmp_path / package / f"{package.replace('-', '_')}-99.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text(f"Name: {package}\nVersion: {version(package)}.post1\n")
        return completed_project.list_pending_files(
            *ALL_TARGETS, PYTHONPATH=f"{completed_project.code / 'src'}:{record.parent}"
        )

    assert not list_pending_after_upgrade("timesfm")
    assert list_stages(list_pending_after_upgrade("granite-tsfm")) == PER_MODEL


def test_new_weights_in_the_same_directory_rerun_that_model(completed_project):
    with completed_project.modify_file(
        completed_project.directory / "weights/model.safetensors", lambda data: data[:-4] + bytes(4)
    ):
        assert list_stages(completed_project.list_pending_files(*ALL_TARGETS)) == PER_MODEL | {"models"}


def test_a_changed_data_file_reruns_its_injection(completed_project):
    with completed_project.modify_file(
        completed_project.directory / "load.csv", lambda data: data.replace(b"north", b"east")
    ):
        pending = exclude_tables(completed_project.list_pending_files(*ALL_TARGETS))
    assert "responses/mine/data/load.nc" in pending and all("data/load" in path for path in pending)


def test_a_changed_script_reruns_its_rule(completed_project):
    with completed_project.modify_file(
        completed_project.code / "workflow/scripts/dynamics/score_response.py", append_statement
    ):
        assert list_stages(completed_project.list_pending_files(*ALL_TARGETS)) == {"responses"}


def test_every_script_has_a_fingerprint():
    root = Path(__file__).parents[2]
    rules = "".join(file.read_text() for file in (root / "rules").glob("*.smk"))
    scripts = re.findall(r'workflow/scripts/([\w/]+)\.py"', rules)
    fingerprinted = re.findall(
        r'code=context\.fingerprint_script\("([\w/]+)"\),\n(?:    .*\n)*?.*scripts/\1\.py"', rules
    )
    dispatchers = ["common/aggregate_table", "common/plot_figure", "common/write_report"]
    assert sorted(scripts) == sorted(fingerprinted + dispatchers)


def test_a_changed_plot_only_redraws(completed_project):
    with completed_project.modify_file(
        get_library_file(completed_project, "studies/dynamics/figures/figure6.py"), append_statement
    ):
        assert completed_project.list_pending_files(*ALL_TARGETS) - {"report.html"} == {
            "figure6.pdf",
            "figure6.png",
        }


def test_adding_a_model_or_a_law_computes_only_what_is_new(completed_project):
    added = exclude_tables(
        completed_project.list_pending_files(
            *ALL_TARGETS, "--config", "models=[{mine: weights}, chronos-bolt-tiny]"
        )
    )
    assert list_stages(added) == PER_MODEL | {"models"} and all("chronos-bolt-tiny" in path for path in added)
    added = exclude_tables(
        completed_project.list_pending_files(*ALL_TARGETS, "--config", "laws=[TW, LS, AR]")
    )
    assert "edits/mine/AR.nc" in added and all("/AR" in path or "decodability" in path for path in added)


def test_a_removed_model_leaves_the_figure_and_costs_no_model_time_to_put_back(completed_project, tmp_path):
    project, target = completed_project.copy_to(tmp_path), "results/figure3.nc"

    def list_table_models(models):
        project.run_snakemake(target, "--config", f"models={models}")
        return list(xr.load_dataset(project.directory / target)["model"].values)

    assert list_table_models("[seasonal-naive]") == ["seasonal-naive"]
    before = project.get_modification_times()
    assert list_table_models("[{mine: weights}, seasonal-naive]") == ["mine", "seasonal-naive"]
    assert {
        path.name for path, stamp in project.get_modification_times().items() if before[path] != stamp
    } == {"figure3.nc", "figure3.nc.json", ".dynaprobe"}


def test_another_hub_revision_reruns_that_model(project, tmp_path):
    for revision in "ab":
        shutil.copytree(
            project.directory / "weights", tmp_path / "hub/models--own--ttm/snapshots" / (revision * 40)
        )
    hub = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    target, settings = "results/forecasts/mine/laws/LS.nc", "models=[{{mine: own/ttm@{}}}]".format
    project.run_snakemake(target, "--config", settings("a" * 40), **hub)
    assert xr.load_dataset(project.directory / target).attrs["revision"] == "a" * 40
    assert not project.list_pending_files(target, "--config", settings("a" * 40), **hub)
    assert list_stages(project.list_pending_files(target, "--config", settings("b" * 40), **hub)) == {
        "models",
        "forecasts",
    }


@pytest.mark.slow
def test_the_numbers_depend_on_neither_cores_nor_batches_nor_chunks_nor_order(reference_run, project):
    def shrink_batches(text):
        smaller, count = re.subn(rb"CPU_BATCH_VALUES = .*", b"CPU_BATCH_VALUES = 1 << 13", text)
        assert count == 1
        return smaller

    with project.modify_file(get_library_file(project, "models/run.py"), shrink_batches):
        project.run_snakemake("results/edits/mine/TW.nc", "--cores", "1")
        project.run_snakemake("results/figure6.pdf", "--cores", "1")
    assert (project.directory / "results/directions/mine/TW/readout/0-24.nc").is_file()
    project.assert_same_numbers(reference_run[0], 1e-3)


def test_figure_6_waits_for_nothing_that_it_does_not_show(project):
    pending = project.list_pending_files("results/figure6.pdf")
    unused_stages = {"profiles", "diagnostics", "spectra", "depths"}
    assert (
        list_stages(pending)
        == {"models", "series", "conditional", "matched_pairs"} | PER_MODEL - unused_stages
    )
    assert not [
        path for path in pending if "+random" in path or "+wide" in path or "LS" in path or "data/" in path
    ]


def test_a_moved_directory_reruns_nothing_and_results_without_their_record_are_checked(
    completed_project, tmp_path
):
    moved = completed_project.copy_to(tmp_path)
    assert not moved.list_pending_files(*ALL_TARGETS) - {"report.html"}
    shutil.rmtree(moved.directory / ".snakemake")
    assert not moved.list_pending_files("results/figure6.pdf")
    assert list_stages(moved.list_pending_files("respond", "--config", "seed=5")) == {
        "series",
        "conditional",
        "forecasts",
        "responses",
        "matched_pairs",
        "matched_responses",
    }


def read_documented_reruns():
    page = (Path(__file__).parents[2] / "docs/guides/workflow.md").read_text()
    return dict(re.findall(r"^\| `(\w+)` \|.*\| `--forcerun ([\w ]+)` \|$", page, re.MULTILINE))


@pytest.mark.parametrize(
    ("stage", "directories"),
    {
        "fetch": {"models", "data"},
        "generate": {"series", "conditional"},
        "inject": {"series"},
        "extract": {"features", "forecasts"},
        "probe": {"probes"},
        "respond": {"responses", "matched_responses"},
        "geometry": {"directions", "edits", "profiles"},
        "aggregate": set(),
        "plot": set(),
    }.items(),
)
def test_the_documented_command_recomputes_one_stage_alone(completed_project, stage, directories):
    pending = completed_project.list_pending_files(
        stage, "--forcerun", *read_documented_reruns()[stage].split()
    )
    assert pending and list_stages(pending) == directories
    assert all(path.endswith((".pdf", ".png")) == (stage == "plot") for path in pending)
