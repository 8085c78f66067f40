"""Cases as scaled tensors without missing values, in batches of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ltts._data.cases.cases import CaseCollection
from ltts._data.cases.missing_values import fill_missing_values
from ltts._data.cases.moments import compute_channel_moments

MAX_FITTING_CASES = 10_000
# A power of two of cases would give matrix rows that collide in the cache, and products a third slower.
MAX_BATCH_CASES, MAX_BATCH_STEPS, MAX_BATCH_VALUES = 400, 80_000, 2**19
ACCELERATOR_BATCH_FACTOR = 32
CPU = torch.device("cpu")


def get_max_batch_values(n_steps: int, n_channels: int, device: torch.device) -> int:
    """Return the values to process at once, within the three `MAX_BATCH_` limits.

    That keeps the intermediate results in a CPU's cache. Another device gets more, to occupy its cores.
    """
    max_values = min(min(MAX_BATCH_CASES * n_steps, MAX_BATCH_STEPS) * n_channels, MAX_BATCH_VALUES)
    return max_values if device.type == "cpu" else ACCELERATOR_BATCH_FACTOR * max_values


def find_missing_channels(batch: np.ndarray) -> np.ndarray:
    """Return whether each channel of a (cases, channels, time) batch is all NaN."""
    is_missing = np.isnan(batch[..., 0])
    is_missing[is_missing] = np.isnan(batch[is_missing]).all(axis=1)
    return is_missing


class ScaledBatch(NamedTuple):
    positions: np.ndarray  # (cases,) in the indices that were requested
    values: Tensor  # (cases, time, channels)
    lengths: Tensor  # (cases,)
    missing_channels: Tensor  # (cases, channels): whether all values were NaN, and are now 0


@dataclass(frozen=True)
class Scaling:
    """Each channel's center and scale. All cases share them, which preserves levels and amplitudes."""

    center: np.ndarray
    scale: np.ndarray
    limit: float = 1e6  # of the scaled values; keeps their squares finite in float32

    def iterate_batches(
        self, cases: CaseCollection, indices: np.ndarray, device: torch.device = CPU
    ) -> Iterator[ScaledBatch]:
        """Yield the cases at `indices` on the CPU, in batches sized for `device`, with NaN interpolated."""
        center, scale = (values[:, None].astype(cases.dtype) for values in (self.center, self.scale))
        max_values = get_max_batch_values(int(cases.stored_lengths.mean()), cases.n_channels, device)
        for chunk in cases.iterate_chunks(indices, max_values):
            scaled = np.clip((cases.take(indices[chunk]) - center) / scale, -self.limit, self.limit)
            missing_channels = torch.from_numpy(find_missing_channels(scaled))
            batch, lengths = fill_missing_values(scaled)
            # Rounding depends on a case's index in its batch, so that must not depend on the caller's order.
            order = batch.sum(axis=(1, 2)).argsort(kind="stable")
            values = torch.from_numpy(np.ascontiguousarray(batch[order].transpose(0, 2, 1), np.float32))
            yield ScaledBatch(chunk[order], values, torch.from_numpy(lengths[order]), missing_channels[order])


def fit_scaling(cases: CaseCollection, indices: np.ndarray) -> Scaling:
    """Return the scaling of the cases at `indices`, estimated from at most `MAX_FITTING_CASES` of them."""
    sample = indices[:: 1 + len(indices) // MAX_FITTING_CASES]
    return Scaling(*compute_channel_moments(cases, sample).compute_center_and_scale())
