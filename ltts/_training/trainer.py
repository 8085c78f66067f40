"""One step of AdamW with warm-up, cosine decay and weight averaging."""

import copy
import hashlib
import math
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from ltts._compat import _foreach_lerp_
from ltts._training import distributed
from ltts._training.cuda_graphs import CudaGraphStep


@dataclass(frozen=True)
class OptimizerConfig:
    """The step count, the learning rate schedule and the early stopping of one training run."""

    n_steps: int
    learning_rate: float
    weight_decay: float = 0.01
    warmup_fraction: float = 0.1  # of the steps
    ema_fraction: float = 0.0  # time constant of the weights' moving average, as a fraction of the steps
    n_checks: int = 10  # history records, validations, checkpoints and early stopping checks
    n_iter_no_change: int = 4  # checks without a better validation loss

    def compute_learning_rate(self, step: int) -> float:
        """Return the learning rate of step `step`, counted from 0."""
        progress = (step + 0.5) / self.n_steps
        if progress < self.warmup_fraction:
            return self.learning_rate * progress / self.warmup_fraction
        decay_progress = (progress - self.warmup_fraction) / (1 - self.warmup_fraction)
        return self.learning_rate * (1 + math.cos(math.pi * decay_progress)) / 2

    def list_stages(self) -> list[range]:
        """Return the ranges of steps between checks."""
        size = math.ceil(self.n_steps / self.n_checks)
        return [range(start, min(start + size, self.n_steps)) for start in range(0, self.n_steps, size)]


@dataclass(frozen=True)
class RunConfig:
    """The settings of one fit that do not depend on the network."""

    seed: int = 0
    verbose: bool = False
    mixed_precision: bool = False
    cuda_graph: bool = False
    checkpoint_directory: Path | None = None  # specific to this fit's parameters and data


def _list_trainable_weights(network: nn.Module) -> list[Tensor]:
    return [weight for weight in network.parameters() if weight.requires_grad]


class Trainer:
    """Updates a network's weights and their moving average without synchronizing with the device."""

    def __init__(
        self,
        network: nn.Module,
        compute_losses: distributed.LossFunction,
        generator: torch.Generator,
        config: OptimizerConfig,
        run: RunConfig,
    ) -> None:
        self.network, self.generator, self.config, self.run = network, generator, config, run
        self.averaged_network = copy.deepcopy(network) if config.ema_fraction else network
        self.weights, self.averaged_weights = map(_list_trainable_weights, (network, self.averaged_network))
        self.compute_losses = distributed.wrap_data_parallel(network, compute_losses)
        self.loss_names: list[str] = []
        self.device = self.weights[0].device
        self.graph = (
            CudaGraphStep(self._run_optimizer_step, generator)
            if run.cuda_graph and self.device.type == "cuda"
            else None
        )
        self.is_fused = self.device.type in ("cpu", "cuda") and not any(map(torch.is_complex, self.weights))
        scalar_device = self.device if self.is_fused or self.graph else "cpu"
        self.learning_rate = torch.zeros((), device=scalar_device)  # a tensor, which a CUDA graph can read
        # The state of AdamW. Its class in torch imports the compiler, which takes longer than a small fit.
        self.means = [torch.zeros_like(weight) for weight in self.weights]
        self.mean_squares = [torch.zeros_like(weight) for weight in self.weights]
        self.step_counts = [torch.zeros((), device=scalar_device) for _ in self.weights]

    def step(self, step: int) -> Tensor:
        """Take an optimizer step on a new batch, and return its loss terms as one detached vector."""
        self.learning_rate.fill_(self.config.compute_learning_rate(step))
        terms = (self.graph or self._run_optimizer_step)()
        if self.config.ema_fraction:
            time_constant = max(1.0, min(step + 1, self.config.ema_fraction * self.config.n_steps))
            with torch.no_grad():
                _foreach_lerp_(self.averaged_weights, self.weights, 1 / time_constant)
        return terms

    def _run_optimizer_step(self) -> Tensor:
        for weight in self.weights:
            weight.grad = None
        precision = (
            torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)
            if self.run.mixed_precision
            else nullcontext()
        )
        with precision:
            losses = self.compute_losses()
        self.loss_names, terms = list(losses), torch.stack(list(losses.values()))
        terms.sum().backward()
        self._update_weights()
        return terms.detach()

    @torch.no_grad()
    def _update_weights(self) -> None:
        nn.utils.clip_grad_norm_(self.weights, 1.0)
        rows = zip(self.weights, self.means, self.mean_squares, self.step_counts, strict=True)
        weights, means, mean_squares, step_counts = map(
            list, zip(*(row for row in rows if row[0].grad is not None), strict=True)
        )
        adamw(
            weights,
            [weight.grad for weight in weights],
            means,
            mean_squares,
            [],
            step_counts,
            fused=self.is_fused,
            has_complex=any(map(torch.is_complex, weights)),
            capturable=self.graph is not None,
            amsgrad=False,
            beta1=0.9,
            beta2=0.99,
            lr=self.learning_rate,
            weight_decay=self.config.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def get_averaged_network(self) -> nn.Module:
        """Return the network with the averaged weights and the current buffers, in evaluation mode."""
        for average, current in zip(self.averaged_network.buffers(), self.network.buffers(), strict=True):
            average.copy_(current)
        return self.averaged_network.eval()

    def compute_fingerprint(self) -> str:
        """Return a hash of the state before the first step, which identifies this run's checkpoint.

        A CUDA generator's state differs from a CPU's, so a run never resumes on another kind of device.
        Buffers count by shape only: they are solved again on each attempt, and their rounding may differ.
        """
        shapes = [tensor.shape for tensor in self._list_tensors()]
        digest = hashlib.sha256(repr((self.run.seed, self.config, shapes)).encode())
        for tensor in self.generator.get_state(), *self.weights:
            digest.update(tensor.numpy(force=True).tobytes())
        return digest.hexdigest()[:32]

    def get_state(self) -> dict[str, Any]:
        """Return everything that the remaining steps depend on."""
        return {
            "tensors": [tensor.detach() for tensor in self._list_tensors()],
            "generator": self.generator.get_state(),
        }

    @torch.no_grad()
    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `get_state`."""
        for tensor, saved in zip(self._list_tensors(), state["tensors"], strict=True):
            tensor.copy_(saved)
        self.generator.set_state(state["generator"])

    def _list_tensors(self) -> list[Tensor]:
        optimizer_state = *self.means, *self.mean_squares, *self.step_counts
        return [*self.weights, *self.averaged_weights, *optimizer_state, *self.network.buffers()]
