"""Semantic Tokenization Regularization (section 3.3), at a cost that is bounded for any batch size."""

import torch
from torch import Tensor
from torch.nn import functional as F

_MAX_TOKEN_COUNT = 128
_MAX_CLUSTER_COUNT = 8  # tokens that remain after this many greedy rounds count as singleton clusters
_THRESHOLD_STDS = 1.0  # k of eq. 9


def find_greedy_clusters(adjacency: Tensor, round_count: int) -> tuple[Tensor, Tensor]:
    """Cluster by eq. 7, given the binary similarity matrix `adjacency` (tokens, tokens).

    Returns each round's center (rounds,) and members (rounds, tokens). Rounds after the last token are empty.
    """
    unassigned = torch.ones_like(adjacency[0])
    centers, members = [], []
    for _ in range(round_count):
        centers.append((adjacency @ unassigned * unassigned).argmax(0, keepdim=True))
        members.append(adjacency.index_select(0, centers[-1])[0] * unassigned)
        unassigned = unassigned - members[-1]
    return torch.cat(centers), torch.stack(members)


def compute_cluster_labels(tokens: Tensor, min_similarity: float) -> Tensor:
    """Return the cluster of each of a few `tokens` (tokens, width). Cluster 0 is the largest."""
    adjacency = (_compute_cosines(tokens) >= min_similarity).float()
    return find_greedy_clusters(adjacency, len(tokens))[1].argmax(0)


def compute_str_loss(tokens: Tensor, min_similarity: float) -> Tensor:
    """Return eq. 8 over the clusters of `tokens` (tokens, width) that satisfy eq. 9, or 0 if none does.

    Counts have no gradient, so in eq. 8 a cluster's size is the sum of its members' cosines to its center.
    """
    cosines = _compute_cosines(tokens)
    centers, members = find_greedy_clusters((cosines >= min_similarity).to(cosines.dtype), _MAX_CLUSTER_COUNT)
    counts = members.sum(1)
    singleton_count = len(tokens) - counts.sum()
    cluster_count = (counts > 0).sum() + singleton_count
    mean = len(tokens) / cluster_count
    variance = (counts.square().sum() + singleton_count) / cluster_count - mean.square()
    is_frequent = counts > mean + _THRESHOLD_STDS * variance.clamp(min=0).sqrt()
    sizes = (cosines.index_select(0, centers) * members).sum(1)
    mean_size = (sizes * is_frequent).sum() / is_frequent.sum().clamp(min=1)
    return -torch.where(is_frequent.any(), mean_size / len(tokens), 1.0).log()


def sample_tokens(tokens: Tensor) -> Tensor:
    """Return a bounded sample of `tokens` (batch, positions, width): one per window, cycling positions."""
    window = torch.arange(min(len(tokens), _MAX_TOKEN_COUNT), device=tokens.device)
    return tokens.flatten(0, 1).index_select(0, window * tokens.shape[1] + window % tokens.shape[1])


def _compute_cosines(tokens: Tensor) -> Tensor:
    normalized = F.normalize(tokens, dim=-1)
    return normalized @ normalized.T
