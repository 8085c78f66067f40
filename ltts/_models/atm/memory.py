"""An estimate of the main memory of ATM's training, checked before any of it is allocated.

The coefficients are rounded counts of the float32 weights and of the activations saved for the backward pass.
"""

import torch

from ltts._data.memory import check_available_memory
from ltts._models.atm.config import ATMConfig, TrainingConfig


def check_training_memory(config: ATMConfig, training: TrainingConfig, device: torch.device) -> None:
    """Raise a MemoryError that names the parameters to lower. A GPU reports its own allocation failures."""
    if device.type != "cpu":
        return
    width = float(config.width) if "atm" in training.components else 0.0
    window_values = (1 + config.n_past + config.n_future) * (config.lookback + config.horizon)
    if not training.search_lookback:
        check_available_memory(
            1024 * 32.0 * window_values, "A batch of windows", "Lower lookback or horizon."
        )
    activation_count = 170 * width + 5 * config.mlp.width + 3 * window_values
    batch_size = 0 if training.batch_size == "auto" else training.batch_size  # "auto" is at most 256
    # Each weight has a gradient, two optimizer moments, a moving average and a best value.
    step_bytes = 4 * (6 * 15 * width**2 + batch_size * activation_count)
    check_available_memory(step_bytes, "A training step", "Lower batch_size or width.")
