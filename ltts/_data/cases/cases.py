"""Cases (whole series with one label each) from any container, read in bounded chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils import check_array

from ltts._data.cases import frames
from ltts._data.memory import check_available_memory

CHUNK_VALUES = 2**18


@dataclass(frozen=True)
class CaseCollection:
    """The values of X. Arrays are referenced, not copied, and NaN marks padding and missing values."""

    data: np.ndarray | list[np.ndarray]  # (cases, channels, time), or one (channels, time) array per case
    stored_lengths: np.ndarray  # (cases,), NaN padding included
    dtype: np.dtype  # a float type that represents the values
    is_2d: bool = False  # X had shape (cases, time)
    header: pd.DataFrame | None = None  # the columns of X, without rows
    long_format_index: pd.MultiIndex | None = None  # the (case, time) index of X, if it had one
    all_nan_indices: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    def __len__(self) -> int:
        return len(self.stored_lengths)

    @property
    def n_channels(self) -> int:
        return self.data[0].shape[0]

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Return a new float array of shape (indices, channels, time), NaN-padded to the longest case."""
        if isinstance(self.data, np.ndarray):
            return self.data[indices].astype(self.dtype, copy=False)
        shape = len(indices), self.n_channels, self.stored_lengths[indices].max()
        batch = np.full(shape, np.nan, self.dtype)
        for padded_case, index in zip(batch, indices, strict=True):
            padded_case[:, : self.stored_lengths[index]] = self.data[index]
        return batch

    def iterate_chunks(
        self, indices: np.ndarray | None = None, max_values: int = CHUNK_VALUES
    ) -> Iterator[np.ndarray]:
        """Yield positions in `indices` (by default, all cases), grouped by length to limit the padding."""
        lengths = self.stored_lengths if indices is None else self.stored_lengths[indices]
        order = np.argsort(-lengths, kind="stable")
        negated_lengths = -lengths[order]
        start = 0
        while start < len(order):
            max_length = -negated_lengths[start]
            half_length_position = int(np.searchsorted(negated_lengths, -(max_length // 2)))
            stop = min(start + max(1, max_values // (max_length * self.n_channels)), half_length_position)
            yield order[start:stop]
            start = stop


def validate_cases(X: Any) -> CaseCollection:
    """Validate `X` and wrap it. `TimeLTClassifier.fit` lists the supported containers."""
    if isinstance(X, pd.Series) and X.dtype == object:
        X = X.to_frame()
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a polars LazyFrame; expected an eager frame. Pass X.collect().")
    if frames.is_frame(X):
        cases = _wrap_frame(frames.convert_to_pandas(X))
    elif _is_list_of_series(X):
        cases = _wrap_list(X)
    else:
        cases = _wrap_array(X)
    return replace(cases, all_nan_indices=_scan_non_finite_values(cases))


def _is_list_of_series(X: Any) -> bool:
    is_list = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1)
    return is_list and len(X) > 0 and frames.is_series(X[0])


def _get_float_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def _fill_masked_values(X: Any) -> Any:
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(_get_float_dtype(X.dtype)), np.nan)
    return X


def _wrap_array(X: Any, header: pd.DataFrame | None = None) -> CaseCollection:
    values = check_array(_fill_masked_values(X), allow_nd=True, ensure_all_finite=False, input_name="X")
    if values.dtype.kind not in "biuf":
        raise ValueError(f"X has dtype {values.dtype}; expected a numeric dtype.")
    if values.ndim > 3 or values.size == 0:
        raise ValueError(
            f"X has shape {values.shape}; expected (cases, channels, time) or (cases, time), none of them 0."
        )
    is_2d = values.ndim == 2
    lengths = np.full(len(values), values.shape[-1])
    return CaseCollection(
        values[:, None] if is_2d else values, lengths, _get_float_dtype(values.dtype), is_2d, header
    )


def _wrap_frame(X: pd.DataFrame) -> CaseCollection:
    header = X.iloc[:0]
    if frames.is_nested(X):
        return _wrap_list([_stack_channels(row, index) for index, row in enumerate(X.to_numpy())], header)
    values = frames.extract_numeric_values(X, "X")
    if frames.is_long_format(X):
        items = frames.split_long_format(values, X.index)
        return replace(_wrap_list(items, header), long_format_index=X.index)
    return _wrap_array(values, header)


def _stack_channels(cells: Sequence[Any], case_index: int) -> np.ndarray:
    channels = [_convert_case(cell, case_index) for cell in cells]
    stacked = np.full((len(channels), max(channel.size for channel in channels)), np.nan)
    for padded_channel, channel in zip(stacked, channels, strict=True):
        padded_channel[: channel.size] = channel
    return stacked


def _wrap_list(items: Sequence[Any], header: pd.DataFrame | None = None) -> CaseCollection:
    if frames.is_frame(items[0]):  # sktime's list of (time, channels) frames
        header = frames.convert_to_pandas(items[0]).iloc[:0]
    data = [_convert_case(item, index, header) for index, item in enumerate(items)]
    for index, case in enumerate(data):
        if not case.size:
            raise ValueError(f"Case {index} has shape {case.shape}; expected at least one step.")
        if len(case) != len(data[0]):
            raise ValueError(
                f"Case {index} has {len(case)} channels but case 0 has {len(data[0])}; expected every case "
                "as (channels, time) with the same channels. Transpose cases of shape (time, channels)."
            )
    lengths = np.array([case.shape[1] for case in data])
    dtype = _get_float_dtype(np.result_type(*{case.dtype for case in data}))
    is_2d = header is None and np.ndim(items[0]) == 1 and bool((lengths == lengths[0]).all())
    return CaseCollection(data, lengths, dtype, is_2d, header)


def _convert_case(item: Any, index: int, header: pd.DataFrame | None = None) -> np.ndarray:
    """Return the case `item` as a real array of shape (channels, time)."""
    if frames.is_frame(item):
        item = frames.convert_to_pandas(item)
        if header is not None and not item.columns.equals(header.columns):
            raise ValueError(
                f"Case {index} has the columns {list(item)}; expected those of case 0, {list(header)}."
            )
    if isinstance(item, pd.DataFrame | pd.Series):
        item = frames.convert_to_array(item, index)
    try:
        case = np.asarray(_fill_masked_values(item))
        if case.dtype.kind in "OSU":
            case = case.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Case {index} is not an array of numbers: {error}") from error
    if case.ndim not in (1, 2) or case.dtype.kind not in "biuf":
        raise ValueError(
            f"Case {index} is {case.dtype} of shape {case.shape}; "
            "expected real values of shape (channels, time) or (time,)."
        )
    return np.atleast_2d(case)


def _scan_non_finite_values(cases: CaseCollection) -> np.ndarray:
    """Return the indices of the all-NaN cases. Raise a ValueError for an infinite value."""
    check_available_memory(
        64.0 * cases.n_channels * cases.stored_lengths.max(), "The longest case", "Split it into windows."
    )
    is_all_nan = np.zeros(len(cases), bool)
    for indices in cases.iterate_chunks():
        if isinstance(cases.data, np.ndarray):  # its chunks are contiguous, so a slice avoids a copy
            values = cases.data[indices[0] : indices[-1] + 1]
        else:
            values = cases.take(indices)
        if np.isfinite(values).all():
            continue
        is_all_nan[indices] = np.isnan(values).all(axis=(1, 2))
        if np.isinf(values).any():
            case, channel, step = np.argwhere(np.isinf(values))[0]
            raise ValueError(
                f"X contains infinity (case {indices[case]}, channel {channel}, step {step}); "
                "expected finite values, with NaN for missing ones."
            )
    return np.flatnonzero(is_all_nan)


def restore_container(values: np.ndarray | list[np.ndarray], X: Any, cases: CaseCollection) -> Any:
    """Return `values`, which have the layout of `cases.data`, in the container type of `X`."""
    if cases.header is None:
        if _is_list_of_series(X):
            return [case[0] for case in values] if np.ndim(X[0]) == 1 else values
        return np.asarray(values)[:, 0] if cases.is_2d else values
    columns = cases.header.columns
    if _is_list_of_series(X):
        return [frames.convert_from_pandas(pd.DataFrame(case.T, columns=columns), X[0]) for case in values]
    if not cases.is_2d:
        index_names = None if cases.long_format_index is None else cases.long_format_index.names
        return frames.convert_from_pandas(frames.build_panel_frame(list(values), columns, index_names), X)
    frame = pd.DataFrame(np.asarray(values)[:, 0], columns=columns, copy=False)
    if all(isinstance(dtype, pd.SparseDtype) for dtype in cases.header.dtypes):
        return frame.astype(pd.SparseDtype(cases.dtype, 0))
    return frames.convert_from_pandas(frame, X)
