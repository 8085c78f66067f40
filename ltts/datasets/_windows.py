"""From a recording in a long table to windows, and from window predictions back to the table's rows."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.utils import check_scalar

from ltts._data.cases.frames import convert_from_pandas, convert_to_pandas, is_frame
from ltts._data.cases.labels import validate_labels
from ltts._data.cases.recordings import Segments, find_segments, get_default_timestamps
from ltts._data.memory import check_available_memory
from ltts._data.ragged import enumerate_ragged

_MAX_INTERVAL_RATIO = 1.25  # between the sampling intervals of two sources
_MAX_DISCARDED_FRACTION = 0.5  # of the rows, in segments shorter than a window


def make_windows(
    table: Any,
    length: int,
    stride: int,
    id_column: Hashable = None,
    timestamp_column: Hashable = None,
    label_column: Hashable = None,
    *,
    channel_columns: Sequence[Hashable] | None = None,
    label_rule: str = "majority",
    max_gap: Any = None,
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Cut a recording into windows. No window spans two sources or a time gap.

    Parameters
    ----------
    table : pandas, polars or pyarrow frame
        One row per time step and source. With timestamps, the rows may be in any order.
    length, stride : int
        The number of rows in a window, and between the starts of consecutive windows.
    id_column : column or index level, optional
        Each row's source: a patient, a subject, a machine.
    timestamp_column : column or index level, optional
        Datetimes, timedeltas, ISO 8601 strings or numbers. By default, the index or the row order.
    label_column : column, optional
        Each row's class. Rows with a missing label are ignored in labeling a window.
    channel_columns : list of columns, optional
        By default, all other columns.
    label_rule : {"majority", "rarest"}, default="majority"
        A window gets its most frequent label, with ties going to the rarer class; or its label that is rarest
        in `table`, which keeps events shorter than half a window.
    max_gap : duration or float, optional
        The longest time step within a window: a duration such as "2s", or a number for numeric timestamps.
        By default, 1.5 times the source's median time step.

    Returns
    -------
    X : ndarray of shape (windows, channels, length)
        Ordered by source, in order of first appearance, and then by time.
    y : ndarray of shape (windows,), or None without `label_column`
        NaN for a window without a labeled row.
    groups : ndarray of shape (windows,), or None without `id_column`

    Examples
    --------
    >>> table = pd.DataFrame({"subject": list("aaaaabbb"), "x": range(8), "state": [0, 0, 0, 1, 1, 0, 0, 0]})
    >>> X, y, groups = make_windows(table, 3, 2, id_column="subject", label_column="state")
    >>> X[:, 0].tolist(), y.tolist(), groups.tolist()
    ([[0.0, 1.0, 2.0], [2.0, 3.0, 4.0], [5.0, 6.0, 7.0]], [0, 1, 0], ['a', 'a', 'b'])
    """
    if label_rule not in ("majority", "rarest"):
        raise ValueError(f"label_rule is {label_rule!r}; expected 'majority' or 'rarest'.")
    frame, segments = _segment_table(table, length, stride, id_column, timestamp_column, max_gap)
    _, starts = segments.locate_windows(length, stride)
    y = groups = None
    if label_column is not None:
        labels = _get_column(frame, label_column, "label_column")[segments.order]
        y = _vote_labels(labels, starts, starts + length, label_rule, "label_column")
    if id_column is not None:
        groups = _get_column(frame, id_column, "id_column")[segments.order[starts]].to_numpy()
    values = _read_channels(frame, channel_columns, [id_column, timestamp_column, label_column])
    n_bytes = float(len(starts)) * length * values.shape[1] * values.itemsize
    check_available_memory(n_bytes, "The windows", "Increase stride, or pass fewer sources at a time.")
    return sliding_window_view(values[segments.order], length, axis=0)[starts], y, groups


