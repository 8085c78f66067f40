"""A Gaussian-process classifier on fixed features. It is solved in closed form, so a few cases suffice."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltts._models.timelt import solvers
from ltts._models.timelt.config import KernelConfig

MAX_STANDARD_SCORE = 6.0  # a feature is clipped at this many standard deviations


def register_zero_buffers(module: nn.Module, **shapes: list[int]) -> None:
    for name, shape in shapes.items():
        module.register_buffer(name, torch.zeros(shape))


class SolverState(nn.Module):
    """What a head needs in order to add cases without its training data. Predictions do not read it."""

    y: Tensor
    weights: Tensor
    out_of_fold_scores: Tensor
    noise: Tensor
    target_means: Tensor

    def __init__(self, n_support: int, n_classes: int) -> None:
        super().__init__()
        self.register_buffer("y", torch.zeros(n_support, dtype=torch.long))
        register_zero_buffers(self, weights=[n_support], out_of_fold_scores=[n_support, n_classes])
        register_zero_buffers(self, noise=[], target_means=[n_classes])


class KernelInputs(NamedTuple):
    values: Tensor  # (cases, features), standardized
    points: Tensor  # (feature groups, cases, rank): each group's principal components


class KernelHead(nn.Module):
    """One score per class, from a linear and an exponential kernel per feature group.

    With `has_static`, the last group holds the static attributes, and each group has a third kernel: the
    product of its exponential kernel and theirs.
    """

    mean: Tensor
    gain: Tensor
    limit: Tensor
    basis: Tensor  # (features, rank): each group's principal axes, padded with zeros
    support: Tensor  # (feature groups, support cases, rank)
    support_squares: Tensor  # its squared norms
    linear: Tensor
    dual: Tensor
    bias: Tensor
    kernel_weights: Tensor  # (2 or 3, feature groups)

    def __init__(
        self, config: KernelConfig, group_sizes: list[int], n_classes: int, has_static: bool
    ) -> None:
        super().__init__()
        self.config, self.group_sizes, self.has_static = config, group_sizes, has_static
        n_features, n_groups, n_support = sum(group_sizes), len(group_sizes), config.n_support
        register_zero_buffers(
            self,
            mean=[n_features],
            gain=[n_features],
            limit=[n_features],
            basis=[n_features, config.max_rank],
            support=[n_groups, n_support, config.max_rank],
            support_squares=[n_groups, n_support],
            linear=[n_features, n_classes],
            dual=[n_support, n_classes],
            bias=[n_classes],
            kernel_weights=[2 + has_static, n_groups],
        )
        self.solver_state = SolverState(n_support, n_classes) if config.is_updatable else None

    @cached_property
    def host_weights(self) -> list[list[float]]:
        """Each feature group's three kernel weights on the host, so that a prediction skips zero weights."""
        return [[*weights, 0.0][:3] for weights in self.kernel_weights.T.tolist()]

    @cached_property
    def weighted_group_mask(self) -> list[bool]:
        """Whether the scores depend on each feature group."""
        mask = [any(weights) for weights in self.host_weights]
        mask[-1] |= self.has_static  # a factor of the other groups' product kernels
        return mask

    def split_groups(self, values: Tensor, dim: int = -1) -> tuple[Tensor, ...]:
        return values.split_with_sizes(self.group_sizes, dim)

    def fit_transform(self, features: Tensor, generator: torch.Generator) -> KernelInputs:
        """Fit the standardization and the principal axes to the `features` of the support cases."""
        self.mean = features.mean(0)
        variance = (features - self.mean).square_().mean(0)
        gain = 1 / (variance.sqrt() + 1e-3)
        squares = [group.sum().expand_as(group) for group in self.split_groups(variance * gain**2)]
        norms = torch.cat(squares).clamp(min=1).sqrt()  # make each group's mean squared norm 1
        self.gain, self.limit = gain / norms, MAX_STANDARD_SCORE / norms
        values, rank = self.standardize(features), self.config.max_rank
        axes = [solvers.compute_principal_axes(group, rank, generator) for group in self.split_groups(values)]
        basis = torch.cat([F.pad(group_axes, (0, rank - group_axes.shape[1])) for group_axes in axes])
        self.basis = basis * self.config.inverse_length_scale
        self.set_support(self._project(values))
        return KernelInputs(values, self.support)

    def set_support(self, points: Tensor) -> None:
        self.support, self.support_squares = points, points.square().sum(2)

    def standardize(self, features: Tensor) -> Tensor:
        return (features - self.mean).mul_(self.gain).clamp_(-self.limit, self.limit)

    def transform(self, features: Tensor, group_mask: Sequence[bool] | None = None) -> KernelInputs:
        """Return the kernels' inputs. The points of a group that is False in `group_mask` are 0."""
        values = self.standardize(features)
        return KernelInputs(values, self._project(values, group_mask))

    def _project(self, values: Tensor, group_mask: Sequence[bool] | None = None) -> Tensor:
        groups, bases = self.split_groups(values), self.split_groups(self.basis, 0)
        zeros = values.new_zeros(values.shape[0], self.basis.shape[1])
        rows = zip(groups, bases, group_mask or [True] * len(groups), strict=True)
        return torch.stack([group @ basis if is_needed else zeros for group, basis, is_needed in rows])

    def get_reconstruction_axes(self) -> tuple[Tensor, ...]:
        """Return each group's matrix A (features, rank), with standardized features = A @ points."""
        return self.split_groups(self.basis / self.config.inverse_length_scale**2, 0)

    def compute_similarity(self, points: Tensor) -> Tensor:
        """Return the weighted sum (cases, support) of the nonlinear kernels."""
        squares = points.square().sum(2, keepdim=True) + self.config.distance_offset
        support, support_squares = self.support.mT, self.support_squares

        def compute_kernel(index: int) -> Tensor:
            total = torch.addmm(support_squares[index], points[index], support[index], alpha=-2)
            return convert_to_similarity(total.add_(squares[index]))

        total = points.new_zeros(points.shape[1], support.shape[2])
        static_similarity = compute_kernel(-1) if self.has_static else None
        for index, (_, exponential, product) in enumerate(self.host_weights):
            if static_similarity is not None and product:
                total.addcmul_(compute_kernel(index), exponential + product * static_similarity)
            elif exponential:
                total.add_(compute_kernel(index), alpha=exponential)
        return total

    def forward(self, inputs: KernelInputs) -> tuple[Tensor, Tensor]:
        """Return the scores, and the result of `compute_similarity`."""
        similarity = self.compute_similarity(inputs.points)
        # Transposed, since a product with few columns is several times slower than one with few rows.
        scores = (self.linear.T @ inputs.values.T).addmm_(self.dual.T, similarity.T)
        return scores.T.contiguous() + self.bias, similarity

    def compute_scores(self, features: Tensor) -> Tensor:
        """Return the scores of `features`, of which only the groups of `weighted_group_mask` are read."""
        return self(self.transform(features, self.weighted_group_mask))[0]


def convert_to_similarity(squared_distances: Tensor) -> Tensor:
    """Overwrite `squared_distances` with 2 ** -distance."""
    return squared_distances.sqrt_().neg_().exp2_()
