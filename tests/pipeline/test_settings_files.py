import pytest

from dynaprobe import DynaprobeError
from dynaprobe.pipeline.settings_files import load_plan


@pytest.fixture
def settings_file(tmp_path):
    return tmp_path / "config.yaml"


@pytest.mark.parametrize("text", ["", "# seed: 1\n"])
def test_a_file_without_settings_gives_the_defaults(settings_file, text):
    settings_file.write_text(text)
    assert load_plan([settings_file], {}).settings == load_plan([], {}).settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nhorizon: 8\nseed: 2\n", 'the key "seed" is on line 1 and again on line 3'),
        ("probe:\n  train: 8\n  train: 9\n", 'the key "train" is on line 2 and again on line 3'),
        ("seed: [1\n", "line 1"),
        ("- seed\n", "must hold settings"),
        ("horizn: 8\n", 'Did you mean "horizon"'),
        ("models: [chronos2]\n", 'Did you mean "chronos-2"'),
    ],
)
def test_an_error_names_the_file(settings_file, text, message):
    settings_file.write_text(text)
    with pytest.raises(DynaprobeError, match=message) as raised:
        load_plan([settings_file], {"device": "cpu"})
    assert str(settings_file) in str(raised.value)


def test_an_override_replaces_single_keys_and_its_error_names_no_file(settings_file):
    settings_file.write_text("probe: {train: 8, test: 9}\nseed: -1\n")
    settings = load_plan([settings_file], {"probe": {"test": 10}, "seed": 1}).settings
    assert (settings.probe.train, settings.probe.test, settings.seed) == (8, 10, 1)
    with pytest.raises(DynaprobeError, match=r'^The setting "seed" cannot be -2'):
        load_plan([settings_file], {"seed": -2})
