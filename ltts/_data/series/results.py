"""Conversion of results to the container type of the input."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ltts._data.series.long_format import LongFormatSeries


class LabeledAxis(NamedTuple):
    """A last axis of a result, such as the quantile levels."""

    labels: Sequence[Hashable] = ()
    column_format: str = "{}_q{:g}"  # of a target's name and a label, where columns cannot have two levels
    omits_single_target: bool = False  # whether the columns of a frame with one target are just the labels


NO_AXIS = LabeledAxis()


def build_output(
    table: LongFormatSeries,
    targets: pd.Index,
    values: np.ndarray,
    positions: np.ndarray,
    last_axis: LabeledAxis = NO_AXIS,
) -> Any:
    """Wrap `values`, (series, channels, steps) or with `last_axis` (series, channels, steps, labels).

    `positions`, of shape (series, steps), is each value's step index in its series.
    """
    input_format = table.input_format
    if input_format.panel == "array":
        return values
    values = values.swapaxes(1, 2)
    if input_format.is_array:
        items = list(values[:, :, 0] if input_format.item == "vector" else values)
        return items if input_format.panel else items[0]
    index = build_index(table, positions)
    frame = _build_frame(table, targets, values.reshape(len(index), len(targets), -1), index, last_axis)
    return _split_into_items(table, frame, input_format.item == "series" and not last_axis.labels)


def build_future_frame(table: LongFormatSeries, positions: np.ndarray) -> Any:
    """Return frames with only the ids and timestamps at `positions`, in the layout of the input."""
    if table.input_format.is_array or not table.input_format.has_timestamps:
        raise ValueError("The series have no timestamps, so future needs only one row per step to forecast.")
    frame = _restore_key_columns(table, pd.DataFrame(index=build_index(table, positions)))
    return _split_into_items(table, frame, is_series=False)


def build_index(table: LongFormatSeries, positions: np.ndarray) -> pd.Index:
    """Return the index for the step indices `positions`, of shape (series, steps)."""
    series = np.repeat(np.arange(len(positions)), positions.shape[1])
    times = table.decode_timestamps(table.get_times(series, positions.ravel()))
    if table.input_format.panel == "frame":
        ids = table.keys.take(series)
        return pd.MultiIndex.from_arrays([*(ids.get_level_values(i) for i in range(ids.nlevels)), times])
    if len(positions) == 1 and times.dtype.kind in "mM":
        return type(times)(times, freq="infer")
    return times


def _split_into_items(table: LongFormatSeries, frame: pd.DataFrame, is_series: bool) -> Any:
    """Return `frame` as one container of the input's library or, for a list, as one per series."""
    input_format = table.input_format
    item_count = len(table.keys) if input_format.panel == "list" else 1
    row_slices = [
        slice(start, start + len(frame) // item_count)
        for start in range(0, len(frame), len(frame) // item_count)
    ]
    if is_series:
        values, named_slices = frame.to_numpy()[:, 0].copy(), zip(row_slices, input_format.names, strict=True)
        items = [pd.Series(values[rows], frame.index[rows], name=name) for rows, name in named_slices]
    elif item_count == 1:
        items = [frame]
    else:
        items = [frame.iloc[rows] for rows in row_slices]
        items = [item.reset_index(drop=True) for item in items] if input_format.key_columns else items
    if input_format.backend is not None:
        items = [input_format.backend.convert_from_pandas(item) for item in items]
    return items if input_format.panel == "list" else items[0]


def _restore_key_columns(table: LongFormatSeries, frame: pd.DataFrame) -> pd.DataFrame:
    """Move the index levels that were columns of the input back to columns."""
    levels = [level for level, name in enumerate(frame.index.names) if name in table.input_format.key_columns]
    return frame.reset_index(levels) if levels else frame


def _build_frame(
    table: LongFormatSeries, targets: pd.Index, values: np.ndarray, index: pd.Index, last_axis: LabeledAxis
) -> pd.DataFrame:
    """Build a frame from `values` of shape (rows, channels, labels or 1)."""
    input_format, labels = table.input_format, last_axis.labels
    names = targets
    if not names.equals(input_format.columns):  # keep the input's column order
        order = np.argsort(input_format.columns.get_indexer(targets), kind="stable")
        values, names = values[:, order], targets[order]
    if labels and (input_format.item == "series" or (last_axis.omits_single_target and len(names) == 1)):
        names = pd.Index(labels)
    elif labels and (input_format.key_columns or input_format.backend):
        names = pd.Index([last_axis.column_format.format(name, label) for name in names for label in labels])
    elif labels:
        names = pd.MultiIndex.from_product([names.to_flat_index(), labels])
    frame = pd.DataFrame(values.reshape(len(index), -1), index, names, copy=False)
    return _restore_key_columns(table, frame)
