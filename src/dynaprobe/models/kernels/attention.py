"""Attention kernels, including the special cases of one key and one query. Scores are unscaled, as in T5."""

from functools import cached_property

import torch
from torch import Tensor, nn

from dynaprobe.models.kernels.layout import TokenLayout, pack_tokens, unpack_tokens
from dynaprobe.models.kernels.linear import PackedLinear, pack_linear
from dynaprobe.models.kernels.pullbacks import Kernel
from dynaprobe.models.network import Linearization, PassCache, UpstreamModule

MEMORY_FACTORS = ("memory_weights", "memory_value_directions", "memory_score_gradient", "memory_queries")


def build_one_key_attention(attention: UpstreamModule) -> PackedLinear:
    """Return the linear map Wo·Wv, which equals attention over one key because that key's weight is always 1."""
    return PackedLinear(attention.o.weight @ attention.v.weight)


def pull_back_softmax(cotangents: Tensor, weights: Tensor, axis: int) -> Tensor:
    """Apply the pullback of a softmax over `axis` with the output `weights` to `cotangents`, in place."""
    cotangents.mul_(weights)
    return cotangents.addcmul_(cotangents.sum(axis, keepdim=True), weights, value=-1)


def apply_rotations(x: Tensor, rotations: Tensor, output: Tensor) -> None:
    """Write `x` to `output`, with its adjacent feature pairs multiplied by the complex `rotations`."""
    source, target = (torch.view_as_complex(tensor.unflatten(-1, (-1, 2))) for tensor in (x, output))
    torch.mul(source, rotations, out=target)


def accumulate_projection_gradient(
    gradient: Tensor,
    projection: PackedLinear,
    coefficients: Tensor,
    vectors: Tensor,
    rotations: Tensor | None = None,
) -> None:
    """Pull the gradient of the queries, or of the keys, back through their projection, and add it to `gradient`.

    In each head, the gradient of a query is a combination of the keys, and the reverse. If those vectors are fewer
    than the head is wide, projecting them once takes fewer multiplications than projecting each combination.

    Args:
        gradient: Shape (sequence, token, cotangent, width).
        projection: The linear layer that computes the queries or the keys.
        coefficients: Shape (sequence, head, vector, token, cotangent). The gradient of the scores.
        vectors: Shape (sequence, head, vector, head width).
        rotations: Shape (token, head width / 2). The rotary embedding that follows `projection`.
    """
    sequence_count, head_count, vector_count, head_width = vectors.shape
    row_count = gradient.shape[1] * gradient.shape[2]
    if rotations is None and vector_count * (row_count + head_width) < row_count * head_width:
        basis = torch.einsum("nhjk,hkd->nhjd", vectors, projection.weight.unflatten(0, (head_count, -1)))
        gradient.flatten(1, 2).baddbmm_(
            coefficients.reshape(sequence_count, -1, row_count).mT, basis.flatten(1, 2)
        )
        return
    combinations = (coefficients.flatten(3).mT @ vectors).movedim(1, 2).unflatten(1, gradient.shape[1:3])
    if rotations is not None:
        rotated, combinations = combinations, combinations.new_empty(combinations.shape)
        apply_rotations(rotated, rotations.conj().resolve_conj()[:, None, None], combinations)
    projection.transposed_product.accumulate(combinations.flatten(3), gradient)


