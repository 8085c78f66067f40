"""Randomness that is reproducible under threads and leaves the global generators unchanged.

Training draws from its own generator. The constructors of torch's layers can only use the global one, so
networks are built inside `fork_seeded_rng`.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import Tensor

RandomState = int | np.random.RandomState | None

_GLOBAL_GENERATOR_LOCK = threading.RLock()


def draw_seed(random_state: RandomState) -> int:
    """Convert `random_state` to a seed. `None` uses fresh entropy, not numpy's global stream."""
    source = np.random.RandomState() if random_state is None else check_random_state(random_state)
    return int(source.randint(2**31 - 1))


@contextmanager
def fork_seeded_rng(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generators of the CPU and of a CUDA `device`, and restore their states on exit.

    One thread at a time is inside this context.
    """
    cuda_indices = [device.index] if device is not None and device.type == "cuda" else []
    with _GLOBAL_GENERATOR_LOCK, torch.random.fork_rng(devices=cuda_indices):
        torch.default_generator.manual_seed(seed)
        for index in cuda_indices:
            torch.cuda.default_generators[index].manual_seed(seed)
        yield


def apply_dropout(x: Tensor, rate: float, generator: torch.Generator | None) -> Tensor:
    """Apply dropout with a mask from `generator`. Without a generator, as in prediction, return `x`."""
    if generator is None or rate == 0:
        return x
    keep_mask = torch.rand(x.shape, generator=generator, device=x.device).ge_(rate)
    return x * keep_mask.div_(1 - rate)
