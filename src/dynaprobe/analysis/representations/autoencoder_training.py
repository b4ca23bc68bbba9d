"""Trains a top-k autoencoder on a stream of tokens."""

from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from dynaprobe.analysis.representations.autoencoder import SparseAutoencoder
from dynaprobe.analysis.representations.token_stream import TokenBuffer, TokenMoments, TokenSource
from dynaprobe.core.arrays import create_random_stream
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.progress import track_progress
from dynaprobe.models.precision import enforce_float32

# Adam moves each coordinate by about the learning rate, so these are divided by √width to give the step of a vector.
DECODER_STEP_LENGTH, ENCODER_STEP_LENGTH, BIAS_STEP_LENGTH = 0.15, 0.045, 0.17
# Each encoder row follows this fraction of its decoder row's rotation, in addition to its own gradient.
ENCODER_COUPLING = 0.7
ADAM_BETAS = (0.7, 0.95)
# The learning rate falls linearly to 0 over this fraction of the steps.
DECAY_FRACTION = 0.6
# The encoder reads each token times (covariance + damping)^-power. A power of 0.5 would whiten it completely.
WHITENING_POWER, WHITENING_DAMPING = 0.375, 0.1
# This noise separates features that start at equal tokens.
INITIAL_NOISE = 0.1
# A feature is reinitialized if it is inactive while the average feature is active this many times.
RESAMPLING_ACTIVATION_COUNT = 80