def pull_back_weighted_sum(
    cotangents: Tensor, weights: Tensor, values: Tensor, projection: PackedLinear, key_count: int
) -> tuple[Tensor, Tensor]:
    """Pull the cotangents of an attention's concatenated heads back to its scores, and through its values.

    Args:
        cotangents: Shape (sequence, query, cotangent, head × head width).
        weights: Shape (sequence, head, key, query).
        values: Shape (sequence, head, key, head width).
        projection: The linear layer that computes the values.
        key_count: The number of final keys whose values need a gradient. 0 selects all.

    Returns:
        The gradient of the scores, (sequence, head, key, query, cotangent), and that of the input of
        `projection`, (sequence, key, cotangent, width).
    """
    _, query_count, cotangent_count, _ = cotangents.shape
    head_count, head_width, final_weights = values.shape[1], values.shape[3], weights[:, :, -key_count:]
    by_head = cotangents.unflatten(-1, (head_count, -1)).movedim(3, 1).contiguous()
    weight_gradient = (values @ by_head.flatten(2, 3).mT).unflatten(-1, (query_count, -1))
    score_gradient = pull_back_softmax(weight_gradient, weights[..., None], 2)
    key_count = final_weights.shape[2]
    if query_count * (head_width + key_count) < key_count * head_width:
        # With few queries, projecting their cotangents takes fewer multiplications than projecting the keys'.
        projected = by_head.flatten(2, 3) @ projection.weight.unflatten(0, (head_count, -1))
        gradient = final_weights.transpose(1, 2).flatten(2) @ projected.view(
            len(values), head_count * query_count, -1
        )
        return score_gradient, gradient.unflatten(-1, (cotangent_count, -1))
    value_gradient = (final_weights @ by_head.flatten(3)).unflatten(-1, (cotangent_count, -1))
    return score_gradient, projection.transposed_product(value_gradient.movedim(1, 3).flatten(3))


class SelfAttention(Kernel):
    """Replaces an upstream attention module with the projections `q`, `k`, `v` and `o`.

    Args:
        attention: The upstream module.
        frequencies: The inverse frequencies of its rotary embedding, if it has one. It must then have no biases.
    """

    def __init__(self, attention: UpstreamModule, frequencies: Tensor | None = None) -> None:
        super().__init__()
        self.head_count, self.frequencies = attention.n_heads, frequencies
        query_weight, key_weight = attention.q.weight, attention.k.weight
        if frequencies is not None:
            # Upstream pairs the two halves of each head. The same permutation of queries and keys keeps all scores.
            query_weight, key_weight = (
                weight.unflatten(0, (self.head_count, 2, -1)).transpose(1, 2).flatten(0, 2)
                for weight in (query_weight, key_weight)
            )
        self.q, self.o = PackedLinear(query_weight, attention.q.bias), pack_linear(attention.o)
        kv_bias = None if attention.k.bias is None else torch.cat([attention.k.bias, attention.v.bias])
        self.kv = PackedLinear(torch.cat([key_weight, attention.v.weight]), kv_bias)
        self.k, self.v = map(PackedLinear, self.kv.weight.chunk(2))

    def linearize(
        self,
        x: Tensor,
        bias: Tensor | None = None,
        query_count: int = 0,
        layout: TokenLayout | None = None,
        query_layout: TokenLayout | None = None,
        gradient_count: int = 0,
    ) -> Linearization:
        """Return the attention output and its pullback.

        Args:
            x: Shape (sequence, token, width), or packed as (token, width) if `layout` is given.
            bias: Added to the (sequence, head, query, key) scores. It must mask the absent cells of `layout`.
            query_count: Compute the output for this many final tokens of `x` only. 0 selects all tokens.
            layout: The layout of a packed `x`.
            query_layout: The layout of the final `query_count` tokens, if they are not all of a packed `x`.
            gradient_count: The pullback returns the gradient of this many final tokens only. 0 selects all tokens,
                and is required with a `layout`.
        """
        query_layout = query_layout or layout
        query = unpack_tokens(self.q.product(x[..., -query_count:, :]), query_layout)
        query = query.unflatten(-1, (self.head_count, -1))
        key, value = (
            unpack_tokens(self.kv.product(x), layout).unflatten(-1, (2, self.head_count, -1)).unbind(2)
        )
        rotations = None
        if self.frequencies is not None:
            angles = torch.arange(key.shape[1], device=x.device)[:, None] * self.frequencies
            rotations = torch.polar(torch.ones_like(angles), angles)
            for projection in (query, key):
                apply_rotations(projection, rotations[-projection.shape[1] :, None], projection)
        q, k, v = (projection.transpose(1, 2) for projection in (query, key, value))
        attended = nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=bias, scale=1.0)

        def pull_back(cotangents: Tensor) -> Tensor:
            cotangents = self.o.transposed_product(cotangents)
            if query_layout is not None:
                grid = query_layout.unpack(cotangents.flatten(-2)).mul_(query_layout.is_present[..., None])
                cotangents = grid.unflatten(-1, cotangents.shape[-2:])
            # A query whose keys are all masked has weights of 0, as in the forward pass.
            weights = (q @ k.mT).softmax(-1) if bias is None else (q @ k.mT + bias).softmax(-1).nan_to_num_()
            score_gradient, gradient = pull_back_weighted_sum(
                cotangents, weights.mT.contiguous(), v, self.v, gradient_count
            )
            for projection, coefficients, vectors in (
                (self.q, score_gradient[:, :, :, -gradient_count:], k),
                (self.k, score_gradient[:, :, -gradient_count:].transpose(2, 3), q),
            ):
                count = coefficients.shape[3]
                final_rotations = None if rotations is None else rotations[-count:]
                accumulate_projection_gradient(
                    gradient[:, -count:], projection, coefficients, vectors, final_rotations
                )
            return pack_tokens(gradient.flatten(-2), layout).unflatten(-1, gradient.shape[-2:])

        return self.o.product(pack_tokens(attended.transpose(1, 2).flatten(2), query_layout)), [pull_back]


