"""The selection of one series and channel, by position or by label."""

from collections.abc import Hashable
from numbers import Integral

import numpy as np
import pandas as pd

from ltts._data.series import LongFormatSeries


def find_series(table: LongFormatSeries, series: Hashable, series_id: Hashable) -> int:
    """Return the index of `series_id` or, without it, of `series`, which is an id unless it is an integer."""
    if series_id is None:
        return _find_index("series", series, table.keys)
    return _find_label("series_id", series_id, table.keys)


def find_channel(names: pd.Index, channel: Hashable) -> int:
    """Return the index of `channel`, which is a name unless it is an integer."""
    return _find_index("channel", channel, names)


def format_series_name(table: LongFormatSeries, index: int) -> str:
    """Return a title such as "store 7, item milk", or "" for a single series."""
    if not table.input_format.panel:
        return ""
    labels = table.keys[index] if table.keys.nlevels > 1 else [table.keys[index]]
    return ", ".join(
        f"{name or 'series'} {label}" for name, label in zip(table.keys.names, labels, strict=True)
    )


def take_series(table: LongFormatSeries, index: int) -> pd.DataFrame:
    """Return the rows of one series, indexed by time, with the columns of `table.data` by position."""
    rows = np.flatnonzero(table.series == index)
    return pd.DataFrame(table.data[rows], table.decode_timestamps(table.times[rows]))


def _find_index(name: str, value: Hashable, labels: pd.Index) -> int:
    if not isinstance(value, Integral):
        return _find_label(name, value, labels)
    if not 0 <= int(value) < len(labels):
        hint = " Pass an integer id as series_id." if name == "series" else ""
        raise ValueError(
            f"{name}={value} is out of range; expected an index from 0 to {len(labels) - 1}.{hint}"
        )
    return int(value)


def _find_label(name: str, value: Hashable, labels: pd.Index) -> int:
    if value not in (known := labels.tolist()):
        raise ValueError(f"{name}={value!r} is unknown; expected a value such as {known[:3]}.")
    return known.index(value)
