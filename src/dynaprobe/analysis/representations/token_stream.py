"""The training tokens of an autoencoder: their moments, and a shuffle buffer of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Self

import torch
from torch import Tensor

# Starts a new pass over the training series, and yields tensors of shape (token, width).
type TokenSource = Callable[[], Iterable[Tensor]]

MAX_BUFFER_VALUES = 1 << 26
BATCH_SIZE = 256


@dataclass(frozen=True, repr=False)
class TokenMoments:
    """The mean, (width,), and the covariance, (width, width), of the training tokens, in float64."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def from_batches(cls, batches: Iterable[Tensor]) -> Self:
        """Accumulate the moments of `batches`, each of shape (token, width)."""
        iterator = iter(batches)
        first = next(iterator)
        # The shift makes the covariance of constant tokens exactly 0.
        shift, count = first[0].clone(), 0
        total = torch.zeros_like(shift, dtype=torch.float64)
        products = total.new_zeros(len(shift), len(shift))
        for batch in chain([first], iterator):
            for chunk in batch.split(16 * BATCH_SIZE):
                shifted = chunk - shift
                count += len(chunk)
                total += shifted.sum(0)
                products += shifted.T @ shifted
        return cls(shift + total / count, products / count - torch.outer(total, total) / count**2)


class TokenBuffer:
    """Groups the tokens of `source` into buffers. If one buffer holds them all, `source` runs only once."""

    def __init__(self, source: TokenSource) -> None:
        self._source = source
        self._all_tokens: Tensor | None = None

    def iterate_buffers(self) -> Iterator[Tensor]:
        """Yield every token once, in tensors of about `MAX_BUFFER_VALUES` values."""
        if self._all_tokens is not None:
            yield self._all_tokens
            return
        pending, value_count, is_first_buffer = list[Tensor](), 0, True
        for tokens in self._source():
            if value_count >= MAX_BUFFER_VALUES:
                buffer, pending, value_count, is_first_buffer = torch.cat(pending), [], 0, False
                yield buffer
            pending.append(tokens)
            value_count += tokens.numel()
        buffer, pending = torch.cat(pending), []
        self._all_tokens = buffer if is_first_buffer else None
        yield buffer

    def iterate_batches(self, generator: torch.Generator) -> Iterator[Tensor]:
        """Yield shuffled batches of at most `BATCH_SIZE` tokens indefinitely."""
        while True:
            for buffer in self.iterate_buffers():
                order = torch.randperm(len(buffer), generator=generator)
                yield from (buffer[rows] for rows in order.tensor_split(-(-len(order) // BATCH_SIZE)))