def train_autoencoder(
    source: TokenSource, site: str, *, feature_count: int | None, k: int, step_count: int, seed: int
) -> tuple[SparseAutoencoder, TokenMoments]:
    """Minimize the squared reconstruction error with Adam, and return the autoencoder with the tokens' moments.

    Args:
        source: The training tokens.
        site: The name of their site.
        feature_count: The size of the dictionary. None means 4 times the width.
        k: The maximum number of active features per token.
        step_count: The number of optimizer steps.
        seed: The seed of the initial weights and of the order of the tokens.
    """
    buffer = TokenBuffer(source)
    moments = TokenMoments.from_batches(buffer.iterate_buffers())
    width = len(moments.mean)
    feature_count = feature_count or 4 * width
    if k > min(feature_count, width):
        raise DynaprobeError(
            f'k={k} exceeds feature_count={feature_count} or the width {width} of "{site}". Lower k.'
        )
    # Training uses centered tokens of mean squared norm 1, so that one learning rate suits every site.
    center, scale = moments.mean.float(), float(moments.covariance.trace().sqrt())
    if not scale > 0:
        raise DynaprobeError(f'The site "{site}" is constant over these series. Choose another site.')
    generator = torch.Generator().manual_seed(
        int(create_random_stream(seed, "autoencoder").integers(1 << 62))
    )
    batches = ((batch - center) / scale for batch in buffer.iterate_batches(generator))
    with enforce_float32(center.device):
        samples = next(batches)
        while len(samples) < feature_count:
            samples = torch.cat([samples, next(batches)])
        noise = functional.normalize(torch.randn(feature_count, width, generator=generator)).to(samples)
        directions = functional.normalize(
            functional.normalize(samples[:feature_count]) + INITIAL_NOISE * noise
        )
        trainer = _Trainer(k, directions, _compute_whitening(moments.covariance / scale**2))
        trainer.rescale_encoder(next(batches))
        resampling_interval = -(-RESAMPLING_ACTIVATION_COUNT * feature_count // (k * len(next(batches))))
        steps = track_progress(range(1, step_count + 1), "autoencoder")
        for step, batch in zip(steps, islice(batches, step_count), strict=True):
            rate_factor = min(1, (step_count + 1 - step) / (DECAY_FRACTION * step_count))
            errors = trainer.apply_step(batch, rate_factor / width**0.5)
            if step % resampling_interval == 0 and rate_factor > 0.3:
                trainer.resample_dead_features(-errors)
        encoder = trainer.encoder @ trainer.whitening
        bias = trainer.encoder_bias + encoder @ trainer.offset
    tensors = center + scale * trainer.offset, encoder, scale * bias, trainer.decoder
    offset, encoder, bias, decoder = (tensor.detach().cpu() for tensor in tensors)
    return SparseAutoencoder(site, k, offset, encoder, bias, decoder), moments


def _compute_whitening(covariance: Tensor) -> Tensor:
    """Return the symmetric matrix that partly whitens tokens of total variance 1, and keeps that variance."""
    variances, axes = torch.linalg.eigh(covariance)
    gains = (variances + WHITENING_DAMPING / len(variances)) ** -WHITENING_POWER
    gains /= (gains.square() * variances).sum().sqrt()
    return (axes * gains @ axes.T).float()


class _Trainer:
    """The parameters and the optimizer. The encoder reads whitened tokens, so that fewer features die."""

    def __init__(self, k: int, directions: Tensor, whitening: Tensor) -> None:
        feature_count, width = directions.shape
        self.k, self.whitening = k, whitening
        self.decoder, self.offset = directions, directions.new_zeros(width)
        self.encoder = functional.normalize(directions @ whitening)
        self.encoder_bias = directions.new_zeros(feature_count)
        groups = [
            {"params": [self.decoder, self.offset], "step_length": DECODER_STEP_LENGTH},
            {"params": [self.encoder], "step_length": ENCODER_STEP_LENGTH},
            {"params": [self.encoder_bias], "step_length": BIAS_STEP_LENGTH},
        ]
        self.optimizer = torch.optim.Adam(groups, betas=ADAM_BETAS, fused=True)
        self.was_active = directions.new_zeros(feature_count, dtype=torch.bool)

    def encode_tokens(self, whitened: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values and the indices of each token's active features, both of shape (token, k)."""
        top = functional.linear(whitened, self.encoder, self.encoder_bias).topk(self.k, sorted=False)
        return top.values.relu(), top.indices

    def decode_features(self, values: Tensor, indices: Tensor) -> Tensor:
        return functional.embedding_bag(indices, self.decoder, per_sample_weights=values, mode="sum")

    def rescale_encoder(self, tokens: Tensor) -> None:
        """Fit the encoder's scale by least squares, because correlated features would overshoot `tokens`."""
        decoded = self.decode_features(*self.encode_tokens(tokens @ self.whitening))
        self.encoder *= ((decoded * tokens).sum() / decoded.square().sum()).nan_to_num(1)

    def compute_gradients(self, tokens: Tensor) -> Tensor:
        """Store the gradients of half the squared error on `tokens`, and return the errors, (token, width).

        Autograd would multiply dense (token, feature) matrices. These sums read only the active entries.
        """
        whitened = tokens @ self.whitening
        values, indices = self.encode_tokens(whitened)
        errors = self.decode_features(values, indices) + self.offset - tokens
        value_gradients = (errors[:, None] @ functional.embedding(indices, self.decoder).mT)[:, 0] * (
            values > 0
        )
        features, order = indices.flatten().sort(stable=True)
        rows, starts = (
            order // self.k,
            torch.searchsorted(features, torch.arange(len(self.decoder), device=features.device)),
        )

        def sum_by_feature(vectors: Tensor, weights: Tensor) -> Tensor:
            sorted_weights = weights.flatten()[order]
            return functional.embedding_bag(
                rows, vectors, starts, per_sample_weights=sorted_weights, mode="sum"
            )

        self.decoder.grad, self.offset.grad = sum_by_feature(errors, values), errors.sum(0)
        self.encoder.grad = sum_by_feature(whitened, value_gradients)
        self.encoder_bias.grad = sum_by_feature(tokens.new_ones(len(tokens), 1), value_gradients)[:, 0]
        self.was_active |= self.encoder_bias.grad != 0
        return errors

    def apply_step(self, tokens: Tensor, rate_factor: float) -> Tensor:
        """Update the parameters on `tokens`, (token, width), and return their reconstruction errors."""
        errors, decoder = self.compute_gradients(tokens), self.decoder
        assert decoder.grad is not None
        decoder.grad.addcmul_(torch.linalg.vecdot(decoder.grad, decoder)[:, None], decoder, value=-1)
        for group in self.optimizer.param_groups:
            group["lr"] = rate_factor * group["step_length"]
        coupling = ENCODER_COUPLING * self.encoder.norm(dim=1, keepdim=True)
        self.encoder.addcmul_(coupling, decoder, value=-1)
        self.optimizer.step()
        decoder /= decoder.norm(dim=1, keepdim=True)
        self.encoder.addcmul_(coupling, decoder)
        return errors

    def resample_dead_features(self, residuals: Tensor) -> None:
        """Point the features that were inactive since the last call along the largest of `residuals`."""
        norms = residuals.norm(dim=1)
        dead = (~self.was_active).nonzero()[: int(norms.count_nonzero()), 0]
        directions = functional.normalize(residuals[norms.topk(len(dead)).indices])
        encoder_norm = self.encoder.norm(dim=1).mean()
        self.decoder[dead] = directions
        self.encoder[dead] = encoder_norm * functional.normalize(directions @ self.whitening)
        self.encoder_bias[dead] = 0
        self.was_active[:] = False
