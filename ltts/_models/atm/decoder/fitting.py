"""The training of the per-step decoder."""

import numpy as np

from ltts._models.atm.decoder.network import StepDecoder
from ltts._models.atm.stages import Stage
from ltts._models.atm.window_sampler import compute_training_origins
from ltts._training.distributed import broadcast_state_dict
from ltts._training.loop import History
from ltts._training.trainer import OptimizerConfig

_STEPS_PER_ROOT_WINDOW = 3.8
_MIN_STEP_COUNT, _SMALL_STEP_COUNT, _MAX_STEP_COUNT = 40, 100, 500
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 64, 96
_TOTAL_WEIGHT_DECAY = 220.0  # weight decay times steps
_LEARNING_RATE_FACTOR = 1.4
_RECENCY = 1.5


def train_decoder(network: StepDecoder, stage: Stage) -> History:
    """Train `network` in place. The encoder takes part only in a stage that ends the training."""
    config, training = network.config, stage.training
    all_origins, origins = (
        compute_training_origins(lengths, network.decoder.scaling_length, config.horizon)
        for lengths in (stage.budget_lengths, stage.lengths)
    )
    automatic_steps = _STEPS_PER_ROOT_WINDOW * (all_origins.counts.sum() * config.n_channels) ** 0.5
    # With many windows, larger batches replace some steps: the encoder's time hardly grows with the batch.
    automatic_size = np.clip(
        _MIN_BATCH_SIZE * automatic_steps / _SMALL_STEP_COUNT, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE
    )
    step_count, batch_size = training.resolve_budget(
        np.clip(automatic_steps, _MIN_STEP_COUNT, _MAX_STEP_COUNT), int(automatic_size)
    )
    weight_decay = _TOTAL_WEIGHT_DECAY / max(step_count, _SMALL_STEP_COUNT)
    optimizer = OptimizerConfig(
        step_count,
        _LEARNING_RATE_FACTOR * training.learning_rate,
        weight_decay,
        ema_fraction=0.15,
        n_checks=3,
    )
    network.set_token_use(stage.stop == 1)
    history = stage.train(
        "atm",
        network,
        lambda batch, targets, generator: network.compute_losses(batch, targets, training, generator),
        optimizer,
        origins,
        network.lookback,
        batch_size,
        _RECENCY,
    )
    broadcast_state_dict(network.level)  # each rank recorded the levels of its own batches
    return history
