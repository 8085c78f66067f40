"""Random sampling of training and validation windows, on the device."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ltts._models.atm.config import ATMConfig
from ltts._models.atm.inputs import Batch, ScaledWindows, scale_windows
from ltts._models.atm.losses import Targets
from ltts._models.atm.windows import WindowReader

_MAX_PANEL_ORIGINS = 200_000  # a larger panel is trained on the latest origins of each series
_MIN_RECENT_HORIZONS = 1.5  # the least that this limit leaves of a series
_CHUNK_STEP_COUNT = 2**18


@dataclass(frozen=True)
class OriginRange:
    """Per series, the origins `first` to `last` inclusive, whose targets are read before row `end`."""

    first: np.ndarray
    last: np.ndarray
    end: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        """The number of origins per series."""
        return np.maximum(self.last - self.first + 1, 0)


def compute_training_origins(
    train_lengths: np.ndarray, lookback: int, horizon: int, min_target_count: int = 1
) -> OriginRange:
    """Return the origins with `min_target_count` targets in the training rows. Early windows are padded."""
    last = train_lengths - min_target_count
    first = np.minimum(lookback, (last + 1) // 3)
    if (series_count := len(train_lengths)) > 1:
        recent_count = max(math.ceil(_MIN_RECENT_HORIZONS * horizon), _MAX_PANEL_ORIGINS // series_count)
        first = np.maximum(first, train_lengths - recent_count)
    return OriginRange(np.maximum(first, 1), last, train_lengths)


def compute_validation_origins(starts: np.ndarray, ends: np.ndarray, horizon: int) -> OriginRange:
    """Return the origins from `starts` on with a whole horizon before `ends`, or else only the first."""
    first = np.maximum(starts, 1)
    return OriginRange(first, np.where(ends > first, np.maximum(ends - horizon, first), 0), ends)


class WindowSampler:
    """Samples a series, one of its `origins` and a channel."""

    def __init__(self, reader: WindowReader, origins: OriginRange, loss_scales: np.ndarray) -> None:
        to_tensor = partial(torch.as_tensor, device=reader.values.device)
        self.reader = reader
        self.series = to_tensor(np.flatnonzero(origins.counts))
        self.first, self.counts, self.end = map(to_tensor, (origins.first, origins.counts, origins.end))
        self.loss_scales = to_tensor(loss_scales)
        self.window_count = int(origins.counts.sum()) * loss_scales.shape[1]

    def sample_indices(self, count: int, generator: torch.Generator, recency: float = 1.0) -> Tensor:
        """Return the series, origins and channels (3, count) of windows, stratified and ordered by time.

        A window's age is a uniform variable to the power of `recency`, so above 1 recent origins are favored.
        """
        options: dict[str, Any] = {"generator": generator, "device": self.series.device}
        series = self.series[torch.randint(len(self.series), [count], **options)]
        jitter = torch.rand(count, dtype=torch.float64, **options)
        age = (1 - (torch.arange(count, device=series.device) + jitter) / count) ** recency
        counts = self.counts[series]
        origins = self.first[series] + ((1 - age) * counts).long().minimum(counts - 1)
        return torch.stack([series, origins, torch.randint(self.loss_scales.shape[1], [count], **options)])

    def read_examples(self, window_indices: Tensor, lookback: int) -> tuple[Batch, Targets]:
        """Return the windows at `window_indices`, and their targets."""
        series, origins, channel = window_indices
        values = self.reader.read_targets(series, origins, channel, self.end[series])
        batch = self.reader.read_batch(lookback, series, origins, channel)
        return batch, Targets(values, self.loss_scales[series, channel, None])

    def iterate_scaled_batches(
        self, window_indices: Tensor, config: ATMConfig
    ) -> Iterator[tuple[Batch, ScaledWindows, Targets]]:
        """Yield the windows at `window_indices` in order, in batches of bounded size."""
        batch_size = max(16, _CHUNK_STEP_COUNT // (config.lookback + config.horizon))
        for batch_indices in window_indices.split(batch_size, 1):
            batch, targets = self.read_examples(batch_indices, config.lookback)
            yield batch, scale_windows(batch.history, config.scaling), targets
