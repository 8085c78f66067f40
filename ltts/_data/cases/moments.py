"""Per-channel means and variances of cases, ignoring missing values."""

from dataclasses import dataclass

import numpy as np

from ltts._data.cases.cases import CaseCollection


@dataclass(frozen=True)
class ChannelMoments:
    """Statistics over time, each of shape (cases, channels). All three are 0 for an all-NaN channel."""

    count: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def compute_pooled_std(self) -> np.ndarray:
        """Return the standard deviation of each channel over all cases and steps."""
        weights = self.count / self.count.sum(axis=0).clip(1)
        pooled_mean = (weights * self.mean).sum(axis=0)
        return np.sqrt((weights * (self.variance + (self.mean - pooled_mean) ** 2)).sum(axis=0))

    def compute_center_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each channel's center and positive scale: medians over cases, so robust to outliers."""
        center = np.ma.median(np.ma.masked_where(self.count == 0, self.mean), axis=0).filled(0)
        rms_deviation = np.sqrt(self.variance + (self.mean - center) ** 2)
        is_constant = (self.count == 0) | (rms_deviation <= 1e-13 * np.abs(center))
        return center, np.ma.median(np.ma.masked_where(is_constant, rms_deviation), axis=0).filled(1)


def compute_channel_moments(cases: CaseCollection, indices: np.ndarray) -> ChannelMoments:
    """Return the moments of the cases at `indices`, reading one chunk at a time."""
    count, mean, variance = np.empty((3, len(indices), cases.n_channels))
    for chunk in cases.iterate_chunks(indices):
        batch = cases.take(indices[chunk]).astype(float, copy=False)
        is_missing = np.isnan(batch)
        count[chunk] = batch.shape[2] - (is_missing.sum(axis=2) if is_missing.any() else 0)
        np.copyto(batch, 0, where=is_missing)
        mean[chunk] = np.einsum("nct->nc", batch) / count[chunk].clip(1)
        batch -= mean[chunk, :, None]
        np.copyto(batch, 0, where=is_missing)
        variance[chunk] = np.vecdot(batch, batch) / count[chunk].clip(1)
    return ChannelMoments(count, mean, variance)
