"""The ATM encoder (figure 1): the Time Tokenizer, the Semantic Extractor and the Semantic Modeler."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ltts._models.atm.config import ATMConfig
from ltts._models.atm.encoder.extractor import SemanticExtractor
from ltts._models.atm.encoder.modeler import Routing, SemanticModeler
from ltts._models.atm.encoder.regularization import compute_cluster_labels, compute_str_loss, sample_tokens
from ltts._models.atm.encoder.tokenizer import Patches, TimeTokenizer, make_fixed_patches
from ltts._models.atm.inputs import Batch, ScaledWindows, clip_and_fill_nan
from ltts._models.atm.layers import ContextEmbedding, make_embedding_table

_BALANCE_WEIGHT = 0.02


class EncoderOutput(NamedTuple):
    """The input of a head or a decoder, and the inputs of the encoder's auxiliary losses."""

    hidden_states: Tensor  # (batch, positions, width): the Semantic Modeler's output
    semantic_tokens: Tensor  # (batch, positions, width): the token of each position's patch
    routing: Routing


class EncoderInspection(NamedTuple):
    """The encoder's intermediate results for one window."""

    patch_starts: Tensor  # (patches,): the index of each patch's first step
    patch_clusters: Tensor  # (patches,)
    expert_loads: Tensor  # (experts,)


def compute_change_scores(segments: Tensor) -> Tensor:
    """Return the change in mean and total variation of adjacent `segments` (batch, positions, steps)."""
    variation = F.pad(segments.flatten(1).diff().abs(), (1, 0)).view(segments.shape)
    return F.pad(segments.mean(-1).diff().abs() + variation.mean(-1).diff().abs(), (1, 0))


class ATMEncoder(nn.Module):
    """Each position holds `stride` steps, so the cost of attention does not depend on the lookback."""

    def __init__(self, config: ATMConfig) -> None:
        super().__init__()
        self.config = config
        coarsest_stride = config.encoder.tokenizer.coarsest_stride
        self.stride = math.ceil(config.lookback / config.encoder.max_position_count)
        self.position_count = coarsest_stride * math.ceil(config.lookback / self.stride / coarsest_stride)
        self.padding = self.position_count * self.stride - config.lookback
        input_width = self.stride * (2 + config.n_past + config.n_future)
        self.embedding = nn.Linear(input_width, config.width)
        self.position_embedding = make_embedding_table(self.position_count, config.width)
        self.context_embedding = ContextEmbedding(config, config.width)
        self.tokenizer = TimeTokenizer(config.encoder, input_width) if config.tokenizer else None
        self.extractor = SemanticExtractor(config.encoder, config.width) if config.extractor else None
        self.modeler = SemanticModeler(config.encoder, config.width)

    def split_segments(self, batch: Batch, scaled: ScaledWindows) -> Tensor:
        """Return the left-padded window, mask and covariates as (batch, positions, inputs, stride)."""
        target = torch.stack([scaled.values, 1 - scaled.observed], 1)
        inputs = torch.cat([target, batch.past, batch.future[..., : self.config.lookback]], 1)
        padded = F.pad(clip_and_fill_nan(inputs, self.config.scaling), (self.padding, 0))
        return padded.unflatten(-1, (self.position_count, self.stride)).transpose(1, 2)

    def compute_patches(self, segments: Tensor) -> Patches:
        """Partition the positions into patches (eq. 1)."""
        if self.tokenizer is None:
            return make_fixed_patches(segments, self.config.encoder.tokenizer.coarsest_stride)
        return self.tokenizer(segments.flatten(2), compute_change_scores(segments[:, :, 0]))

    def compute_patch_starts(self, batch: Batch, scaled: ScaledWindows) -> Tensor:
        """Return whether a patch starts at each step, (batch, lookback)."""
        position_starts = self.compute_patches(self.split_segments(batch, scaled)).starts
        step_starts = F.pad(position_starts[..., None], (0, self.stride - 1)).flatten(1)
        return F.pad(step_starts[:, self.padding + 1 :], (1, 0), value=True)

    def inspect_window(self, batch: Batch, scaled: ScaledWindows) -> EncoderInspection:
        """Return the intermediate results for a batch of one window."""
        starts, output = self.compute_patch_starts(batch, scaled)[0].nonzero()[:, 0], self(batch, scaled)
        tokens = output.semantic_tokens[0, (starts + self.padding) // self.stride]
        clusters = compute_cluster_labels(tokens, self.config.encoder.cluster_similarity)
        return EncoderInspection(starts, clusters, output.routing.loads)

    def compute_auxiliary_losses(self, encoding: EncoderOutput, str_weight: float) -> dict[str, Tensor]:
        """Return the weighted load balancing loss of the experts, and the STR term of eq. 12."""
        terms = {"balance": _BALANCE_WEIGHT * (encoding.routing.imbalance - 1)}
        if str_weight:
            tokens = sample_tokens(encoding.semantic_tokens)
            terms["str"] = str_weight * compute_str_loss(tokens, self.config.encoder.cluster_similarity)
        return terms

    def forward(self, batch: Batch, scaled: ScaledWindows) -> EncoderOutput:
        """Encode each window as `position_count` hidden states."""
        segments = self.split_segments(batch, scaled).contiguous()
        patch_mask = self.compute_patches(segments).mask
        x = semantic_tokens = self.embedding(segments.flatten(2))
        if self.extractor is not None:
            x, semantic_tokens = self.extractor(x, patch_mask)
        x = x + self.position_embedding + self.context_embedding(batch)[:, None]
        hidden_states, routing = self.modeler(x, patch_mask)
        return EncoderOutput(hidden_states, semantic_tokens, routing)
