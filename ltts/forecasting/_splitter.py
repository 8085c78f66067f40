"""Cross-validation folds that cut all series of a frame at the same timestamps."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator, TimeSeriesSplit

from ltts._data.series.backends import convert_to_pandas
from ltts._data.series.containers import is_series_list
from ltts._data.series.folds import rank_timestamps, select_row_keys
from ltts._data.series.key_columns import KeyFormat


class PanelTimeSeriesSplit(BaseCrossValidator):
    """scikit-learn's `TimeSeriesSplit` over the distinct timestamps of a frame, in any row order.

    Parameters
    ----------
    n_splits : int, default=3
    test_size : int, optional
        The timestamps in each test fold; at least `gap + horizon` to score every step. By default, the
        timestamps are divided into `n_splits + 1` equal blocks.
    max_train_size : int, optional
        The most timestamps in a training fold.
    timestamp_column : column name, optional
        As for `ATMForecaster`.

    Examples
    --------
    >>> sales = pd.DataFrame({"unique_id": list("aaabbb"), "ds": [1, 2, 3] * 2, "y": 0.0})
    >>> [(train.tolist(), test.tolist()) for train, test in PanelTimeSeriesSplit(2).split(sales)]
    [([0, 3], [1, 4]), ([0, 1, 3, 4], [2, 5])]
    """

    def __init__(
        self,
        n_splits: int = 3,
        *,
        test_size: int | None = None,
        max_train_size: int | None = None,
        timestamp_column: Hashable = None,
    ) -> None:
        self.n_splits = n_splits
        self.test_size = test_size
        self.max_train_size = max_train_size
        self.timestamp_column = timestamp_column

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the row indices of each training fold and of the test fold that follows it."""
        ranks = self._rank_timestamps(X)
        splitter = TimeSeriesSplit(
            self.n_splits, test_size=self.test_size, max_train_size=self.max_train_size
        )
        for train, test in splitter.split(np.arange(ranks.max() + 1)):
            yield np.flatnonzero(np.isin(ranks, train)), np.flatnonzero(np.isin(ranks, test))

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return self.n_splits

    def _rank_timestamps(self, X: Any) -> np.ndarray:
        """Return each row's index among the sorted distinct timestamps, or -1 if it has none."""
        X = convert_to_pandas(X)[0]
        if isinstance(X, np.ndarray | list) and not is_series_list(X) and np.ndim(X) <= 2:
            return np.arange(len(X))
        if not isinstance(X, pd.Series | pd.DataFrame):
            raise ValueError(
                f"X is a {type(X).__name__} whose rows are not time steps; expected a panel as one frame, "
                "with an id and a timestamp in each row."
            )
        names = [*X.index.names, *(X.columns if isinstance(X, pd.DataFrame) else ())]
        if self.timestamp_column not in (None, *names):
            raise ValueError(
                f"timestamp_column={self.timestamp_column!r} is not a column or index level of X."
            )
        return rank_timestamps(select_row_keys(X, KeyFormat(timestamp_column=self.timestamp_column))[-1])
