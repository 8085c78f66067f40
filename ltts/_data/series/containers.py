"""Extraction of rows from any supported container, with the metadata to build output of the same type."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from ltts._data.ragged import enumerate_ragged
from ltts._data.series.backends import Backend, convert_to_pandas
from ltts._data.series.dates import parse_with_format
from ltts._data.series.ids import factorize_ids
from ltts._data.series.key_columns import KeyFormat, select_keys


@dataclass(frozen=True, eq=False)
class InputFormat:
    """The container type and the labels of the input."""

    item: str  # the container of one series: "vector", "matrix", "series" or "frame"
    panel: str | None  # the container of several: "list", "array" or "frame"; None for a single series
    columns: pd.Index  # all input columns, in order
    times: pd.Index  # an empty index with the dtype and the name of the timestamps
    key_columns: tuple[Hashable, ...] = ()  # the id and timestamp columns, unless they are the index
    names: tuple[Hashable, ...] = ()  # the name of each pandas Series
    backend: Backend | None = None  # None for pandas and NumPy

    @property
    def is_array(self) -> bool:
        return self.item in ("vector", "matrix")

    @property
    def has_timestamps(self) -> bool:
        """Whether the input has a pandas index or a timestamp column."""
        return bool(self.key_columns) or not (self.is_array or self.backend)


class InputRows(NamedTuple):
    """The rows of all series, in input order."""

    input_format: InputFormat
    keys: pd.Index  # the id of each series, sorted
    series: np.ndarray  # (rows,) indices into `keys`
    times: pd.Index  # (rows,) for arrays, the row's position in its series
    frame: pd.DataFrame  # the other columns
    key_format: KeyFormat = KeyFormat()  # as found in the input
    index_freq: Any = None  # the frequency that the index declares


def is_series_list(X: Any) -> bool:
    """Return whether `X` is a list of series, as opposed to one series or a list of numbers."""
    return isinstance(X, list | tuple) and len(X) > 0 and (hasattr(X[0], "columns") or np.ndim(X[0]) > 0)


def extract_rows(X: Any, key_format: KeyFormat, covariates: Collection[Hashable]) -> InputRows:
    """Extract the rows of `X`. No column in `covariates` is inferred to be the timestamp column."""
    is_list = is_series_list(X)
    items, backends = zip(*map(convert_to_pandas, X if is_list else [X]), strict=True)
    panel = "list" if is_list else None
    n_pandas = sum(isinstance(item, pd.Series | pd.DataFrame) for item in items)
    if n_pandas == 0:
        return _extract_array_rows(items, panel)
    if n_pandas < len(items):
        raise ValueError("The list mixes arrays with pandas objects; expected series of one kind.")
    if empty := [i for i, item in enumerate(items) if 0 in item.shape]:
        raise ValueError(f"Series {empty[0]} is empty; expected at least one row and one column.")
    rows = _extract_pandas_rows(items, panel, key_format, covariates)
    return rows._replace(input_format=replace(rows.input_format, backend=backends[0]))


def _extract_array_rows(items: Sequence[Any], panel: str | None) -> InputRows:
    items = [
        np.ma.filled(item.astype(float), np.nan) if np.ma.isMaskedArray(item) else item for item in items
    ]
    try:
        stacked = np.concatenate(items) if panel else items[0]
    except ValueError as error:
        raise ValueError(f"Expected each series as (time,), or each as (time, channels): {error}") from error
    if stacked is None or np.isscalar(stacked):
        raise TypeError(f"Expected an array, a Series, a DataFrame or a list of those; got {stacked!r}.")
    values = check_array(stacked, dtype=np.float64, ensure_all_finite=False, ensure_2d=False, allow_nd=True)
    if values.size == 0 or values.ndim > (2 if panel else 3):
        raise ValueError(
            f"Got an array of shape {values.shape}; expected (time,), (time, channels) or, outside a list, "
            "(series, channels, time), and not empty."
        )
    lengths = np.array([len(item) for item in items] if panel else [len(values)])
    if not lengths.all():
        raise ValueError(f"Series {lengths.argmin()} is empty; expected at least one row.")
    item = "vector" if values.ndim == 1 else "matrix"
    if values.ndim == 3:
        panel, lengths, values = "array", np.full(len(values), values.shape[2]), values.transpose(0, 2, 1)
    frame = pd.DataFrame(values.reshape(lengths.sum(), -1), copy=False)
    series, positions = enumerate_ragged(lengths)
    times = pd.Index(positions, copy=False)
    input_format = InputFormat(item, panel, frame.columns, times[:0].copy(deep=True))
    return InputRows(input_format, pd.RangeIndex(len(lengths)), series, times, frame)


def _extract_pandas_rows(
    items: Sequence[Any], panel: str | None, key_format: KeyFormat, covariates: Collection[Hashable]
) -> InputRows:
    if len({item.ndim for item in items}) > 1:
        raise ValueError("The list mixes Series with DataFrames; expected series of one kind.")
    stacked = pd.concat(items) if panel else items[0]
    is_series = isinstance(stacked, pd.Series)
    frame = stacked.to_frame() if is_series else _drop_blank_columns(stacked)
    columns = frame.columns
    if columns.has_duplicates:
        raise ValueError(
            f"The column {columns[columns.duplicated()][0]!r} occurs twice; expected unique names."
        )
    labels, key_columns = select_keys(frame.iloc[:, :0] if is_series else frame, key_format, covariates)
    frame = frame.drop(columns=list(key_columns)) if key_columns else frame
    keys = pd.RangeIndex(len(items))
    series = np.repeat(np.arange(len(items)), [len(item) for item in items])
    if not (is_labeled := _find_labeled_rows(labels, frame)).all():
        labels, frame, series = [label[is_labeled] for label in labels], frame[is_labeled], series[is_labeled]
    *ids, label = labels
    if ids and panel:
        raise ValueError("The list holds panels; expected one series in each item, or one frame for all.")
    if ids:
        panel, (series, keys) = "frame", factorize_ids(ids)
    times, date_format = parse_with_format(label, key_format.date_format)
    times = times.rename(label.name)
    names = tuple(item.name for item in items) if is_series else ()
    template = times[:0].copy(deep=True)
    input_format = InputFormat(
        "series" if is_series else "frame", panel, columns, template, key_columns, names
    )
    id_columns = tuple(level.name for level in ids)
    key_format = KeyFormat(() if None in id_columns else id_columns, label.name, date_format)
    index_freq = None if label.name in key_columns else _get_index_freq(items[0].index)
    return InputRows(input_format, keys, series, times, frame, key_format, index_freq)


def _get_index_freq(index: pd.Index) -> Any:
    return getattr(index.levels[-1] if isinstance(index, pd.MultiIndex) else index, "freq", None)


def _drop_blank_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the unnamed, empty columns that `read_csv` creates for trailing separators."""
    unnamed = [name for name in frame.columns.tolist() if str(name).startswith("Unnamed: ")]
    blank = [name for name in unnamed if frame[name].isna().to_numpy().all()]
    return frame.drop(columns=blank) if blank else frame


def _find_labeled_rows(labels: list[pd.Index], frame: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows with an id and a timestamp. All other rows must be empty."""
    is_unlabeled = np.logical_or.reduce([label.isna() for label in labels])
    if is_unlabeled.any() and (has_values := frame[is_unlabeled].notna().any(axis=1).to_numpy()).any():
        raise ValueError(
            f"Row {np.flatnonzero(is_unlabeled)[has_values][0]} has values but no timestamp or no series id. "
            "Correct or drop it; if it is the header, skip the lines above it when reading the file."
        )
    if is_unlabeled.all():
        raise ValueError("Every row is empty; expected at least one with a timestamp.")
    return ~is_unlabeled
