"""The Time Tokenizer (section 3.2): the patch boundaries in a window."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ltts._models.atm.config import ATMEncoderConfig, TimeTokenizerConfig
from ltts._models.atm.encoder.attention import SelfAttention, compute_masked_softmax


class Patches(NamedTuple):
    """A partition of each window's positions into contiguous patches."""

    starts: Tensor  # (batch, positions) bool
    mask: Tensor  # (batch, positions, positions): 1 where two positions are in one patch, else 0


def make_patches(logits: Tensor) -> Patches:
    """Start a patch at each position where the sigmoid of `logits` (batch, positions) exceeds 0.5.

    The mask is binary. Its gradient is that of the probability that no boundary separates two positions.
    """
    starts = F.pad(logits[:, 1:] > 0, (1, 0), value=True)
    index = starts.cumsum(1)
    distance = F.softplus(logits).cumsum(1)
    probability = (distance[:, :, None] - distance[:, None]).abs().neg().exp()
    return Patches(starts, (index[:, :, None] == index[:, None]) + (probability - probability.detach()))


def make_fixed_patches(x: Tensor, patch_length: int) -> Patches:
    """Return patches of `patch_length` positions for `x` (batch, positions, ...), for the ablation."""
    position = torch.arange(x.shape[1], device=x.device).expand(x.shape[:2])
    return make_patches((position % patch_length == 0).to(x.dtype) - 0.5)


def standardize_scores(scores: Tensor) -> Tensor:
    """Give each window's scores mean 0 and standard deviation 1."""
    return F.layer_norm(scores, scores.shape[-1:])


def compute_boundary_logits(scores: Tensor, config: TimeTokenizerConfig) -> Tensor:
    """Threshold the standardized `scores`, so that training cannot put a boundary at all or no positions."""
    return config.inverse_temperature * (standardize_scores(scores) - config.boundary_threshold)


def stack_neighbors(x: Tensor, radius: int) -> Tensor:
    """Map (batch, positions, ...) to (batch, positions, 2 * radius + 1, ...), with zero padding."""
    padded = F.pad(x, (0, 0) * (x.ndim - 2) + (radius, radius))
    return torch.stack([padded[:, i : i + x.shape[1]] for i in range(2 * radius + 1)], 2)


def _make_feed_forward(input_width: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_width, width), nn.ReLU(), nn.Linear(width, width))


class FeatureMixer(nn.Module):
    """Refines a coarse level's features with those of the next finer level (eqs. 4 to 6)."""

    def __init__(self, config: TimeTokenizerConfig) -> None:
        super().__init__()
        self.config = config
        width, kernel_size = config.width, 2 * config.radius + 1
        self.score = nn.Linear(width, 1, bias=False)
        self.upsampling = nn.Linear(width, 2 * width)
        self.convolution = nn.Linear(kernel_size * width, width)
        self.importance = nn.Linear(width, kernel_size)
        self.fusion = _make_feed_forward(2 * width, width)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        """Mix `coarse` (batch, positions / 2, width) into `fine` (batch, positions, width)."""
        mask = self.compute_neighbor_mask(coarse)  # (batch, positions, 2p + 1)
        upsampled = self.upsampling(coarse).reshape(fine.shape)
        neighbors = stack_neighbors(torch.cat([upsampled, fine], -1), self.config.radius)
        coarse_neighbors = (neighbors[..., : fine.shape[-1]] * mask[..., None]).flatten(2)
        weights = compute_masked_softmax(self.importance(self.convolution(coarse_neighbors)), mask)  # eq. 4
        return self.fusion((weights[..., None] * neighbors).sum(2))  # eqs. 5 and 6

    def compute_neighbor_mask(self, coarse: Tensor) -> Tensor:
        """Return which neighbors of each fine position are in its patch of the coarse level."""
        patch_mask = make_patches(compute_boundary_logits(self.score(coarse)[..., 0], self.config)).mask
        position = torch.arange(2 * coarse.shape[1], device=coarse.device)[None]
        in_bounds = stack_neighbors(torch.ones_like(position), self.config.radius)
        neighbor_positions = stack_neighbors(position, self.config.radius)[0]
        return patch_mask[:, position[0, :, None] // 2, neighbor_positions // 2] * in_bounds


class TimeTokenizer(nn.Module):
    """Scores boundaries from the coarsest level to the finest, and adds a prior from the series' changes."""

    def __init__(self, config: ATMEncoderConfig, input_width: int) -> None:
        super().__init__()
        self.config = config.tokenizer
        width, level_count = self.config.width, self.config.level_count
        self.embedding = nn.Linear(input_width, width)
        # Eq. 3: a convolution whose stride equals its kernel size is a linear map of concatenated positions.
        self.levels = nn.ModuleList(nn.Linear(2**k * width, width) for k in range(level_count))
        self.attention = SelfAttention(width, config.attention_head_width)
        self.feed_forward = _make_feed_forward(width, width)
        self.mixers = nn.ModuleList(FeatureMixer(self.config) for _ in range(level_count - 1))
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, x: Tensor, change_scores: Tensor) -> Patches:
        """Partition `x` (batch, positions, inputs), with `change_scores` (batch, positions) as the prior."""
        x = self.embedding(x)
        levels = [
            level(x.reshape(x.shape[0], -1, 2**k * self.config.width)) for k, level in enumerate(self.levels)
        ]
        features = self.attention(levels.pop())
        features = features + self.feed_forward(features)
        for mixer in self.mixers:
            features = mixer(features, levels.pop())
        scores = self.score(features)[..., 0] + standardize_scores(change_scores)
        return make_patches(compute_boundary_logits(scores, self.config))
