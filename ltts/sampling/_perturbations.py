"""The perturbations that make a copy differ from its source.

Each takes a (cases, channels, time) batch, which it may overwrite, each case's noise level (eq. 3) and each
channel's standard deviation. None of them moves a case's padding.
"""

from dataclasses import dataclass

import numpy as np

from ltts._data.cases.missing_values import find_observed_spans

N_SEGMENTS = 5
N_WARP_TERMS = 3


class NoisePool:
    """Standard normal values, drawn once and read from random offsets.

    Drawing costs several times as much as copying, so large jobs reuse the values. No case holds one twice.
    """

    SIZE = 2**21

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.values = np.empty(0, np.float32)

    def draw_normal(self, shape: tuple[int, ...]) -> np.ndarray:
        size = int(np.prod(shape))
        if len(self.values) < max(self.SIZE, 2 * size):
            new_values = self.rng.standard_normal(size, np.float32)
            self.values = np.concatenate([self.values, new_values])
            return new_values.reshape(shape)
        start = self.rng.integers(len(self.values) - size)
        return self.values[start : start + size].reshape(shape)


@dataclass
class Strength:
    level: np.ndarray  # (cases, 1, 1)
    std: np.ndarray  # (cases, channels, 1)


def add_gaussian_noise(batch: np.ndarray, strength: Strength, pool: NoisePool) -> np.ndarray:
    """Eq. 2: add white noise."""
    batch += pool.draw_normal(batch.shape) * (strength.level * strength.std).astype(batch.dtype)
    return batch


def jitter_spectrum(batch: np.ndarray, strength: Strength, pool: NoisePool) -> np.ndarray:
    """Jitter the amplitude and phase of every frequency in proportion to its size."""
    is_observed = ~np.isnan(batch)
    mean = np.nansum(batch, axis=2, keepdims=True) / is_observed.sum(axis=2, keepdims=True).clip(1)
    spectrum = np.fft.rfft(np.where(is_observed, batch - mean, 0))
    real, imaginary = pool.draw_normal((2, *spectrum.shape))
    return batch + np.fft.irfft(spectrum * (real + 1j * imaginary) * strength.level / 2**0.5, batch.shape[2])


def warp_time(batch: np.ndarray, strength: Strength, pool: NoisePool) -> np.ndarray:
    """Resample at a smoothly varying rate, whose logarithm has the noise level as its standard deviation."""
    starts, lengths, positions = _compute_positions(batch)
    cosines = np.cos(np.pi * np.arange(1, N_WARP_TERMS + 1)[:, None] * positions[:, None])
    log_speed = (pool.draw_normal((len(batch), N_WARP_TERMS, 1)) * cosines * strength.level).sum(axis=1) * (
        2 / N_WARP_TERMS
    ) ** 0.5
    steps = np.arange(batch.shape[2])
    is_interior = (steps > starts) & (steps < starts + lengths)
    warped_time = np.cumsum(np.exp(log_speed) * is_interior, axis=1)
    warped_steps = np.where(
        is_interior, starts + warped_time / warped_time[:, -1:].clip(1e-12) * (lengths - 1), steps
    )[:, None]
    left, right = (
        np.take_along_axis(batch, round_steps(warped_steps).astype(int), 2)
        for round_steps in (np.floor, np.ceil)
    )
    return left + (right - left) * (warped_steps % 1)


def shuffle_segments(batch: np.ndarray, strength: Strength, pool: NoisePool) -> np.ndarray:
    """Cut each case into equal segments and reorder them. This has no strength, but level 0 turns it off."""
    _, _, positions = _compute_positions(batch)
    segment = np.floor(positions * N_SEGMENTS).astype(int).clip(0, N_SEGMENTS - 1)
    ranks = np.take_along_axis(pool.rng.random((len(batch), N_SEGMENTS)), segment, 1)
    is_shuffled = (positions >= 0) & (positions < 1) & (strength.level[:, 0] > 0)
    order = np.argsort(np.where(is_shuffled, ranks, positions), axis=1, kind="stable")
    return np.take_along_axis(batch, order[:, None], 2)


def _compute_positions(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return starts and lengths (cases, 1), and relative positions (cases, time): [0, 1) within a case."""
    starts, lengths = (column[:, None] for column in find_observed_spans(batch))
    return starts, lengths, (np.arange(batch.shape[2]) - starts) / lengths


PERTURBATIONS = {
    "gaussian": add_gaussian_noise,
    "fourier": jitter_spectrum,
    "warp": warp_time,
    "shuffle": shuffle_segments,
}