class GroupAttention(Kernel):
    """Chronos-2's attention across the channels of a series.

    Upstream masks one attention over the entire batch. This kernel computes only its diagonal blocks.
    """

    def __init__(self, attention: UpstreamModule) -> None:
        super().__init__()
        self.upstream_attention, self.one_channel = attention, build_one_key_attention(attention)

    @cached_property
    def multichannel(self) -> SelfAttention:
        return SelfAttention(self.upstream_attention)

    def linearize(self, x: Tensor, layout: TokenLayout | None = None) -> Linearization:
        """Attend within each sequence of `layout`. If `layout` is None, each token is a separate group."""
        if layout is None:
            return self.one_channel.linearize(x)
        return self.multichannel.linearize(x, layout.key_bias, layout=layout)


class OneQueryAttention(Kernel):
    """Cross-attention from one token. Wk is applied to the query and Wv to the result, not to the memory."""

    def __init__(self, attention: UpstreamModule) -> None:
        super().__init__()
        self.q, self.k, self.v, self.o = map(
            pack_linear, (attention.q, attention.k, attention.v, attention.o)
        )
        self.head_count = attention.n_heads

    def linearize(
        self, x: Tensor, memory: Tensor, bias: Tensor | None = None, memory_factors: PassCache | None = None
    ) -> Linearization:
        """Return the attention output, and the pullbacks to `x` and to `memory`.

        The einsum axes are n (series), h (head), k (head width), s (memory token), d (width) and c (cotangent).

        Args:
            x: Shape (series, 1, width).
            memory: Shape (series, token, width).
            bias: Shape (series, 1, token). Added to the scores.
            memory_factors: If it is given, the pullback to `x` appends to it the low-rank factors of the gradient of
                `memory`. `expand_memory_gradient` multiplies them out, once for all layers that read that memory.
        """
        head_shape = (self.head_count, -1)
        key_weight, value_weight = (
            self.k.weight.unflatten(0, head_shape),
            self.v.weight.unflatten(0, head_shape),
        )
        query = torch.einsum("nhk,hkd->nhd", self.q.product(x[:, 0]).unflatten(-1, head_shape), key_weight)
        weights = (query @ memory.mT if bias is None else query @ memory.mT + bias).softmax(-1)
        attended = torch.einsum("nhd,hkd->nhk", weights @ memory, value_weight)

        def pull_back_to_token(cotangents: Tensor, factors: PassCache | None = memory_factors) -> Tensor:
            # With many cotangents, projecting the memory once takes fewer multiplications.
            keys, values = (
                projection.product(memory).unflatten(-1, head_shape).transpose(1, 2)
                for projection in (self.k, self.v)
            )
            head_gradient = self.o.transposed_product(cotangents[:, 0]).unflatten(-1, head_shape)
            weight_gradient = values @ head_gradient.permute(0, 2, 3, 1)
            score_gradient = pull_back_softmax(weight_gradient, weights[..., None], 2)
            if factors is not None:
                value_directions = torch.einsum("nchk,hkd->nhcd", head_gradient, value_weight)
                for name, value in zip(
                    MEMORY_FACTORS, (weights, value_directions, score_gradient, query), strict=True
                ):
                    factors[name] = torch.cat([factors[name], value], 1) if name in factors else value
            gradient = torch.zeros_like(cotangents)
            accumulate_projection_gradient(gradient, self.q, score_gradient[:, :, :, None], keys)
            return gradient

        def pull_back_to_memory(cotangents: Tensor) -> Tensor:
            pull_back_to_token(cotangents, factors := PassCache())
            return expand_memory_gradient(factors)

        return self.o.product(attended.reshape(len(x), 1, -1)), [pull_back_to_token, pull_back_to_memory]


