"""Sites: the tensors of a forward pass that can be read and replaced, and the hooks that reach them upstream."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error

INPUT_EMBEDDING = "input_embedding"

Transform = Callable[[Tensor], Tensor]
"""Maps a site's tensor to its replacement, of the same shape. It must not modify its argument."""
Transforms = Mapping[str, Transform]
"""Transforms by site name."""


@dataclass(frozen=True)
class Layout:
    """How an upstream tensor is viewed as (row, token, width). A row is one variate of one series.

    Attributes:
        swapped_axes: These two axes are transposed first.
        row_axis_count: How many leading axes then index the rows.
        merged_token_count: How many consecutive upstream tokens are concatenated into one token.
    """

    swapped_axes: tuple[int, int] = (0, 0)
    row_axis_count: int = 1
    merged_token_count: int = 1

    def apply(self, transform: Transform, tensor: Tensor, head_count: int = 0) -> Tensor:
        """Return the transformed `tensor` in its upstream shape. `head_count` splits the width into heads."""
        swapped = tensor.transpose(*self.swapped_axes)
        width = swapped.shape[-1] * self.merged_token_count
        feature_shape = (head_count, width // head_count) if head_count else (width,)
        activation = swapped.reshape(prod(swapped.shape[: self.row_axis_count]), -1, *feature_shape)
        return transform(activation).reshape(swapped.shape).transpose(*self.swapped_axes)


@dataclass(frozen=True)
class Site(ABC):
    """A tensor at a boundary of `module`, or inside it. `layer` names the block that has the same tokens."""

    module: nn.Module
    head_count: int = 0
    layout: Layout = Layout()
    layer: str = ""

    @property
    def dimensions(self) -> tuple[str, ...]:
        """The names of the axes of the site's tensor."""
        return ("series", "token", "head", "width") if self.head_count else ("series", "token", "width")

    @abstractmethod
    def attach(self, transform: Transform) -> AbstractContextManager[object]:
        """Return a context in which each call of `module` applies `transform` to the site."""


class OutputSite(Site):
    """The output of a module, or the first item of that output."""

    def attach(self, transform: Transform) -> AbstractContextManager[object]:
        def replace_output(_module: nn.Module, _inputs: object, output: Any) -> Any:
            if isinstance(output, Tensor):
                return self.layout.apply(transform, output)
            if isinstance(output, dict):
                key = next(iter(output))
                output[key] = self.layout.apply(transform, output[key])
                return output
            # A named tuple is constructed with `_make`.
            items = [self.layout.apply(transform, output[0]), *output[1:]]
            return getattr(output, "_make", type(output))(items)

        return self.module.register_forward_hook(replace_output)


class InputSite(Site):
    """The first argument of a module. For an attention's output projection, that is the output of each head."""

    def attach(self, transform: Transform) -> AbstractContextManager[object]:
        def replace_input(_module: nn.Module, inputs: Any, keywords: dict[str, Any]) -> tuple[Any, Any]:
            if inputs:
                return (self.layout.apply(transform, inputs[0], self.head_count), *inputs[1:]), keywords
            key = next(iter(keywords))
            return inputs, keywords | {key: self.layout.apply(transform, keywords[key], self.head_count)}

        return self.module.register_forward_pre_hook(replace_input, with_kwargs=True)


class PatternMode(TorchFunctionMode):
    """Applies `transform` to the (..., query, key) weights of each softmax and each fused attention."""

    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self.transform = transform

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.scaled_dot_product_attention:
            return self._attend(*args, **(kwargs or {}))
        result = func(*args, **(kwargs or {}))
        return self.transform(result) if func is nn.functional.softmax else result

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, *options: Any, **keywords: Any) -> Tensor:
        # The fused kernel does not return its weights, but with identity values they are its output.
        identity = torch.eye(key.shape[-2], dtype=value.dtype, device=value.device)
        weights = nn.functional.scaled_dot_product_attention(
            query, key, identity.expand(*value.shape[:-1], -1), *options, **keywords
        )
        return self.transform(weights) @ value


