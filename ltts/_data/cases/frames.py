"""Conversion between data frames and arrays of shape (channels, time)."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ltts._data.ragged import enumerate_ragged

_TEMPORAL_INDEXES = pd.DatetimeIndex, pd.PeriodIndex, pd.TimedeltaIndex
_MIN_ENCODED_ROWS = 5000  # below this, encoding the strings takes longer than converting them all


def is_frame(X: Any) -> bool:
    """Return whether `X` is a pandas, polars or pyarrow data frame."""
    if isinstance(X, np.ndarray | pd.Series | pd.DataFrame | list):  # narwhals' own test is slower
        return isinstance(X, pd.DataFrame)
    return nw.dependencies.is_into_dataframe(X)


def convert_to_pandas(frame: Any) -> pd.DataFrame:
    """Return `frame` as a pandas frame, through numpy: polars' own conversion needs pyarrow."""
    if isinstance(frame, pd.DataFrame):
        return frame
    source = nw.from_native(frame, eager_only=True)
    if decimal_columns := [name for name, dtype in source.schema.items() if dtype == nw.Decimal]:
        source = source.with_columns(nw.col(decimal_columns).cast(nw.Float64))
    dtypes = set(source.schema.dtypes())
    if len(dtypes) == 1 and dtypes.pop().is_float():  # one block is much faster for a wide table
        return pd.DataFrame(source.to_numpy(), columns=source.columns, copy=False)
    return pd.DataFrame({column.name: _extract_values(column) for column in source.iter_columns()})


def _extract_values(column: nw.Series[Any]) -> Any:
    """Return a column's values for pandas. Of a long text column, only the distinct strings are converted."""
    if column.dtype == nw.String and len(column) > _MIN_ENCODED_ROWS and not column.null_count():
        strings = column.unique().to_list()
        codes = column.replace_strict(strings, list(range(len(strings))), return_dtype=nw.Int64)
        return pd.Index(strings).take(codes.to_numpy())
    array = column.to_numpy()
    return list(array) if array.ndim > 1 else array


def convert_from_pandas(data: pd.DataFrame | pd.Series, reference: Any) -> Any:
    """Return `data` in the library of the frame `reference`."""
    if isinstance(reference, pd.DataFrame | pd.Series):
        return data
    frame = data.to_frame("") if isinstance(data, pd.Series) else data
    columns = {str(name): _convert_column(column) for name, column in frame.items()}
    result = nw.from_dict(columns, backend=nw.get_native_namespace(reference))
    return (result[""] if isinstance(data, pd.Series) else result).to_native()


def _convert_column(column: pd.Series) -> Any:
    """Return numbers as an array, and other cells as a list, with lists for series and None for NaN."""
    if column.dtype.kind in "biuf":
        return column.to_numpy()
    if pd.api.types.infer_dtype(column) in ("string", "categorical"):
        return column.astype(object).where(column.notna(), None).tolist()
    return [cell.tolist() if is_series(cell) else None if pd.isna(cell) else cell for cell in column]


