"""Self-attention over a few positions, across the whole window or inside each patch."""

from torch import Tensor, nn

_MAX_MASKED_SCORE = 3.0  # relative to the best unmasked score; it bounds the mask's gradient only


def compute_masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Return the softmax over the last axis, with a weight of exactly 0 where the binary `mask` is 0.

    The mask multiplies the weights, so it also receives a gradient at the masked positions.
    """
    max_score = (scores + (mask - 1) * 1e30).detach().amax(-1, keepdim=True)
    weights = (scores - max_score).clamp(max=_MAX_MASKED_SCORE).exp() * mask
    return weights / weights.sum(-1, keepdim=True)


class SelfAttention(nn.Module):
    """Multi-head self-attention with a residual connection and layer normalization."""

    def __init__(self, width: int, head_width: int) -> None:
        super().__init__()
        self.head_count = max(1, width // head_width)
        inner_width = min(width, self.head_count * head_width)
        self.input_projection = nn.Linear(width, 3 * inner_width)
        self.output_projection = nn.Linear(inner_width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, patch_mask: Tensor | None = None) -> Tensor:
        """Attend over `x` (batch, positions, width); with `patch_mask`, only inside patches (eq. 11)."""
        heads = self.input_projection(x).unflatten(-1, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = heads.contiguous().unbind()  # (batch, heads, positions, head width)
        if patch_mask is None and x.is_cuda:  # the fused kernel gives no gradient to a binary mask
            attended = nn.functional.scaled_dot_product_attention(query, key, value)
        else:
            scores = query @ key.mT * key.shape[-1] ** -0.5
            if patch_mask is None:
                attended = scores.softmax(-1) @ value
            else:
                attended = compute_masked_softmax(scores, patch_mask[:, None]) @ value
        return self.norm(x + self.output_projection(attended.transpose(1, 2).flatten(2)))
