"""An estimate of the main memory of a TimeLT fit, checked before any of it is allocated.

The coefficients are rounded counts of the float32 weights and of the activations saved for the backward pass.
"""

import torch

from ltts._data.memory import check_available_memory
from ltts._models.timelt.config import TimeLTConfig


def check_fit_memory(config: TimeLTConfig, batch_size: int, device: torch.device) -> None:
    """Raise a MemoryError that names the parameter to lower. A GPU reports its own allocation failures."""
    weight_count = activation_count = kernel_count = 0.0
    if encoder := config.encoder:
        weight_count = encoder.n_scales * (
            20.0 * encoder.width**2 + 3 * encoder.width * encoder.n_depthwise_filters
        )
        activation_count = (
            3.0 * config.length * encoder.n_depthwise_filters + 110 * encoder.n_scales * encoder.width
        )
    if config.features and config.kernel:
        feature_count = 2.5 * config.features.n_filters * len(config.features.filter_strides)
        support_count = config.kernel.n_support
        check_available_memory(20.0 * support_count**2, "The kernel head", "Lower max_support.")
        kernel_count = (feature_count + 7 * support_count) * config.kernel.max_rank
    if device.type == "cpu":
        # Training keeps a gradient and two optimizer moments for each weight.
        step_bytes = 4 * (4 * weight_count + batch_size * activation_count)
        check_available_memory(step_bytes, "A training step", "Lower batch_size or width.")
    ensemble_bytes = 4 * (weight_count + kernel_count) * config.n_members
    check_available_memory(ensemble_bytes, "The fitted weights", "Lower n_estimators or width.")
