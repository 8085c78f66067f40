"""The sets of cases that are left out together when a model is selected or calibrated."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor

MAX_CLUSTER_DISTANCE = 1.15  # two random cases are about 2 apart
MAX_CLUSTER_CLASS_FRACTION = 0.5


class Support(NamedTuple):
    """The labels of the cases that a head is solved on."""

    y: Tensor
    weights: Tensor
    folds: Tensor
    groups: Tensor | None

    def take(self, indices: Tensor) -> "Support":
        groups = None if self.groups is None else self.groups[indices]
        return Support(self.y[indices], self.weights[indices], self.folds[indices], groups)


def make_group_folds(groups: Tensor, y: Tensor) -> Tensor:
    """Return one fold per group. The cases of a class that occurs in one group are left out one by one."""
    return _split_dominant_folds(groups, y, max_class_fraction=1 - 1e-6)


def make_cluster_folds(points: Tensor, y: Tensor) -> Tensor:
    """Return one fold per cluster of similar cases, by average linkage.

    Without groups, such a cluster is the evidence of a shared source: one patient, overlapping windows or a
    sampler's copies. Leaving out one case at a time would overestimate the accuracy on a new source.
    """
    if len(y) < 2:
        return torch.zeros_like(y)
    distances = squareform(torch.cdist(points, points).cpu().numpy(), checks=False)
    clusters = fcluster(linkage(distances, "average"), MAX_CLUSTER_DISTANCE, "distance")
    return _split_dominant_folds(torch.from_numpy(clusters).to(y), y, MAX_CLUSTER_CLASS_FRACTION)


def _split_dominant_folds(folds: Tensor, y: Tensor, max_class_fraction: float) -> Tensor:
    """Give a case its own fold if its fold holds more than `max_class_fraction` of its class."""
    _, cells, cell_sizes = (folds * (y.max() + 1) + y).unique(return_inverse=True, return_counts=True)
    is_dominant = cell_sizes[cells] > max_class_fraction * torch.bincount(y)[y].double()
    return folds.where(~is_dominant, -1 - torch.arange(len(y), device=y.device)).unique(return_inverse=True)[
        1
    ]


def merge_folds(folds: Tensor, y: Tensor, n_splits: int) -> Tensor:
    """Return each case's split number. Folds stay whole, and each class is spread evenly."""
    fold_numbers, labels = folds.cpu().numpy(), y.cpu().numpy()
    class_fractions = np.zeros((fold_numbers.max() + 1, labels.max() + 1))
    np.add.at(class_fractions, (fold_numbers, labels), 1 / np.bincount(labels)[labels])
    split_fractions = np.zeros((n_splits, class_fractions.shape[1]))
    splits = np.empty(len(class_fractions), np.int64)
    for fold in np.argsort(-class_fractions.max(1), kind="stable"):
        splits[fold] = (split_fractions @ class_fractions[fold] + 1e-9 * split_fractions.sum(1)).argmin()
        split_fractions[splits[fold]] += class_fractions[fold]
    return torch.from_numpy(splits[fold_numbers]).to(y)
