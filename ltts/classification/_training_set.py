"""The training cases with their labels and weights, and which of them are a sampler's copies."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch

from ltts._compat import _check_sample_weight
from ltts._data.cases.cases import CaseCollection
from ltts._models.classification.copies import detect_copies, find_sources
from ltts._models.classification.datasets import LabeledDataset, build_dataset
from ltts._models.classification.scaling import Scaling, fit_scaling

MIN_DETECTED_FRACTION = 0.5  # of the cases that are assumed to be appended copies


@dataclass(frozen=True)
class TrainingSet:
    """Cases on the host. Each array has one entry per case."""

    cases: CaseCollection
    y: np.ndarray  # class indices
    weights: np.ndarray  # 0 for a case that is left out
    is_original: np.ndarray
    groups: np.ndarray | None = None  # group numbers
    static: np.ndarray | None = None  # encoded static attributes

    def list_original_indices(self) -> np.ndarray:
        return np.flatnonzero(self.is_original & (self.weights > 0))

    def compute_mean_weight(self) -> float:
        return float(self.weights[self.weights > 0].mean())

    def to_device(
        self, scaling: Scaling, device: torch.device, unit_weight: float | None = None
    ) -> LabeledDataset:
        """Return the cases of positive weight, with the weights divided by `unit_weight` or their mean."""
        indices = np.flatnonzero(self.weights)
        weights = (self.weights[indices] / (unit_weight or self.compute_mean_weight())).astype(np.float32)
        metadata = [None if values is None else values[indices] for values in (self.groups, self.static)]
        columns = self.y[indices], weights, np.flatnonzero(self.is_original[indices]), *metadata
        return LabeledDataset(
            build_dataset(self.cases, indices, scaling, device),
            *cast(
                Any, (None if column is None else torch.from_numpy(column).to(device) for column in columns)
            ),
        )


def build_training_set(
    cases: CaseCollection, y: np.ndarray, metadata: dict[str, Any], sample_indices: Any
) -> TrainingSet:
    """Return the training set for the class indices `y` and the per-case arguments of `fit`.

    `metadata` has `sample_weight` and, optionally, the encoded `groups` and `X_static`.
    """
    row_counts = {name: count_rows(values) for name, values in metadata.items() if values is not None}
    if len(set(row_counts.values())) > 1:
        raise ValueError(f"Found inconsistent numbers of samples: {row_counts}; expected one row per case.")
    row_count = next(iter(row_counts.values()), None)
    if sample_indices is not None:
        rows = _validate_sample_indices(sample_indices, len(cases), row_count)
    elif row_count in (None, len(cases)):
        rows = np.arange(len(cases))
    else:
        rows = _match_appended_copies(cases, y, next(iter(row_counts.values())))
    if rows is None:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {len(cases)} cases, but the row counts are "
            f"{row_counts}. Behind a sampler, use ltts.Pipeline or pass sample_indices."
        )

    reference = np.empty(row_count or rows.max() + 1)
    weights = _check_sample_weight(
        metadata["sample_weight"], reference, dtype=float, ensure_non_negative=True
    )
    weights = weights[rows]
    weights[cases.all_nan_indices] = 0
    if not weights.any():
        raise ValueError("Every case of positive weight is all NaN; expected at least one value.")
    is_original = np.zeros(len(cases), bool)
    is_original[np.unique(rows, return_index=True)[1]] = True
    if is_original.all():
        indices = np.flatnonzero(weights)
        is_original = ~detect_copies(cases, indices, y, fit_scaling(cases, indices))
    groups, static = (
        None if metadata.get(name) is None else metadata[name][rows] for name in ("groups", "X_static")
    )
    if groups is not None and len(np.unique(groups[weights > 0])) == 1:  # there is no group to leave out
        groups = None
    return TrainingSet(cases, y, weights, is_original, groups, static)


def count_rows(values: Any) -> int:
    """Return the length of an array-like, or 1 for a scalar."""
    return len(values) if hasattr(values, "__len__") else len(np.atleast_1d(np.asarray(values)))


def _validate_sample_indices(sample_indices: Any, n_cases: int, row_count: int | None) -> np.ndarray | None:
    """Return `sample_indices` as an array, or None if they cannot refer to `row_count` rows."""
    rows = np.asarray(sample_indices)
    if rows.shape != (n_cases,) or rows.dtype.kind not in "iu" or rows.min() < 0:
        raise ValueError(
            f"sample_indices is {rows.dtype} of shape {rows.shape}; expected {n_cases} nonnegative integers."
        )
    if row_count is None:
        return rows
    is_undersampled = len(np.unique(rows)) < min(row_count, rows.max() + 1) or n_cases < row_count
    return (
        rows
        if row_count in (rows.max() + 1, n_cases) or (is_undersampled and row_count > rows.max())
        else None
    )


def _match_appended_copies(cases: CaseCollection, y: np.ndarray, n_originals: int) -> np.ndarray | None:
    """Return each case's source among the first `n_originals`, or None if the others are not their copies.

    Oversamplers append their copies, and imbalanced-learn's pipeline does not resample fit parameters.
    """
    if n_originals > len(cases) or not np.isin(y[n_originals:], y[:n_originals]).all():
        return None
    scaling = fit_scaling(cases, np.arange(n_originals))
    n_copies = detect_copies(cases, np.arange(len(cases)), y, scaling).sum()
    if not MIN_DETECTED_FRACTION <= n_copies / (len(cases) - n_originals) <= 1 / MIN_DETECTED_FRACTION:
        return None
    return find_sources(cases, y, n_originals, scaling)