def expand_memory_gradient(factors: PassCache) -> Tensor:
    """Return the (series, token, cotangent, width) sum of the gradients that `OneQueryAttention` has factored."""
    weights, value_directions, score_gradient, queries = (factors[name] for name in MEMORY_FACTORS)
    gradient = (weights.mT @ value_directions.flatten(2)).unflatten(2, value_directions.shape[2:])
    gradient.flatten(1, 2).baddbmm_(score_gradient.flatten(2).mT, queries)
    return gradient


class LastTokenAttention(Kernel):
    """TimesFM's causal attention from one token to itself and to the fixed tokens before it, without `o`.

    Args:
        projection: Computes the concatenated queries, keys and values.
        query_norm: Applied to each head of a query, after the rotary embedding.
        key_norm: The same for a key.
    """

    def __init__(self, projection: PackedLinear, query_norm: Kernel, key_norm: Kernel) -> None:
        super().__init__()
        self.projection, self.query_norm, self.key_norm = projection, query_norm, key_norm
        self.q, self.k, self.v = map(PackedLinear, projection.weight.chunk(3))

    def linearize(self, x: Tensor, rotation: Tensor, past_keys: Tensor, past_values: Tensor) -> Linearization:
        """Return the concatenated heads, and their pullback.

        Args:
            x: Shape (series, 1, width).
            rotation: Shape (head width, head width). A head times this matrix is its rotary embedding.
            past_keys: Shape (series, token, head, head width).
            past_values: The same shape.
        """
        query, key, value = self.projection.product(x).unflatten(-1, (3, *past_keys.shape[2:])).unbind(2)
        query, (pull_back_query,) = self.query_norm.linearize(query[:, 0] @ rotation)
        key, (pull_back_key,) = self.key_norm.linearize(key[:, 0] @ rotation)
        keys = torch.cat([past_keys.transpose(1, 2), key[:, :, None]], 2)
        values = torch.cat([past_values.transpose(1, 2), value.transpose(1, 2)], 2)
        weights = (query[:, :, None] @ keys.mT).softmax(-1)

        def pull_back(cotangents: Tensor) -> Tensor:
            score_gradient, gradient = pull_back_weighted_sum(cotangents, weights.mT, values, self.v, 1)
            # The norms and the rotation are pulled back once for each vector, not once for each cotangent.
            for projection, coefficients, vectors in (
                (self.q, score_gradient, pull_back_query(keys)),
                (self.k, score_gradient[:, :, -1:], pull_back_key(query[:, :, None])),
            ):
                accumulate_projection_gradient(gradient, projection, coefficients, vectors @ rotation.T)
            return gradient

        return (weights @ values).view(len(x), 1, -1), [pull_back]
