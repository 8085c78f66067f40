"""Resolving the parameter `device`, and reporting that a device has run out of memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ltts._compat import get_process_identity


def resolve_device(name: str) -> torch.device:
    """Return the device `name`. "auto" is CUDA if available, with GPUs assigned to workers round-robin."""
    if name == "auto":
        if not torch.cuda.is_available():
            return torch.device("cpu")
        return torch.device("cuda", _get_worker_index() % torch.cuda.device_count())
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise ValueError(
            f"device={name!r} is unknown; expected 'auto', 'cpu', 'cuda' or 'cuda:N'."
        ) from error
    if device.type == "mps":
        raise ValueError(
            f"device={name!r} is not supported, because ltts computes in float64 and MPS has no such dtype; "
            "use 'auto' or 'cpu'."
        )
    if not _is_available(device):
        raise ValueError(f"device={name!r} is not available on this machine; use 'auto' or 'cpu'.")
    return device


def _is_available(device: torch.device) -> bool:
    if device.type == "cpu":
        return True
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None or accelerator.type != device.type:
        return False
    return (device.index or 0) < torch.accelerator.device_count()


def _get_worker_index() -> int:
    """Return the local rank under torchrun, the number of a joblib or Dask worker process, or else 0."""
    return int(os.environ.get("LOCAL_RANK", sum(get_process_identity())))


@contextmanager
def translate_allocation_errors() -> Iterator[None]:
    """Raise torch's allocation failures as a MemoryError that names the parameters to lower."""
    remedy = "Lower batch_size, width, max_support or lookback"
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(f"The device ran out of memory. {remedy}, or set device='cpu'.") from error
    except RuntimeError as error:
        if "DefaultCPUAllocator" not in str(error):  # on a CPU, torch has no exception class for this
            raise
        raise MemoryError(f"The process ran out of memory. {remedy}.") from error
