"""Binds the active interventions to one batch of series."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Self

from dynaprobe.core.arrays import Array
from dynaprobe.models.network import Network
from dynaprobe.models.sites import Transform, Transforms, chain_transforms
from dynaprobe.models.tokens import label_tokens

if TYPE_CHECKING:
    from dynaprobe.models.interventions import RestrictedIntervention


@dataclass(frozen=True)
class PassScope:
    """The interventions of one pass, and what they need to select its series and tokens.

    Attributes:
        network: The network that runs.
        interventions: In order of application. Each names one site.
        context_length: The number of steps in each context.
        horizon: The number of steps to forecast.
        series_indices: The index of each series of the batch among the caller's series.
        series_count: The number of the caller's series.
        variate_count: The number of consecutive rows that belong to one series.
        final_transforms: Applied after the interventions.
    """

    network: Network
    interventions: tuple["RestrictedIntervention", ...]
    context_length: int
    horizon: int
    series_indices: Array
    series_count: int
    variate_count: int = 1
    final_transforms: Transforms = field(default_factory=dict)

    @property
    def has_transforms(self) -> bool:
        """Whether the pass runs any code besides the network's own."""
        return bool(self.interventions or self.final_transforms)

    def select_rows(self, rows: slice) -> Self:
        """Return the scope of the batch's series `rows`."""
        return replace(self, series_indices=self.series_indices[rows])

    def label_tokens(self, site: str, token_count: int) -> dict[str, Array]:
        """Return the labels of a site's tokens in all variates, given the `token_count` of one variate."""
        layer = self.network.sites[site].layer
        return label_tokens(
            self.network, layer, token_count, self.context_length, self.horizon, self.variate_count
        )

    def build_transforms(self) -> dict[str, Transform]:
        """Return one transform for each site that has an intervention or a final transform."""
        transforms: dict[str, Transform] = {}
        for intervention in self.interventions:
            transform = partial(intervention.apply, scope=self)
            transforms = chain_transforms(transforms, {intervention.site: transform})
        return chain_transforms(transforms, self.final_transforms)
