from pathlib import Path

import pytest

from dynaprobe.pipeline.planned_job import PlannedJob


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results").mkdir()
    return tmp_path


@pytest.fixture
def make_job():
    def build_job(output, *, inputs=(), params=None, logs=()):
        return PlannedJob(
            rule_name="rule",
            title="rule",
            wildcards={},
            inputs=inputs,
            outputs=[output],
            temporary_outputs=[],
            logs=logs,
            params=params or {},
            script=Path("script.py"),
            may_use_gpu=False,
            is_pending=False,
        )

    return build_job
