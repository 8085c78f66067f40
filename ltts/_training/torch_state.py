"""torch's process-wide and thread-wide state, which the caller may have changed."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch

_MATMUL_BACKENDS = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]


class _Float32Default:
    """Keeps the process-wide default dtype at float32 while any thread is inside the context.

    Matrix products also keep its full precision, since TF32 or bfloat16 breaks solves and moves thresholds.
    """

    def __init__(self) -> None:
        self.lock, self.depth, self.caller_dtype = threading.Lock(), 0, torch.float32
        self.caller_precisions: list[str] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.depth:
                self.caller_dtype = torch.get_default_dtype()
                self.caller_precisions = [backend.fp32_precision for backend in _MATMUL_BACKENDS]
                self._set_state(torch.float32, ["ieee"] * len(_MATMUL_BACKENDS))
            self.depth += 1

    def __exit__(self, *exception_info: object) -> None:
        with self.lock:
            self.depth -= 1
            if not self.depth:
                self._set_state(self.caller_dtype, self.caller_precisions)

    def _set_state(self, dtype: torch.dtype, precisions: list[str]) -> None:
        torch.set_default_dtype(dtype)
        for backend, precision in zip(_MATMUL_BACKENDS, precisions, strict=True):
            backend.fp32_precision = precision


_FLOAT32_DEFAULT = _Float32Default()


@contextmanager
def use_torch_defaults() -> Iterator[None]:
    """Suspend the caller's default dtype and device, TF32, autocast, inference mode and `no_grad`."""
    register_fork_handler()
    with ExitStack() as stack:
        stack.enter_context(_FLOAT32_DEFAULT)
        stack.enter_context(torch.inference_mode(False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        for device_type in filter(torch.is_autocast_enabled, ["cpu", "cuda"]):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


@cache
def register_fork_handler() -> None:
    """Limit torch to one thread in forked processes.

    A forked process inherits OpenMP's thread pool without its threads, and would wait for them forever.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
