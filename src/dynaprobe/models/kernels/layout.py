"""Packed token storage, with which linear layers skip padding and fully masked patches."""

import torch
from torch import Tensor

ABSENT = -1


class TokenLayout:
    """Maps packed tokens, (token, width), to the (sequence, position, width) grid that attention needs.

    Args:
        indices: Shape (sequence, position). The packed index of the token in each grid cell, or `ABSENT`.
    """

    def __init__(self, indices: Tensor) -> None:
        self.is_present = indices != ABSENT
        self.token_indices = indices.clamp(min=0).flatten()
        cells = self.is_present.flatten().nonzero()[:, 0]
        self.cell_indices = torch.empty_like(cells).index_copy_(0, self.token_indices[cells], cells)
        self.token_count = len(cells)
        self.key_bias: Tensor | None = None
        """Shape (sequence, 1, 1, position). Added to attention scores, it masks the absent keys."""
        if self.token_count < indices.numel():
            self.key_bias = torch.where(self.is_present, 0, torch.finfo(torch.float32).min)[:, None, None]

    def pack(self, grid: Tensor) -> Tensor:
        """Return the (..., token, width) tokens of a (..., sequence, position, width) grid."""
        return grid.flatten(-3, -2).index_select(-2, self.cell_indices)

    def unpack(self, tokens: Tensor) -> Tensor:
        """Return the grid of (..., token, width) tokens. Absent cells repeat token 0 and must be masked."""
        return tokens.index_select(-2, self.token_indices).unflatten(-2, self.is_present.shape)


def enumerate_tokens(is_present: Tensor) -> Tensor:
    """Return the row-major rank of each true element of `is_present`, and `ABSENT` elsewhere."""
    return torch.where(is_present, is_present.flatten().cumsum(0).view(is_present.shape) - 1, ABSENT)


def pack_tokens(grid: Tensor, layout: TokenLayout | None) -> Tensor:
    """Pack `grid`, or return it unchanged if `layout` is None."""
    return grid if layout is None else layout.pack(grid)


def unpack_tokens(tokens: Tensor, layout: TokenLayout | None) -> Tensor:
    """Unpack `tokens`, or return them unchanged if `layout` is None."""
    return tokens if layout is None else layout.unpack(tokens)