def extract_numeric_values(data: pd.DataFrame | pd.Series, name: str) -> np.ndarray:
    """Return the values of `data` with NaN for missing ones. Raise a ValueError for a non-numeric column."""
    values = data.to_numpy()
    if values.dtype.kind in "biuf":
        return values
    frame = pd.DataFrame(data)
    frame = frame.where(frame.notna(), np.nan).infer_objects()
    if non_numeric := [column for column, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
        raise ValueError(
            f"{name} has the non-numeric columns {non_numeric[:5]}; expected only signal values."
        )
    return frame.to_numpy(float, na_value=np.nan).reshape(values.shape)


def convert_to_array(series: pd.DataFrame | pd.Series, case_index: int) -> np.ndarray:
    """Return the values of one case in time order, with time as the last axis and NaN for missing values."""
    index = series.index
    if isinstance(index, _TEMPORAL_INDEXES):
        if index.hasnans or not index.is_unique:
            raise ValueError(f"Case {case_index} has duplicate or missing timestamps; expected one per row.")
        series = series if index.is_monotonic_increasing else series.sort_index()
    elif index.dtype.kind in "iuf" and not index.is_monotonic_increasing:
        raise ValueError(
            f"The index of case {case_index} is not ascending, so its time order is ambiguous. Call "
            "sort_index() if the index is the time, or reset_index(drop=True) if the rows are in time order."
        )
    return extract_numeric_values(series, f"Case {case_index}").T


def is_long_format(X: Any) -> bool:
    """Return whether `X` has one row per (case, time) pair, as sktime's MultiIndex frame does."""
    return isinstance(X, pd.DataFrame) and X.size > 0 and X.index.nlevels == 2 and not is_nested(X)


def is_nested(frame: pd.DataFrame) -> bool:
    """Return whether each cell holds a series, as in sktime's nested frame."""
    return frame.size > 0 and is_series(frame.iloc[0, 0])


def is_series(item: Any) -> bool:
    """Return whether `item` is a sequence of values rather than a scalar."""
    return isinstance(item, list | tuple) or is_frame(item) or np.ndim(item) > 0


def factorize_case_ids(index: pd.MultiIndex) -> tuple[np.ndarray, pd.Index]:
    """Return each row's case number and the case ids, in order of first appearance."""
    if any((codes < 0).any() for codes in index.codes):
        raise ValueError(
            "The index of X contains missing values; expected a case id and a time in every row."
        )
    case_numbers, level_codes = pd.factorize(index.codes[0])
    return case_numbers, pd.Index(index.levels[0].array[level_codes])  # explicit ids, never a RangeIndex


def check_case_order(index: pd.MultiIndex) -> None:
    """Raise a ValueError if the row order defines no order of the cases, as after shuffling the rows."""
    case_numbers, case_ids = factorize_case_ids(index)
    if (np.diff(case_numbers) < 0).any() and not case_ids.is_monotonic_increasing:
        raise ValueError(
            "The rows of different cases in X are interleaved and their ids are unsorted, so the order of "
            "the cases is ambiguous. Call X.sort_index(); labels and predictions then follow the sorted ids."
        )


def split_long_format(values: np.ndarray, index: pd.MultiIndex) -> list[np.ndarray]:
    """Split `values` of shape (rows, channels) into one time-ordered array per case."""
    case_numbers, _ = factorize_case_ids(index)
    time_ranks = pd.factorize(index.levels[1], sort=True)[0][index.codes[1]]
    keys = case_numbers * len(index.levels[1]) + time_ranks
    order = np.argsort(keys, kind="stable")
    if (is_duplicate := np.diff(keys[order]) == 0).any():
        case_id, time = index[order[is_duplicate.argmax()]]
        raise ValueError(
            f"X has duplicate rows for case {case_id} at time {time}; expected each (case, time) pair once. "
            "If X concatenates frames that reuse case ids, give each case its own id."
        )
    is_reordered = (order != np.argsort(case_numbers, kind="stable")).any()
    if is_reordered and index.levels[1].inferred_type == "string":
        raise ValueError(
            "The time level of X's index holds strings whose alphabetical order differs from the row order. "
            "Convert it to numbers or datetimes."
        )
    return np.split(values[order].T, np.cumsum(np.bincount(case_numbers))[:-1], axis=1)


def build_panel_frame(values: list[np.ndarray], columns: pd.Index, index_names: Any) -> pd.DataFrame:
    """Return the cases `values` as a long-format frame, or as a nested one if `index_names` is None."""
    if index_names is None:
        return pd.DataFrame([[pd.Series(channel) for channel in case] for case in values], columns=columns)
    levels = enumerate_ragged(np.array([case.shape[1] for case in values]))
    index = pd.MultiIndex.from_arrays(levels, names=index_names)
    return pd.DataFrame(np.concatenate(values, axis=1).T, index, columns)
