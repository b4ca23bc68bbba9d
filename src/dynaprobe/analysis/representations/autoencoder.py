"""A top-k sparse autoencoder of one site (Gao et al., 2024), and interventions on its features."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Self

import numpy as np
import torch
import xarray as xr
from torch import Tensor
from torch.nn import functional

from dynaprobe.analysis.representations.features import flatten_heads
from dynaprobe.analysis.representations.files import read_object, write_object
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import PathLike
from dynaprobe.models.interventions import Apply

TENSOR_NAMES = ("mean", "encoder", "encoder_bias", "decoder")


@dataclass(frozen=True, eq=False, repr=False)
class SparseAutoencoder:
    """Writes each token of a site as `mean` plus a nonnegative combination of at most `k` rows of `decoder`.

    As an intervention, it replaces each token by this reconstruction.

    Attributes:
        site: The site that it was trained on.
        k: The maximum number of active features per token.
        mean: The offset, shape (width,).
        encoder: Shape (feature, width).
        encoder_bias: Shape (feature,).
        decoder: Unit vectors, shape (feature, width).
        scores: The results on held-out series.
    """

    site: str
    k: int
    mean: Tensor
    encoder: Tensor
    encoder_bias: Tensor
    decoder: Tensor
    scores: xr.Dataset = field(default_factory=xr.Dataset)

    @property
    def feature_count(self) -> int:
        return len(self.decoder)

    @property
    def directions(self) -> xr.DataArray:
        """The unit vector of each feature, shape (feature, width)."""
        return xr.DataArray(self.decoder.detach().cpu().numpy(), dims=("feature", "width"))

    def encode_sparse(self, activation: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values and the indices of each token's `k` largest features, both of shape (..., k)."""
        tokens = flatten_heads(activation, len(self.mean), self)
        centered = tokens - self.mean.to(tokens)
        top = functional.linear(centered, self.encoder.to(tokens), self.encoder_bias.to(tokens)).topk(
            self.k, sorted=False
        )
        return top.values.relu(), top.indices

    def encode(self, activation: Tensor | xr.DataArray) -> Tensor:
        """Return all feature values of `activation`, (..., width) or a site's array, shape (..., feature)."""
        tensor = (
            activation if isinstance(activation, Tensor) else torch.tensor(np.asarray(activation)).float()
        )
        values, indices = self.encode_sparse(tensor)
        return values.new_zeros(*values.shape[:-1], self.feature_count).scatter(-1, indices, values)

    def __call__(self, activation: Tensor) -> Tensor:
        """Return the reconstruction of `activation`, in the same shape."""
        values, indices = self.encode_sparse(activation)
        # Jacobians batch the backward pass, which `embedding_bag` does not support.
        decoded = torch.einsum("...k,...kw->...w", values, self.decoder.to(values)[indices])
        return (decoded + self.mean.to(values)).reshape(activation.shape)

    def scale_feature(self, feature: int | Sequence[int], factor: float) -> Apply:
        """Return the intervention that multiplies the value of one or more features by `factor`.

        It keeps the reconstruction error, so a factor of 1 changes nothing.
        """
        indices = np.unique(feature)
        if indices.dtype.kind not in "iu" or not ((indices >= 0) & (indices < self.feature_count)).all():
            raise DynaprobeError(
                f"feature must be one or more integers from 0 to {self.feature_count - 1}; got {feature!r}."
            )
        if not isinstance(factor, Real) or not np.isfinite(factor):
            raise DynaprobeError(f"factor must be a finite number; got {factor!r}.")
        selected = indices.tolist()

        def scale_activation(activation: Tensor) -> Tensor:
            contribution = self.encode(activation)[..., selected] @ self.decoder[selected].to(activation)
            return activation + (factor - 1) * contribution.reshape(activation.shape)

        return Apply(self.site, scale_activation)

    def ablate_feature(self, feature: int | Sequence[int]) -> Apply:
        """Return the intervention that sets one or more features to 0, and keeps the reconstruction error."""
        return self.scale_feature(feature, 0)

    def save(self, path: PathLike) -> None:
        """Write the autoencoder and its scores to the safetensors file `path`."""
        fields = {"site": self.site, "k": self.k, "scores": self.scores.to_dict()}
        write_object(path, "autoencoder", {name: getattr(self, name) for name in TENSOR_NAMES}, fields)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read an autoencoder that `save` wrote."""
        tensors, fields = read_object(path, "autoencoder")
        scores = xr.Dataset.from_dict(fields["scores"])
        return cls(fields["site"], fields["k"], **tensors, scores=scores)

    def __repr__(self) -> str:
        return f'SparseAutoencoder("{self.site}", feature_count={self.feature_count}, k={self.k})'
