"""MOMENT: a T5 encoder over patches. Its forecasting head is not pretrained, so it gives embeddings only."""

from momentfm import MOMENT
from torch import Tensor, ones_like
from torch.nn.functional import pad

from dynaprobe.core.arrays import Array
from dynaprobe.models.checkpoints import Checkpoint
from dynaprobe.models.families.t5 import build_t5_sites
from dynaprobe.models.network import Network, UpstreamModule
from dynaprobe.models.sites import Site
from dynaprobe.models.tokens import build_spans
from dynaprobe.models.weights import assign_weights, read_weights, silence_transformers


class Moment(Network):
    """MOMENT on its upstream modules."""

    def __init__(self, module: UpstreamModule) -> None:
        self.module = module
        self.blocks = {f"encoder.{index}": block for index, block in enumerate(module.encoder.block)}
        # The features of this layer are what upstream calls the embedding.
        self.blocks["embedding"] = module.encoder.final_layer_norm

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        # Only whole patches are read. Upstream would drop the newest steps; this drops the oldest.
        self.patch_count = context.shape[1] // self.module.patch_len
        inputs = context[:, -self.patch_count * self.module.patch_len :]
        # Positions are absolute, and upstream puts the newest step at the last position.
        padding = (self.module.seq_len - inputs.shape[1], 0)
        self.module.embed(x_enc=pad(inputs, padding)[:, None], input_mask=pad(ones_like(inputs), padding))
        return context[:, :0]

    def select_time_tokens(self, layer: str, hidden: Tensor, horizon: int) -> Tensor:
        return hidden[:, -self.patch_count :]

    def compute_token_spans(self, layer: str, count: int, context_length: int, horizon: int) -> Array:
        return build_spans(count, self.module.patch_len, context_length)

    def build_inner_sites(self, block: UpstreamModule) -> dict[str, Site]:
        return {} if block is self.blocks["embedding"] else build_t5_sites(block)


def load_network(checkpoint: Checkpoint) -> Network:
    """Load a MOMENT checkpoint."""
    with silence_transformers():
        module = MOMENT(checkpoint.config, model_kwargs={"enable_gradient_checkpointing": False})
    return Moment(assign_weights(module, read_weights(checkpoint.directory), checkpoint.directory))
