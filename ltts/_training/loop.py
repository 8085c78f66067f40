"""The training loop: stages of steps, each followed by a history record, a validation and a checkpoint."""

import copy
import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from ltts._training import distributed
from ltts._training.checkpoints import read_checkpoint, write_checkpoint
from ltts._training.trainer import OptimizerConfig, RunConfig, Trainer

History = list[dict[str, float]]


def run_training_loop(
    network: nn.Module,
    compute_losses: distributed.LossFunction,
    generator: torch.Generator,
    config: OptimizerConfig,
    run: RunConfig,
    compute_validation_loss: Callable[..., float] | None = None,
) -> History:
    """Train `network` in place and leave it in evaluation mode.

    Parameters
    ----------
    compute_losses : callable
        Draws a batch with `generator`, and returns the network's weighted loss terms by name.
    compute_validation_loss : callable, optional
        Takes a network. Training stops when its result no longer falls, and the best weights are kept.

    Returns
    -------
    list of dict
        One record per check: `step`, the mean `loss` and its terms since the last check, and `val_loss`.
    """
    trainer = Trainer(network, compute_losses, generator, config, run)
    history: History = []
    best_state: dict[str, Tensor] | None = None
    checkpoint_path = (
        run.checkpoint_directory and run.checkpoint_directory / f"{trainer.compute_fingerprint()}.pt"
    )
    if checkpoint_path and (checkpoint := distributed.broadcast_object(read_checkpoint(checkpoint_path))):
        history, best_state = checkpoint["history"], checkpoint["best_state"]
        trainer.set_state(checkpoint["trainer_state"])
    progress_bar = tqdm(
        total=config.n_steps,
        initial=history[-1]["step"] if history else 0,
        disable=not (run.verbose and distributed.is_rank_zero()),
        unit="step",
    )
    with progress_bar, torch.enable_grad():
        for stage in config.list_stages()[len(history) :]:
            if _count_checks_since_best(history) >= config.n_iter_no_change:
                break
            history.append(_train_stage(trainer, stage, progress_bar))
            if compute_validation_loss is not None:
                candidate = trainer.get_averaged_network()
                with torch.no_grad():
                    history[-1]["val_loss"] = distributed.broadcast_object(compute_validation_loss(candidate))
                if not _count_checks_since_best(history):
                    best_state = copy.deepcopy(candidate.state_dict())
            if checkpoint_path and distributed.is_rank_zero():
                state = {"history": history, "best_state": best_state, "trainer_state": trainer.get_state()}
                write_checkpoint(checkpoint_path, state)
    network.load_state_dict(best_state or trainer.get_averaged_network().state_dict())
    network.zero_grad()
    network.eval()
    return history


def _train_stage(trainer: Trainer, stage: range, progress_bar: tqdm) -> dict[str, float]:
    distributed.seed_rank_generator(trainer.generator, trainer.run.seed, stage.start)
    trainer.network.train()
    step_losses = []
    for step in stage:
        step_losses.append(trainer.step(step))
        progress_bar.update()
    means = distributed.broadcast_object(torch.stack(step_losses).mean(0).tolist())
    mean_losses = dict(zip(trainer.loss_names, means, strict=True))
    _check_finite_losses(mean_losses, stage.stop, trainer.config)
    progress_bar.set_postfix(loss=sum(means))
    return {"step": stage.stop, "loss": sum(means), **mean_losses}


def _count_checks_since_best(history: History) -> int:
    losses = [record["val_loss"] for record in history if "val_loss" in record]
    return len(losses) - 1 - losses.index(min(losses)) if losses else 0


def _check_finite_losses(losses: Mapping[str, float], step: int, config: OptimizerConfig) -> None:
    if names := [name for name, value in losses.items() if not math.isfinite(value)]:
        raise FloatingPointError(
            f"Training diverged: the loss ({', '.join(names)}) stopped being finite by step {step}. "
            f"Lower learning_rate (now {config.learning_rate:g}) or look for outliers in the data."
        )
