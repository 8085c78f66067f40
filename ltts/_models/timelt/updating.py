"""Adding cases and classes to a fitted model."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ltts._models.classification.datasets import LabeledDataset
from ltts._models.timelt.config import KernelConfig, TimeLTConfig
from ltts._models.timelt.fitting import OutOfFoldPredictions
from ltts._models.timelt.folds import Support
from ltts._models.timelt.group_baselines import BaselineHead
from ltts._models.timelt.kernel_fitting import (
    add_support_cases,
    expand_buffers,
    expand_class_axis,
    insert_classes,
)
from ltts._models.timelt.kernel_head import KernelHead
from ltts._models.timelt.network import EnsembleMember, TimeLT


def update_network(
    network: TimeLT,
    out_of_fold: list[OutOfFoldPredictions],
    data: LabeledDataset,
    baselines: Tensor | None,
    class_indices: Tensor,
    n_classes: int,
) -> tuple[TimeLT, list[OutOfFoldPredictions]]:
    """Return a copy of `network` that is also conditioned on `data`, and `out_of_fold` updated.

    The earlier classes move to `class_indices`. `baselines` (cases, members, size) are expanded to the
    new classes. The neural classifier cannot learn from new cases alone without forgetting, so it leaves
    the blend.
    """
    network = copy.deepcopy(network)
    indices = data.cases.sort_by_length(data.original_indices)
    y, weights = data.y[indices], data.weights[indices]
    network.config = _resize_config(network.config, n_classes, len(y))

    probabilities: list[list[Tensor]] = [[]] if baselines is None else [[], []]
    for index, member in enumerate(network.members):
        features = torch.cat(list(map(member.extract_features, data.iterate_batches(indices))))
        _insert_classes(member, class_indices, n_classes)
        if baselines is not None:
            descriptors = member.describe_cases(data.iterate_batches(indices))
            head, rows = member.baseline_head, baselines[indices, index]
            logits = _update_baseline_head(head, descriptors, rows, y, weights)
            probabilities[1].append(logits.softmax(1))
        head = member.kernel_head
        inputs = head.transform(features)
        scores = add_support_cases(head, inputs, head(inputs)[0], y, weights)
        probabilities[0].append(member.calibration.fit_transform(scores, _get_support(head)).softmax(1))
        member.novelty_detector.add_cases(head, inputs)
        member.set_blend_weights(torch.eye(3, device=y.device)[[1, len(probabilities)]])

    new_y, new_weights, earlier_classes = (values.cpu().numpy() for values in (y, weights, class_indices))
    return network, [
        OutOfFoldPredictions(
            np.append(earlier_classes[earlier.y], new_y),
            np.append(earlier.weights, new_weights),
            np.append(earlier.folds, earlier.folds.max() + 1 + np.arange(len(new_y))),
            torch.stack(results).mean(0).cpu().numpy(),
        )
        for earlier, results in zip(out_of_fold, probabilities, strict=False)
    ]


def expand_baselines(baselines: Tensor, class_indices: Tensor, n_classes: int) -> Tensor:
    """Return `baselines`, whose last entries are by class, with the earlier classes at `class_indices`."""
    others, medians = baselines.tensor_split([baselines.shape[-1] - len(class_indices)], -1)
    return torch.cat([others, expand_class_axis(medians, class_indices, n_classes)], -1)


def _insert_classes(member: EnsembleMember, class_indices: Tensor, n_classes: int) -> None:
    for module in member.modules():
        if isinstance(module, KernelHead):
            insert_classes(module, class_indices, n_classes)
    if head := member.baseline_head:
        expand_buffers(head, ["is_normal"], class_indices, n_classes)
        head.pooled_statistics = expand_baselines(head.pooled_statistics, class_indices, n_classes)
    if member.neural_classifier:
        _resize_output_layer(member.neural_classifier.head[-1], class_indices, n_classes)


def _get_support(head: KernelHead) -> Support:
    """Return the support of an updated `head`, whose cases are left out one by one."""
    assert head.solver_state is not None
    y = head.solver_state.y
    return Support(y, head.solver_state.weights, torch.arange(len(y), device=y.device), None)


def _update_baseline_head(
    head: BaselineHead, descriptors: Tensor, baselines: Tensor, y: Tensor, weights: Tensor
) -> Tensor:
    """Condition `head` on more cases, and return the out-of-fold logits of all of its support cases."""
    centers, statistics = head.split_baselines(baselines)
    scores, updated_scores = head.compute_scores(descriptors, centers), []
    shifts = head.standardize_scores(scores, statistics) - scores
    for index, kernel_head in enumerate(head.kernel_heads):
        inputs = kernel_head.transform(head.compute_features(index, descriptors, centers))
        updated_scores.append(
            add_support_cases(kernel_head, inputs, kernel_head(inputs)[0] + shifts, y, weights)
        )
    scores = torch.tensordot(head.head_weights, torch.stack(updated_scores), 1)
    return head.calibration.fit_transform(scores, _get_support(head.kernel_heads[0]))


def _resize_config(config: TimeLTConfig, n_classes: int, n_cases: int) -> TimeLTConfig:
    def add_support(kernel: KernelConfig) -> KernelConfig:
        return replace(kernel, n_support=kernel.n_support + n_cases)

    assert config.kernel is not None
    baseline = config.baseline and replace(config.baseline, kernel=add_support(config.baseline.kernel))
    return replace(config, n_classes=n_classes, kernel=add_support(config.kernel), baseline=baseline)


def _resize_output_layer(layer: nn.Linear, class_indices: Tensor, n_classes: int) -> None:
    for name, values in dict(layer.named_parameters()).items():
        resized = values.new_zeros(n_classes, *values.shape[1:])
        setattr(layer, name, nn.Parameter(resized.index_copy_(0, class_indices, values.detach())))
    layer.out_features = n_classes
