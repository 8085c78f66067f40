"""How typical a case is of the training data, as a p-value."""

import torch
from torch import Tensor, nn

from ltts._models.timelt.config import NoveltyConfig
from ltts._models.timelt.kernel_head import KernelHead, KernelInputs, register_zero_buffers

UPPER_QUANTILE_LEVEL = 0.9
MIN_SPREAD = 0.1  # of a log distance


class NoveltyDetector(nn.Module):
    """Ranks a case's distance to the nearest support case among the support cases' out-of-fold distances.

    There are two distances, and the more unusual one counts. That over all feature groups detects a change
    anywhere in the signal. That of the head's kernel detects a small change in the features that separate
    the classes.
    """

    points: Tensor
    point_squares: Tensor
    center: Tensor
    spread: Tensor
    reference_scores: Tensor

    def __init__(self, config: NoveltyConfig, head: KernelHead) -> None:
        super().__init__()
        self.config, self.n_groups = config, len(head.group_sizes) - head.has_static
        n_support, n_columns = len(head.dual), self.n_groups * (min(config.max_rank, head.basis.shape[1]) + 1)
        register_zero_buffers(self, points=[n_support, n_columns], center=[2], spread=[2])
        register_zero_buffers(self, point_squares=[n_support], reference_scores=[n_support])

    def compute_points(self, head: KernelHead, inputs: KernelInputs) -> Tensor:
        """Return the leading principal components of each feature group, and the norm of the rest."""
        components = inputs.points[: self.n_groups, :, : self.config.max_rank]
        components = components / head.config.inverse_length_scale
        groups = head.split_groups(inputs.values.square())[: self.n_groups]
        squares = torch.stack([group.sum(1) for group in groups]) - components.square().sum(2)
        columns = torch.cat([components, (squares + self.config.distance_offset).sqrt()[..., None]], 2)
        return columns.transpose(0, 1).flatten(1) / self.n_groups**0.5

    def _set_points(self, points: Tensor) -> None:
        self.points, self.point_squares = points, points.square().sum(1)

    def _compute_squared_distances(self, points: Tensor) -> Tensor:
        squares = torch.addmm(self.point_squares, points, self.points.T, alpha=-2)
        return squares.add_(points.square().sum(1, keepdim=True))

    def _compute_log_distances(self, head: KernelHead, min_squares: Tensor, max_similarity: Tensor) -> Tensor:
        kernel_distances = -(max_similarity / head.kernel_weights[1:].sum()).clamp(min=1e-30).log()
        return (torch.stack([min_squares, kernel_distances], 1) + self.config.distance_offset).log()

    def _compute_scores(self, log_distances: Tensor) -> Tensor:
        return ((log_distances - self.center) / self.spread).amax(1)

    def fit(self, head: KernelHead, inputs: KernelInputs, folds: Tensor, max_similarity: Tensor) -> None:
        """Fit to the support cases' `inputs` and their out-of-fold `max_similarity`."""
        self._set_points(self.compute_points(head, inputs))
        squares = self._compute_squared_distances(self.points).masked_fill_(folds[:, None] == folds, 1e6)
        log_distances = self._compute_log_distances(head, squares.amin(1), max_similarity)
        self.center = log_distances.median(0).values
        self.spread = (log_distances.quantile(UPPER_QUANTILE_LEVEL, dim=0) - self.center).clamp(
            min=MIN_SPREAD
        )
        self.reference_scores = self._compute_scores(log_distances)

    def add_cases(self, head: KernelHead, inputs: KernelInputs) -> None:
        """Add the cases that were appended to the support of `head`."""
        points, n_earlier = self.compute_points(head, inputs), len(self.points)
        self._set_points(torch.cat([self.points, points]))
        squares, similarity = self._compute_squared_distances(points), head.compute_similarity(inputs.points)
        squares.diagonal(n_earlier).fill_(1e6)
        similarity.diagonal(n_earlier).zero_()
        scores = self._compute_scores(self._compute_log_distances(head, squares.amin(1), similarity.amax(1)))
        self.reference_scores = torch.cat([self.reference_scores, scores])

    def forward(self, head: KernelHead, inputs: KernelInputs, similarity: Tensor) -> Tensor:
        """Return the p-values (cases,), from a kernel estimate of the reference scores' survival function."""
        min_squares = self._compute_squared_distances(self.compute_points(head, inputs)).amin(1)
        scores = self._compute_scores(self._compute_log_distances(head, min_squares, similarity.amax(1)))
        return (self.reference_scores - scores[:, None]).div_(self.config.bandwidth).sigmoid_().mean(1)
