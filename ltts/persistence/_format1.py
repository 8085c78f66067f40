"""The tags that differ in format 1. They decode to the same kind of document as the current ones."""

import datetime
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ltts.persistence._document import Record
from ltts.persistence._indexes import build_index
from ltts.persistence._time_zones import build_time_zone
from ltts.persistence._values import BUILDERS

MAX_PADDING_BYTES = 2**26  # of a fixed-width string array, beyond what its longest item needs


def _build_array(items: list[Any], dtype_name: str, shape: list[int]) -> np.ndarray:
    if dtype_name.startswith(("StringDType", "|T")):
        return BUILDERS["object_array"](items, "T", shape)
    dtype = np.dtype(dtype_name)
    max_length = max((len(item) for item in items if isinstance(item, str | bytes)), default=0)
    if (dtype.itemsize - 4 * max_length - 16) * len(items) > MAX_PADDING_BYTES:
        raise ValueError(f"The dtype {dtype_name!r} is too wide for items of {max_length} characters.")
    if dtype.kind == "m":  # stored as "3 seconds"
        items = [int(item.split()[0]) for item in items]
    return np.fromiter(items, dtype, len(items)).reshape(shape)


def _build_index(kind: str, names: list[Any], *arguments: Any) -> pd.Index:
    if kind == "datetime" and arguments[-1] is not None:
        arguments = (*arguments[:-1], _parse_time_zone(arguments[-1]))
    return build_index(kind, names, *arguments)


def _parse_time_zone(text: str) -> datetime.tzinfo | str:
    """Parse the `repr` of a fixed offset, and leave any other name to pandas."""
    if match := re.fullmatch(r"tzoffset\((?:'(.*)'|None), (-?\d+)\)", text):
        return build_time_zone("dateutil", None, int(match[2]), match[1])
    if match := re.fullmatch(r"pytz\.FixedOffset\((-?\d+)\)", text):
        return build_time_zone("pytz", None, 60 * int(match[1]), None)
    if re.fullmatch(r"tzutc\(\)|tzfile\('.*UTC'\)", text):
        return build_time_zone("dateutil", None, 0, "UTC")
    if match := re.fullmatch(r"dateutil/(?:.*/zoneinfo/)?(.*)", text):
        return build_time_zone("dateutil", match[1], None, None)
    return text


FORMAT_1_BUILDERS: dict[str, Callable[..., Any]] = BUILDERS | {
    "array": _build_array,
    "index": _build_index,
    "time": BUILDERS["index_item"],
    "network": lambda name, config, state_dict: Record(name, config=config, state_dict=state_dict),
    "estimator": lambda name, parameters, fitted: Record(name, parameters=parameters, fitted=fitted),
}
