"""Fixes for the attention layers of PyPOTS 1.5. They are specific to that version, which setup.cfg pins."""

from typing import Any

import torch.nn.functional as F
from pypots.nn.modules.informer import ProbAttention
from pypots.nn.modules.transformer import MultiHeadAttention
from torch import Tensor, nn


class _PermutedAttention(nn.Module):
    def __init__(self, operator: nn.Module, order: tuple[int, ...]) -> None:
        super().__init__()
        self.operator, self.order = operator, order

    def forward(self, *inputs: Any) -> tuple[Tensor, None]:
        return self.operator(*inputs)[0].permute(self.order), None


def permute_attention_outputs(encoder: nn.Module, order: tuple[int, ...]) -> nn.Module:
    """Permute the output of each attention operator to (cases, heads, time, features).

    PyPOTS assumes that axis order when it merges the heads, so any other order permutes the time steps.
    """
    for layer in list(encoder.modules()):
        if isinstance(layer, MultiHeadAttention):
            layer.attention_operator = _PermutedAttention(layer.attention_operator, order)
    return encoder


class PyramidAttention(nn.Module):
    """Inverts Pyraformer's mask: it marks the excluded pairs, but PyPOTS attends to exactly those."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, exclusion_mask: Tensor) -> tuple[Tensor, None]:
        q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, ~exclusion_mask[0, 0]), None


class SparseAttention(ProbAttention):
    """Informer's attention, without the dense attention matrix that PyPOTS computes only to return it."""

    def _update_context(
        self, context: Tensor, v: Tensor, scores: Tensor, query_indices: Tensor, *_: Any
    ) -> Any:
        attended = (scores.softmax(-1) @ v).type_as(context)
        return context.scatter(2, query_indices[..., None].expand_as(attended), attended), None
