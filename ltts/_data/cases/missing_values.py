"""Padding and missing values in a (cases, channels, time) batch."""

import numpy as np


def find_observed_spans(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each case's start index and length, excluding leading and trailing all-NaN steps."""
    is_observed = ~np.isnan(batch).all(axis=1)
    starts = is_observed.argmax(axis=1)
    return starts, batch.shape[2] - is_observed[:, ::-1].argmax(axis=1) - starts


def fill_missing_values(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Strip padding and interpolate missing values. Return the left-aligned batch and its lengths.

    Each channel is extended with its first and last observed values. An all-NaN channel becomes 0.
    """
    if not np.isnan(batch).any():
        return batch, np.full(len(batch), batch.shape[2])
    starts, lengths = find_observed_spans(batch)
    steps = starts[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
    batch = np.take_along_axis(batch, steps[:, None], axis=2)
    has_missing = np.isnan(batch).any(axis=2)
    batch[has_missing] = _interpolate_rows(batch[has_missing])
    return batch, lengths


def _interpolate_rows(rows: np.ndarray) -> np.ndarray:
    is_observed = ~np.isnan(rows)
    steps = np.arange(rows.shape[1])
    previous_indices = np.maximum.accumulate(np.where(is_observed, steps, 0), axis=1)
    next_indices = np.minimum.accumulate(np.where(is_observed, steps, steps[-1])[:, ::-1], axis=1)[:, ::-1]
    left, right = np.take_along_axis(rows, previous_indices, 1), np.take_along_axis(rows, next_indices, 1)
    interpolated = left + (right - left) * (steps - previous_indices) / np.maximum(
        next_indices - previous_indices, 1
    )
    return np.nan_to_num(np.where(np.isnan(interpolated), np.fmax(left, right), interpolated))
