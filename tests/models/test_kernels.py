"""Each kernel against the module that it replaces: its output, and its Jacobian by torch's autograd."""

import gc
import weakref
from types import SimpleNamespace

import pytest
import torch
from chronos.chronos2 import layers as chronos2
from chronos.chronos2.config import Chronos2CoreConfig
from torch import nn
from transformers.models.t5 import modeling_t5 as t5

from dynaprobe.models.kernels import (
    attention,
    feedforward,
    layout,
    linear,
    mixing,
    norms,
    pullbacks,
    recurrence,
)

WIDTH = 16


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def freeze(module):
    for weight in module.parameters():
        if weight.ndim == 1:
            nn.init.uniform_(weight, 0.5, 1.5)
    return module.eval().requires_grad_(False)


def assert_equal_maps(kernel, reference, *inputs, cotangent_count=5):
    """Compare outputs and gradients, under a batched sweep and under one ordinary backward pass."""
    results = []
    for function in (kernel, reference):
        leaves = [x.clone().requires_grad_() for x in inputs]
        y = function(*leaves)
        cotangents = torch.randn(cotangent_count, *y.shape, generator=torch.Generator().manual_seed(1))

        def compute_gradients(cotangent, y=y, leaves=leaves):
            return torch.autograd.grad(y, leaves, cotangent, retain_graph=True)

        results.append(
            [
                function(*inputs),
                y,
                *torch.vmap(compute_gradients)(cotangents),
                *compute_gradients(cotangents[0]),
            ]
        )
    torch.testing.assert_close(*results, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("bias", [True, False])
def test_packed_linear(bias, packed, monkeypatch):
    monkeypatch.setattr(linear, "MIN_PACKED_MULTIPLICATIONS", 0 if packed else 10**9)
    reference = freeze(nn.Linear(WIDTH, 7, bias))
    assert_equal_maps(linear.pack_linear(reference), reference, torch.randn(3, WIDTH, 4).mT)


@pytest.mark.parametrize("packed", [True, False])
def test_a_product_accumulates_into_its_output(packed, monkeypatch):
    monkeypatch.setattr(linear, "MIN_PACKED_MULTIPLICATIONS", 0 if packed else 10**9)
    weight, x, total = torch.randn(7, WIDTH), torch.randn(3, 2, WIDTH), torch.ones(3, 4, 7)
    linear.MatrixProduct(weight).accumulate(x, total[:, 2:])
    linear.MatrixProduct(weight).accumulate(x[0], total[0, :2])
    torch.testing.assert_close(total[:, 2:], 1 + x @ weight.T)
    torch.testing.assert_close(total[0, :2], total[0, 2:])
    assert (total[1:, :2] == 1).all()


def test_rms_norm():
    reference = freeze(nn.RMSNorm(WIDTH, eps=1e-2))
    assert_equal_maps(norms.RmsNorm(reference.weight, 1e-2), reference, torch.randn(3, 4, WIDTH))


def test_layer_norm_in_a_residual():
    norm, inner = freeze(nn.LayerNorm(WIDTH)), freeze(nn.Linear(WIDTH, WIDTH))
    kernel = norms.Residual(norms.LayerNorm(norm), linear.pack_linear(inner))
    assert_equal_maps(kernel, lambda x: x + inner(norm(x)), torch.randn(3, 1, 4, WIDTH) + 2)


@pytest.mark.parametrize("shift", [0, 0.3, 0.6, 50], ids=["dense", "sparse backward", "sparse", "all off"])
def test_sparse_relu(shift):
    up, down = freeze(nn.Linear(WIDTH, 200, False)), freeze(nn.Linear(200, WIDTH, False))
    x = torch.randn(3, 4, WIDTH)
    x[..., 0], up.weight[:, 0] = 1, -1.6 * shift
    x[0, 0, 0] = 100  # A token with no active unit.
    density = (up(x) > 0).float().mean()
    assert (
        density < feedforward.MAX_SPARSE_BACKWARD_DENSITY,
        density < feedforward.MAX_SPARSE_FORWARD_DENSITY,
    ) == (
        shift > 0,
        shift > 0.3,
    )
    assert_equal_maps(
        feedforward.SparseRelu(*map(linear.pack_linear, (up, down))), lambda x: down(up(x).relu()), x
    )


@pytest.mark.parametrize("bias", [0, -1], ids=["dense", "sparse"])
def test_selected_outputs_of_a_residual_block(bias):
    reference, indices = freeze(chronos2.ResidualBlock(WIDTH, 200, 9, "relu")), torch.tensor([7, 2, 3])
    reference.hidden_layer.bias.fill_(bias)
    kernel = feedforward.ResidualBlock(reference, feedforward.SparseRelu, indices)
    assert_equal_maps(kernel, lambda x: reference(x)[..., indices], torch.randn(3, 4, WIDTH))


@pytest.mark.parametrize("max_hidden_values", [100, 10**9], ids=["in parts", "whole"])
@pytest.mark.parametrize(
    ("activation", "reference"),
    [
        (feedforward.build_gelu(), nn.GELU()),
        (feedforward.build_gelu("tanh"), nn.GELU("tanh")),
        (feedforward.build_silu(), nn.SiLU()),
        (feedforward.build_selu(), nn.SELU()),
    ],
)
def test_mlp(activation, reference, max_hidden_values, monkeypatch):
    monkeypatch.setattr(feedforward, "MAX_CPU_HIDDEN_VALUES", max_hidden_values)
    up, down, x = freeze(nn.Linear(WIDTH, 8)), freeze(nn.Linear(8, 4)), torch.randn(2, 7, WIDTH)
    kernel = feedforward.Mlp(linear.pack_linear(up), activation, linear.pack_linear(down))
    assert_equal_maps(kernel, nn.Sequential(up, reference, down), x)
    assert_equal_maps(activation, reference, x)


def test_sigmoid_gate():
    gate = freeze(nn.Linear(WIDTH, WIDTH))
    assert_equal_maps(
        feedforward.SigmoidGate(gate), lambda x: x * gate(x).sigmoid(), torch.randn(3, 4, WIDTH)
    )


def build_gated_mlp(width):
    """Return the three linear layers of a gated MLP, and its function."""
    layers = up, down, gate = [
        freeze(nn.Linear(*shape)) for shape in ((width, 8), (8, width), (width, width))
    ]

    def apply_gated_mlp(x):
        y = down(nn.functional.gelu(up(x)))
        return y * gate(y).softmax(-1)

    return layers, apply_gated_mlp


@pytest.mark.parametrize("block_values", [400, 10**9], ids=["in blocks", "whole"])
def test_feature_mixer(block_values, monkeypatch):
    monkeypatch.setattr(mixing, "CPU_BLOCK_VALUES", block_values)
    norm, (layers, gated_mlp) = freeze(nn.LayerNorm(WIDTH)), build_gated_mlp(WIDTH)
    kernel = mixing.FeatureMixer(norm, *layers)
    assert_equal_maps(kernel, lambda x: x + gated_mlp(norm(x)), torch.randn(3, 4, WIDTH) + 2)


@pytest.mark.parametrize("cotangent_count", [3, 5], ids=["direct", "through the Jacobian"])
def test_gated_mlp_across_patches(cotangent_count):
    (up, down, gate), gated_mlp = build_gated_mlp(4)
    mlp = feedforward.Mlp(mixing.PatchLinear(up), feedforward.build_gelu(), mixing.PatchLinear(down))
    assert_equal_maps(
        mixing.AcrossPatches(pullbacks.Chain(mlp, mixing.PatchGate(gate))),
        lambda x: gated_mlp(x.mT).mT,
        torch.randn(3, 4, WIDTH),
        cotangent_count=cotangent_count,
    )


@pytest.mark.parametrize("width", [4, 32])
def test_repatching(width):
    assert_equal_maps(mixing.Repatching(width), lambda x: x.reshape(3, -1, width), torch.randn(3, 4, WIDTH))


@pytest.mark.parametrize(("step_count", "output_count"), [(1, 0), (9, 0), (14, 3)])
def test_state_space_equals_a_loop_over_steps(step_count, output_count):
    decay = torch.polar(torch.rand(6), torch.randn(6))
    input_weight, initial_state = (
        torch.randn(6, WIDTH, dtype=torch.cfloat),
        torch.randn(2, 6, dtype=torch.cfloat),
    )
    output_weight, feedthrough = torch.randn(WIDTH, 6, dtype=torch.cfloat) / 4, torch.randn(WIDTH)

    def reference(x):
        states = [initial_state]
        for step in x.unbind(1):
            states.append(decay * states[-1] + step.cfloat() @ input_weight.T)
        return ((torch.stack(states[1:], 1) @ output_weight.T).real.tanh() + feedthrough * x)[
            :, -output_count:
        ]

    gate = pullbacks.Differentiated(torch.tanh)
    kernel = recurrence.StateSpace(decay, input_weight, output_weight, feedthrough, gate)
    assert_equal_maps(
        lambda x: kernel(x, initial_state=initial_state, output_count=output_count),
        reference,
        torch.randn(2, step_count, WIDTH) / 4,
    )


@pytest.fixture
def chronos_config():
    return Chronos2CoreConfig(d_model=WIDTH, d_kv=6, num_heads=2, attn_implementation="eager")


@pytest.mark.parametrize("query_count", [0, 2])
def test_rotary_self_attention(chronos_config, query_count):
    reference = freeze(chronos2.TimeSelfAttention(chronos_config))
    self_attention = attention.SelfAttention(
        reference.self_attention, reference.self_attention.rope_embed.inv_freq
    )
    kernel = norms.Residual(norms.RmsNorm(reference.layer_norm.weight, 1e-6), self_attention)
    assert_equal_maps(
        lambda x: kernel(x, query_count=query_count),
        lambda x: reference(x, torch.zeros(1), torch.arange(5)[None])[0][:, -query_count:],
        torch.randn(3, 5, WIDTH),
    )


@pytest.mark.parametrize("query_count", [0, 2])
def test_packed_self_attention_equals_masked_attention(chronos_config, query_count):
    reference = freeze(chronos2.MHA(chronos_config))
    kernel = attention.SelfAttention(reference, reference.rope_embed.inv_freq)
    # The last position of both sequences is packed last.
    token_layout = layout.TokenLayout(torch.tensor([[-1, 0, -1, 1, 5], [2, 3, 4, -1, 6]]))
    query_layout = layout.TokenLayout(torch.tensor([[0], [1]])) if query_count else None
    sequences, positions = [0, 0, 1, 1, 1, 0, 1], [1, 3, 0, 1, 2, 4, 4]
    mask = torch.tensor([[-1e30, 0, -1e30, 0, 0], [0, 0, 0, -1e30, 0]])[:, None, None]

    def attend_with_mask(x):
        grid = torch.ones(2, 5, WIDTH).index_put((torch.tensor(sequences), torch.tensor(positions)), x)
        return reference(grid, mask, position_ids=torch.arange(5)[None])[0][sequences, positions][
            -query_count:
        ]

    options = {"query_count": query_count, "layout": token_layout, "query_layout": query_layout}
    assert_equal_maps(
        lambda x: kernel(x, bias=token_layout.key_bias, **options), attend_with_mask, torch.randn(7, WIDTH)
    )


def test_group_attention_of_one_channel_is_one_linear_map(chronos_config):
    reference = freeze(chronos2.MHA(chronos_config, use_rope=False))
    diagonal_mask = torch.full((3, 3), -1e30).fill_diagonal_(0)
    assert_equal_maps(
        attention.build_one_key_attention(reference),
        lambda x: reference(x, diagonal_mask)[0],
        torch.randn(5, 3, WIDTH),
    )


@pytest.fixture
def t5_attention():
    config = t5.T5Config(d_model=WIDTH, d_kv=6, num_heads=2, attn_implementation="eager")
    return freeze(t5.T5Attention(config, has_relative_attention_bias=True))


@pytest.mark.parametrize("length", [3, 9], ids=["shorter than a head", "longer than a head"])
def test_self_attention_with_a_position_bias(t5_attention, length):
    kernel, bias = attention.SelfAttention(t5_attention), t5_attention.compute_bias(length, length)
    x = torch.randn(3, length, WIDTH)
    assert_equal_maps(lambda x: kernel(x, bias=bias), lambda x: t5_attention(x)[0], x)


@pytest.mark.parametrize(("query_count", "gradient_count"), [(0, 2), (2, 3), (3, 2)])
@pytest.mark.parametrize("frequencies", [None, torch.tensor([1, 0.3, 0.1])])
def test_a_pullback_to_the_final_tokens_is_a_slice_of_the_whole(
    t5_attention, frequencies, query_count, gradient_count
):
    norm = norms.LayerNorm(freeze(nn.LayerNorm(WIDTH)))
    kernel = norms.Residual(norm, attention.SelfAttention(t5_attention, frequencies))
    x, cotangents = torch.randn(2, 5, WIDTH), torch.randn(2, query_count or 5, 4, WIDTH)
    whole, final = (
        kernel.linearize(x, query_count=query_count, gradient_count=count)[1][0](cotangents)
        for count in (0, gradient_count)
    )
    torch.testing.assert_close(final, whole[:, -gradient_count:], rtol=1e-4, atol=2e-5)


def test_one_query_attention(t5_attention):
    def reference(x, memory):
        return t5_attention(x, key_value_states=memory, position_bias=torch.zeros(1, 2, 1, 5))[0]

    assert_equal_maps(
        attention.OneQueryAttention(t5_attention),
        reference,
        torch.randn(3, 1, WIDTH),
        torch.randn(3, 5, WIDTH),
    )


@pytest.mark.parametrize("past_count", [0, 1, 8])
def test_attention_from_the_last_token(past_count):
    (keys, values), rotation = torch.randn(2, 3, past_count, 2, 6), torch.randn(6, 6)
    projection = freeze(nn.Linear(WIDTH, 36, bias=False))
    query_norm, key_norm = (freeze(nn.RMSNorm(6, eps=1e-2)) for _ in range(2))

    def reference(x):
        query, key, value = projection(x).unflatten(-1, (3, 2, 6)).unbind(2)
        q, k, v = (
            query_norm(query @ rotation),
            torch.cat([keys, key_norm(key @ rotation)], 1),
            torch.cat([values, value], 1),
        )
        weights = torch.einsum("nthk,nshk->nhts", q, k).softmax(-1)
        return torch.einsum("nhts,nshk->nthk", weights, v).flatten(2)

    kernel = attention.LastTokenAttention(
        linear.pack_linear(projection), *(norms.RmsNorm(norm.weight, 1e-2) for norm in (query_norm, key_norm))
    )
    assert_equal_maps(
        lambda x: kernel(x, rotation=rotation, past_keys=keys, past_values=values),
        reference,
        torch.randn(3, 1, WIDTH),
    )


def test_substitution_leaves_the_original_unchanged_and_shares_its_weights():
    reference = freeze(nn.Sequential(nn.Sequential(nn.Linear(2, 2)), nn.ReLU()))
    optimized_module = pullbacks.substitute_modules(reference, {nn.Linear: linear.pack_linear})
    assert type(reference[0][0]) is nn.Linear and type(optimized_module[0][0]) is linear.PackedLinear
    assert optimized_module[0][0].weight.data_ptr() == reference[0][0].weight.data_ptr()


def test_tensors_of_a_pullback_are_freed_without_the_garbage_collector():
    references = SimpleNamespace()

    def linearize(x):
        y = 2 * x
        references.output = weakref.ref(y)
        return y, [lambda cotangent: cotangent * y]

    gc.disable()
    try:
        pullbacks.call_with_pullbacks(linearize, torch.ones(2, requires_grad=True))
        assert references.output() is None
    finally:
        gc.enable()
