"""The logarithm of the target, for series whose changes are proportional to a level that varies widely."""

import numpy as np
import torch
from torch import Tensor

from ltts._data.panel import Panel
from ltts._models.atm.config import DecoderConfig
from ltts._models.atm.inputs import compute_nonnegative_mean
from ltts._models.atm.statistics import compute_group_means, label_rows


def compute_logarithm_gain(panel: Panel, lengths: np.ndarray) -> float:
    """Return the log likelihood per row that a Laplace random walk gains from the target's logarithm.

    It is the median over the series and channels, in which one that is not always positive counts as 0.
    """
    series, is_training = label_rows(panel, lengths)
    is_pair = is_training[1:] & (series[1:] == series[:-1])
    gains = []
    for column in panel.values.T:
        rows = 1 + np.flatnonzero(is_pair & ~np.isnan(np.diff(column)))
        logarithms = np.log(np.where(column > 0, column, np.nan))
        change, log_change, log_level = (
            compute_group_means(series[rows], values, len(lengths))
            for values in (
                abs(column[rows] - column[rows - 1]),
                abs(logarithms[rows] - logarithms[rows - 1]),
                logarithms[rows],
            )
        )
        gains.append((np.ma.log(np.ma.divide(change, log_change)) - log_level).filled(0))
    return float(np.median(gains))


class WindowLogarithm:
    """Maps the values of each nonnegative window, with a slope of about 1 at its mean."""

    def __init__(self, decoder: DecoderConfig, history: Tensor) -> None:
        self.decoder = decoder
        if decoder.log_offset is not None:
            self.mean = compute_nonnegative_mean(history)

    def apply(self, y: Tensor) -> Tensor:
        """Return `y` (batch, values) transformed, or unchanged if the config has no `log_offset`."""
        if self.decoder.log_offset is None:
            return y
        logarithms = (y.clamp(min=0) / (self.decoder.log_offset * self.mean) + 1).log()
        return torch.where(self.mean > 0, self.mean * logarithms, y)

    def invert(self, x: Tensor) -> Tensor:
        """Return the bounded inverse of `apply`."""
        if self.decoder.log_offset is None:
            return x
        ratios = (x / self.mean).clamp(max=2 * self.decoder.output_limit).exp() - 1
        return torch.where(self.mean > 0, self.decoder.log_offset * self.mean * ratios, x)
