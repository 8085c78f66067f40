"""Event-level metrics for labels along a recording."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_consistent_length, check_scalar

from ltts._data.cases.alignment import align_with_rows
from ltts._data.cases.recordings import Segments, find_segments, get_default_timestamps


def event_sensitivity(
    y_true: Any,
    y_pred: Any,
    *,
    normal_class: Any,
    groups: Any = None,
    timestamps: Any = None,
    max_gap: Any = None,
) -> float:
    """Return the fraction of the true events that an alarm overlaps, or NaN if there is no event.

    An event is a run of consecutive rows with one true label other than `normal_class`. An alarm is a run of
    rows with any predicted labels other than `normal_class`. Runs end at a change of group and at a time gap.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (rows,)
        Labels along the recording, such as a label column and the result of `ltts.datasets.make_timeline`.
        A missing prediction is no alarm, and a missing true label is no event.
    normal_class : label
        The label that is no event.
    groups : array-like of shape (rows,), optional
        Each row's source.
    timestamps : array-like of shape (rows,), optional
        Each row's time. By default, the index of `y_true` or the row order.
    max_gap : duration or float, optional
        As in `ltts.datasets.make_windows`.

    Examples
    --------
    >>> event_sensitivity([0, 1, 1, 0, 1, 0], [0, 0, 1, 0, 0, 1], normal_class=0)
    0.5
    """
    true_codes, predicted_codes, segments = _encode_rows(
        y_true, y_pred, normal_class, groups, timestamps, max_gap
    )
    starts = _find_run_starts(true_codes, segments)
    is_detected = np.logical_or.reduceat(predicted_codes > 0, starts)[true_codes[starts] > 0]
    return float(is_detected.mean()) if is_detected.size else np.nan


def false_alarms_per_hour(
    y_true: Any,
    y_pred: Any,
    *,
    normal_class: Any,
    groups: Any = None,
    timestamps: Any = None,
    sampling_rate: float | None = None,
    max_gap: Any = None,
    max_alarm_seconds: float = 300,
) -> float:
    """Return the number of alarms that overlap no true event, per monitored hour.

    A row is monitored if it has both a true and a predicted label. Time gaps do not count.

    Parameters
    ----------
    y_true, y_pred, normal_class, groups, timestamps, max_gap
        As in `event_sensitivity`.
    sampling_rate : float, optional
        Rows per second. It is required unless the timestamps are datetimes or timedeltas.
    max_alarm_seconds : float, default=300
        A longer alarm is split into alarms of this duration, so that a permanent alarm does not score 0.

    Examples
    --------
    >>> false_alarms_per_hour([0, 1, 1, 0, 0, 0], [0, 0, 1, 0, 1, 1], normal_class=0, sampling_rate=1 / 60)
    10.0
    """
    check_scalar(max_alarm_seconds, "max_alarm_seconds", Real, min_val=0, include_boundaries="neither")
    true_codes, predicted_codes, segments = _encode_rows(
        y_true, y_pred, normal_class, groups, timestamps, max_gap
    )
    row_seconds = np.repeat(_get_sampling_intervals(segments, sampling_rate), segments.lengths)
    is_monitored = (true_codes >= 0) & (predicted_codes >= 0)
    if not is_monitored.any():
        raise ValueError("No row has both a true and a predicted label; expected at least one.")
    is_alarm = is_monitored & (predicted_codes > 0)
    starts = _find_run_starts(is_alarm, segments)
    rows_since_start = np.arange(len(is_alarm)) - np.repeat(starts, np.diff(starts, append=len(is_alarm)))
    starts = np.flatnonzero(rows_since_start % np.round(max_alarm_seconds / row_seconds).clip(1) == 0)
    is_false_alarm = is_alarm[starts] & ~np.logical_or.reduceat(true_codes > 0, starts)
    return float(3600 * is_false_alarm.sum() / row_seconds[is_monitored].sum())


def _encode_rows(
    y_true: Any, y_pred: Any, normal_class: Any, groups: Any, timestamps: Any, max_gap: Any
) -> tuple[np.ndarray, np.ndarray, Segments]:
    """Return both labelings in segment order, coded -1 if missing, 0 if normal and above 0 otherwise."""
    check_consistent_length(y_true, y_pred, groups, timestamps)
    y_pred, groups, timestamps = (
        align_with_rows(values, y_true, name, "y_true")
        for name, values in {"y_pred": y_pred, "groups": groups, "timestamps": timestamps}.items()
    )
    if timestamps is None:
        index = y_true.index if isinstance(y_true, pd.Series) else pd.RangeIndex(len(y_true))
        timestamps = get_default_timestamps(index, groups)
    segments = find_segments(timestamps, groups, max_gap)
    true_codes = _encode_labels(y_true, normal_class, "y_true")[segments.order]
    predicted_codes = _encode_labels(y_pred, normal_class, "y_pred")[segments.order]
    if (true_codes != 0).all() and (predicted_codes != 0).all():
        raise ValueError(f"normal_class={normal_class!r} occurs in neither y_true nor y_pred.")
    return true_codes, predicted_codes, segments


def _encode_labels(labels: Any, normal_class: Any, name: str) -> np.ndarray:
    codes, classes = pd.Series(labels).factorize()
    if len(classes) and all(isinstance(label, str) != isinstance(normal_class, str) for label in classes):
        raise ValueError(
            f"normal_class is {normal_class!r}, but {name} has {classes[:3].tolist()}; expected one type."
        )
    new_codes = [0 if label == normal_class else code for code, label in enumerate(classes, 1)]
    return np.array([*new_codes, -1])[codes]


def _find_run_starts(values: np.ndarray, segments: Segments) -> np.ndarray:
    return np.union1d(segments.offsets[:-1], 1 + np.flatnonzero(values[1:] != values[:-1]))


def _get_sampling_intervals(segments: Segments, sampling_rate: float | None) -> np.ndarray:
    """Return the seconds per row in each segment."""
    if sampling_rate is not None:
        check_scalar(sampling_rate, "sampling_rate", Real, min_val=0, include_boundaries="neither")
        return np.full(len(segments.lengths), 1 / sampling_rate)
    intervals = segments.sampling_intervals
    if not segments.is_temporal or np.isnan(intervals).all():
        raise ValueError(
            "The duration of a row is unknown. Pass sampling_rate in Hz, or timestamps that are datetimes or "
            "timedeltas."
        )
    return np.nan_to_num(intervals, nan=np.nanmedian(intervals))[segments.source_codes]