def make_timeline(
    predictions: Any,
    table: Any,
    length: int,
    stride: int,
    id_column: Hashable = None,
    timestamp_column: Hashable = None,
    *,
    smoothing: int = 1,
    max_gap: Any = None,
) -> Any:
    """Map the predictions for the windows of `make_windows` back onto the rows of `table`.

    Each row gets the smoothed prediction of the window whose center is nearest. It is missing for a row that
    no window contains.

    Parameters
    ----------
    predictions : array-like of shape (windows,) or (windows, columns)
        Labels, as from `predict`, or scores, as from `predict_proba`.
    table, length, stride, id_column, timestamp_column, max_gap
        The arguments given to `make_windows`.
    smoothing : odd int, default=1
        The number of consecutive windows over which labels are put to a majority vote, and scores are
        averaged. It is centered, and never spans two sources or a time gap. A tie goes to the rarer label.

    Returns
    -------
    Series of labels, or frame of scores
        With the rows, the index and the library of `table`.

    Examples
    --------
    >>> table = pd.DataFrame({"x": range(11)})
    >>> make_timeline(["ok", "ok", "fault", "ok", "ok"], table, 2, 2).tolist()[3:]
    ['ok', 'fault', 'fault', 'ok', 'ok', 'ok', 'ok', nan]
    """
    if check_scalar(smoothing, "smoothing", Integral, min_val=1) % 2 == 0:
        raise ValueError(f"smoothing is {smoothing}; expected an odd number of windows.")
    frame, segments = _segment_table(table, length, stride, id_column, timestamp_column, max_gap)
    segment_indices, _ = segments.locate_windows(length, stride)
    if len(predictions) != len(segment_indices):
        raise ValueError(
            f"There are {len(predictions)} predictions, but table has {len(segment_indices)} windows. Pass "
            "the same table, length, stride, id_column, timestamp_column and max_gap as to make_windows."
        )
    window_offsets = np.searchsorted(segment_indices, np.arange(len(segments.offsets)))
    windows = np.arange(len(segment_indices))
    starts = np.maximum(windows - smoothing // 2, window_offsets[segment_indices])
    stops = np.minimum(windows + smoothing // 2 + 1, window_offsets[segment_indices + 1])
    if np.ndim(predictions) == 1:
        smoothed = pd.Series(
            _vote_labels(pd.Index(np.asarray(predictions)), starts, stops, "majority", "1-D predictions")
        )
    else:
        scores = pd.DataFrame(predictions).reset_index(drop=True)
        rolling = scores.groupby(segment_indices).rolling(smoothing, min_periods=1, center=True)
        smoothed = rolling.mean().reset_index(drop=True)
    timeline = smoothed.reindex(_find_nearest_windows(segments, window_offsets, length, stride))
    return convert_from_pandas(timeline.set_axis(frame.index), table)


def _segment_table(
    table: Any, length: int, stride: int, id_column: Hashable, timestamp_column: Hashable, max_gap: Any
) -> tuple[pd.DataFrame, Segments]:
    check_scalar(length, "length", Integral, min_val=1)
    check_scalar(stride, "stride", Integral, min_val=1)
    if not is_frame(table):
        raise TypeError(f"table is a {type(table).__name__}; expected a pandas, polars or pyarrow frame.")
    frame = convert_to_pandas(table)
    source_ids = None if id_column is None else _get_column(frame, id_column, "id_column")
    if timestamp_column is not None:
        timestamps = _get_column(frame, timestamp_column, "timestamp_column")
    elif frame.index.nlevels > 1:
        raise ValueError(f"table has the index levels {frame.index.names}; expected one as timestamp_column.")
    else:
        timestamps = get_default_timestamps(frame.index, source_ids)
    segments = find_segments(timestamps, source_ids, max_gap)
    if segments.lengths.max() < length:
        raise ValueError(
            f"length is {length}, but the longest run of rows from one source without a time gap has "
            f"{segments.lengths.max()} rows. Lower length, or increase max_gap."
        )
    if max_gap is None:
        _check_regular_sampling(segments, length)
    return frame, segments


def _check_regular_sampling(segments: Segments, length: int) -> None:
    """Raise a ValueError if windows would differ in duration, or if inferred gaps would discard most rows."""
    is_long_source = np.bincount(segments.source_codes, segments.lengths) >= max(length, 2)
    intervals = segments.sampling_intervals[is_long_source]
    if intervals.size and intervals.max() > _MAX_INTERVAL_RATIO * intervals.min():
        raise ValueError(
            f"The sources have median time steps from {intervals.min():g} to {intervals.max():g}, so their "
            "windows would differ in duration. Resample them to one rate, or set max_gap to accept this."
        )
    lengths = segments.lengths[is_long_source[segments.source_codes]]
    if (n_discarded := lengths[lengths < length].sum()) > _MAX_DISCARDED_FRACTION * lengths.sum():
        raise ValueError(
            f"The timestamps are irregular: {n_discarded:,} of {lengths.sum():,} rows are in runs shorter "
            f"than length={length}. Set max_gap to the longest time step that a window may contain."
        )


def _get_column(frame: pd.DataFrame, name: Hashable, parameter: str) -> pd.Index:
    if name in frame.columns:
        return pd.Index(frame[name])
    if name in frame.index.names:
        return frame.index.get_level_values(name)
    raise ValueError(f"{parameter}={name!r} is not a column of table; expected one of {list(frame)[:20]}.")


def _read_channels(
    frame: pd.DataFrame, names: Sequence[Hashable] | None, excluded: list[Hashable]
) -> np.ndarray:
    """Return the columns `names`, or all but the `excluded` ones, as floats of shape (rows, channels)."""
    if names is None:
        channels = frame.loc[:, ~frame.columns.isin(excluded)].infer_objects()
    else:
        names = [names] if isinstance(names, str) else names
        channels = pd.DataFrame(
            {name: _get_column(frame, name, "channel_columns") for name in names}
        ).infer_objects()
    non_numeric = [name for name, dtype in channels.dtypes.items() if dtype.kind not in "biuf"]
    if non_numeric or channels.empty:
        raise ValueError(
            f"The channels are {list(channels)[:20]}, of which {non_numeric} are not numeric; expected one "
            "or more numeric columns. Set id_column, timestamp_column, label_column or channel_columns."
        )
    is_single_precision = all(dtype.itemsize <= (4 if dtype.kind == "f" else 2) for dtype in channels.dtypes)
    return channels.to_numpy(np.float32 if is_single_precision else np.float64, na_value=np.nan)


def _vote_labels(labels: pd.Index, starts: np.ndarray, stops: np.ndarray, rule: str, name: str) -> np.ndarray:
    """Return the label that `rule` selects from each `labels[start:stop]`, or NaN if all are missing."""
    codes, classes = labels.factorize()
    if classes.dtype.kind == "f" and len(classes):
        validate_labels(classes, None, name)
    best_codes, best_counts = np.full(len(starts), -1), np.zeros(len(starts), int)
    for code in np.argsort(np.bincount(codes[codes >= 0]), kind="stable"):  # the rarest class wins ties
        positions = np.flatnonzero(codes == code)
        counts = positions.searchsorted(stops) - positions.searchsorted(starts)
        counts = counts.clip(max=1) if rule == "rarest" else counts
        best_codes[counts > best_counts] = code
        best_counts = np.maximum(best_counts, counts)
    return pd.Series(np.asarray(classes)).reindex(best_codes).to_numpy()


def _find_nearest_windows(
    segments: Segments, window_offsets: np.ndarray, length: int, stride: int
) -> np.ndarray:
    """Return, in the table's row order, the window whose center is nearest, or -1 if it lacks the row."""
    segment_indices, positions = enumerate_ragged(segments.lengths)
    n_windows = np.diff(window_offsets)[segment_indices]
    ranks = np.minimum(((2 * positions - length + 1 + stride) // (2 * stride)).clip(0), n_windows - 1)
    is_covered = (ranks >= 0) & (ranks * stride <= positions) & (positions < ranks * stride + length)
    nearest_windows = np.empty(len(positions), int)
    nearest_windows[segments.order] = np.where(is_covered, window_offsets[segment_indices] + ranks, -1)
    return nearest_windows
