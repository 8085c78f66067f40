"""Stratified folds for sktime's classification harness."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator, StratifiedKFold


class SortedStratifiedKFold(BaseCrossValidator):
    """Stratified folds that store their labels and return indices in ascending order.

    sktime's `evaluate` and `ClassificationBenchmark` pass no labels to a splitter, and misalign cases and
    labels if its indices are not sorted.

    Parameters
    ----------
    y : array-like of shape (cases,)
        The labels of the data to be split.
    n_splits, shuffle, random_state
        As in scikit-learn's `StratifiedKFold`, but shuffled with a fixed seed by default, so that all
        estimators in a benchmark use the same folds.

    Examples
    --------
    >>> folds = SortedStratifiedKFold([0, 0, 0, 0, 1, 1], n_splits=2, shuffle=False)
    >>> [test.tolist() for _, test in folds.split(range(6))]
    [[0, 1, 4], [2, 3, 5]]
    """

    def __init__(
        self, y: Any, n_splits: int = 5, *, shuffle: bool = True, random_state: int | None = 0
    ) -> None:
        self.y = y
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.random_state = random_state

    def _iter_test_indices(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[np.ndarray]:
        """Yield each fold's test indices, which the base class sorts by way of a mask."""
        if len(X) != len(self.y):
            raise ValueError(
                f"y has {len(self.y)} labels, but X has {len(X)} cases; expected one label per case."
            )
        seed = self.random_state if self.shuffle else None
        for _, test in StratifiedKFold(self.n_splits, shuffle=self.shuffle, random_state=seed).split(
            self.y, self.y
        ):
            yield test

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return self.n_splits
