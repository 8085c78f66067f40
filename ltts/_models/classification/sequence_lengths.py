"""The length of each case in a padded batch, and operations whose results do not depend on the padding."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")


def _cache_result(method: Callable[..., T]) -> Callable[..., T]:
    """Cache a method's results on the instance, outside inference mode so that training can reuse them."""

    @wraps(method)
    def get_result(self: "SequenceLengths", *args: int) -> T:
        if (key := (method.__name__, *args)) not in self._cache:
            with torch.inference_mode(False):
                self._cache[key] = method(self, *args)
        return self._cache[key]

    return get_result


class SequenceLengths:
    """The `lengths` (cases,) of a batch x (cases, n_steps, channels). A single length is broadcast."""

    def __init__(self, lengths: Tensor, n_steps: int) -> None:
        self.lengths, self.n_steps = lengths, n_steps
        self._cache: dict[tuple[Any, ...], Any] = {}

    @staticmethod
    @lru_cache(maxsize=8)
    def get_unpadded(n_steps: int, device: torch.device) -> "SequenceLengths":
        """Return the instance for batches without padding. They share its cached indices and weights."""
        return SequenceLengths(torch.tensor([n_steps], device=device), n_steps)

    @_cache_result
    def apply_stride(self, stride: int) -> "SequenceLengths":
        """Return the lengths after keeping every `stride`-th step."""
        return SequenceLengths((self.lengths + stride - 1) // stride, -(-self.n_steps // stride))

    def pad_replicate(self, x: Tensor, before: int, after: int) -> Tensor:
        """Extend `x` in time with each case's own first and last step, which also replaces its padding."""
        steps = self._get_replicated_steps(before, after)
        if len(steps) == 1:  # copies whole rows, which is several times faster than a gather
            return x.index_select(1, steps.view(-1))
        return x.gather(1, steps.expand(-1, -1, x.shape[2]))

    def compute_segment_means(self, x: Tensor, n_segments: int) -> Tensor:
        """Return the means (cases, segments, channels) over equal segments of each case's own length."""
        weights = self.get_segment_weights(n_segments)
        if n_segments > x.shape[2]:  # a product with few columns is many times slower than its transpose
            return (x.mT @ weights.mT.squeeze(0)).mT
        return weights.expand(x.shape[0], -1, -1).bmm(x)

    def extract_patches(self, x: Tensor, n_taps: int, dilation: int, stride: int) -> Tensor:
        """Return the inputs (channels * taps, cases, outputs) of a centered, replicate-padded filter."""
        steps = self._get_patch_steps(n_taps, dilation, stride).expand(x.shape[2], -1, x.shape[0], -1)
        return (
            x.permute(2, 0, 1).contiguous()[:, None].expand(-1, n_taps, -1, -1).gather(3, steps).flatten(0, 1)
        )

    @_cache_result
    def get_segment_weights(self, n_segments: int) -> Tensor:
        """Return W such that W @ x are the means over equal segments of each case's own length."""
        segment_length = self.lengths[:, None, None] / n_segments
        edges = segment_length * self._make_range(0, n_segments + 1)[:, None]
        return (edges - self._make_range(0, self.n_steps)).clamp(0, 1).diff(dim=1) / segment_length

    @_cache_result
    def get_dct_weights(self, n_terms: int) -> Tensor:
        """Return W such that W @ x are the first terms of each case's DCT-II; term 0 is its mean."""
        positions = (self._make_range(0, self.n_steps) + 0.5) / self.lengths[:, None, None]
        cosines = torch.cos(torch.pi * self._make_range(0, n_terms)[:, None] * positions)
        return cosines * self.get_segment_weights(1)

    def compute_moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the standard deviation over time, each (cases, 1, channels)."""
        mean = self.compute_segment_means(x, 1)
        return mean, self.compute_segment_means((x - mean).square(), 1).sqrt()

    def compute_quantiles(self, x: Tensor, n_quantiles: int) -> Tensor:
        """Return order statistics (cases, quantiles, channels), evenly spaced from minimum to maximum."""
        is_padding, ranks = self._get_quantile_ranks(n_quantiles)
        ascending = _sort_last_axis(x.mT.masked_fill(is_padding, torch.inf))
        return ascending.gather(2, ranks.expand(x.shape[0], x.shape[2], -1)).mT

    @_cache_result
    def get_frames(self, max_length: int, n_tapers: int) -> tuple[Tensor, Tensor]:
        """Split each case into equal frames of at most `max_length` steps.

        Returns the step indices (cases, frames, `max_length`), and each frame's sine tapers (cases, 1,
        frames, `n_tapers`, `max_length`), which are 0 in the padding.
        """
        frames = self.apply_stride(max_length)
        n_frames = frames.lengths[:, None, None]
        length = self.lengths[:, None, None] // n_frames
        frame, step = self._make_range(0, frames.n_steps)[:, None], self._make_range(0, max_length)
        is_valid = (step < length) & (frame < n_frames)
        angles = torch.pi * ((step + 1) / (length + 1) * is_valid)[:, None, :, None]
        tapers = torch.sin(self._make_range(1, n_tapers + 1)[:, None] * angles) * angles.sin().sqrt()
        return (frame * length + step) * is_valid, tapers

    @_cache_result
    def _get_quantile_ranks(self, n_quantiles: int) -> tuple[Tensor, Tensor]:
        """Return whether each step is padding, and the ranks of the quantiles among the other steps."""
        lengths = self.lengths[:, None, None]
        ranks = (lengths - 1) * self._make_range(0, n_quantiles) // (n_quantiles - 1)
        return self._make_range(0, self.n_steps) >= lengths, ranks

    @_cache_result
    def _get_replicated_steps(self, before: int, after: int) -> Tensor:
        steps = self._make_range(-before, self.n_steps + after)
        return steps.clamp(min=0).minimum(self.lengths[:, None] - 1)[..., None]

    @_cache_result
    def _get_patch_steps(self, n_taps: int, dilation: int, stride: int) -> Tensor:
        offsets = dilation * (self._make_range(0, n_taps)[:, None] - n_taps // 2)
        steps = offsets + self._make_range(0, self.n_steps)[::stride]
        return steps[:, None].clamp(min=0).minimum(self.lengths[:, None] - 1)

    def _make_range(self, start: int, stop: int) -> Tensor:
        return torch.arange(start, stop, device=self.lengths.device)


def _sort_last_axis(x: Tensor) -> Tensor:
    if x.is_cpu and not torch.compiler.is_exporting():  # numpy's vectorized sort is ten times faster
        return torch.from_numpy(np.sort(x.numpy()))
    return x.sort().values


def apply_along_time(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a 2-D `layer` to (cases, time, channels). Only those have the faster channels-last format."""
    return layer(x[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)
