"""Fitting a member's baseline head."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ltts._models.classification.datasets import LabeledDataset
from ltts._models.timelt.baseline_estimation import (
    index_groups,
    iterate_group_samples,
    split_by_group,
    subsample_evenly,
)
from ltts._models.timelt.calibration import CalibrationLoss
from ltts._models.timelt.folds import Support
from ltts._models.timelt.group_baselines import RESIDUAL_HEAD, BaselineHead, compute_score_statistics
from ltts._models.timelt.kernel_fitting import solve_head
from ltts._models.timelt.network import EnsembleMember
from ltts._models.timelt.support import draw_filter_examples

MAX_BASELINE_CASES = 4096  # over all training groups
# The kernel heads' weights. A choice among more than two candidates overfits the left-out groups.
FEATURE_WEIGHTS, BLENDED_WEIGHTS = (1.0, 0.0, 0.0), (0.25, 0.375, 0.375)
MIN_RESIDUAL_GAIN = 0.02  # in nats; the residual heads double the time of a prediction
FAULTY_GROUP_ODDS = 0.01  # the prior odds that all cases of a new group have one other class
MIN_SPREAD = 1e-4


class _Group(NamedTuple):
    """Positions in the support."""

    members: Tensor
    sample: Tensor  # drawn from `members`, with the class frequencies of the whole group


def fit_baseline_head(
    member: EnsembleMember,
    data: LabeledDataset,
    indices: Tensor,
    support: Support,
    plain_logits: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """Fit to the support cases at `indices`, sorted by length, and return their out-of-fold logits.

    `plain_logits` are their out-of-fold logits without a baseline.
    """
    assert data.groups is not None
    head, class_counts = member.baseline_head, data.y[data.original_indices].bincount()
    head.is_normal = F.one_hot(class_counts.argmax(), len(head.is_normal)).float()
    numbers, centers = _compute_training_centers(member, data)
    centers = centers[torch.searchsorted(numbers, data.groups[indices])]
    descriptors = member.describe_cases(data.iterate_batches(indices))
    examples = draw_filter_examples(data, support.y, generator)
    for index, extractor in enumerate(head.residual_extractors, RESIDUAL_HEAD):
        extractor.fit(*head.compute_residuals(index, descriptors[examples], centers[examples]), generator)

    batch_size, head_scores = data.cases.get_batch_size(head.length), []
    for index, kernel_head in enumerate(head.kernel_heads):
        batches = zip(descriptors.split(batch_size), centers.split(batch_size), strict=True)
        features = torch.cat([head.compute_features(index, *batch) for batch in batches])
        inputs = kernel_head.fit_transform(features, generator)
        solution = solve_head(kernel_head, inputs, support, generator, is_baseline_head=True)
        head_scores.append(solution.out_of_fold_scores)

    # The support over-represents the rare classes, and a group's medians must not.
    groups = _resample_groups(data.groups[indices], (class_counts / support.y.bincount())[support.y])
    return _fit_blend(head, torch.stack(head_scores), plain_logits, support, groups)


def _compute_training_centers(member: EnsembleMember, data: LabeledDataset) -> tuple[Tensor, Tensor]:
    """Return the ascending numbers of the groups that have a center, and their centers.

    The normal cases stand in for the reference cases, which the unfitted head cannot select yet. A group with
    too few of them to form the majority of its reference cases contributes all of its cases. Only
    `min_reference_fraction` of a group is used: a case is closer to a center that it is part of, so the heads
    must also see normal cases that are not.
    """
    assert data.groups is not None
    head, groups = member.baseline_head, data.groups[data.original_indices].cpu().numpy()
    config, is_normal = head.config, head.is_normal[data.y].bool().cpu().numpy()
    max_cases = np.clip(MAX_BASELINE_CASES // len(np.unique(groups)), 2 * config.min_cases, config.max_cases)
    numbers, centers = [], []
    for sample in iterate_group_samples(head, groups, max_cases):
        indices = data.cases.sort_by_length(data.original_indices[sample.tolist()])
        case_numbers, positions = np.unique(data.groups[indices].cpu().numpy(), return_inverse=True)
        is_reference = is_normal[indices.cpu().numpy()]
        normal_fractions = np.bincount(positions, is_reference) / np.bincount(positions)
        is_reference |= (normal_fractions <= config.min_reference_fraction / 2)[positions]
        subsets = [
            subsample_evenly(rows[is_reference[rows]], math.ceil(config.min_reference_fraction * len(rows)))
            for rows in split_by_group(positions)
        ]
        references = np.sort(np.concatenate(subsets))
        descriptors = member.describe_cases(data.iterate_batches(indices[references.tolist()]))
        members = index_groups(positions[references], indices.device)
        centers += [head.compute_center(descriptors[rows]) for rows in members]
        numbers += case_numbers.tolist()
    return data.groups.new_tensor(numbers), torch.stack(centers)


def _resample_groups(groups: Tensor, multiplicities: Tensor) -> list[_Group]:
    """Return each group's cases, and as many of them with frequencies proportional to `multiplicities`."""
    frequencies, results = multiplicities.cpu().numpy(), []
    for rows in split_by_group(groups.cpu().numpy()):
        rows = rows[frequencies[rows].argsort(kind="stable")]
        ends = frequencies[rows].cumsum()
        sample = rows[np.searchsorted(ends, (np.arange(len(rows)) + 0.5) * ends[-1] / len(rows))]
        results.append(_Group(*torch.from_numpy(np.stack([rows, sample])).to(groups.device)))
    return results


