"""The interventions that `Model.intervene` accepts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.models.network import Network
from dynaprobe.models.scopes import PassScope
from dynaprobe.models.tokens import TOKEN_KINDS
from dynaprobe.models.windows import convert_to_float

if TYPE_CHECKING:
    from dynaprobe.models.model import Model

type Index = int | slice | Sequence[int] | Array
type ActivationFunction = Callable[[Tensor], Tensor | None]
type Selection = dict[str, Array]
"""The selected indices along each restricted axis, by axis name."""

# An intervention views a site's tensor as (series, variate, token, [head,] width).
AXES = {"variate": 1, "token": 2, "head": 3}


@runtime_checkable
class Intervention(Protocol):
    """Any object that names a site, and maps the site's tensor to a replacement of the same shape."""

    @property
    def site(self) -> str: ...

    def __call__(self, activation: Tensor, /) -> Tensor | None: ...


@dataclass(frozen=True, eq=False, repr=False)
class RestrictedIntervention(ABC):
    """The base class of `Add`, `Replace`, `Ablate` and `Apply`.

    Attributes:
        site: A name in `model.sites`, or a glob.
        token: An index, a slice or a list of indices among the tokens of one variate, or a kind: "context",
            "special" or "future". None selects all tokens.
        head: An index, a slice or a list of indices, for a site that has heads. None selects all heads.
        variate: Likewise for Chronos-2, among the targets, the past covariates and the known covariates.
    """

    site: str
    _: KW_ONLY
    token: Index | str | None = None
    head: Index | None = None
    variate: Index | None = None

    def __post_init__(self) -> None:
        if isinstance(self.token, str) and self.token not in TOKEN_KINDS:
            raise build_unknown_name_error("token kind", self.token, TOKEN_KINDS)

    @abstractmethod
    def compute_replacement(self, selected: Tensor, shape: torch.Size, scope: PassScope) -> Tensor:
        """Return the new value of `selected`, which is the restriction of a tensor of `shape`."""

    def may_vary_by_series(self, series_count: int) -> bool:
        """Return whether the intervention may hold a separate value for each of `series_count` series."""
        return False

    def bind(self, model: "Model", network: Network, site: str) -> "RestrictedIntervention":
        """Return the intervention on one `site` of `model`, after validating its restrictions."""
        bound = replace(self, site=site)
        if self.head is not None:
            if not network.sites[site].head_count:
                raise DynaprobeError(
                    f'{bound} selects a head, but that site has no heads. Use a site such as "<layer>.attention".'
                )
            bound._resolve_index("head", network.sites[site].head_count)
        if self.variate is not None and not network.has_variate_tokens:
            raise DynaprobeError(
                f"{bound} selects a variate, but the sites of {model.name} have no variate labels. Remove variate=."
            )
        return bound

    def apply(self, activation: Tensor, scope: PassScope) -> Tensor:
        """Return the site's (row, token, ...) tensor after the intervention."""
        grouped = activation.unflatten(0, (-1, scope.variate_count))
        selection = self.resolve_selection(grouped.shape, scope)

        def update(tensor: Tensor, axis_names: list[str]) -> Tensor:
            if not axis_names:
                return self.compute_replacement(tensor, grouped.shape, scope)
            axis, indices = AXES[axis_names[0]], torch.tensor(selection[axis_names[0]], device=tensor.device)
            return tensor.index_copy(
                axis, indices, update(tensor.index_select(axis, indices), axis_names[1:])
            )

        return update(grouped, list(selection)).flatten(0, 1)

    def resolve_selection(self, shape: Sequence[int], scope: PassScope) -> Selection:
        """Return the selected indices of a tensor of `shape`, (series, variate, token, ...)."""
        selection = {}
        for name, axis in AXES.items():
            if name == "token" and isinstance(self.token, str):
                kinds = scope.label_tokens(self.site, shape[axis])["token_kind"][: shape[axis]]
                selection[name] = self.select_tokens(kinds)
            elif getattr(self, name) is not None:
                selection[name] = self._resolve_index(name, shape[axis])
        return selection

    def select_tokens(self, kinds: Array) -> Array:
        """Return the indices of the selected tokens, given the kind of each token."""
        if not isinstance(self.token, str):
            return np.arange(len(kinds)) if self.token is None else self._resolve_index("token", len(kinds))
        if self.token not in kinds:
            raise DynaprobeError(
                f"{self} selects no token, because that site has only {' and '.join(np.unique(kinds))} tokens. "
                "Select another kind, or an index such as token=-1."
            )
        return np.flatnonzero(kinds == self.token)

    def _resolve_index(self, name: str, size: int) -> Array:
        index = getattr(self, name)
        try:
            indices = np.atleast_1d(np.arange(size)[index if isinstance(index, slice) else np.asarray(index)])
        except (IndexError, TypeError):
            indices = np.arange(0)
        if indices.ndim != 1 or not 0 < len(indices) == len(set(indices)):
            raise DynaprobeError(
                f"{self} must select one or more distinct {name}s by index, and there are {size}. "
                f"Use integers from 0 to {size - 1}, or negative ones that count from the end."
            )
        return indices

    def __repr__(self) -> str:
        restrictions = [
            f", {name}={getattr(self, name)!r}" for name in AXES if getattr(self, name) is not None
        ]
        return f'{type(self).__name__}("{self.site}"{"".join(restrictions)})'


