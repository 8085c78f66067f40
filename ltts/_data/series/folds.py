"""The time order of the rows of an input, which cross-validation folds have to respect."""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd

from ltts._data.series.backends import convert_to_pandas
from ltts._data.series.containers import is_series_list
from ltts._data.series.dates import parse_with_format
from ltts._data.series.key_columns import KeyFormat, select_keys

_SPLITTER_HINT = "Pass cv=ltts.forecasting.PanelTimeSeriesSplit(), which cuts all series by time."


def rank_timestamps(labels: pd.Index) -> np.ndarray:
    """Return each label's index among the sorted distinct timestamps, or -1 if it is missing."""
    ranks = np.full(len(labels), -1)
    ranks[~labels.isna()] = pd.factorize(parse_with_format(labels.dropna(), None)[0], sort=True)[0]
    return ranks


def select_row_keys(
    X: pd.Series | pd.DataFrame, key_format: KeyFormat, covariates: Collection[Hashable] = ()
) -> list[pd.Index]:
    """Return the ids, followed by the timestamps, of all rows of `X`."""
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(index=X.index)
    return select_keys(frame, key_format, covariates)[0]


def check_fold_order(
    X: Any, train: np.ndarray, test: np.ndarray, key_format: KeyFormat, covariates: Collection[Hashable]
) -> None:
    """Raise ValueError unless the rows `test` of `X` continue the rows `train` in time."""
    train, test = (np.flatnonzero(rows) if rows.dtype == bool else rows for rows in (train, test))
    X, backend = convert_to_pandas(X)
    if not isinstance(X, pd.Series | pd.DataFrame):
        if is_series_list(X) or np.ndim(X) > 2:
            _check_series_are_distinguishable(X, train, test)
        else:
            _check_rows_are_consecutive(train, test)
        return
    try:
        *ids, labels = select_row_keys(X, key_format, covariates)
        ranks = rank_timestamps(labels)
    except ValueError:  # a pipeline may convert the timestamps; otherwise fit reports the error
        _check_rows_are_consecutive(train, test)
        return
    if backend is not None and labels.name is None:
        _check_rows_are_consecutive(train, test)
    # A series without training rows is compared with the latest training row of any series.
    series = pd.MultiIndex.from_arrays(ids).factorize()[0] if ids else np.zeros(len(X), int)
    train_ends = pd.Series(ranks[train]).groupby(series[train]).max()
    limits = train_ends.reindex(series[test], fill_value=train_ends.max()).to_numpy()
    if (is_early := (ranks[test] >= 0) & (ranks[test] < limits)).any():
        index = is_early.argmax()
        raise ValueError(
            f"cv would train on rows up to {labels[ranks == limits[index]][0]}, and score the forecast for "
            f"the earlier timestamp {labels[test[index]]}. {_SPLITTER_HINT} To hold out whole series, "
            "pass them as a list."
        )


def _check_rows_are_consecutive(train: np.ndarray, test: np.ndarray) -> None:
    rows = np.concatenate([train, test])
    if (is_skip := np.diff(rows) != 1).any():
        index = is_skip.argmax()
        raise ValueError(
            f"cv puts row {rows[index + 1]} after row {rows[index]}, but the rows of X are consecutive time "
            f"steps; expected a test fold that directly follows its training fold. {_SPLITTER_HINT} "
            "A cv with a gap needs X with timestamps."
        )


def _check_series_are_distinguishable(X: Any, train: np.ndarray, test: np.ndarray) -> None:
    """Raise ValueError if `score` would take the held-out series for continuations of the others."""
    if len(train) == len(test) and not isinstance(X[0], pd.Series | pd.DataFrame):
        raise ValueError(
            f"cv holds out {len(test)} series without timestamps, which score would append to the "
            f"{len(train)} training series. Pass a cv with three folds or more."
        )
