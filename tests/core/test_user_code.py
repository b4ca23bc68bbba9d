"""Sources of the form `file.py:function(arguments)`."""

import pytest

from dynaprobe import DynaprobeError
from dynaprobe.core.user_code import load_user_object


@pytest.fixture
def builder_file(tmp_path):
    path = tmp_path / "run (1).py"
    path.write_text("def build(step, location=None):\n    return step, location\n")
    return path


def test_a_builder_gets_its_literal_arguments(builder_file):
    assert load_user_object(f"{builder_file}:build(3, location='s3://a.py:b')") == (3, "s3://a.py:b")
    assert callable(load_user_object(f"{builder_file}:build"))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("build(step=1", "quote the entire source"),
        ("build(step=small)", "literal arguments"),
        ("build(1)(2)", "literal arguments"),
        ("build(steps=1)", "unexpected keyword argument 'steps'"),
    ],
)
def test_an_invalid_call_is_rejected(builder_file, expression, message):
    with pytest.raises(DynaprobeError, match=message):
        load_user_object(f"{builder_file}:{expression}")
