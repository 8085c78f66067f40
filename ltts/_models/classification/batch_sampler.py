"""Oversampled and augmented training batches, drawn on the device without copying the data."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ltts._models.classification.augmentation import compute_copy_counts, compute_noise_levels
from ltts._models.classification.datasets import LabeledDataset
from ltts._models.classification.sequence_lengths import SequenceLengths

MAX_SHIFT = 0.03  # in either direction, as a fraction of the case's length
GAIN_STD = 0.1  # of the factor on a channel's deviations from its mean
MIN_PRIOR = 1e-6  # of a class without cases


class BatchSampler:
    """Draws from the distribution of the sampler's output (eqs. 1 to 3), with new noise in every batch.

    A weight of w is equivalent to w repeats of its case.
    """

    def __init__(
        self, data: LabeledDataset, n_classes: int, alpha: float, beta: float, noise_scale: str
    ) -> None:
        self.cases, self.y = data.cases, data.y
        counts = np.bincount(data.y.cpu(), data.weights.cpu(), n_classes)
        copy_counts = compute_copy_counts(counts, beta) * (counts > 0)
        per_class = np.stack([compute_noise_levels(counts, alpha), copy_counts, counts + copy_counts])
        self.noise_levels, copies, totals = torch.from_numpy(per_class).float().to(data.y.device)
        self.copy_fractions = copies / totals.clamp(min=1e-30)
        self.log_prior = (totals / totals.sum()).clamp(min=MIN_PRIOR).log()
        cumulative_weights = (data.weights / (1 - self.copy_fractions[data.y])).double().cumsum(0)
        self.cumulative_probabilities = cumulative_weights / cumulative_weights[-1]
        self.channel_std = data.cases.compute_channel_std() if noise_scale == "dataset" else None

    def draw_batch(self, size: int, generator: torch.Generator) -> tuple[Tensor, SequenceLengths, Tensor]:
        """Return the values, lengths and labels of `size` cases."""
        options: dict[str, Any] = {"generator": generator, "device": self.y.device}
        case_draw, crop_draw, shift_draw, copy_draw = torch.rand(4, size, **options)
        # Stratified sampling keeps the class proportions steady from batch to batch.
        quantile_levels = (torch.arange(size, device=self.y.device) + case_draw.double()) / size
        indices = torch.searchsorted(self.cumulative_probabilities, quantile_levels)
        y, lengths, window_length = self.y[indices], self.cases.lengths[indices], self.cases.window_length
        first_steps = crop_draw * (lengths - window_length).clamp(min=0)
        first_steps = first_steps + (2 * shift_draw - 1) * MAX_SHIFT * lengths
        x, sequence_lengths = self.cases.read_batch(
            indices, window_length, first_steps.round().long()[:, None]
        )

        mean, std = sequence_lengths.compute_moments(x)
        x = torch.lerp(mean.float(), x, 1 + GAIN_STD * torch.randn(mean.shape, **options))
        noise_levels = self.noise_levels[y] * (copy_draw < self.copy_fractions[y])
        noise_std = noise_levels[:, None, None] * (std if self.channel_std is None else self.channel_std)
        return x.addcmul_(torch.randn(x.shape, **options), noise_std), sequence_lengths, y
