"""The Semantic Modeler (section 4.2): attention inside patches, across the window, then experts."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ltts._models.atm.config import ATMEncoderConfig
from ltts._models.atm.encoder.attention import SelfAttention


class Routing(NamedTuple):
    """The distribution of a batch's positions over the experts."""

    loads: Tensor  # (experts,): the fraction of the positions routed to each
    imbalance: Tensor  # the load-balancing loss, which is 1 for uniform loads


class MixtureOfExperts(nn.Module):
    """Routes each position to its top `routed_expert_count` experts and to one shared expert.

    The experts are small, so two dense products over all of them are faster than sorting positions by expert.
    """

    def __init__(self, config: ATMEncoderConfig, width: int) -> None:
        super().__init__()
        self.expert_count, self.routed_count = config.expert_count, config.routed_expert_count
        hidden_width = (self.expert_count + 1) * max(1, int(width * config.expert_width_fraction))
        self.router = nn.Linear(width, self.expert_count, bias=False)
        self.up_projection = nn.Linear(width, hidden_width)
        self.down_projection = nn.Linear(hidden_width, width, bias=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Routing]:
        """Return the experts' output for `x` (batch, positions, width), and the routing."""
        probability = self.router(x).softmax(-1)
        is_routed = torch.zeros_like(probability).scatter(
            -1, probability.topk(self.routed_count).indices, 1.0
        )
        gates = F.pad(probability * is_routed, (0, 1), value=1.0)
        hidden = self.up_projection(x).relu().unflatten(-1, (self.expert_count + 1, -1)) * gates[..., None]
        loads = is_routed.mean((0, 1))
        imbalance = self.expert_count / self.routed_count * (loads * probability.mean((0, 1))).sum()
        return self.down_projection(hidden.flatten(-2)), Routing(loads, imbalance)


class SemanticModeler(nn.Module):
    """One block of patch attention, global attention and a mixture of experts."""

    def __init__(self, config: ATMEncoderConfig, width: int) -> None:
        super().__init__()
        self.patch_attention = SelfAttention(width, config.attention_head_width)
        self.global_attention = SelfAttention(width, config.attention_head_width)
        self.experts = MixtureOfExperts(config, width)

    def forward(self, x: Tensor, patch_mask: Tensor) -> tuple[Tensor, Routing]:
        """Return the transformed `x` (batch, positions, width), and the experts' routing."""
        x = self.global_attention(self.patch_attention(x, patch_mask))
        expert_output, routing = self.experts(x)
        return x + expert_output, routing