@dataclass(frozen=True, eq=False, repr=False)
class Apply(RestrictedIntervention):
    """Apply `function` to the selected tokens and heads.

    `function` receives a float32 tensor with the site's axes, and returns one of the same shape. It may instead
    modify its argument and return None. It must treat each row independently, because calls run in batches.
    """

    function: ActivationFunction

    def compute_replacement(self, selected: Tensor, shape: torch.Size, scope: PassScope) -> Tensor:
        argument = selected.flatten(0, 1).clone()
        result = self.function(argument)
        result = argument if result is None else result
        if not isinstance(result, Tensor) or result.shape != argument.shape:
            received = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
            raise DynaprobeError(
                f"The function of {self} must return a torch.Tensor of shape {tuple(argument.shape)}, like its "
                f"argument; got {received}."
            )
        return result.to(selected).reshape(selected.shape)


@dataclass(frozen=True, eq=False, repr=False)
class ValueIntervention(RestrictedIntervention):
    """An intervention with a `value`, which is broadcast to the selected tokens and heads."""

    value: ArrayLike

    def __post_init__(self) -> None:
        super().__post_init__()
        if not np.isfinite(self.values).all():
            raise DynaprobeError(f"The value of {self} must be finite, but it has NaN or infinite entries.")

    @cached_property
    def values(self) -> Array:
        return convert_to_float(self.value, f"The value of {self}", np.float32)

    def may_vary_by_series(self, series_count: int) -> bool:
        return (
            "series" in self._dims
            if self._dims
            else self.values.ndim > 1 and len(self.values) == series_count
        )

    def broadcast_value(self, selected: Tensor, shape: torch.Size, scope: PassScope) -> Tensor:
        """Return the part of `value` that applies to `selected`, in a shape that broadcasts to it."""
        dimensions = scope.network.sites[self.site].dimensions
        values = self._align_axes(dimensions, shape, scope)[:, None]
        if values.shape[2] == shape[1] * shape[2]:
            values = values.reshape(len(values), *shape[1:3], *values.shape[3:])
        if len(values) not in (1, scope.series_count):
            raise self._build_shape_error(dimensions, selected, scope)
        if len(values) > 1:
            values = values[scope.series_indices]
        for name, indices in self.resolve_selection(shape, scope).items():
            if values.shape[AXES[name]] == shape[AXES[name]]:
                values = values.take(indices, AXES[name])
        if any(
            size not in (1, expected) for size, expected in zip(values.shape, selected.shape, strict=True)
        ):
            raise self._build_shape_error(dimensions, selected, scope)
        return torch.tensor(np.ascontiguousarray(values), device=selected.device)

    @property
    def _dims(self) -> tuple[str, ...]:
        """The names of the axes of a `DataArray`."""
        return getattr(self.value, "dims", ())

    def _align_axes(self, dimensions: tuple[str, ...], shape: torch.Size, scope: PassScope) -> Array:
        """Return `values` with one axis for each of `dimensions`, in that order."""
        values, names = self.values, self._dims or self._infer_axis_names(dimensions, shape, scope)
        if len(names) != values.ndim or not set(names) <= set(dimensions):
            raise DynaprobeError(
                f"The value of {self} has {f'the axes {self._dims}' if self._dims else f'shape {values.shape}'}, "
                f"but the site has the axes {dimensions}. Pass a value with those axes, or with some of them."
            )
        missing_names = [name for name in dimensions if name not in names]
        expanded = values.reshape(values.shape + (1,) * len(missing_names))
        return expanded.transpose([[*names, *missing_names].index(name) for name in dimensions])

    def _infer_axis_names(
        self, dimensions: tuple[str, ...], shape: torch.Size, scope: PassScope
    ) -> tuple[str, ...]:
        """Align the axes from the right, as numpy does. An integer index removes its axis."""
        values = self.values
        if values.ndim >= len(dimensions):
            return dimensions
        names = [name for name in dimensions if not isinstance(getattr(self, name, None), int | np.integer)]
        names = names[max(len(names) - values.ndim, 0) :]
        if values.ndim > 1 and names[0] == "token" and len(values) == scope.series_count > 1:
            selected_tokens = self.resolve_selection(shape, scope).get("token", ())
            if len(values) in (shape[2], shape[1] * shape[2], len(selected_tokens)):
                raise DynaprobeError(
                    f"The first axis of the value of {self} could index the {len(values)} series or as many "
                    "tokens. Pass value[:, None] for one row per series, or value[None] for one per token."
                )
            names[0] = "series"
        return tuple(names)

    def _build_shape_error(
        self, dimensions: tuple[str, ...], selected: Tensor, scope: PassScope
    ) -> DynaprobeError:
        return DynaprobeError(
            f"The value of {self} has shape {self.values.shape}, which does not broadcast to the selected "
            f"{dimensions} = {(scope.series_count, *selected.shape[2:])}. A value with a series axis needs a call "
            "on the same number of series."
        )