def _fit_blend(
    head: BaselineHead, head_scores: Tensor, plain_logits: Tensor, support: Support, groups: list[_Group]
) -> Tensor:
    """Choose the weights of the out-of-fold `head_scores` (heads, cases, classes), and return the logits."""
    calibration_loss = CalibrationLoss(support.y, support.weights, head_scores.shape[2])

    def fit_logits(weights: tuple[float, ...]) -> tuple[Tensor, Tensor]:
        head.head_weights = head_scores.new_tensor(weights)
        scores = torch.tensordot(head.head_weights, head_scores, 1)
        standardized = _fit_standardization(head, scores, plain_logits, support.y, groups)
        return head.calibration.fit_transform(standardized, support), standardized - scores

    feature_loss = calibration_loss(fit_logits(FEATURE_WEIGHTS)[0])
    logits, shifts = fit_logits(BLENDED_WEIGHTS)
    is_blend_better = feature_loss - calibration_loss(logits) > MIN_RESIDUAL_GAIN
    if not is_blend_better:  # `head` keeps the state of the last fit
        logits, shifts = fit_logits(FEATURE_WEIGHTS)
    for kernel_head in head.kernel_heads:  # an update continues from the standardized scores
        kernel_head.solver_state.out_of_fold_scores += shifts
    return logits


def _fit_standardization(
    head: BaselineHead, scores: Tensor, plain_logits: Tensor, y: Tensor, groups: list[_Group]
) -> Tensor:
    """Fit the statistics of the groups' reference cases, and return the out-of-fold `scores` standardized.

    A group with few support cases gets the pooled statistics.
    """
    samples = [group.sample for group in groups]
    references = head.select_references(samples, [scores[rows] for rows in samples], plain_logits)
    alarm_scores = head.compute_alarm_scores(plain_logits)
    by_reference = torch.stack([alarm_scores[rows].median() for rows in references])
    is_normal = torch.stack([head.is_normal[y[group.sample]].mean() > 0.5 for group in groups])
    by_class = alarm_scores[:, None].where(F.one_hot(y, len(head.is_normal)) > head.is_normal, torch.nan)
    head.max_alarm_score = _compute_max_alarm_score(by_reference[is_normal], by_class.nanmedian(0).values)

    by_group = torch.stack([compute_score_statistics(scores[rows]) for rows in references])
    head.pooled_statistics = by_group.mean(0)
    head.pooled_statistics[0] += MIN_SPREAD
    by_case = head.pooled_statistics.repeat(len(scores), 1)
    for group, statistics in zip(groups, by_group, strict=True):
        if len(group.members) >= head.config.min_cases:
            by_case[group.members] = statistics
    return head.standardize_scores(scores, by_case)


def _compute_max_alarm_score(normal_scores: Tensor, class_scores: Tensor) -> Tensor:
    """Return the alarm score from which a group is more probably abnormal throughout than normal.

    The scores of normal groups are taken as Gaussian. Those of a group of another class have the same
    variance, around that class's entry in `class_scores`, which is NaN for the normal class. The result is at
    least 0, so a group that is classified as normal keeps its baseline.
    """
    if len(normal_scores) < 2:
        return normal_scores.new_zeros([])
    variance, mean = torch.var_mean(normal_scores)
    gaps = class_scores - mean
    boundaries = mean + gaps / 2 - math.log(FAULTY_GROUP_ODDS) * variance / gaps
    return boundaries.where(gaps > 0, torch.finfo(gaps.dtype).max).min().clamp(min=0)
