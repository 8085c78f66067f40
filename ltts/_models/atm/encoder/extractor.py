"""The Semantic Extractor (section 4.1): one token that summarizes each patch."""

import torch
from torch import Tensor, nn

from ltts._models.atm.config import ATMEncoderConfig


class SemanticExtractor(nn.Module):
    """Several learned queries attend to each patch, and their tokens are fused (eq. 10)."""

    def __init__(self, config: ATMEncoderConfig, width: int) -> None:
        super().__init__()
        self.max_score = config.max_query_score
        self.queries = nn.Linear(width, config.query_count, bias=False)
        self.fusion_score = nn.Linear(width, 1, bias=False)
        self.embedding = nn.Linear(width, width)

    def compute_tokens(self, x: Tensor, patch_mask: Tensor) -> Tensor:
        """Return the token of each position's patch, (batch, positions, width).

        Each query's token is a weighted mean of `x`, so the weights are fused without building those tokens.
        """
        attention = (
            self.queries(x).clamp(-self.max_score, self.max_score).exp()
        )  # (batch, positions, queries)
        patch_sums = patch_mask @ torch.cat([attention, attention * self.fusion_score(x)], -1)
        normalizer, score_sum = patch_sums.chunk(2, -1)
        fusion_weights = (score_sum / normalizer).softmax(-1)  # r of eq. 10
        return (patch_mask * ((fusion_weights / normalizer) @ attention.mT)) @ x

    def forward(self, x: Tensor, patch_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return `x` plus the semantic embeddings of its patches (eq. 2), and the tokens."""
        tokens = self.compute_tokens(x, patch_mask)
        return x + self.embedding(tokens), tokens
