"""Least-squares concept erasure (LEACE; Belrose et al., 2023) of a site, as an intervention."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from dynaprobe.analysis.representations.features import build_time_token_mask, flatten_heads, iterate_tokens
from dynaprobe.analysis.representations.files import read_object, write_object
from dynaprobe.analysis.representations.leace import LeaceFitter
from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import PathLike
from dynaprobe.models.model import Model

# A direction is erased if its correlation with the standardized targets exceeds this. The library's default of
# 0.01 would leave a weak linear signal, which a probe of the mean over tokens can amplify.
MIN_CORRELATION = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Eraser:
    """The intervention h → h − (h − mean) · readoutᵀ · removal on each token h of a site.

    Attributes:
        site: The site that it changes.
        targets: The names of the erased parameters or classes.
        mean: The mean token, shape (width,).
        readout: The covectors that measure the erased component, shape (rank, width).
        removal: The vectors along which that component is subtracted, shape (rank, width).
    """

    site: str
    targets: list[str]
    mean: Tensor
    readout: Tensor
    removal: Tensor

    @property
    def rank(self) -> int:
        """The dimension of the erased subspace."""
        return len(self.removal)

    @property
    def directions(self) -> xr.DataArray:
        """An orthonormal basis of the subspace in which the eraser moves activations, shape (direction, width)."""
        return xr.DataArray(torch.linalg.qr(self.removal.T).Q.T.numpy(), dims=("direction", "width"))

    def __call__(self, activation: Tensor) -> Tensor:
        """Return `activation`, (..., width) or a site's tensor, without the erased component."""
        tokens = flatten_heads(activation, len(self.mean), self)
        component = (tokens - self.mean.to(tokens)) @ self.readout.to(tokens).T
        return (tokens - component @ self.removal.to(tokens)).reshape(activation.shape)

    def save(self, path: PathLike) -> None:
        """Write the eraser to the safetensors file `path`."""
        tensors = {"mean": self.mean, "readout": self.readout, "removal": self.removal}
        write_object(path, "eraser", tensors, {"site": self.site, "targets": self.targets})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read an eraser that `save` wrote."""
        tensors, fields = read_object(path, "eraser")
        return cls(fields["site"], fields["targets"], **tensors)

    def __repr__(self) -> str:
        return f'Eraser("{self.site}", targets={self.targets}, rank={self.rank})'


@dataclass(frozen=True, eq=False, repr=False)
class EraserFit:
    """An eraser, and the (width, width) covariance of the tokens that it was fitted on."""

    eraser: Eraser
    covariance: Tensor

    def compute_removed_variance(self, eraser: Eraser) -> float:
        """Return the mean squared change that `eraser` makes to a token, as a fraction of the tokens' variance."""
        component_covariance = eraser.readout @ self.covariance @ eraser.readout.T
        squared_change = (component_covariance * (eraser.removal @ eraser.removal.T)).sum()
        return float(squared_change / self.covariance.trace())

    def draw_controls(self, count: int, seed: int) -> tuple[list[Eraser], list[Eraser]]:
        """Return `count` random erasers of the same rank, and `count` that remove the same variance.

        Their directions are uniformly random after whitening, so they are the LEACE erasers of random linear functions
        of the tokens. The second kind takes as many directions as it needs, and erases the last of them only in part.
        """
        variances, axes = torch.linalg.eigh(self.covariance)
        is_varying = variances > variances[-1] * len(variances) * torch.finfo(variances.dtype).eps
        deviations, axes = variances[is_varying].sqrt(), axes[:, is_varying]
        stream = create_random_stream(seed, "random eraser", self.eraser.site)
        required_variance = self.compute_removed_variance(self.eraser) * variances.sum()
        rank, equal_rank, equal_variance = self.eraser.rank, [], []
        for _ in range(count):
            basis = torch.linalg.qr(torch.tensor(stream.normal(size=(len(deviations),) * 2))).Q.T
            readout, removal = basis / deviations @ axes.T, basis * deviations @ axes.T
            equal_rank.append(
                replace(
                    self.eraser, targets=[], readout=readout[:rank].clone(), removal=removal[:rank].clone()
                )
            )
            # The components are uncorrelated and have variance 1, so their removed variances add up.
            removed = removal.square().sum(1)
            fractions = ((required_variance - removed.cumsum(0) + removed) / removed).clamp(0, 1).sqrt()
            is_used = fractions > 0
            scaled_removal = removal * fractions[:, None]
            equal_variance.append(
                replace(self.eraser, targets=[], readout=readout[is_used], removal=scaled_removal[is_used])
            )
        return equal_rank, equal_variance


def fit_site_erasers(
    model: Model, contexts: Array, values: Array, targets: Sequence[str], sites: Sequence[str], horizon: int
) -> dict[str, EraserFit]:
    """Fit one eraser per site in one pass over `contexts`. Memory does not depend on the number of series.

    After erasure, the mean over time tokens has zero covariance with `values` on these series.

    Args:
        model: The model.
        contexts: Shape (series, context).
        values: The targets to erase, shape (series, target).
        targets: The name of each column of `values`.
        sites: The sites to fit.
        horizon: The horizon of the forward pass.
    """
    if constant := [name for name, span in zip(targets, np.ptp(values, axis=0), strict=True) if span == 0]:
        raise DynaprobeError(
            f"The targets {constant} are constant over the {len(values)} training series, so they cannot be "
            "erased. Give targets that vary."
        )
    standardized = torch.tensor((values - values.mean(0)) / values.std(0), device=model.device)
    masks = {site: build_time_token_mask(model, site, contexts.shape[1], horizon) for site in sites}
    fitters: dict[str, LeaceFitter] = {}
    for rows, activations in iterate_tokens(model, contexts, horizon, sites):
        for site, tokens in activations.items():
            if site not in fitters:
                # The trace constraint would mix in another projection, which does not erase the target.
                fitters[site] = LeaceFitter(
                    tokens.shape[2],
                    len(targets),
                    constrain_cov_trace=False,
                    svd_tol=MIN_CORRELATION,
                    dtype=torch.float64,
                    device=model.device,
                )
            # Special tokens get the mean target, 0, so they enter the whitening but not the cross-covariance.
            fitters[site].update(tokens, standardized[rows, None] * masks[site][:, None])
    return {site: _build_fit(fitter, site, list(targets)) for site, fitter in fitters.items()}


def _build_fit(fitter: LeaceFitter, site: str, targets: list[str]) -> EraserFit:
    leace = fitter.eraser
    is_active = leace.proj_left.any(dim=0)
    readout, removal = leace.proj_right[is_active].cpu(), leace.proj_left.T[is_active].cpu()
    return EraserFit(Eraser(site, targets, fitter.mean_x.cpu(), readout, removal), fitter.sigma_xx.cpu())
