from pathlib import Path

import pytest
import yaml

from dynaprobe import DynaprobeError
from dynaprobe.core.names import NamedSource
from dynaprobe.pipeline.config import Settings, parse_settings
from dynaprobe.pipeline.plan import Plan

ROOT = Path(__file__).parents[2]


def test_the_settings_file_lists_every_default():
    assert yaml.safe_load((ROOT / "config.yaml").read_text()) == Settings().model_dump(mode="json")


def test_the_paper_preset_is_valid():
    assert len(Plan(parse_settings(yaml.safe_load((ROOT / "config/paper.yaml").read_text()))).models) == 5


def test_command_line_text_becomes_numbers_and_lists():
    given = {"models": "ttm-r2", "geometry": {"ranks": ["4"], "profile_layers": "all"}, "data_dir": "null"}
    settings = parse_settings(given)
    assert (settings.models, settings.geometry.ranks, settings.data_dir) == (["ttm-r2"], [4], None)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"horizn": 3}, 'Did you mean "horizon"'),
        ({"geometry": {"rank": [3]}}, r'Did you mean "geometry\.ranks"'),
        ({"device": "cude"}, 'Did you mean "cuda"'),
        ({"geometry": {"step": "midle"}}, 'Did you mean "middle"'),
        ({"probe": {"train": 0}}, r'"probe\.train" cannot be 0.* 4'),
        ({"probe": {"train": 10**7}}, "less than or equal to 100000"),
        ({"probe": 5}, '"probe" cannot be 5'),
        ({"models": []}, '"models" cannot be'),
        ({"laws": ["ss"]}, 'Did you mean "SS"'),
        ({"datasets": ["etth1"]}, 'Did you mean "ETTh1"'),
        ({"ranges": {"SCC": [0, 1]}}, 'Did you mean "SC"'),
        ({"models": [{"a": "ttm-r2"}, {"a": "chronos-2"}]}, 'are called "a"'),
        ({"findings": {"used_no": 0.8}}, "used_no"),
    ],
)
def test_bad_settings_are_named(config, message):
    with pytest.raises(DynaprobeError, match=message):
        Plan(parse_settings(config))


def test_any_name_gives_a_distinct_plain_key():
    keys = [
        NamedSource(name, "").key
        for name in ("../x", "..", "x", "x+random", "<script>", "$x_1$", "{a}", "é", "è")
    ]
    assert len(set(keys)) == len(keys)
    assert all(key.replace("-", "").isalnum() and key.isascii() for key in keys)
