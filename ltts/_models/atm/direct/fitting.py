"""The fitting of the direct network: its lookback and linear branch in closed form, the rest by gradients."""

from dataclasses import replace
from typing import NamedTuple

import torch

from ltts._models.atm.config import ATMConfig
from ltts._models.atm.direct.least_squares import fit_linear_branch
from ltts._models.atm.direct.linear import LinearBranch
from ltts._models.atm.direct.lookback import list_lookback_candidates, select_lookback
from ltts._models.atm.direct.network import DirectNetwork
from ltts._models.atm.stages import Stage
from ltts._models.atm.window_sampler import WindowSampler, compute_training_origins
from ltts._training.loop import History
from ltts._training.trainer import OptimizerConfig

_FINAL_WINDOW_COUNT = 2**16
_SEARCH_WINDOW_COUNT = 2**14
_MAX_COVARIATE_LOOKBACK = 512
_MIN_STEP_COUNT, _MAX_STEP_COUNT = 20, 3000


class _TrainingBudget(NamedTuple):
    """The constants of the automatic step count, the automatic batch size and the weight decay."""

    step_factor: float  # multiplies the square root of the number of independent windows
    max_batch_size: int
    total_weight_decay: float  # weight decay times steps: a short fit stays closer to the linear branch


_MLP_BUDGET = _TrainingBudget(step_factor=12, max_batch_size=256, total_weight_decay=800.0)
# The paper's model has no linear branch, so it learns the whole forecast by gradient descent.
_ENCODER_BUDGET = _TrainingBudget(step_factor=48, max_batch_size=128, total_weight_decay=100.0)


@torch.no_grad()
def search_linear_branch(config: ATMConfig, stage: Stage) -> LinearBranch:
    """Return the linear branch at the best lookback, fitted to a sample of the stage's windows."""
    lookbacks = [config.lookback]
    if stage.training.search_lookback:
        max_lookback = min(config.lookback, _MAX_COVARIATE_LOOKBACK) if config.n_future else config.lookback
        lookbacks = list_lookback_candidates(
            stage.lengths, config.horizon, config.seasonal_periods, max_lookback
        )
    windows = _sample_windows(replace(config, lookback=lookbacks[-1]), stage, _SEARCH_WINDOW_COUNT)
    branches = {}

    def compute_error(lookback: int) -> float:
        branches[lookback], error = fit_linear_branch(
            replace(config, lookback=lookback), *windows, stage.training.loss != "mse"
        )
        return error

    return branches[select_lookback(lookbacks, compute_error)]


@torch.no_grad()
def refit_linear_branch(network: DirectNetwork, stage: Stage) -> None:
    """Fit the linear branch to a larger sample of the stage's windows."""
    windows = _sample_windows(network.config, stage, _FINAL_WINDOW_COUNT)
    network.linear, _ = fit_linear_branch(network.config, *windows, stage.training.loss != "mse")


def train_direct_network(network: DirectNetwork, stage: Stage) -> History:
    """Train the corrections of `network` in place."""
    config, training = network.config, stage.training
    all_origins, origins = (
        compute_training_origins(lengths, network.lookback, config.horizon)
        for lengths in (stage.budget_lengths, stage.lengths)
    )
    window_count = int(all_origins.counts.sum()) * config.n_channels
    budget = _MLP_BUDGET if network.direct.mlp else _ENCODER_BUDGET
    # Windows whose targets overlap count as one.
    automatic_steps = budget.step_factor * (window_count / max(6, config.horizon)) ** 0.5
    step_count, batch_size = training.resolve_budget(
        min(_MAX_STEP_COUNT, max(_MIN_STEP_COUNT, automatic_steps)),
        min(budget.max_batch_size, max(32, window_count // 2)),
    )
    weight_decay = budget.total_weight_decay / max(step_count, _MIN_STEP_COUNT)
    return stage.train(
        "mlp" if network.direct.mlp else "atm",
        network,
        lambda batch, targets, generator: network.compute_losses(batch, targets, training, generator),
        OptimizerConfig(
            step_count, training.learning_rate, weight_decay, ema_fraction=0.3, n_checks=6, n_iter_no_change=3
        ),
        origins,
        network.lookback,
        batch_size,
    )


def _sample_windows(config: ATMConfig, stage: Stage, max_count: int) -> tuple[WindowSampler, torch.Tensor]:
    origins = compute_training_origins(stage.lengths, config.lookback, config.horizon, config.horizon)
    sampler = stage.make_sampler(origins)
    return sampler, sampler.sample_indices(min(max_count, 4 * sampler.window_count), stage.make_generator())
