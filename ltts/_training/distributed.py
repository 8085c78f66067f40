"""Data-parallel training under torchrun. In any other process, there is one rank and nothing is sent."""

import multiprocessing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist

T = TypeVar("T")
LossFunction = Callable[[], Mapping[str, Tensor]]


def _is_torchrun_rank() -> bool:
    """Return whether torchrun started this process. Its joblib workers only inherit the environment."""
    is_rank = dist.is_available() and dist.is_torchelastic_launched()
    return is_rank and multiprocessing.current_process().name == "MainProcess"


def get_world_size() -> int:
    """Return the number of ranks. The first call under torchrun blocks until all have started."""
    if not _is_torchrun_rank():
        return 1
    if not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    return dist.get_world_size()


def is_rank_zero() -> bool:
    """Return whether this is the rank that writes files. It does not block."""
    return not (_is_torchrun_rank() and dist.is_initialized() and dist.get_rank())


def get_local_batch_size(batch_size: int) -> int:
    """Return this rank's batch size. Batch normalization needs at least two cases."""
    return max(min(2, batch_size), batch_size // get_world_size())


def broadcast_object(value: T) -> T:
    """Return the `value` of rank 0."""
    objects = [value]
    if get_world_size() > 1:
        dist.broadcast_object_list(objects, device=torch.device("cpu"))
    return objects[0]


def broadcast_state_dict(network: nn.Module) -> None:
    """Copy the weights and buffers of rank 0 to every rank."""
    if get_world_size() > 1:
        for tensor in network.state_dict().values():
            dist.broadcast(received := tensor.contiguous(), 0)
            tensor.copy_(received)


def seed_rank_generator(generator: torch.Generator, seed: int, step: int) -> None:
    """Seed `generator` by rank and `step`, so that ranks draw different batches, also after resuming."""
    if get_world_size() > 1:
        generator.manual_seed(hash((seed, dist.get_rank(), step)))


class _LossModule(nn.Module):
    """The loss function as a module, since DistributedDataParallel hooks into a forward pass."""

    def __init__(self, network: nn.Module, compute_losses: LossFunction) -> None:
        super().__init__()
        self.network, self.compute_losses = network, compute_losses

    def forward(self) -> Mapping[str, Tensor]:
        return self.compute_losses()


def wrap_data_parallel(network: nn.Module, compute_losses: LossFunction) -> LossFunction:
    """Return `compute_losses` with its gradients averaged over the ranks."""
    if get_world_size() == 1:
        return compute_losses
    # torch 2.13 deprecates broadcast_buffers in favor of forward_sync_buffers.
    option_name = "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers"
    options: dict[str, Any] = {option_name: False}
    return nn.parallel.DistributedDataParallel(_LossModule(network, compute_losses), **options)
