"""The metrics of forecasts from many origins. Each is a ratio of two sums, so it can be taken by group."""

from collections.abc import Sequence

import numpy as np


def compute_metrics(
    actual: np.ndarray,
    forecast: np.ndarray,
    quantiles: np.ndarray,
    quantile_levels: Sequence[float],
    scales: np.ndarray,
    groups: np.ndarray | int = 0,
) -> dict[str, np.ndarray]:
    """Return each metric's value by group, or NaN where it is undefined.

    `actual` and `forecast` are (origins, channels, steps), and `scales` is (origins, channels). The group
    numbers `groups` are broadcast to `actual`.
    """
    groups = np.broadcast_to(groups, actual.shape).ravel()

    def divide_sums(numerators: np.ndarray, denominators: np.ndarray | float = 1.0) -> np.ndarray:
        sums, totals = (
            np.bincount(groups, np.where(np.isnan(numerators), 0, x).ravel())
            for x in (numerators, denominators)
        )
        return sums / np.where(totals > 0, totals, np.nan)

    errors, scales = forecast - actual, np.where(scales > 0, scales, np.nan)[..., None]
    losses = is_covered = np.full_like(actual, np.nan)
    if quantile_levels:
        excess = quantiles - actual[..., None]
        losses = 2 * (excess * ((excess > 0) - np.array(quantile_levels))).mean(-1)
    if len(quantile_levels) > 1:
        is_inside = (quantiles[..., 0] <= actual) & (actual <= quantiles[..., -1])
        is_covered = np.where(np.isnan(losses), np.nan, is_inside)
    return {
        "mase": divide_sums(np.abs(errors) / scales),
        "wape": divide_sums(np.abs(errors), np.abs(actual)),
        "bias": divide_sums(errors, np.abs(actual)),
        "quantile_loss": divide_sums(losses / scales),
        "coverage": divide_sums(is_covered),
    }
