"""Windows of a panel, read a batch at a time through sliding views."""

import numpy as np
import torch
from torch import Tensor

from ltts._data.panel import Panel
from ltts._models.atm.config import ATMConfig
from ltts._models.atm.inputs import Batch

_CPU_STEP_COUNT, _CUDA_STEP_COUNT = 2**17, 2**22  # forecast steps in a batch, times the covariates
_CPU_BATCH_SIZE, _CUDA_BATCH_SIZE = 256, 4096


def get_inference_batch_size(config: ATMConfig, device: torch.device) -> int:
    """Return the number of windows to forecast at once, which bounds the memory of a prediction."""
    is_cuda = device.type == "cuda"
    window_size = (config.horizon + config.lookback // 16) * (4 + config.n_future + config.n_past) // 4
    batch_size = (_CUDA_STEP_COUNT if is_cuda else _CPU_STEP_COUNT) // window_size
    return min(max(1, batch_size), _CUDA_BATCH_SIZE if is_cuda else _CPU_BATCH_SIZE)


class WindowReader:
    """Reads the rows around given origins. Rows outside a window's own series count as missing."""

    def __init__(self, panel: Panel, config: ATMConfig, device: torch.device) -> None:
        def pad_columns(table: np.ndarray) -> Tensor:
            """Return `table` as (columns, rows), padded for the first and the last window."""
            padded = np.zeros((table.shape[1], config.lookback + len(table) + config.horizon), table.dtype)
            padded[:, config.lookback : -config.horizon] = table.T
            return torch.from_numpy(padded).to(device)

        self.padding, self.horizon = config.lookback, config.horizon
        self.values, self.phases = pad_columns(panel.values), pad_columns(panel.phases)
        self.past, self.future = pad_columns(panel.past), pad_columns(panel.future)
        self.offsets = torch.tensor(panel.offsets, device=device)
        self.static = torch.tensor(panel.static, device=device)

    def read_batch(self, lookback: int, series: Tensor, origins: Tensor, channel: Tensor) -> Batch:
        """Return the inputs at each origin. Targets and past covariates end before it."""
        first_rows = self.offsets[series] + origins + (self.padding - lookback)
        steps = torch.arange(-lookback, self.horizon, device=origins.device)
        lengths = self.offsets[series + 1] - self.offsets[series]
        is_outside = (steps < -origins[:, None]) | (steps >= (lengths - origins)[:, None])
        return Batch(
            history=self._read_channel(first_rows, channel, is_outside[:, :lookback]),
            channel=channel,
            phases=_read_columns(self.phases, first_rows, is_outside, -1),
            past=_read_columns(self.past, first_rows, is_outside[:, :lookback], torch.nan),
            future=_read_columns(self.future, first_rows, is_outside, torch.nan),
            static=self.static[series],
        )

    def read_targets(self, series: Tensor, origins: Tensor, channel: Tensor, ends: Tensor) -> Tensor:
        """Return the values (batch, horizon) from each origin on, with NaN from row `ends` on."""
        is_outside = torch.arange(self.horizon, device=origins.device) >= (ends - origins)[:, None]
        return self._read_channel(self.offsets[series] + origins + self.padding, channel, is_outside)

    def _read_channel(self, first_rows: Tensor, channel: Tensor, is_outside: Tensor) -> Tensor:
        windows = self.values.flatten().unfold(0, is_outside.shape[1], 1)
        values = windows.index_select(0, first_rows + channel * self.values.shape[1])
        return values.masked_fill_(is_outside, torch.nan)


def _read_columns(table: Tensor, first_rows: Tensor, is_outside: Tensor, fill_value: float) -> Tensor:
    """Return every column of `table` from the rows `first_rows` on, as (batch, columns, steps)."""
    starts = first_rows[:, None] + table.shape[1] * torch.arange(len(table), device=first_rows.device)
    if not len(table):
        return table.new_empty(*starts.shape, is_outside.shape[1])
    windows = table.flatten().unfold(0, is_outside.shape[1], 1).index_select(0, starts.flatten())
    return windows.unflatten(0, starts.shape).masked_fill_(is_outside[:, None], fill_value)
