"""Building a network from a stored config, once the config is known to match the stored tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ltts._training.seeds import fork_seeded_rng

CALLS_PER_TENSOR = 100  # torch calls that a constructor may make for each stored tensor
MAX_DERIVED_BYTES = 2**26  # of buffers that a constructor computes, beyond the size of the stored tensors


class _CallLimit(TorchFunctionMode):
    """Raise after `call_count` torch calls. It bounds any count of sub-modules that a config gives."""

    def __init__(self, call_count: int) -> None:
        super().__init__()
        self.remaining_calls = call_count

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.remaining_calls -= 1
        if self.remaining_calls < 0:
            raise ValueError("The config describes more modules than the file has tensors for.")
        return func(*args, **(kwargs or {}))


def build_network(
    network_class: Callable[[Any], nn.Module], config: Any, state_dict: dict[str, np.ndarray]
) -> nn.Module:
    """Return the network in evaluation mode. Its shapes are checked first, on the meta device."""
    tensors = {key: torch.from_numpy(array) for key, array in state_dict.items()}
    with torch.device("meta"), _CallLimit(CALLS_PER_TENSOR * (len(tensors) + 10)):
        meta_network = network_class(config)
    _check_sizes(meta_network, tensors)
    with fork_seeded_rng(0):
        network = network_class(config)
    network.load_state_dict(tensors)
    return network.eval()


def _check_sizes(meta_network: nn.Module, tensors: dict[str, torch.Tensor]) -> None:
    expected_shapes = {key: tuple(tensor.shape) for key, tensor in meta_network.state_dict().items()}
    stored_shapes = {key: tuple(tensor.shape) for key, tensor in tensors.items()}
    for key in expected_shapes | stored_shapes:
        if expected_shapes.get(key) != stored_shapes.get(key):
            raise ValueError(
                f"The tensor {key!r} has shape {stored_shapes.get(key)} in the file, but "
                f"{expected_shapes.get(key)} according to the config."
            )
    derived_bytes = sum(buffer.nbytes for key, buffer in meta_network.named_buffers() if key not in tensors)
    if derived_bytes > MAX_DERIVED_BYTES + sum(tensor.nbytes for tensor in tensors.values()):
        raise ValueError(f"The config describes {derived_bytes} bytes of buffers that the file lacks.")