class Add(ValueIntervention):
    """Add `value` to a site.

    `value` is a scalar, an array, a tensor or a `DataArray`. A `DataArray` is broadcast by the names of its axes,
    and anything else from the right, as in numpy. Shape (series, width) gives each series its own vector.
    `token`, `head` and `variate` restrict the intervention.
    """

    def compute_replacement(self, selected: Tensor, shape: torch.Size, scope: PassScope) -> Tensor:
        return selected + self.broadcast_value(selected, shape, scope)


class Replace(ValueIntervention):
    """Replace a site by `value`, which is broadcast as in `Add`.

    If `value` covers all tokens or heads, as an array of `run_with_cache` does, the restrictions select from it too.
    """

    def compute_replacement(self, selected: Tensor, shape: torch.Size, scope: PassScope) -> Tensor:
        # `where` keeps the result in the autograd graph, so that earlier sites get a gradient of 0.
        is_replaced = selected.new_ones((), dtype=torch.bool)
        return torch.where(is_replaced, self.broadcast_value(selected, shape, scope), selected)


@dataclass(frozen=True, eq=False, repr=False)
class Ablate(RestrictedIntervention):
    """Replace a site by zero, or by its mean. `token`, `head` and `variate` restrict the intervention.

    Attributes:
        mean_of: Reference series, shape (series, context). The mean is over them and over the selected tokens.
        horizon: The horizon of the pass over `mean_of`.
    """

    _: KW_ONLY
    mean_of: ArrayLike | None = None
    horizon: int = 64

    def bind(self, model: "Model", network: Network, site: str) -> RestrictedIntervention:
        bound = super().bind(model, network, site)
        if self.mean_of is None:
            return bound
        horizon = min(self.horizon, model.limits.max_horizon) or self.horizon
        reference = model.validate_context(self.mean_of, horizon)
        tokens = bound.select_tokens(
            model.describe_tokens(site, reference.shape[1], horizon)["token_kind"].values
        )
        total = sum(
            batch.activations[site][:, tokens.tolist()].double().sum((0, 1), keepdim=True).cpu().numpy()
            for batch in model.iterate_activations(reference, horizon, site)
        )
        mean = total / (len(reference) * len(tokens))
        return Replace(site, mean, token=self.token, head=self.head, variate=self.variate)

    def compute_replacement(self, selected: Tensor, shape: torch.Size, scope: PassScope) -> Tensor:
        return selected * 0


type InterventionArgument = (
    RestrictedIntervention | Intervention | Mapping[str, ActivationFunction] | Sequence[InterventionArgument]
)


def bind_interventions(
    model: "Model", network: Network, arguments: Iterable[InterventionArgument]
) -> Iterator[RestrictedIntervention]:
    """Yield one intervention for each of `arguments` and each site of `model` that it matches."""
    for argument in arguments:
        if isinstance(argument, RestrictedIntervention):
            yield from (argument.bind(model, network, site) for site in model.resolve_sites(argument.site))
        elif isinstance(argument, Intervention):
            yield from bind_interventions(model, network, [Apply(argument.site, argument)])
        elif isinstance(argument, Mapping) and all(map(callable, argument.values())):
            yield from bind_interventions(model, network, [Apply(*item) for item in argument.items()])
        elif isinstance(argument, list | tuple):
            yield from bind_interventions(model, network, argument)
        else:
            raise DynaprobeError(
                "intervene takes Add, Replace, Ablate, Apply, a callable with an attribute `site`, or a mapping "
                f'from sites to functions such as {{"{model.layers[0]}": function}}; got {type(argument).__name__}.'
            )
