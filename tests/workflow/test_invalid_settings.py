"""Bad input gives one message, before any long work, and leaves finished results as they are."""

import pytest


def get_error_message(output):
    assert "Traceback" not in output
    (message,) = [line for line in output.splitlines() if line.startswith("Error: ")]
    return message


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("models=[chronos2]", 'Did you mean "chronos-2"?'),
        ("modles=[ttm-r2]", 'Did you mean "models"?'),
        ("context=256", "mine takes a context of exactly 512 steps, not 256"),
        ("horizon=100", "mine forecasts 1 to 96 steps"),
        ("datasets=[absent.csv]", "absent.csv does not exist"),
    ],
)
def test_bad_settings_stop_the_run_at_once(completed_project, setting, expected):
    before = completed_project.get_modification_times()
    output = completed_project.run_snakemake(
        "results/figure6.pdf", "results/figure7.pdf", "--config", setting, succeeds=False
    )
    assert expected in get_error_message(output) and "Job stats" not in output
    assert completed_project.get_modification_times() == before


def test_a_misspelled_target_is_rejected_with_the_nearest(project):
    assert 'Did you mean "results/figure6.pdf"?' in project.capture_error("results/figure6.pfd")


@pytest.mark.parametrize(("content", "expected"), [(None, "which is not in"), ("date,OT\n", "checksum")])
def test_a_missing_or_corrupt_public_file_is_named(completed_project, tmp_path, content, expected):
    if content:
        (tmp_path / "ETTh1.csv").write_text(content)
    settings = ["--config", "datasets=[ETTh1]", f"data_dir={tmp_path}"]
    before = completed_project.get_modification_times()
    assert expected in get_error_message(
        completed_project.run_snakemake("results/figure7.pdf", *settings, succeeds=False)
    )
    assert completed_project.get_modification_times() == before
    # The laws' figures need no data file.
    assert not completed_project.list_pending_files("results/figure6.pdf", *settings)


def test_a_data_file_that_has_become_unreadable_leaves_its_results(completed_project):
    before = completed_project.get_modification_times()
    with completed_project.modify_file(completed_project.directory / "load.csv", lambda data: data[:5000]):
        output = completed_project.run_snakemake("results/figure7.pdf", succeeds=False)
    assert "one window needs 576" in get_error_message(output)
    assert completed_project.get_modification_times() == before


def test_the_gpu_profile_requires_a_gpu_despite_other_settings_and_resources(project):
    torch = pytest.importorskip("torch")
    if torch.cuda.is_available():
        pytest.skip("there is a GPU")
    profile = [
        "--workflow-profile",
        project.code / "profiles/gpu",
        "--config",
        "seed=1",
        "--resources",
        "mem_mb=8000",
    ]
    output = project.run_snakemake("results/forecasts/mine/laws/LS.nc", *profile, succeeds=False)
    assert "finds no GPU" in get_error_message(output)
