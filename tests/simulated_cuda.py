"""A simulated CUDA device, which computes on the CPU and applies CUDA's rules for the devices of arguments.

It runs the branches for a GPU, and finds tensors and generators on the wrong device. It shows nothing about
CUDA's kernels, their precision or their speed.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
# Functions that take tensors from both devices. torch's optimizer groups tensors by their real device.
MIXED_DEVICE_NAMES = {"copy_", "data", "_has_compatible_shallow_copy_type", "_fused_adamw_", "view_as"}
MATRIX_PRODUCT_NAMES = {"matmul", "__matmul__", "mm", "bmm", "addmm", "tensordot"}


def list_tensors(value):
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in list_tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def is_on_cuda(tensor):
    return getattr(tensor.untyped_storage(), "is_on_cuda", False)


def mark_as_cuda(value):
    for tensor in list_tensors(value):
        tensor.untyped_storage().is_on_cuda = True
    return value


def move_tensor(tensor, *args, **kwargs):
    """Replace `Tensor.to`."""
    devices = [torch.device(x) for x in (*args, kwargs.get("device")) if isinstance(x, str | torch.device)]
    dtypes = [x for x in (*args, kwargs.get("dtype")) if isinstance(x, torch.dtype)]
    for other in list_tensors(args):
        devices, dtypes = [CUDA if is_on_cuda(other) else other.device], [other.dtype]
    device = devices[0] if devices else CUDA if is_on_cuda(tensor) else tensor.device
    to_cuda = device.type == "cuda"
    copy = kwargs.get("copy", False) or to_cuda != is_on_cuda(tensor)
    result = tensor.to(CPU if to_cuda else device, *dtypes, copy=copy)
    return mark_as_cuda(result) if to_cuda else result


def check_devices(name, args, tensors):
    """Raise RuntimeError where CUDA would for `tensors`, of which at least one is on it."""
    if name in MATRIX_PRODUCT_NAMES and not (tensors[0].is_floating_point() or tensors[0].is_complex()):
        raise RuntimeError(f"CUDA has no {name} for {tensors[0].dtype}.")
    if name in ("__getitem__", "__setitem__"):  # a CPU index is copied to the device, and so is a slice
        indices = list_tensors(args[1])
        if not is_on_cuda(args[0]) and any(index.ndim and is_on_cuda(index) for index in indices):
            raise RuntimeError("A CPU tensor has a CUDA index.")
        tensors = [args[0], *list_tensors(args[2:])] if indices else []
    on_cpu = [tensor for tensor in tensors if not is_on_cuda(tensor)]
    is_mixed = len(on_cpu) < len(tensors) and any(x.ndim or name in ("stack", "cat") for x in on_cpu)
    if is_mixed and name not in MIXED_DEVICE_NAMES:
        raise RuntimeError(f"{name} got tensors on both the CPU and CUDA.")


class SimulatedCudaMode(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = (
            function.__self__.__name__ if function.__name__ in ("__get__", "__set__") else function.__name__
        )
        if name in ("to", "cpu"):
            return move_tensor(*args, **kwargs) if name == "to" else move_tensor(args[0], CPU)
        tensors = list_tensors([args, list(kwargs.values())])
        uses_cuda = any(map(is_on_cuda, tensors))
        if uses_cuda and name in ("device", "is_cuda", "is_cpu"):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        if uses_cuda and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("A CUDA tensor cannot be converted to numpy.")
        kwargs.pop("pin_memory", None)
        if device := kwargs.get("device"):
            uses_cuda = torch.device(device).type == "cuda"
            kwargs["device"] = CPU if uses_cuda else device
        elif uses_cuda:
            check_devices(name, args, tensors)
        if (generator := kwargs.get("generator")) and (generator.device.type == "cuda") != uses_cuda:
            raise RuntimeError(f"{name} got a generator on another device, {generator.device}.")
        result = function(*args, **kwargs)
        if name == "as_tensor" and device:
            return move_tensor(result, device)
        is_cuda_result = is_on_cuda(args[0]) if name in ("copy_", "view_as", "__getitem__") else uses_cuda
        return mark_as_cuda(result) if is_cuda_result else result


class SimulatedGenerator(torch.Generator):
    device = CPU

    def __new__(cls, device=CPU):
        return super().__new__(cls)

    def __init__(self, device=CPU):
        self.device = torch.device(device)


@contextmanager
def simulate_cuda():
    """Make `device="auto"` select the simulated device, in this thread."""
    with (
        mock.patch.multiple(
            torch.cuda,
            is_available=lambda: True,
            device_count=lambda: 1,
            mem_get_info=lambda _: (2**33, 2**33),
        ),
        mock.patch.object(torch, "Generator", SimulatedGenerator),
        SimulatedCudaMode(),
    ):
        yield
