from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional

from dynaprobe import DynaprobeError
from dynaprobe.cli import main
from dynaprobe.studies.concepts import layers, training
from dynaprobe.studies.concepts.api import fit_concept_model
from dynaprobe.studies.concepts.design import DESIGNS, PAPER
from dynaprobe.studies.concepts.interventions import score_models
from dynaprobe.studies.concepts.model import load_concept_model
from dynaprobe.studies.concepts.network import ConceptReadout
from dynaprobe.studies.concepts.vocabulary import read_vocabulary

FIXTURE_DIRECTORY = Path(__file__).parent
SMALL_DESIGN = {"width": 4, "encoding": 4, "decoder_width": 8, "encoder_blocks": 1, "epochs": 3, "batch": 64}
AT = "2024-02-05 06:00"


@pytest.fixture
def train_model(shop_windows):
    vocabulary = read_vocabulary(FIXTURE_DIRECTORY / "concepts-1.yaml", shop_windows[0].task.channels)

    def train(design, future=True, **options):
        return training.train_forecaster(
            *shop_windows, vocabulary, future, design.with_changes(**SMALL_DESIGN), **options
        )

    return train


def test_a_known_effect_passes_through_the_concepts(shop_model, shop, shop_windows):
    assert shop_model.scores["concepts-only"] < 0.4 * shop_model.scores["constant"]
    scores = score_models([shop_model.forecaster], shop_windows[1]).isel(seed=0)
    errors = scores["absolute"].sum("window").to_series()
    assert min(errors["flipped"], errors["subwindow blocked"]) > 2.5 * errors["concepts"]
    assert scores["auroc"].sel(concept="price_high") > 0.95
    assert "price" in shop_model.explain(shop, AT).index[0]
    low_price, high_price = (shop_model.predict(shop, AT, concepts={"price_high": level}) for level in (0, 1))
    assert (high_price < low_price).all()


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("future", [True, False])
def test_the_forecast_ignores_future_values_that_are_not_inputs(train_model, shop, design, future, tmp_path):
    train_model(DESIGNS[design]["future" if future else "lookback"], future).save(tmp_path / "model")
    model = load_concept_model(tmp_path / "model")

    def predict_with_change(column, rows):
        table = shop.copy()
        table.loc[rows, column] += 3
        return model.predict(table, AT)

    forecast, is_future = model.predict(shop, AT), shop.index >= AT
    assert predict_with_change("sales", is_future).equals(forecast)
    assert predict_with_change("price", is_future).equals(forecast) != future
    assert not predict_with_change("sales", ~is_future).equals(forecast)


def test_a_header_in_capitals_gives_the_same_forecast(shop_model, shop):
    assert shop_model.predict(shop.rename(columns=str.upper), AT).equals(shop_model.predict(shop, AT))


def test_without_an_anchor_the_activations_determine_the_concepts_only_forecast(shop_model, shop):
    fixed = {concept.name: 0.3 for concept in shop_model.concepts.concepts}
    first, second = (
        shop_model.predict(t, AT, concepts=fixed, concepts_only=True) for t in (shop, shop * 1.5)
    )
    assert first.equals(second)


def test_an_interrupted_training_resumes_with_identical_weights(train_model, tmp_path, monkeypatch):
    uninterrupted, epoch, epochs_started = train_model(PAPER), training._TrainingRun.train_epoch, []

    def interrupt_third_epoch(self, index):
        epochs_started.append(index)
        if epochs_started == [0, 1, 2]:
            raise KeyboardInterrupt
        epoch(self, index)

    monkeypatch.setattr(training._TrainingRun, "train_epoch", interrupt_third_epoch)
    with pytest.raises(KeyboardInterrupt):
        train_model(PAPER, checkpoint=tmp_path / "state")
    resumed = train_model(PAPER, checkpoint=tmp_path / "state")
    assert resumed.record["validation_mae"] == uninterrupted.record["validation_mae"]
    torch.testing.assert_close(
        resumed.network.state_dict(), uninterrupted.network.state_dict(), rtol=0, atol=0
    )
    train_model(PAPER.with_changes(alpha=1), checkpoint=tmp_path / "state")
    assert epochs_started == [0, 1, 2, 2, 0, 1, 2]


def test_each_loss_term_has_its_stated_weight(train_model, shop_windows, monkeypatch):
    model, windows = train_model(PAPER), shop_windows[0][:2]
    labels = {scope: torch.from_numpy(values) for scope, values in model.compute_labels(windows).items()}
    logits = {scope: torch.zeros_like(values) for scope, values in labels.items()}
    monkeypatch.setattr(model.network, "encode", lambda _: (logits, torch.full((2, 2, 16), 3.0)))
    monkeypatch.setattr(model.network, "decode", lambda *_: torch.tensor([[0.0] * 4 + [2.0] * 4] * 2))
    inputs, target = model.build_inputs(windows)._replace(start=torch.zeros(2, 1)), torch.zeros(2, 8)
    target[:, 0] = torch.nan
    expected = {
        "forecast": 8 / 7,
        "concepts": 3 * np.log(2),
        "boundary": 0.02,
        "variance": 0.0025,
        "residual": 0.09,
    }
    terms = training.compute_loss_terms(model, inputs, labels, target)
    assert {name: float(term) for name, term in terms.items()} == pytest.approx(expected)