class PatternSite(Site):
    """The weights of an attention module, after the softmax."""

    @property
    def dimensions(self) -> tuple[str, ...]:
        return "series", "token", "head", "key"

    @contextmanager
    def attach(self, transform: Transform) -> Iterator[None]:
        with ExitStack() as active_mode:

            def enter_mode(*_arguments: object) -> None:
                active_mode.enter_context(PatternMode(partial(self.transform_weights, transform)))

            with (
                self.module.register_forward_pre_hook(enter_mode),
                # Prepending leaves the modes of nested attachments in reverse order.
                self.module.register_forward_hook(
                    lambda *_arguments: active_mode.close(), prepend=True, always_call=True
                ),
            ):
                yield

    def transform_weights(self, transform: Transform, weights: Tensor) -> Tensor:
        """Return the transformed weights, given upstream's (row, ..., query, key)."""
        return transform(weights.flatten(1, -3).transpose(1, 2)).transpose(1, 2).reshape(weights.shape)


@dataclass(frozen=True)
class WrappedSite(Site):
    """The site `inner`, with a subclass's `attach` around it."""

    inner: Site = field(kw_only=True)

    @property
    def dimensions(self) -> tuple[str, ...]:
        return self.inner.dimensions


def build_attention_sites(
    attention: nn.Module, projection: nn.Module, head_count: int, name: str = "attention"
) -> dict[str, Site]:
    """Return the sites of the heads' outputs and of their pattern. `projection` is the output projection."""
    return {name: InputSite(projection, head_count), f"{name}_pattern": PatternSite(attention, head_count)}


def match_sites(patterns: str | Sequence[str], names: Sequence[str], model_name: str) -> list[str]:
    """Return the `names` that match each glob in `patterns`, in that order and without duplicates."""
    patterns = (
        list(patterns) if isinstance(patterns, Sequence) and not isinstance(patterns, str) else [patterns]
    )
    matches: list[str] = []
    for pattern in patterns or ["(none)"]:
        pattern_matches = [name for name in names if name == pattern or fnmatchcase(name, str(pattern))]
        if not pattern_matches:
            raise build_unknown_name_error(f"site of {model_name}", pattern, names)
        matches += pattern_matches
    return list(dict.fromkeys(matches))


def chain_transforms(first: Transforms, second: Transforms) -> dict[str, Transform]:
    """Return the transforms of both mappings. Where both have a site, `first` applies before `second`."""

    def apply_both(name: str, activation: Tensor) -> Tensor:
        return second[name](first[name](activation))

    return {**first, **second, **{name: partial(apply_both, name) for name in first if name in second}}


@contextmanager
def attach_transforms(
    sites: Mapping[str, Site], transforms: Transforms, row_count: int | None = None
) -> Iterator[None]:
    """Apply `transforms` in the upstream modules, and raise an error if one of them was never applied.

    Args:
        sites: The network's sites.
        transforms: Transforms by site name.
        row_count: If given, the context holds one pass, and each site must occur once with this many rows.
    """
    call_counts = dict.fromkeys(transforms, 0)

    def apply_transform(name: str, activation: Tensor) -> Tensor:
        call_counts[name] += 1
        if row_count is not None and len(activation) != row_count:
            raise DynaprobeError(
                f'Site "{name}" has shape {tuple(activation.shape)} for {row_count} series. '
                "Name blocks whose input and output are (series, ..., width)."
            )
        return transforms[name](activation)

    with ExitStack() as hooks:
        for name in transforms:
            hooks.enter_context(sites[name].attach(partial(apply_transform, name)))
        yield
    for name, count in call_counts.items():
        if count == 0 or (count > 1 and row_count is not None):
            raise DynaprobeError(
                f'The module of site "{name}" ran {count} times in one forecast, so it has no single state. '
                "Name blocks that run once, or shorten the horizon to one pass."
            )
