"""The cases that the kernel heads are solved on."""

import numpy as np
import torch
from torch import Tensor

from ltts._models.classification.datasets import LabeledDataset
from ltts._models.timelt.config import MIN_BASELINE_CASES
from ltts._models.timelt.solvers import draw_balanced_sample

HEAD_CLASS_SUPPORT_RANGE = 768, 2048
MIN_BASELINE_GROUPS = 3


def draw_support(data: LabeledDataset, max_support: int, seed: int) -> Tensor:
    """Return the indices of at most `max_support` original cases, sorted by descending length.

    The largest class contributes as many cases as all others together, or half of its own within
    `HEAD_CLASS_SUPPORT_RANGE` if that is more.
    """
    y = data.y[data.original_indices]
    n_head_cases = int(torch.bincount(y).max())
    n_tail_cases, head_support = len(y) - n_head_cases, np.clip(n_head_cases // 2, *HEAD_CLASS_SUPPORT_RANGE)
    size = min(max_support, n_tail_cases + max(n_tail_cases, int(head_support)))
    sample = draw_balanced_sample(y, size, torch.Generator(y.device).manual_seed(seed))
    return data.cases.sort_by_length(data.original_indices[sample])


def draw_filter_examples(data: LabeledDataset, y: Tensor, generator: torch.Generator) -> Tensor:
    """Return the positions in `y` of the cases that random filters are adapted to."""
    return draw_balanced_sample(y, max(4, min(128, 2**17 // data.cases.window_length)), generator)


def find_baseline_support(data: LabeledDataset, indices: Tensor) -> Tensor | None:
    """Return the positions in `indices` whose group is large enough for a baseline.

    Returns None if these cases lack a class, or come from fewer than `MIN_BASELINE_GROUPS` groups. It also
    does if no class is a majority, since a group's median would then depend on its class proportions.
    """
    if data.groups is None or 2 * data.y[data.original_indices].bincount().max() <= len(
        data.original_indices
    ):
        return None
    groups, y = data.groups[indices], data.y[indices]
    has_baseline = torch.bincount(data.groups[data.original_indices])[groups] >= MIN_BASELINE_CASES
    has_all_classes = len(y[has_baseline].unique()) == len(y.unique())
    if not has_all_classes or len(groups[has_baseline].unique()) < MIN_BASELINE_GROUPS:
        return None
    return has_baseline.nonzero().flatten()
