"""The plain values that JSON lacks, each as a tag and the arguments that rebuild it."""

import datetime
import os
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from ltts.persistence._document import Record
from ltts.persistence._indexes import build_index, serialize_index
from ltts.persistence._time_zones import build_time_zone, serialize_time_zone


def serialize_value(value: Any) -> tuple[str, list[Any]]:
    """Return the tag of `value`, and the arguments from which its function in `BUILDERS` rebuilds it."""
    match value:
        case Record():
            return "record", [value.type_name, dict(value)]
        case tuple():
            return "tuple", list(value)
        case dict():
            return "dict", [list(pair) for pair in value.items()]
        case range():
            return "range", [value.start, value.stop, value.step]
        case frozenset():
            return "frozenset", list(value)
        case np.ndarray():
            return "raw_array", [np.frombuffer(value.tobytes(), np.uint8), value.dtype.str, list(value.shape)]
        case np.generic():
            return "scalar", [np.array([value])]
        case np.random.RandomState():
            return "random_state", list(value.get_state())
        case np.busdaycalendar():
            return "business_days", [value.weekmask, value.holidays]
        case bytes():
            return "bytes", [value.hex()]
        case os.PathLike():
            return "path", [os.fsdecode(value)]
        case Decimal():
            return "decimal", [str(value)]
        case UUID():
            return "uuid", [str(value)]
        case pd.Index():
            return "index", serialize_index(value)
        case pd.Series():
            return "series", [value.to_numpy(), value.index, value.name]
        case pd.api.typing.NAType():
            return "na", []
        case pd.Period() | pd.Interval() | datetime.datetime() | datetime.timedelta():
            return "index_item", [pd.Index([value])]
        case datetime.date():
            return "date", [value.isoformat()]
        case datetime.time():
            return "time_of_day", [value.isoformat()]
        case datetime.tzinfo():
            return "time_zone", serialize_time_zone(value)
        case pd.offsets.BaseOffset() if _OFFSET_CLASSES.get(type(value).__name__) is type(value):
            return "offset", [type(value).__name__, value.n, value.normalize, value.kwds]
    raise TypeError(
        f"save cannot store a {type(value).__module__}.{type(value).__name__}, only ltts's own estimators "
        "and plain values. Use joblib.dump for this model."
    )


def _build_object_array(items: list[Any], dtype_kind: str, shape: list[int]) -> np.ndarray:
    array = np.fromiter(items, object, len(items)).reshape(shape)
    return array.astype(np.dtypes.StringDType()) if dtype_kind == "T" else array


def _build_random_state(*state: Any) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


_OFFSET_CLASSES = {name: getattr(pd.offsets, name) for name in pd.offsets.__all__}

BUILDERS: dict[str, Callable[..., Any]] = {
    "record": Record,
    "tuple": lambda *items: items,
    "dict": lambda *pairs: dict(pairs),
    "range": range,
    "frozenset": lambda *items: frozenset(items),
    "object_array": _build_object_array,
    "raw_array": lambda buffer, dtype, shape: np.frombuffer(buffer, dtype).reshape(shape),
    "scalar": lambda array: array[0],
    "random_state": _build_random_state,
    "business_days": np.busdaycalendar,
    "bytes": bytes.fromhex,
    "path": Path,
    "decimal": Decimal,
    "uuid": UUID,
    "index": build_index,
    "series": lambda values, index, name: pd.Series(values, index, name=name),
    "na": lambda: pd.NA,
    "index_item": lambda index: index[0],
    "date": datetime.date.fromisoformat,
    "time_of_day": datetime.time.fromisoformat,
    "time_zone": build_time_zone,
    "offset": lambda name, n, normalize, options: _OFFSET_CLASSES[name](n, normalize, **options),
}
