"""Forecasts and targets at many origins. An origin is the row of a series at which a forecast begins."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

from ltts._data.panel import Panel
from ltts._data.ragged import enumerate_ragged
from ltts._models.atm.inputs import Batch
from ltts._models.atm.network import ATMNetwork
from ltts._models.atm.window_sampler import compute_validation_origins
from ltts._models.atm.windows import WindowReader, get_inference_batch_size
from ltts._training.threads import map_in_threads
from ltts._training.torch_state import use_torch_defaults


def list_origins(starts: np.ndarray, ends: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the series index and the row of each origin whose targets are in rows `starts` to `ends`.

    A series with fewer than `horizon` such rows has one origin.
    """
    origins = compute_validation_origins(starts, ends, horizon)
    series, origin_indices = enumerate_ragged(origins.counts)
    return series, origins.first[series] + origin_indices


def iterate_forecasts(
    network: ATMNetwork,
    panel: Panel,
    series: np.ndarray,
    origins: np.ndarray,
    quantile_levels: Sequence[float] = (),
    statistic: str = "auto",
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Forecast from row `origins[i]` of series `series[i]`, reading no target from that row on.

    Yields slices of the origins, their forecasts (origins, channels, horizon) and quantiles (origins,
    channels, horizon, levels). If a whole window is missing, its forecast is the last observed value.
    """
    last_observed_rows = _find_last_observed_rows(panel)
    forecast_batch = partial(network, quantile_levels=quantile_levels, statistic=statistic)
    for chunk, (forecast, quantiles) in _map_windows(forecast_batch, network, panel, series, origins):
        first_rows = panel.offsets[series[chunk], None]
        origin_rows = first_rows + origins[chunk, None]
        last_rows = last_observed_rows[origin_rows[:, 0] - 1]  # (origins, channels)
        stale = np.nonzero((last_rows >= first_rows) & (last_rows < origin_rows - network.config.lookback))
        last_values = panel.values[last_rows[stale], stale[1]][:, None]
        shifted = quantiles[stale] + (last_values - forecast[stale])[..., None]
        if network.safeguards is not None:
            shifted = np.where(
                (quantiles[stale] >= 0) & (last_values[..., None] >= 0), shifted.clip(0), shifted
            )
        forecast[stale], quantiles[stale] = last_values, shifted
        yield chunk, forecast, quantiles


def compute_patch_starts(
    network: ATMNetwork, panel: Panel, series: np.ndarray, origins: np.ndarray
) -> np.ndarray:
    """Return whether a patch starts at each step of each window, (origins, channels, lookback)."""

    def tokenize_batch(batch: Batch) -> list[torch.Tensor]:
        encoder, inputs = network.get_encoder_inputs(batch)
        starts = encoder.compute_patch_starts(*inputs)
        return [F.pad(starts, (network.config.lookback - starts.shape[1], 0))]

    chunks = _map_windows(tokenize_batch, network, panel, series, origins)
    return np.concatenate([starts for _, (starts,) in chunks])


def get_targets(panel: Panel, series: np.ndarray, origins: np.ndarray, horizon: int) -> np.ndarray:
    """Return the values from each origin on, (origins, channels, horizon), with NaN after a series' end."""
    rows = (panel.offsets[series] + origins)[:, None] + np.arange(horizon)
    targets = panel.values.take(rows, axis=0, mode="clip")
    targets[rows >= panel.offsets[series + 1, None]] = np.nan
    return targets.swapaxes(1, 2)


def read_window(network: ATMNetwork, panel: Panel, series: int, origin: int, channel: int) -> Batch:
    """Return a batch of one window, on the network's device."""
    reader = WindowReader(panel, network.config, torch.device("cpu"))
    return _read_device_batch(reader, network, torch.tensor([[series], [origin], [channel]]))


@use_torch_defaults()
@torch.inference_mode()
def inspect_encoder(network: ATMNetwork, batch: Batch) -> list[np.ndarray]:
    """Return the patch starts, the patch clusters and the expert loads for a batch of one window."""
    encoder, inputs = network.get_encoder_inputs(batch)
    starts, *others = encoder.inspect_window(*inputs)
    starts = starts + network.config.lookback - encoder.config.lookback
    return [tensor.cpu().numpy() for tensor in (starts, *others)]


def _map_windows(
    function: Callable[[Batch], Sequence[torch.Tensor]],
    network: ATMNetwork,
    panel: Panel,
    series: np.ndarray,
    origins: np.ndarray,
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Yield slices of the origins, with the outputs (origins, channels, ...) of `function` for their windows.

    The panel stays on the host. Only the batches are copied to the device.
    """
    channel_count = network.config.n_channels
    reader = WindowReader(panel, network.config, torch.device("cpu"))
    batch_size = get_inference_batch_size(network.config, network.scores.device)
    chunk_size = max(1, batch_size // channel_count)

    @use_torch_defaults()
    @torch.inference_mode()
    def map_chunk(chunk: slice) -> tuple[slice, list[np.ndarray]]:
        shape = (len(origins[chunk]), channel_count)
        index, channel = np.indices(shape).reshape(2, -1)
        window_indices = torch.from_numpy(np.stack([series[chunk][index], origins[chunk][index], channel]))
        outputs = [
            function(_read_device_batch(reader, network, batch_indices))
            for batch_indices in window_indices.split(batch_size, 1)
        ]
        return chunk, [
            torch.cat(tensors).unflatten(0, shape).cpu().numpy() for tensors in zip(*outputs, strict=True)
        ]

    chunks = (slice(start, start + chunk_size) for start in range(0, len(origins), chunk_size))
    # Each thread would load its own copy of a pretrained model.
    map_chunks = map_in_threads if network.scores.is_cpu and network.pretrained is None else map
    return map_chunks(map_chunk, chunks)


def _read_device_batch(reader: WindowReader, network: ATMNetwork, window_indices: torch.Tensor) -> Batch:
    batch = reader.read_batch(network.config.lookback, *window_indices)
    return Batch(*(tensor.to(network.scores.device) for tensor in batch))


def _find_last_observed_rows(panel: Panel) -> np.ndarray:
    """Return, for each row and channel, the last row up to it with a value, or -1."""
    rows = np.arange(len(panel.values), dtype=np.int32)[:, None]
    return np.maximum.accumulate(np.where(np.isnan(panel.values), -1, rows))
