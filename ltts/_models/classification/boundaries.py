"""The boundary-repelling and directional losses (eqs. 7 and 8)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

EMA_DECAY = 0.9


class BoundaryLosses(nn.Module):
    """Both losses, from running class statistics, since a batch often lacks a class or has one case of it."""

    counts: Tensor
    sums: Tensor
    square_sums: Tensor

    def __init__(self, n_classes: int, n_features: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(n_classes), persistent=False)
        self.register_buffer("sums", torch.zeros(n_classes, n_features), persistent=False)
        self.register_buffer("square_sums", torch.zeros(n_classes), persistent=False)

    def forward(self, z: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        self._update_statistics(z.detach(), y)
        counts = self.counts.clamp(min=1e-12)
        centroids = self.sums / counts[:, None]  # definition 1
        stds = (self.square_sums / counts - centroids.square().sum(1)).clamp(min=1e-6).sqrt()
        negative_class_mask = (self.counts > 1e-9) & (
            y[:, None] != torch.arange(len(counts), device=y.device)
        )
        return (
            compute_repelling_loss(z, y, centroids, stds, negative_class_mask),
            compute_directional_loss(z, y, centroids, negative_class_mask),
        )

    def _update_statistics(self, z: Tensor, y: Tensor) -> None:
        self.counts.mul_(EMA_DECAY).index_add_(0, y, z.new_ones(len(z)))
        self.sums.mul_(EMA_DECAY).index_add_(0, y, z)
        self.square_sums.mul_(EMA_DECAY).index_add_(0, y, z.square().sum(1))


def compute_repelling_loss(
    z: Tensor, y: Tensor, centroids: Tensor, stds: Tensor, negative_class_mask: Tensor
) -> Tensor:
    """Eq. 7: return the mean cosine between a case and its class's boundaries with the negative classes.

    By definition 2, a boundary is a convex combination of two centroids, so its dot products and its norm
    follow from theirs. `negative_class_mask` has shape (cases, classes).
    """
    negative_weight = stds[y, None] / (stds[y, None] + stds)
    positive_weight = 1 - negative_weight
    dot_products = F.normalize(z, dim=1) @ centroids.T
    centroid_squares = centroids.square().sum(1)
    boundary_squares = (
        positive_weight**2 * centroid_squares[y, None]
        + 2 * positive_weight * negative_weight * (centroids[y] @ centroids.T)
        + negative_weight**2 * centroid_squares
    )
    projections = positive_weight * dot_products.gather(1, y[:, None]) + negative_weight * dot_products
    cosines = projections * boundary_squares.clamp(min=1e-6).rsqrt()
    return ((cosines * negative_class_mask).sum(1) / negative_class_mask.sum(1).clamp(min=1)).mean()


def compute_directional_loss(z: Tensor, y: Tensor, centroids: Tensor, negative_class_mask: Tensor) -> Tensor:
    """Eq. 8: a contrastive loss on the centroids, whose denominator has only the negative classes."""
    cosines = F.normalize(z, dim=1) @ F.normalize(centroids, dim=1).T
    denominator = (cosines.exp() * negative_class_mask).sum(1).clamp(min=1 / torch.e)  # one term's minimum
    return (denominator.log() - cosines.gather(1, y[:, None]).squeeze(1)).mean()
