"""The sites of a T5 block, which Chronos-Bolt and MOMENT share."""

from dynaprobe.models.network import UpstreamModule
from dynaprobe.models.sites import OutputSite, Site, build_attention_sites


def build_t5_sites(block: UpstreamModule) -> dict[str, Site]:
    """Return the inner sites of a T5 encoder or decoder block."""
    attention = block.layer[0].SelfAttention
    sites = build_attention_sites(attention, attention.o, attention.n_heads)
    if block.is_decoder:
        attention = block.layer[1].EncDecAttention
        sites |= build_attention_sites(attention, attention.o, attention.n_heads, "cross_attention")
    return sites | {"mlp": OutputSite(block.layer[-1].DenseReluDense)}
