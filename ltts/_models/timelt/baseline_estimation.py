"""Estimating the baselines of groups from their unlabeled cases."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ltts._models.classification.datasets import CaseBatch
from ltts._models.classification.inference import CaseReader
from ltts._models.timelt.group_baselines import BaselineHead, compute_score_statistics
from ltts._models.timelt.network import EnsembleMember, TimeLT
from ltts._training.torch_state import use_torch_defaults

MAX_BLOCK_VALUES = 2**24  # of the descriptors of the groups that are processed together


def split_by_group(groups: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each distinct group number, in ascending order of the numbers."""
    counts = np.unique(groups, return_counts=True)[1]
    return np.split(np.argsort(groups, kind="stable"), counts.cumsum()[:-1])


def subsample_evenly(indices: np.ndarray, max_size: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), max_size)).astype(int)]


def iterate_group_samples(head: BaselineHead, groups: np.ndarray, max_cases: int) -> Iterator[np.ndarray]:
    """Yield up to `max_cases` evenly spaced indices of each large enough group, in blocks of whole groups."""
    samples = [
        subsample_evenly(members, max_cases)
        for members in split_by_group(groups)
        if len(members) >= head.config.min_cases
    ]
    n_groups = max(1, MAX_BLOCK_VALUES // (sum(head.descriptor_sizes) * max(map(len, samples), default=1)))
    for start in range(0, len(samples), n_groups):
        yield np.concatenate(samples[start : start + n_groups])


def index_groups(groups: np.ndarray, device: torch.device) -> tuple[Tensor, ...]:
    """Return the result of `split_by_group` on `device`, with one transfer."""
    members = split_by_group(groups)
    return torch.from_numpy(np.concatenate(members)).to(device).split_with_sizes(list(map(len, members)))


def _compute_baselines(
    member: EnsembleMember, batches: Sequence[CaseBatch], groups: np.ndarray
) -> tuple[Tensor, Tensor]:
    """Return each group's baseline, and whether it looks normal. `groups` has a number for each case."""
    head, batch_size, descriptors = member.baseline_head, len(batches[0].x), member.describe_cases(batches)
    features = descriptors[:, : len(member.kernel_head.mean)].split(batch_size)
    logits = member.calibration(torch.cat(list(map(member.kernel_head.compute_scores, features))))

    def compare_with_centers(members: Sequence[Tensor]) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return the center of each group's `members`, and their scores against it."""
        centers = torch.stack([head.compute_center(descriptors[rows]) for rows in members])
        numbers = torch.cat([torch.full_like(rows, number) for number, rows in enumerate(members)])
        pairs = zip(torch.cat(list(members)).split(batch_size), numbers.split(batch_size), strict=True)
        scores = torch.cat([head.compute_scores(descriptors[rows], centers[index]) for rows, index in pairs])
        return centers, scores.split_with_sizes(list(map(len, members)))

    members = index_groups(groups, logits.device)
    references = head.select_references(members, compare_with_centers(members)[1], logits)
    centers, scores = compare_with_centers(references)
    alarm_scores = torch.stack([head.compute_alarm_scores(logits[rows]).median() for rows in references])
    statistics = torch.stack(list(map(compute_score_statistics, scores)))
    return torch.cat([centers, statistics], 1), alarm_scores <= head.max_alarm_score


@use_torch_defaults()
@torch.inference_mode()
def estimate_baselines(
    network: TimeLT, reader: CaseReader, indices: np.ndarray, groups: np.ndarray, require_normal: bool
) -> dict[int, np.ndarray]:
    """Return the baseline (members, size) of each group number with enough cases among `indices`.

    With `require_normal`, a group gets none if even its reference cases look abnormal. Such a baseline would
    hide the fault that they share.
    """
    head = network.members[0].baseline_head
    baselines: dict[int, np.ndarray] = {}
    for sample in iterate_group_samples(head, groups[indices], head.config.max_cases):
        batch_indices, batches = zip(*reader.iterate_batches(indices[sample]), strict=True)
        numbers = groups[np.concatenate(batch_indices)]
        results = [_compute_baselines(member, batches, numbers) for member in network.members]
        values, is_normal = (torch.stack(parts, 1).cpu().numpy() for parts in zip(*results, strict=True))
        is_accepted = (is_normal.mean(1) > 0.5) | (not require_normal)
        baselines |= dict(zip(np.unique(numbers)[is_accepted].tolist(), values[is_accepted], strict=True))
    return baselines
