import numpy as np
import pytest
import torch
import xarray as xr
from sklearn.decomposition import PCA

import dynaprobe
from dynaprobe.analysis.representations import autoencoder_training, token_stream


def test_training_recovers_a_known_dictionary_from_a_stream(monkeypatch):
    rng = np.random.default_rng(0)
    dictionary = rng.normal(size=(48, 32))
    dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)
    codes = rng.uniform(0.5, 1.5, (9000, 48)) * (rng.random((9000, 48)).argsort(1) < 3)
    train, test = torch.tensor(100 * codes @ dictionary + 40, dtype=torch.float32).split(8000)
    monkeypatch.setattr(token_stream, "MAX_BUFFER_VALUES", 2000 * 32)
    buffers = token_stream.TokenBuffer(lambda: train.split(500)).iterate_buffers()
    assert list(map(len, buffers)) == [2000] * 4
    autoencoder, _ = autoencoder_training.train_autoencoder(
        lambda: train.split(500), "site", feature_count=96, k=3, step_count=500, seed=0
    )
    cosines = (dictionary @ autoencoder.directions.values.T).max(1)
    assert cosines.min() > 0.95
    assert 1 - (autoencoder(test) - test).square().mean() / test.var(0).mean() > 0.9


def test_few_features_die_on_tokens_with_a_few_dominant_directions():
    tokens = torch.randn(6000, 32, generator=torch.Generator().manual_seed(0)) / torch.arange(1, 33) ** 1.5
    autoencoder, _ = autoencoder_training.train_autoencoder(
        lambda: [tokens[:4000]], "site", feature_count=128, k=4, step_count=150, seed=0
    )
    assert autoencoder.encode(tokens[4000:]).any(0).float().mean() > 0.7


def test_sparse_gradients_equal_those_of_autograd():
    generator = torch.Generator().manual_seed(0)
    tokens, directions, whitening = (torch.randn(size, 6, generator=generator) for size in (9, 20, 6))
    trainer = autoencoder_training._Trainer(3, directions, whitening)
    trainer.encoder_bias -= 2
    with torch.no_grad():
        trainer.compute_gradients(tokens)
    actual = trainer.encoder, trainer.encoder_bias, trainer.decoder, trainer.offset
    encoder, bias, decoder, offset = expected = [tensor.clone().requires_grad_() for tensor in actual]
    values = (tokens @ whitening @ encoder.T + bias).relu()
    codes = values * (values >= values.topk(3).values[:, -1:])
    ((codes @ decoder + offset - tokens).square().sum() / 2).backward()
    torch.testing.assert_close(
        *([tensor.grad for tensor in group] for group in (actual, expected)), atol=1e-3, rtol=1e-4
    )


def test_scores_and_interventions_equal_direct_computations(linear_model, noise, mean_patch, tmp_path):
    trained = dynaprobe.train_sae(linear_model, noise, mean_patch[:, 7], site="first", k=2, step_count=30)
    trained.save(tmp_path / "autoencoder.safetensors")
    autoencoder = dynaprobe.SparseAutoencoder.load(tmp_path / "autoencoder.safetensors")
    scores, x = autoencoder.scores, noise[320:]
    xr.testing.assert_identical(scores, trained.scores)

    tokens, pca = x.reshape(-1, 4, 8), PCA(2).fit(noise[:320].reshape(-1, 8))
    codes = autoencoder.encode(xr.DataArray(tokens)).numpy()
    reconstructions = {
        "autoencoder": codes @ autoencoder.directions.values + autoencoder.mean.numpy(),
        "pca": pca.inverse_transform(pca.transform(x.reshape(-1, 8))).reshape(tokens.shape),
    }
    for method, reconstruction in reconstructions.items():
        error, actual = reconstruction - tokens, scores.sel(reconstruction=method)
        assert actual["explained_variance"].item() == pytest.approx(
            1 - (error**2).sum() / ((tokens - pca.mean_) ** 2).sum()
        )
        assert actual["forecast_error"].item() == pytest.approx(
            np.sqrt(np.mean((error.mean(1).T / x.std(1)) ** 2)), rel=1e-4
        )
    feature = scores["example"].values[0]
    assert scores["dead_fraction"] == np.mean(~codes.any(axis=(0, 1)))
    np.testing.assert_array_equal(
        scores["top_window"][feature], 320 + np.argsort(-codes[..., feature].max(1))[:5]
    )
    np.testing.assert_array_equal(scores["example_context"][0], noise[scores["top_window"][feature]])
    expected_r = np.corrcoef(codes[..., feature].mean(1), mean_patch[320:, 7])[0, 1]
    assert scores["correlation"][feature].item() == pytest.approx(expected_r, abs=1e-5)

    contribution = np.outer(codes[..., feature].mean(1), autoencoder.directions[feature])
    for intervention, multiple in (
        (autoencoder.ablate_feature(feature), -1),
        (autoencoder.scale_feature(feature, 3), 2),
    ):
        with linear_model.intervene(intervention):
            np.testing.assert_allclose(
                linear_model.forecast(x, 8), tokens.mean(1) + multiple * contribution, atol=1e-5
            )
    with pytest.raises(dynaprobe.DynaprobeError, match="from 0 to 31"):
        autoencoder.ablate_feature(32)


def test_training_needs_no_parameters_and_validates_k(linear_model, noise):
    autoencoder = dynaprobe.train_sae(linear_model, noise, site="second", k=8, step_count=1)
    assert autoencoder.scores["explained_variance"].sel(reconstruction="pca") == pytest.approx(1)
    assert "correlation" not in autoencoder.scores
    with pytest.raises(dynaprobe.DynaprobeError, match="k=16 exceeds"):
        dynaprobe.train_sae(linear_model, noise, site="second")
