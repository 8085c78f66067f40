"""The forecast for a window without any value: the distribution of similar series' recent values."""

import numpy as np
import torch
from torch import Tensor, nn

from ltts._data.panel import Panel
from ltts._data.ragged import enumerate_ragged
from ltts._models.atm.config import ATMConfig, SafeguardConfig
from ltts._models.atm.inputs import Batch, clip_and_fill_nan

MAX_REFERENCE_COUNT = 512
_RECENT_ROW_COUNT = 64


class ColdStart(nn.Module):
    """Series are similar if their static covariates are close. Without any, all series count equally."""

    static: Tensor  # (reference series, static features)
    values: Tensor  # (channels, values), ascending
    series: Tensor  # (channels, values): the reference series of each value

    def __init__(self, config: ATMConfig, safeguards: SafeguardConfig) -> None:
        super().__init__()
        self.config, self.safeguards = config, safeguards
        shape = config.n_channels, safeguards.reference_value_count
        self.register_buffer("static", torch.zeros(safeguards.reference_count, config.n_static))
        self.register_buffer("values", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("series", torch.zeros(shape, dtype=torch.int64))

    def set_references(self, panel: Panel, lengths: np.ndarray, channel_means: np.ndarray) -> None:
        """Store a sample of recent values from the first `lengths` rows of a sample of the series."""
        references = np.linspace(0, len(lengths) - 1, len(self.static)).round().astype(int)
        self.static.copy_(clip_and_fill_nan(torch.tensor(panel.static[references]), self.config.scaling))
        series, ages = enumerate_ragged(lengths[references].clip(max=_RECENT_ROW_COUNT))
        rows = panel.values[(panel.offsets[:-1] + lengths - 1)[references][series] - ages]
        for channel, column in enumerate(rows.T):
            if (observed := np.flatnonzero(~np.isnan(column))).size:
                sample = observed[np.linspace(0, len(observed) - 1, self.values.shape[1]).round().astype(int)]
                sample = sample[column[sample].argsort()]
                self.values[channel], self.series[channel] = (
                    torch.tensor(column[sample]),
                    torch.tensor(series[sample]),
                )
            else:
                self.values[channel] = channel_means[channel]

    def forward(self, batch: Batch, quantile_levels: Tensor) -> Tensor:
        """Return the quantiles (batch, levels) of the stored values, weighted by their series' similarity."""
        values = self.values[batch.channel]
        logits = torch.zeros_like(values)
        if self.config.n_static:
            static = clip_and_fill_nan(batch.static, self.config.scaling)
            # The window's own squared norm does not change the softmax.
            similarities = 2 * static @ self.static.T - self.static.square().sum(1)
            logits = (
                similarities.gather(1, self.series[batch.channel]).double()
                / self.safeguards.reference_temperature
            )
        ranks = (logits.softmax(1).cumsum(1)[:, None] < quantile_levels[:, None] - 1e-9).sum(-1)
        return values.gather(1, ranks.clamp(max=values.shape[1] - 1))
