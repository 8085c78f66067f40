"""Measure time and memory, and limit threads."""

import ctypes
import gc
import os
import platform
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch
from threadpoolctl import threadpool_limits


class ResourceProfiler:
    """Accumulates wall seconds per stage, CPU seconds, and the peak growth of resident memory."""

    def __init__(self) -> None:
        gc.collect()
        if platform.libc_ver()[0] == "glibc":  # otherwise reuse of freed heap memory adds no RSS
            ctypes.CDLL(None).malloc_trim(0)
        self.measurements = {"cpu_seconds": 0.0, "peak_mb": 0.0}
        self._process = psutil.Process()
        self._baseline_rss = self._process.memory_info().rss

    @contextmanager
    def measure(self, stage: str) -> Iterator[None]:
        """Add the wall time of the `with` block to `<stage>_seconds`."""
        stop_event = threading.Event()
        poller = threading.Thread(target=self._poll_memory, args=[stop_event])
        poller.start()
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        try:
            yield
        finally:
            name = f"{stage}_seconds"
            self.measurements[name] = self.measurements.get(name, 0.0) + time.perf_counter() - wall_start
            self.measurements["cpu_seconds"] += time.process_time() - cpu_start
            stop_event.set()
            poller.join()

    def _poll_memory(self, stop_event: threading.Event) -> None:
        finished = False
        while not finished:
            finished = stop_event.wait(0.02)
            growth_mb = (self._process.memory_info().rss - self._baseline_rss) / 1e6
            self.measurements["peak_mb"] = max(self.measurements["peak_mb"], growth_mb)


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Limit BLAS, OpenMP and torch to `thread_count` threads."""
    previous_count = torch.get_num_threads()
    with threadpool_limits(thread_count):
        torch.set_num_threads(thread_count)
        try:
            yield
        finally:
            torch.set_num_threads(previous_count)


def describe_machine() -> str:
    """Return the CPU model, the core count and the GPU model, if any."""
    cpuinfo_path = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo_path.read_text()) if cpuinfo_path.exists() else None
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{model[1] if model else platform.processor() or platform.machine()}, {os.cpu_count()} cores{gpu}"