def test_the_optimized_layers_equal_their_reference_forms():
    torch.manual_seed(0)
    x, layer = torch.randn(8, 64, 96, requires_grad=True), layers.Linear(96, 128)
    outputs = layer(x), functional.linear(x, layer.weight, layer.bias)
    fast, reference = ((y, *torch.autograd.grad(y.sin().sum(), (x, *layer.parameters()))) for y in outputs)
    torch.testing.assert_close(fast, reference, rtol=1e-4, atol=1e-3)
    block, x = layers.ModernTcnBlock(3, 24, PAPER), torch.randn(2, 24, 96)
    expected = functional.conv1d(x.mT, block.time.weight[:, 0], block.time.bias, padding=23, groups=96).mT
    torch.testing.assert_close(block.convolve(x), expected)
    reading, p, embeddings = ConceptReadout(5, 0, 7), torch.rand(4, 5, 1), torch.randn(5, 2, 16)
    mixed = p * embeddings[:, 0] + (1 - p) * embeddings[:, 1]
    expected = mixed.flatten(1) @ reading.weight.flatten(0, 1) + reading.bias
    torch.testing.assert_close(reading(torch.cat([p, 1 - p], -1).flatten(1), embeddings), expected)


def test_a_drifting_target_of_any_offset_and_no_dates_is_followed():
    walk = 1e7 + np.cumsum(np.random.default_rng(0).normal(0.05, 1, 500)) / 1000
    model = fit_concept_model(pd.DataFrame({"y": walk}), "y", lookback=12, horizon=5, epochs=2)
    assert model.scores["concepts"] < 1.2 * model.scores["persistence"] < model.scores["constant"]
    assert model.predict(pd.DataFrame({"y": walk})).index.tolist() == list(range(500, 505))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t, {}, "needs the covariates of the 8 steps ahead"),
        (lambda t: t, {"at": "2031-01-01"}, "not among the times"),
        (lambda t: t, {"at": "2024-01-01 05:00"}, "needs 16 rows before"),
        (lambda t: t[::2], {"at": AT}, "Resample it"),
        (lambda t: t.drop(t.index[850]), {"at": AT}, '"price" lacks 1 of its 8 values'),
        (lambda t: t.drop(columns="price"), {"at": AT}, 'Unknown column "price"'),
        (
            lambda t: t.assign(price=t["price"][t.index < AT]),
            {"at": AT},
            '"price" has no value in the horizon',
        ),
        (lambda t: t.assign(price=t["price"][t.index <= AT]), {"at": AT}, '"price" lacks 7 of its 8 values'),
        (
            lambda t: t.assign(price=t["price"][t.index >= AT]),
            {"at": AT},
            '"price" has no value in the look-back',
        ),
        (lambda t: t, {"at": AT, "concepts": {"price_hihg": 1}}, 'Did you mean "price_high"'),
        (lambda t: t, {"at": AT, "concepts": {"price_high": 2}}, "from 0 to 1, or 4 of them"),
    ],
)
def test_an_invalid_forecast_request_raises(shop_model, shop, change, options, message):
    with pytest.raises(DynaprobeError, match=message):
        shop_model.predict(change(shop), **options)


def test_the_commands_lead_from_a_table_to_an_intervention(shop, tmp_path, monkeypatch, capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(["concepts", *arguments, "--delimiter", ";"])
        captured = capsys.readouterr()
        assert exit_info.value.code == status, captured.err
        assert status or "Found 8 missing values" in captured.err
        return captured.err if status else captured.out

    monkeypatch.chdir(tmp_path)
    shop.assign(sales=shop["sales"][:-8]).to_csv("shop.csv", sep=";")
    task = ["shop.csv", "--target", "sales", "--covariate", "price", "--lookback", "16", "--horizon", "8"]
    run("propose", *task, "--output", "mine.yaml")
    assert "already exists" in run("propose", *task, "--output", "mine.yaml", status=1)
    run("propose", *task, "--output", "mine.yaml", "--replace")
    fitted = run(
        "fit", *task, "--future-known", "--concepts", "mine.yaml", "--epochs", "1", "--output", "model"
    )
    assert "concepts-only" in fitted
    assert "it loses to: " in fitted
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.yaml", "model", "shop.csv"]
    header, *rows = (
        line.split(",") for line in run("predict", "model", "shop.csv", "--set", "price_high=1").splitlines()
    )
    assert header == ["time", "forecast", "concepts_only", "with_concepts_set"]
    assert [row[0] for row in rows] == list(map(str, shop.index[-8:]))
    expected = load_concept_model("model").predict("shop.csv", concepts={"price_high": 1})
    assert [float(row[3]) for row in rows] == pytest.approx(expected.tolist())
    assert len(run("explain", "model", "shop.csv", "--top", "3").splitlines()) == 4
    assert "safetensors" in run("predict", "shop.csv", "shop.csv", status=1)
