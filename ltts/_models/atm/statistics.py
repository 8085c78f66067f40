"""The means, scales and outliers of each series and channel, from its training rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ltts._data.panel import Panel
from ltts._models.atm.config import ATMConfig, SafeguardConfig

_INLIER_STDS = 3  # the first pass, which selects the values for a robust standard deviation
_OUTLIER_STDS = 100  # the second pass, in that standard deviation
_MAX_OUTLIER_FRACTION = 0.001  # of a series; more frequent extreme values are part of its pattern


class PanelStatistics(NamedTuple):
    """The statistics of a panel's training rows."""

    channel_means: np.ndarray  # (channels,)
    channel_scales: np.ndarray  # (channels,): the median of the series' standard deviations
    channel_variations: (
        np.ndarray
    )  # (channels,): the median of the series' std over their mean absolute value
    is_signed: np.ndarray  # (channels,): whether most series have a negative value
    loss_scales: np.ndarray  # (series, channels): the divisor of the errors, infinite for a constant channel


def mask_outliers(panel: Panel, train_lengths: np.ndarray, config: ATMConfig) -> Panel:
    """Return `panel` with NaN for sentinels and rare extreme values, which would dominate the loss."""
    series, is_training = label_rows(panel, train_lengths)
    safeguards = config.safeguards or SafeguardConfig()
    max_counts = np.maximum(safeguards.max_outlier_count, _MAX_OUTLIER_FRACTION * train_lengths)
    is_outlier = np.zeros(panel.values.shape, bool)
    for channel, column in enumerate(panel.values.T):
        is_sentinel = np.isin(np.abs(column), safeguards.sentinels)
        is_inlier = ~np.isnan(column) & ~is_sentinel
        for threshold in _INLIER_STDS, _OUTLIER_STDS:
            rows = is_inlier & is_training
            mean, std = _compute_group_moments(series[rows], column[rows], len(train_lengths), config)
            is_inlier = np.abs(column - mean[series]) <= threshold * std[series]
            if threshold == _INLIER_STDS:
                is_sentinel &= np.abs(column - mean[series]) > safeguards.outlier_distance * std[series]
        is_extreme = ~is_inlier & ~np.isnan(column) & (std[series] > 0) & ~is_sentinel
        is_rare = np.bincount(series, is_extreme) <= max_counts
        is_outlier[:, channel] = is_sentinel | (is_extreme & is_rare[series])
    return replace(panel, values=np.where(is_outlier, np.nan, panel.values)) if is_outlier.any() else panel


def compute_panel_statistics(panel: Panel, train_lengths: np.ndarray, config: ATMConfig) -> PanelStatistics:
    """Return the statistics of each series' first `train_lengths` rows.

    Within a series, loss scales are proportional to the channels' standard deviations. Between series, they
    are proportional to the error of the naive forecast one horizon ahead, as in MASE.
    """
    horizon, series_count = config.horizon, len(train_lengths)
    series, is_training = label_rows(panel, train_lengths)
    means = np.zeros(panel.values.shape[1])
    stds, naive_errors, magnitudes, negative_fractions = np.zeros((4, series_count, len(means)))
    for channel, column in enumerate(panel.values.T):
        rows = is_training & ~np.isnan(column)
        groups, values = series[rows], column[rows]
        means[channel] = values.sum() / max(1, len(values))
        stds[:, channel] = _compute_group_moments(groups, values, series_count, config)[1]
        magnitudes[:, channel] = compute_group_means(groups, np.abs(values), series_count)
        negative_fractions[:, channel] = compute_group_means(groups, values < 0, series_count)
        is_same_series = groups[horizon:] == groups[:-horizon]
        errors = np.abs(values[horizon:] - values[:-horizon])[is_same_series]
        naive_errors[:, channel] = compute_group_means(groups[horizon:][is_same_series], errors, series_count)
    scales = np.where(stds > 0, stds, np.inf)
    relative_errors = (naive_errors / scales).mean(1, keepdims=True)
    relative_errors = np.where(relative_errors > 0, np.maximum(relative_errors, 0.01), 1.0)
    is_constant = stds == 0
    return PanelStatistics(
        channel_means=means,
        channel_scales=np.ma.median(np.ma.masked_where(is_constant, stds), 0).filled(0),
        channel_variations=np.ma.median(np.ma.masked_where(is_constant, stds) / magnitudes, 0).filled(0),
        is_signed=(negative_fractions > 0).mean(0) >= 0.5,
        loss_scales=scales * relative_errors / np.median(relative_errors),
    )


def label_rows(panel: Panel, train_lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's series index, and whether it is a training row."""
    series = np.repeat(np.arange(len(train_lengths)), panel.lengths)
    return series, np.arange(len(series)) < (panel.offsets[:-1] + train_lengths)[series]


def _compute_group_moments(
    groups: np.ndarray, values: np.ndarray, group_count: int, config: ATMConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's mean and standard deviation, which is exactly 0 for a constant group."""
    mean = compute_group_means(groups, values, group_count)
    std = np.sqrt(compute_group_means(groups, (values - mean[groups]) ** 2, group_count))
    return mean, std * (std > config.scaling.constant_tolerance * np.abs(mean))


def compute_group_means(groups: np.ndarray, values: np.ndarray, group_count: int) -> np.ndarray:
    return np.bincount(groups, values, group_count) / np.maximum(
        np.bincount(groups, minlength=group_count), 1
    )
