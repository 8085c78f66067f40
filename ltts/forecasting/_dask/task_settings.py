"""The settings of torch's threads and of malloc while a Dask task forecasts."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

# By environment variable: the parameter of glibc's mallopt, and its value during a task. The padding stops
# glibc from deleting a thread's last heap, of 64 MB, whenever it becomes empty.
_MALLOC_SETTINGS = {
    "MALLOC_TRIM_THRESHOLD_": (-1, 2**26),
    "MALLOC_TOP_PAD_": (-2, 2**26),
    "MALLOC_MMAP_THRESHOLD_": (-3, 2**25),
}
_MALLOC_DEFAULT = 2**17  # of all three


class TaskSettings:
    """The settings are process-wide, so the first task to start saves them and the last one restores them.

    Each task gets one thread, since Dask runs a task on each core. Dask also starts its workers with a fixed
    and small `MALLOC_TRIM_THRESHOLD_`, so that glibc returns every freed tensor to the system. That makes a
    forecast about three times as slow.
    """

    def __init__(self) -> None:
        self.lock, self.task_count, self.caller_thread_count = threading.Lock(), 0, 1
        self.caller_malloc_settings = _read_malloc_settings()

    @contextmanager
    def apply(self) -> Iterator[None]:
        with self.lock:
            thread_count = torch.get_num_threads()  # initializes this thread, which would undo the limit
            if not self.task_count:
                self.caller_thread_count = thread_count
                if self.caller_malloc_settings:
                    _configure_malloc(dict(_MALLOC_SETTINGS.values()))
            self.task_count += 1
            torch.set_num_threads(1)
        try:
            yield
        finally:
            with self.lock:
                self.task_count -= 1
                torch.set_num_threads(self.caller_thread_count)
                if self.caller_malloc_settings and not self.task_count:
                    _configure_malloc(self.caller_malloc_settings)


def _read_malloc_settings() -> dict[int, int]:
    """Return the settings that glibc read at startup, or none if it adjusts its thresholds itself."""
    environment = psutil.Process().environ() if platform.libc_ver()[0] == "glibc" else {}
    values = {
        parameter: environment.get(name, str(_MALLOC_DEFAULT))
        for name, (parameter, _) in _MALLOC_SETTINGS.items()
    }
    is_fixed = "MALLOC_TRIM_THRESHOLD_" in environment and all(map(str.isdigit, values.values()))
    return {parameter: int(value) for parameter, value in values.items()} if is_fixed else {}


def _configure_malloc(settings: dict[int, int]) -> None:
    """Apply `settings`, and return the free memory to the system."""
    libc = ctypes.CDLL(None)
    for parameter, value in settings.items():
        libc.mallopt(parameter, value)
    libc.malloc_trim(0)


TASK_SETTINGS = TaskSettings()
