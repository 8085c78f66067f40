"""Fit and predict on a memory-mapped file of the given size in GB, and report peak anonymous memory."""

import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from ltts import TimeLTClassifier

CHANNELS, LENGTH = 16, 2000


def write_cases(path, n_cases):
    """Write noisy sine waves to `path`; 2% of them have a higher frequency."""
    rng = np.random.default_rng(0)
    y = rng.random(n_cases) < 0.02
    noise = rng.standard_normal((200, CHANNELS, LENGTH), np.float32)
    with path.open("wb") as file:
        for labels in np.split(y, range(len(noise), n_cases, len(noise))):
            angles = np.where(labels, 0.33, 0.3)[:, None] * np.arange(LENGTH) + rng.uniform(
                0, 7, (len(labels), 1)
            )
            (noise[: len(labels)] + np.sin(angles, dtype=np.float32)[:, None]).tofile(file)
    return np.memmap(path, np.float32, "r", shape=(n_cases, CHANNELS, LENGTH)), y


def poll_memory(memory_samples):
    while True:
        memory = psutil.Process().memory_info()
        memory_samples.append(memory.rss - getattr(memory, "shared", 0))  # on Linux, without the file's pages
        time.sleep(0.05)


if __name__ == "__main__":
    gigabytes, memory_samples = float(sys.argv[1]) if sys.argv[1:] else 0.04, []
    threading.Thread(target=poll_memory, args=[memory_samples], daemon=True).start()
    with tempfile.TemporaryDirectory() as directory:
        X, y = write_cases(Path(directory, "cases.f32"), round(gigabytes * 1e9 / (4 * CHANNELS * LENGTH)))
        start = time.perf_counter()
        model = TimeLTClassifier(max_steps=60, checkpoint_dir=directory, random_state=0).fit(X, y)
        print(f"Fitted {len(X):,} cases in {time.perf_counter() - start:.0f} s")
        print(f"Accuracy {model.score(X, y):.4f} after {time.perf_counter() - start:.0f} s")
    print(f"At most {max(memory_samples) / 1e9:.2f} GB of anonymous memory")
