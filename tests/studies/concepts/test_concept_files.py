"""Stored concept models and concept files.

The `released-*` files were written by version 0.1, which also computed the expected values. The `*-1` files are from
earlier code with the same format version. Never regenerate any of them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from dynaprobe import DynaprobeError, load_concept_model
from dynaprobe.analysis.tensor_files import read_tensors, write_tensors
from dynaprobe.cli import main
from dynaprobe.studies.concepts.forecaster import ConceptForecaster, is_model_file
from dynaprobe.studies.concepts.sources import is_proposal_file
from dynaprobe.studies.concepts.vocabulary import read_vocabulary

FIXTURE_DIRECTORY = Path(__file__).parent
RELEASED_MODEL = FIXTURE_DIRECTORY / "released-model.safetensors"
AT = "2024-02-05 06:00"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [51.435, 51.5571, 51.8851, 53.698, 53.4296, 57.4316, 73.0852, 74.7438]),
        ({"concepts_only": True}, [51.6374, 51.7167, 52.1005, 53.9069, 53.5097, 57.48, 71.0059, 72.5449]),
        (
            {"concepts": {"price_high": 1}},
            [38.7926, 37.7018, 39.6427, 40.0347, 40.4109, 40.4329, 45.8434, 46.9588],
        ),
    ],
)
def test_a_released_model_gives_its_recorded_forecasts(shop, options, expected):
    np.testing.assert_allclose(
        load_concept_model(RELEASED_MODEL).predict(shop, AT, **options), expected, rtol=2e-5
    )


def test_a_released_model_keeps_its_scores_and_reading_options(shop):
    model = load_concept_model(RELEASED_MODEL)
    assert model.scores[["concepts", "concepts-only", "linear"]].tolist() == pytest.approx(
        [2.8063, 2.8963, 0.8346], abs=1e-4
    )
    assert model.warning.startswith("This model's test MAE is 2.806, so it loses to: linear (0.8346)")
    assert model.explain(shop, AT).loc["price_low", ["activation", "usual"]].tolist() == pytest.approx(
        [0.479645, 0.301614], abs=1e-4
    )
    assert np.isnan(model.read(shop.replace(shop["price"].iloc[0], 9999)).targets).sum() == 3
    assert repr(model) == "ConceptModel('sales', lookback=16, horizon=8, future_known=True, 5 concepts)"


def test_a_released_concept_file_has_its_recorded_concepts():
    path = FIXTURE_DIRECTORY / "released-concepts.yaml"
    vocabulary = read_vocabulary(path, ["sales", "price"])
    assert [(concept.scope, concept.name, concept.rule) for concept in vocabulary.concepts] == [
        ("lookback", "past_sales_ends_high", "last(sales) > 56.3"),
        ("subwindow", "friday", "weekday == 4"),
        ("subwindow", "price_high", "mean(price) > 5.27"),
        ("subwindow", "price_low", "mean(price) < 4.38"),
        ("global", "overall_price_high", "mean(price) > 5.17"),
    ]
    assert vocabulary.as_yaml() == path.read_text()
    assert (
        repr(vocabulary)
        == "Vocabulary(1 lookback, 3 subwindow, 1 global; origin='templates over the training quantiles')"
    )


@pytest.mark.parametrize("region", ["tensors", "metadata"])
def test_a_model_with_overwritten_bytes_raises(shop_model, tmp_path, region):
    shop_model.save(path := tmp_path / "model")
    content = bytearray(path.read_bytes())
    if region == "tensors":
        middle = len(content) // 2
        content[middle : middle + 4096] = bytes(4096)
    else:
        content = content.replace(b"weekday == 4", b"weekday == 5")
    path.write_bytes(content)
    with pytest.raises(DynaprobeError, match="does not match its checksum"):
        load_concept_model(path)


def test_a_model_of_version_1_gives_the_forecast_that_it_gave(shop):
    model = load_concept_model(FIXTURE_DIRECTORY / "forecaster-1.safetensors")
    np.testing.assert_allclose(model.predict(shop, AT), model.forecaster.record["forecast"], rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": "2"}, "has format_version 2; this release reads 1"),
        ({"format": "pt"}, "is not a concept forecaster"),
        ({"design": json.dumps({"width": 1000})}, "is damaged"),
        ({"task": "[]"}, "is damaged"),
    ],
)
def test_an_invalid_model_file_raises(tmp_path, change, message):
    tensors, metadata = read_tensors(FIXTURE_DIRECTORY / "forecaster-1.safetensors")
    write_tensors(tensors, metadata | change, tmp_path / "other")
    with pytest.raises(DynaprobeError, match=message):
        ConceptForecaster.load(tmp_path / "other")


@pytest.mark.parametrize(
    ("command", "output", "message"),
    [
        ("propose", "shop.csv", "is not a concept file that dynaprobe wrote"),
        ("propose", "mine.yaml", "is not a concept file that dynaprobe wrote"),
        ("fit", "shop.csv", "is not a concept model that dynaprobe wrote"),
        ("fit", "other.safetensors", "is not a concept model that dynaprobe wrote"),
        ("fit", "notes", "is not a checkpoint of dynaprobe"),
    ],
)
def test_a_command_never_overwrites_a_users_file(
    shop, tmp_path, monkeypatch, capsys, command, output, message
):
    monkeypatch.chdir(tmp_path)
    shop.to_csv("shop.csv")
    shutil.copy(FIXTURE_DIRECTORY / "concepts-1.yaml", "mine.yaml")
    save_file({"weight": np.ones(3)}, "other.safetensors")
    Path("notes.checkpoint").write_text("A user's notes.")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(SystemExit, match="1"):
        main(["concepts", command, "shop.csv", "--target", "sales", "--output", output, "--replace"])
    assert message in " ".join(capsys.readouterr().err.split())
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


def test_the_files_of_the_release_can_be_replaced():
    assert is_model_file(RELEASED_MODEL)
    assert is_proposal_file(FIXTURE_DIRECTORY / "released-concepts.yaml")
