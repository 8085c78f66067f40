"""A stage of a fit: the rows that give gradients, and the fraction of the step budget that they get."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ltts._models.atm.config import TrainingConfig
from ltts._models.atm.inputs import Batch
from ltts._models.atm.losses import Targets
from ltts._models.atm.window_sampler import OriginRange, WindowSampler
from ltts._models.atm.windows import WindowReader
from ltts._training.distributed import get_local_batch_size
from ltts._training.loop import History, run_training_loop
from ltts._training.trainer import OptimizerConfig, RunConfig

_FIRST_FRACTION = 0.6
_CONTINUATION_RATE = 0.6  # of the learning rate


@dataclass(frozen=True)
class Stage:
    """`start` and `stop` are fractions of each component's steps."""

    reader: WindowReader
    loss_scales: np.ndarray
    lengths: np.ndarray  # the rows of each series that give gradients
    budget_lengths: np.ndarray  # those of the last stage, which set the budget
    can_share_factor: bool  # whether nearly all windows have one covariance in the Gaussian process
    training: TrainingConfig
    run: RunConfig
    compute_validation_loss: Callable[[nn.Module], float] | None = None  # for early stopping
    start: float = 0.0
    stop: float = 1.0

    @property
    def device(self) -> torch.device:
        return self.reader.values.device

    def split(self, first_lengths: np.ndarray) -> tuple["Stage", "Stage"]:
        """Return a first stage on `first_lengths` rows, and its continuation on this stage's rows."""
        return replace(self, lengths=first_lengths, stop=_FIRST_FRACTION), replace(
            self, start=_FIRST_FRACTION
        )

    def make_generator(self) -> torch.Generator:
        """Return a generator whose state is the same on every rank and on every attempt of the fit."""
        return torch.Generator(self.device).manual_seed(self.run.seed + (self.start > 0))

    def make_sampler(self, origins: OriginRange) -> WindowSampler:
        return WindowSampler(self.reader, origins, self.loss_scales)

    def train(
        self,
        name: str,
        component: Any,
        compute_losses: Callable[[Batch, Targets, torch.Generator], dict[str, Tensor]],
        optimizer: OptimizerConfig,
        origins: OriginRange,
        lookback: int,
        batch_size: int,
        recency: float = 1.0,
    ) -> History:
        """Run this stage's part of `optimizer`'s steps, and label the records with the component's `name`."""
        first_step, last_step = (
            int(np.ceil(fraction * optimizer.n_steps)) for fraction in (self.start, self.stop)
        )
        sampler, generator = self.make_sampler(origins), self.make_generator()
        if first_step == last_step or not sampler.window_count:
            return []

        def compute_batch_losses() -> dict[str, Tensor]:
            window_indices = sampler.sample_indices(get_local_batch_size(batch_size), generator, recency)
            return compute_losses(*sampler.read_examples(window_indices, lookback), generator)

        learning_rate = optimizer.learning_rate * (_CONTINUATION_RATE if self.start else 1)
        optimizer = replace(optimizer, n_steps=last_step - first_step, learning_rate=learning_rate)
        history = run_training_loop(
            component, compute_batch_losses, generator, optimizer, self.run, self.compute_validation_loss
        )
        labels: dict[str, Any] = {"component": name}
        return [labels | record | {"step": first_step + record["step"]} for record in history]
