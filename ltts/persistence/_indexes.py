"""pandas indexes as plain values, and back."""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd


def serialize_index(index: pd.Index) -> list[Any]:
    """Return the kind of `index`, its names, and the other arguments of `build_index`."""
    names = list(index.names)
    match index:
        case pd.MultiIndex():
            return ["multi", names, list(index.levels), list(index.codes)]
        case pd.RangeIndex():
            return ["range", names, index.start, index.stop, index.step]
        case pd.CategoricalIndex():
            return ["categorical", names, index.codes, index.categories, index.ordered]
        case pd.IntervalIndex():
            return ["interval", names, index.left, index.right, index.closed]
        case pd.PeriodIndex():
            return ["period", names, index.asi8, index.freqstr]
        case pd.DatetimeIndex():
            return ["datetime", names, index.asi8, index.unit, index.tz]
        case pd.TimedeltaIndex():
            return ["timedelta", names, index.asi8, index.unit]
    if isinstance(index.dtype, pd.ArrowDtype):
        return ["arrow", names, _serialize_arrow_array(index.array)]
    values = index.to_numpy(None if isinstance(index.dtype, np.dtype) else object)
    return ["plain", names, values, str(index.dtype)]


def build_index(kind: str, names: list[Any], *arguments: Any) -> pd.Index:
    """Invert `serialize_index`."""
    return _INDEX_BUILDERS[kind](*arguments).set_names(names)


def _serialize_arrow_array(array: Any) -> np.ndarray:
    """Return the bytes of an Arrow IPC stream, since pandas cannot parse the name of every Arrow dtype."""
    import pyarrow as pa

    table, sink = pa.table({"values": array}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _build_arrow_index(stream: np.ndarray) -> pd.Index:
    import pyarrow as pa

    table = pa.ipc.open_stream(stream.tobytes()).read_all()
    table.validate(full=True)
    return pd.Index(pd.arrays.ArrowExtensionArray(table["values"]))


def _build_datetime_index(ticks: np.ndarray, unit: str, zone: datetime.tzinfo | None) -> pd.DatetimeIndex:
    timestamps = pd.DatetimeIndex(ticks.view(f"M8[{unit}]"))
    return timestamps if zone is None else timestamps.tz_localize("UTC").tz_convert(zone)


_INDEX_BUILDERS: dict[str, Callable[..., pd.Index]] = {
    "multi": pd.MultiIndex,
    "range": pd.RangeIndex,
    "categorical": lambda *arguments: pd.CategoricalIndex(pd.Categorical.from_codes(*arguments)),
    "interval": pd.IntervalIndex.from_arrays,
    "period": lambda ordinals, freq: pd.PeriodIndex.from_ordinals(ordinals, freq=freq),
    "datetime": _build_datetime_index,
    "timedelta": lambda ticks, unit: pd.TimedeltaIndex(ticks.view(f"m8[{unit}]")),
    "arrow": _build_arrow_index,
    "plain": lambda values, dtype: pd.Index(values, dtype=dtype, tupleize_cols=False),
}
