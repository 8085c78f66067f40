"""Choosing the blend of the neural classifier, the kernel head and the baseline head on left-out folds."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ltts._models.classification.datasets import LabeledDataset
from ltts._models.classification.training import ClassifierTrainingConfig, compute_logits, train_classifier
from ltts._models.timelt.calibration import CalibrationLoss
from ltts._models.timelt.config import TimeLTConfig
from ltts._models.timelt.folds import Support, merge_folds
from ltts._models.timelt.network import build_neural_classifier
from ltts._training.distributed import broadcast_state_dict
from ltts._training.seeds import fork_seeded_rng
from ltts._training.trainer import RunConfig

N_SPLITS = 3
MIN_SPLIT_STEPS = 40
MIN_NETWORK_GAIN, MIN_BASELINE_GAIN = 0.02, 0.04  # in nats


def cross_validate_network(
    config: TimeLTConfig,
    training: ClassifierTrainingConfig,
    data: LabeledDataset,
    indices: Tensor,
    support: Support,
    generator: torch.Generator,
    run: RunConfig,
) -> Tensor:
    """Return out-of-fold logits for the support cases at `indices`, from auxiliary networks.

    Together, these train for about as many steps as the member's own network.
    """
    assert config.encoder is not None
    n_steps = max(min(MIN_SPLIT_STEPS, training.n_steps), training.n_steps // N_SPLITS)
    splits = merge_folds(support.folds, support.y, N_SPLITS)
    logits = support.weights.new_zeros(len(indices), config.n_classes)
    for split in splits.unique().tolist():
        is_left_out = splits == split
        weights = torch.zeros_like(data.weights).index_copy_(0, indices, support.weights * ~is_left_out)
        with fork_seeded_rng(run.seed + 1 + split):
            network = build_neural_classifier(config.encoder, config.n_channels, config.n_classes)
        split_data = replace(data, weights=weights)
        train_classifier(
            network.to(logits.device), replace(training, n_steps=n_steps), split_data, None, generator, run
        )
        broadcast_state_dict(network)  # batch statistics differ by rank, and the blend must not
        split_logits = compute_logits(network, data.cases, indices[is_left_out])
        is_trained = torch.bincount(support.y[~is_left_out], minlength=config.n_classes) > 0
        split_logits = split_logits.where(is_trained, split_logits[:, is_trained].amin(1, keepdim=True))
        logits[is_left_out] = split_logits
    return logits


def select_blend(
    logits: Tensor, support: Support, kernel_weights: Sequence[float], use_baselines: bool
) -> Tensor:
    """Return the weights (3,) of the out-of-fold `logits` (3, cases, classes) with the lowest loss.

    The baseline head replaces the kernel head only if it lowers the loss by `MIN_BASELINE_GAIN`. A smaller
    gain does not justify the assumption that a new group is mostly normal. The network, which sees no
    baseline, must then lower the loss by `MIN_NETWORK_GAIN`.
    """
    candidates = [[1 - weight, weight, 0] for weight in kernel_weights]
    required_gains = [0.0] * len(candidates)
    if use_baselines:
        candidates += [[1 - weight, 0, weight] for weight in kernel_weights]
        required_gains += [MIN_BASELINE_GAIN + MIN_NETWORK_GAIN * (weight < 1) for weight in kernel_weights]
    weights = logits.new_tensor(candidates)
    losses = CalibrationLoss(support.y, support.weights, logits.shape[2])(torch.tensordot(weights, logits, 1))
    return weights[(losses + losses.new_tensor(required_gains)).argmin()]
