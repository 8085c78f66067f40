import os

import matplotlib
import numpy as np
import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

matplotlib.use("agg")

# Test networks are too small to gain from threads, here or in a child process.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def make_sinusoids():
    """Return a factory of noisy sinusoids (cases, channels, time) and labels, which set the frequency."""

    def make_cases(counts=(30, 10, 4), n_channels=2, length=40, seed=0):
        rng = np.random.default_rng(seed)
        y = rng.permutation(np.repeat(np.arange(len(counts)), counts))
        phase = rng.uniform(0, 2 * np.pi, (len(y), n_channels, 1))
        X = np.sin(0.4 * (1 + y[:, None, None]) * np.arange(length) + phase)
        return X + 0.2 * rng.normal(size=X.shape), y

    return make_cases
