"""The commands other than `audit`, and the messages for invalid arguments."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from dynaprobe.cli.terminal import print_table
from dynaprobe.cli.workflow import get_workflow_directory, normalize_snakemake_arguments
from dynaprobe.laws.catalogue import BUILTIN_LAWS
from dynaprobe.models.catalogue import BASELINES, MODELS
from dynaprobe.pipeline.config import Settings, parse_settings

from .conftest import USER_MODELS, run_dynaprobe


def test_help_imports_no_large_library():
    code = "import sys, dynaprobe.cli; print(*{'numpy', 'pydantic', 'snakemake', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b"\n"


def test_models_and_laws_are_listed(run_in_process):
    for command, names in (("models", [*MODELS, *BASELINES]), ("laws", BUILTIN_LAWS)):
        status, output = run_in_process(command)
        assert status == 0 and set(names) <= set(re.findall(r"^\S+", output, re.M))


def test_init_writes_the_defaults_with_comments_and_never_overwrites(run_in_process):
    assert run_in_process("init")[0] == 0
    text = Path("config.yaml").read_text()
    assert parse_settings(yaml.safe_load(text)) == Settings() and "# " in text
    Path("config.yaml").write_text("seed: 7")
    status, output = run_in_process("init")
    assert status == 1 and "already here" in output and Path("config.yaml").read_text() == "seed: 7"


def test_check_fails_with_advice_on_a_faulty_model(run_in_process):
    Path("user.py").write_text(USER_MODELS)
    status, output = run_in_process("check", "user.py:zero")
    assert status == 0 and len(re.findall("^ok", output, re.M)) == 3
    status, output = run_in_process("check", "user.py:noisy")
    assert status == 1 and re.search("FAILED +Determinism", output) and "sampling" in output


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["audit", "nowhere.csv"], "seed: 0", "The file nowhere.csv does not exist."),
        (["audit", "."], "seed: 0", "is a directory."),
        (["audit", "a.csv", "-m", "name="], "seed: 0", "names nothing to load"),
        (["audit", "a.csv", "--context", "0"], "seed: 0", '"audit.context" cannot be 0'),
        (["audit", "a.csv", "--context", "3", "--probes"], "seed: 0", '"context" cannot be 3'),
        (["audit", "a.csv", "--baseline", "ttm"], "", 'Did you mean "ttm-r2"'),
        (["audit", "a.csv", "-m", "naive", "--baseline", "naive"], "", "no model to compare with naive"),
        (["audit", "a.csv", "--max-regression", "0.1"], "", "needs --baseline"),
        (["audit", "a.csv", "--baseline", "ttm-r2", "--max-regression", "nan"], "", "at least 0"),
        (["audit", "a.csv", "--json", "a.csv"], "", "would replace a file"),
        (["audit", "a.csv", "--device", "gpu"], "seed: 0", "Choose from: auto, cpu, cuda"),
        (["audit", "a.csv"], "sede: 1", 'Did you mean "seed"'),
        (["audit", "a.csv"], "seed: [", "Cannot read config.yaml"),
        (["audit", "a.csv"], "[1]", "config.yaml must hold settings"),
        (["audit", "a.csv", "--fill", "mean"], "", "Choose from: zero"),
        (["audit", "a.csv", "--directory", "a.csv"], "", "Choose a --directory"),
        (["audit", "a.csv", "-m", "chronos2"], "seed: 0", 'Did you mean "chronos-2"'),
        (["audit", "ETTh1", "--data-dir", "."], "seed: 0", "which is not in"),
        (["check", "ttm"], "", 'Did you mean "ttm-r2"'),
        (["check", "chronos2"], "", 'Did you mean "chronos-2"'),
        (["check", "user.py:broken"], "", "user.py, line 6: division by zero"),
        (["run", "--workflow-profile", "gpus"], "", 'Did you mean "gpu"'),
    ],
)
def test_bad_input_gives_one_message(run_in_process, arguments, settings, message):
    for name, text in {"a.csv": "y\n1\n2\n", "config.yaml": settings, "user.py": USER_MODELS}.items():
        Path(name).write_text(text)
    status, output = run_in_process(*arguments)
    assert status == 1 and output.startswith("Error: ") and output.count("\n") == 1 and message in output


def test_a_table_shows_control_characters_as_text(capsys):
    print_table([["a\x1b[2J", "b"]])
    assert capsys.readouterr().out == "a\\x1b[2J  b\n"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--config seed=1 laws=[TW] results/a.pdf all -n", "results/a.pdf all --config seed=1 laws=[TW] -n"),
        ("-q fetch --configfile a.yaml b.json all", "fetch all -q --configfile a.yaml b.json"),
        ("--forcerun results/a.nc -- all", "--forcerun results/a.nc -- all"),
        ("--config seed", "--config seed"),
        ("--allowed-rules a b results/a.nc", "results/a.nc --allowed-rules a b"),
        ("--workflow-profile gpu", "--workflow-profile {}/profiles/gpu"),
        ("--workflow-profile=profiles/gpu", "--workflow-profile {}/profiles/gpu"),
        ("--configfile config/paper.yaml", "--configfile {}/config/paper.yaml"),
    ],
)
def test_snakemakes_options_are_accepted_in_any_position(run_in_process, arguments, expected):
    assert normalize_snakemake_arguments(arguments.split()) == [
        argument.format(get_workflow_directory()) for argument in expected.split()
    ]


def test_a_profile_in_the_working_directory_overrides_the_installed_one(run_in_process):
    Path("profiles/gpu").mkdir(parents=True)
    assert normalize_snakemake_arguments(["--workflow-profile", "gpu"])[1] == "profiles/gpu"


def test_run_passes_on_the_exit_status(tmp_path):
    assert "--no-such-option" in run_dynaprobe(tmp_path, "run", "--no-such-option", status=2).stderr
