"""Selection of the columns or index levels that contain a frame's series ids and timestamps."""

import re
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ltts._data.series.dates import contains_dates, encodes_dates

_CYCLIC_UNITS = "quarter|month|week|day|hour|minute|second"
_STEP_COLUMN_NAME = re.compile(
    rf"(?i)\s*(t|time|period|step|date|year|{_CYCLIC_UNITS})[\W_]?(id|key|no|num|number|index)?\s*"
)
_DATE_CODE = re.compile(r"(19|20)\d{4,10}(\.0)?")  # such as 202401 or 20240131


@dataclass(frozen=True)
class KeyFormat:
    """The known names and date format of the ids and timestamps. What a frame lacks is inferred."""

    id_columns: tuple[Hashable, ...] = ()
    timestamp_column: Hashable = None
    date_format: str | None = None

    @classmethod
    def from_parameters(cls, id_column: Any, timestamp_column: Hashable) -> "KeyFormat":
        """Return the format that `ATMForecaster`'s parameters of these names declare."""
        id_columns = tuple(id_column) if isinstance(id_column, list | tuple) else (id_column,)
        return cls(() if id_column is None else id_columns, timestamp_column)


def select_keys(
    frame: pd.DataFrame, key_format: KeyFormat, covariates: Collection[Hashable]
) -> tuple[list[pd.Index], tuple[Hashable, ...]]:
    """Return the ids followed by the timestamps, and the names of those that are columns of `frame`.

    No column in `covariates` is inferred to contain the timestamps.
    """
    index = frame.index
    names = [name for name in (*index.names, *frame.columns.tolist()) if name is not None]
    normalized = {str(name).strip().lower().replace(" ", "_"): name for name in names}
    id_names = list(key_format.id_columns)
    has_known_ids = bool(id_names) and all(name in names for name in id_names)
    if not has_known_ids:
        id_names = [normalized["unique_id"]] if "unique_id" in normalized else []

    time_name = key_format.timestamp_column if key_format.timestamp_column in names else normalized.get("ds")
    if time_name is None and (index.dtype.kind in "iu" or index.names[-1] in id_names):
        time_name = _find_date_column(frame, normalized, [*covariates, *id_names])
        if time_name is None and id_names and index.names[-1] in (None, *id_names):
            raise ValueError(
                f"The frame has the id column {id_names[0]!r}, but no column 'ds' with the timestamps. "
                "Set timestamp_column."
            )
        if time_name is None and index.name is None:
            _check_row_order(frame)

    key_columns = tuple(name for name in (*id_names, time_name) if name is not None and name in frame.columns)

    def get_labels(name: Hashable) -> pd.Index:
        return pd.Index(frame[name]) if name in key_columns else index.get_level_values(name)

    if time_name in key_columns:
        return [get_labels(name) for name in (*id_names, time_name)], key_columns
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    times = levels.pop(-1 if time_name is None else index.names.index(time_name))
    id_names = id_names if has_known_ids else list(key_columns)
    other_levels = [level for level in levels if level.name not in id_names]
    return [*other_levels, *map(get_labels, id_names), times], key_columns


def _check_row_order(frame: pd.DataFrame) -> None:
    """Raise ValueError if the rows are out of the order of a numeric column that looks like the time."""
    for (name, dtype), first in zip(frame.dtypes.items(), frame.iloc[:1].to_numpy().ravel(), strict=False):
        has_step_name = _STEP_COLUMN_NAME.fullmatch(str(name))
        if dtype.kind not in "iuf" or not (has_step_name or _DATE_CODE.fullmatch(str(first))):
            continue
        values = frame[name].sort_index().dropna().to_numpy(float)
        if len(values) < 3 or (np.diff(values) >= 0).all():
            continue
        if (has_step_name and _is_unordered_counter(values, str(name))) or encodes_dates(values):
            raise ValueError(
                f"The column {name!r} looks like the time, but the rows are not in its order. Set "
                f"timestamp_column={name!r}, sort the rows, or rename the column if it is a series."
            )


def _is_unordered_counter(values: np.ndarray, name: str) -> bool:
    """Return whether `values` mostly descend, or are evenly spaced in no order.

    Weeks or months may restart: in rows that are in order, they descend once per cycle.
    """
    differences = np.diff(values)
    descent_count, ascent_count = np.count_nonzero(differences < 0), np.count_nonzero(differences > 0)
    if descent_count > 3 * ascent_count and descent_count > 1 and (values % 1 == 0).all():
        return True
    # Beside a column of months or quarters, each year has several rows.
    intervals = np.diff(np.unique(values) if name.lower() == "year" else np.sort(values))
    is_cycle = descent_count == 1 and values[-1] < values[0] and re.match(_CYCLIC_UNITS, name.lower())
    return not is_cycle and intervals[0] > 0 and np.allclose(intervals, intervals[0])


def _find_date_column(
    frame: pd.DataFrame, normalized_names: dict[str, Hashable], excluded: list[Hashable]
) -> Hashable:
    """Return the first column of dates, else a column with a conventional name, else None."""
    for name, dtype in frame.dtypes.items():
        if name not in excluded and dtype.kind not in "fiub" and contains_dates(frame[name]):
            return name
    names = (normalized_names.get(title) for title in ("date", "datetime", "timestamp"))
    return next((name for name in names if name is not None and name not in excluded), None)
