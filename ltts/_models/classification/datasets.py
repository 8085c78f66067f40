"""Training cases, read from the device if they fit there and otherwise from the user's own array."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ltts._data.cases.cases import CaseCollection
from ltts._data.cases.missing_values import find_observed_spans
from ltts._data.memory import get_available_memory
from ltts._models.classification.scaling import Scaling, find_missing_channels, get_max_batch_values
from ltts._models.classification.sequence_lengths import SequenceLengths

MAX_HOST_BYTES = 2**30  # of a scaled copy


class CaseBatch(NamedTuple):
    """Scaled cases on the device."""

    x: Tensor  # (cases, time, channels)
    sequence_lengths: SequenceLengths
    missing_channels: Tensor | None = None  # (cases, channels); None if no channel is missing
    static: Tensor | None = None  # (cases, encoded static attributes)


class CaseDataset(ABC):
    """Scaled cases of the given `lengths`, addressed by index."""

    def __init__(self, lengths: Tensor, missing_channels: Tensor, device: torch.device) -> None:
        self.lengths, self.missing_channels = lengths.to(device), missing_channels.to(device)
        self.n_channels = missing_channels.shape[1]
        self.min_length, self.median_length = int(lengths.min()), int(lengths.median())
        # A few very long cases must not set the length of every training batch.
        self.window_length = min(int(lengths.max()), 2 * self.median_length)
        self.is_ragged = bool(lengths.min() < lengths.max())
        self.has_missing_channels = bool(missing_channels.any())

    @abstractmethod
    def _load_values(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return values (steps, channels) on the device, and the offset of each case of `indices` in them."""

    def read_batch(
        self, indices: Tensor, n_steps: int, first_steps: Tensor | int = 0
    ) -> tuple[Tensor, SequenceLengths]:
        """Return `n_steps` of each case from `first_steps` (cases, 1) on, with replicate padding."""
        values, offsets = self._load_values(indices)
        lengths = self.lengths[indices]
        steps = first_steps + torch.arange(n_steps, device=indices.device)
        steps = offsets[:, None] + steps.clamp(min=0).minimum(lengths[:, None] - 1)
        x = values.index_select(0, steps.flatten()).view(len(indices), n_steps, -1)
        if self.is_ragged:
            return x, SequenceLengths(lengths.clamp(max=n_steps), n_steps)
        return x, SequenceLengths.get_unpadded(n_steps, x.device)

    def sort_by_length(self, indices: Tensor) -> Tensor:
        """Return `indices` from the longest case to the shortest, as `iterate_batches` requires."""
        return indices[self.lengths[indices].argsort(descending=True, stable=True)]

    def get_batch_size(self, n_steps: int) -> int:
        """Return the number of cases of `n_steps` to process at once, outside training."""
        max_values = get_max_batch_values(n_steps, self.n_channels, self.lengths.device)
        return max(1, max_values // (n_steps * self.n_channels))

    def iterate_batches(self, indices: Tensor) -> Iterator[tuple[Tensor, SequenceLengths]]:
        """Yield the whole cases at `indices`, which are sorted by descending length."""
        lengths, start = self.lengths[indices].tolist(), 0
        while start < len(indices):
            n_steps = lengths[start]
            n_cases = self.get_batch_size(n_steps)
            yield self.read_batch(indices[start : start + n_cases], n_steps)
            start += n_cases

    def compute_channel_std(self) -> Tensor:
        """Return each channel's standard deviation, over all cases or a strided sample of a large dataset."""
        stride = 1 + int(self.lengths.sum()) * self.n_channels // 2**24
        indices = torch.arange(0, len(self.lengths), stride, device=self.lengths.device)
        return self._load_values(indices)[0].std(0)


class InMemoryDataset(CaseDataset):
    """Holds the cases concatenated on the device, so that unequal lengths need no padding."""

    def __init__(
        self, cases: CaseCollection, indices: np.ndarray, scaling: Scaling, device: torch.device
    ) -> None:
        values, offsets, lengths, missing_channels = _concatenate_cases(cases, indices, scaling)
        super().__init__(lengths, missing_channels, device)
        self.values, self.offsets = values.to(device), offsets.to(device)

    def _load_values(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        return self.values, self.offsets[indices]


class StreamingDataset(CaseDataset):
    """Reads each batch from the user's array, which may be a memmap. A GPU gets it from pinned memory."""

    def __init__(
        self, cases: CaseCollection, indices: np.ndarray, scaling: Scaling, device: torch.device
    ) -> None:
        lengths = np.empty(len(indices), np.int64)
        missing_channels = np.empty((len(indices), cases.n_channels), bool)
        for chunk in cases.iterate_chunks(indices):
            batch = cases.take(indices[chunk])
            lengths[chunk], missing_channels[chunk] = (
                find_observed_spans(batch)[1],
                find_missing_channels(batch),
            )
        super().__init__(torch.from_numpy(lengths), torch.from_numpy(missing_channels), device)
        self.cases, self.case_indices, self.scaling = cases, indices, scaling

    def _load_values(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        values, offsets, *_ = _concatenate_cases(
            self.cases, self.case_indices[indices.cpu().numpy()], self.scaling, pin_memory=indices.is_cuda
        )
        return values.to(indices.device, non_blocking=indices.is_cuda), offsets.to(indices.device)


@dataclass(frozen=True)
class LabeledDataset:
    """Cases with their class indices `y` and their weights, all on one device."""

    cases: CaseDataset
    y: Tensor
    weights: Tensor
    original_indices: Tensor  # the cases that are not a sampler's copies
    groups: Tensor | None = None  # group numbers
    static: Tensor | None = None  # (cases, encoded static attributes)

    def iterate_batches(self, indices: Tensor) -> Iterator[CaseBatch]:
        """Yield the cases at `indices` in the order of `CaseDataset.sort_by_length`."""
        indices = self.cases.sort_by_length(indices)
        for x, sequence_lengths in self.cases.iterate_batches(indices):
            rows, indices = indices[: len(x)], indices[len(x) :]
            missing_channels = self.cases.missing_channels[rows] if self.cases.has_missing_channels else None
            static = None if self.static is None else self.static[rows]
            yield CaseBatch(x, sequence_lengths, missing_channels, static)


def build_dataset(
    cases: CaseCollection, indices: np.ndarray, scaling: Scaling, device: torch.device
) -> CaseDataset:
    """Return an in-memory dataset if the scaled cases fit in `available_bytes`, otherwise a streaming one."""
    available_bytes = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else MAX_HOST_BYTES
    available_bytes = min(available_bytes, get_available_memory() // 2)
    required_bytes = 4 * cases.n_channels * int(cases.stored_lengths[indices].sum())
    dataset_class = InMemoryDataset if required_bytes <= available_bytes else StreamingDataset
    return dataset_class(cases, indices, scaling, device)


def _concatenate_cases(
    cases: CaseCollection, indices: np.ndarray, scaling: Scaling, pin_memory: bool = False
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the scaled cases as (steps, channels), with their offsets, lengths and missing channels."""
    values = torch.empty(int(cases.stored_lengths[indices].sum()), cases.n_channels, pin_memory=pin_memory)
    offsets, lengths = torch.empty(2, len(indices), dtype=torch.long)
    missing_channels = torch.empty(len(indices), cases.n_channels, dtype=torch.bool)
    step_count = 0
    for batch in scaling.iterate_batches(cases, indices):
        x = batch.values
        lengths[batch.positions], missing_channels[batch.positions] = batch.lengths, batch.missing_channels
        offsets[batch.positions] = step_count + batch.lengths.cumsum(0) - batch.lengths
        is_padded = batch.lengths.min() < x.shape[1]
        steps = x[torch.arange(x.shape[1]) < batch.lengths[:, None]] if is_padded else x.flatten(0, 1)
        values[step_count : step_count + len(steps)] = steps
        step_count += len(steps)
    return values[:step_count], offsets, lengths, missing_channels
