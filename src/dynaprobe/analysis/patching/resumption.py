"""Exact patching of tokens on the fast path, where each patched pass resumes at its layer.

The cells of all layers share one sweep through the blocks. After each block, the cells that patch its output join
the batch, so that the matrix products are large even for one pair. A causal model skips the tokens before the patch.
"""

import torch
from torch import Tensor

from dynaprobe.analysis.patching.batches import CPU_PATCHING_VALUES, PairBatch, build_patched_copies
from dynaprobe.analysis.patching.retained_pass import RepeatedCache, RetainedPass
from dynaprobe.models.batching import split_batches
from dynaprobe.models.engines import StageEngine
from dynaprobe.models.precision import enforce_float32

# A stage's hidden state is (series, ..., token, width).
TOKEN_AXIS = -2


class ResumedPatching(RetainedPass):
    """The target's pass over one batch, and the patched passes that resume from it."""

    def __init__(self, engine: StageEngine, batch: PairBatch) -> None:
        super().__init__(engine, batch.target, batch.rows)
        self.batch = batch

    def sweep_tokens(self, tokens: range, first_token: int) -> list[tuple[str, Tensor]]:
        """Return each site's numerators for those of `tokens` that it has. Tokens before `first_token` are skipped."""
        cache, cell_counts = RepeatedCache(self.cache), {}
        hidden: Tensor | None = None
        for block_index, (site, state) in enumerate(self.states.items(), -1):
            if hidden is not None:
                hidden = self.engine.run_block(block_index, hidden, self.horizon, cache)
            cells = range(tokens.start, min(tokens.stop, state.shape[TOKEN_AXIS]))
            if site in self.batch.source_activations and cells:
                source = self.batch.source_activations[site].view(state.shape)
                patched = build_patched_copies(state, source, TOKEN_AXIS, cells)[..., first_token:, :]
                if hidden is None:
                    hidden = patched.contiguous()
                else:
                    # The last block may have returned only the tokens that the head reads.
                    hidden = torch.cat([hidden, patched[..., -hidden.shape[TOKEN_AXIS] :, :]])
                cache.append_copies(len(cells))
                cell_counts[site] = len(cells)
        assert hidden is not None
        scores = self.batch.score_outputs(self.engine.stages.run_head(hidden, self.horizon, cache))
        return list(zip(cell_counts, scores.split(list(cell_counts.values())), strict=True))


def patch_by_resuming(engine: StageEngine, batch: PairBatch) -> dict[str, Tensor]:
    """Return the exact numerators by site, each of shape (token,). No intervention may be active."""
    sources, device = batch.source_activations, batch.weights.device
    token_count = max(source.shape[1] for source in sources.values())
    if engine.stages.accepts_any_suffix:
        sweeps = [(range(token, token + 1), token) for token in range(token_count)]
    else:
        values_per_token = len(sources) * batch.pair_count * batch.target.values_per_series
        groups = split_batches(token_count, values_per_token, device, CPU_PATCHING_VALUES)
        sweeps = [(range(group.start, group.stop), 0) for group in groups]
    scores: dict[str, list[Tensor]] = {site: [] for site in sources}
    with enforce_float32(device):
        patching = ResumedPatching(engine, batch)
        for tokens, first_token in sweeps:
            for site, site_scores in patching.sweep_tokens(tokens, first_token):
                scores[site].append(site_scores)
    return {site: torch.cat(site_scores) for site, site_scores in scores.items()}
