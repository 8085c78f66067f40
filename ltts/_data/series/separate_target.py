"""A target that is passed as `y` beside an array `X` of its future covariates, as to a regressor."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ltts._data.series.containers import InputRows
from ltts._data.series.long_format import LongFormatSeries

SEPARATE_TARGET_NAME = "y"
COLUMN_HINT = "Add y to X as a column, and list the other columns in future_covariates or past_covariates."


def is_redundant(y: Any, targets: pd.DataFrame) -> bool:
    """Return whether `y` is None, or repeats one or all of the columns of `targets`."""
    if y is None:
        return True
    with suppress(TypeError, ValueError):
        values, columns = np.asarray(y, float).reshape(len(targets), -1), targets.to_numpy(float)
        candidates = [columns, *columns.T[:, :, None]]
        return any(np.array_equal(values, candidate, equal_nan=True) for candidate in candidates)
    return False


def accepts_separate_target(rows: InputRows) -> bool:
    """Return whether `rows` are one array, whose rows match those of `y` by position."""
    return rows.input_format.is_array and rows.input_format.panel is None


def read_separate_target(rows: InputRows, y: Any) -> pd.DataFrame:
    """Return `y` as a frame with one column and the length of `rows`."""
    if y is None or not accepts_separate_target(rows):
        raise ValueError(
            "The forecaster was fitted with a separate target y, so it reads a history only as an array X "
            f"with y, in fit and score. {COLUMN_HINT}"
        )
    values = np.asarray(y)
    if values.shape not in ((len(rows.frame),), (len(rows.frame), 1)):
        raise ValueError(f"The target y has shape {values.shape}; expected ({len(rows.frame)},), like X.")
    return pd.DataFrame(values, columns=[SEPARATE_TARGET_NAME])


def repeats_history(future: LongFormatSeries, context: LongFormatSeries) -> bool:
    """Return whether the covariates `future` are those of the history that ends with `context`."""
    is_same_length = len(future.data) == context.last_times[0] + 1
    return is_same_length and np.array_equal(future.data[context.times], context.data[:, 1:], equal_nan=True)
