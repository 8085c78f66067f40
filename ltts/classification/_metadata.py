"""Validation and encoding of `groups` and `X_static`."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ltts._data.cases.frames import convert_to_pandas, is_frame

MAX_CATEGORIES = 128  # per column; rarer ones are encoded like an unseen category


def encode_groups(groups: Any, n_cases: int | None = None) -> tuple[np.ndarray, list[Any]]:
    """Return each case's group number, and the group ids in the order of their numbers."""
    values = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1 or n_cases not in (None, len(values)):
        raise ValueError(f"groups has shape {values.shape}; expected one group id per case of X.")
    numbers, ids = pd.factorize(values)
    if (numbers < 0).any():
        raise ValueError(f"groups contains NaN or None, first at case {numbers.argmin()}; expected an id.")
    return numbers, pd.Index(ids).tolist()


@dataclass(frozen=True)
class StaticEncoder:
    """Standardizes the numeric columns of `X_static`, and one-hot encodes the others."""

    columns: list[Any]
    categories: list[list[Any] | None]  # None for a numeric column
    centers: np.ndarray
    scales: np.ndarray

    def transform(self, X_static: Any) -> np.ndarray:
        """Return float32 features. A missing number gets the median, and an unseen category no indicator."""
        frame = _convert_to_frame(X_static)
        if not is_frame(X_static) and frame.shape[1] == len(self.columns):
            frame = frame.set_axis(self.columns, axis=1)
        if set(frame.columns) != set(self.columns):
            raise ValueError(
                f"X_static has the columns {list(frame)}; expected those of fit, {self.columns}."
            )
        blocks = []
        for name, categories, center, scale in zip(
            self.columns, self.categories, self.centers, self.scales, strict=True
        ):
            if categories is None:
                blocks.append(np.nan_to_num((_read_numbers(frame[name]) - center) / scale)[:, None])
            else:
                codes = pd.Index(categories, dtype=object).get_indexer(frame[name].astype(object))
                if len(categories) < MAX_CATEGORIES and len(unseen := frame[name][codes < 0].dropna()):
                    message = f"X_static's column {name!r} has the unseen category {unseen.iloc[0]!r}."
                    warnings.warn(f"{message} It is treated as missing.", stacklevel=2)
                blocks.append(codes[:, None] == np.arange(max(1, len(categories))))
        return np.concatenate(blocks, axis=1).clip(-1e6, 1e6).astype(np.float32)


def fit_static_encoder(X_static: Any) -> StaticEncoder:
    frame = _convert_to_frame(X_static)
    categories: list[list[Any] | None] = []
    centers, scales = np.zeros(frame.shape[1]), np.ones(frame.shape[1])
    for index, (name, column) in enumerate(frame.items()):
        if column.dtype.kind in "mMc":
            raise ValueError(
                f"X_static's column {name!r} has dtype {column.dtype}; expected numbers or categories."
            )
        is_numeric = column.dtype.kind in "iuf"
        categories.append(None if is_numeric else column.value_counts().index[:MAX_CATEGORIES].tolist())
        if is_numeric and column.notna().any():
            values = _read_numbers(column.dropna())
            centers[index], scales[index] = np.median(values), values.std() or 1
    return StaticEncoder(frame.columns.tolist(), categories, centers, scales)


def _convert_to_frame(X_static: Any) -> pd.DataFrame:
    if is_frame(X_static):
        frame = convert_to_pandas(X_static)
    else:
        frame = pd.DataFrame(
            np.asarray(X_static, dtype=object if isinstance(X_static, list | tuple) else None)
        )
    if frame.shape[1] == 0 or not frame.columns.is_unique:
        raise ValueError(f"X_static has the columns {list(frame)}; expected one or more, with unique names.")
    return frame.infer_objects()


def _read_numbers(column: pd.Series) -> np.ndarray:
    try:
        values = column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"X_static's column {column.name!r} was numeric in fit, but: {error}") from error
    if np.isinf(values).any():
        raise ValueError(
            f"X_static's column {column.name!r} contains infinity; expected finite values or NaN."
        )
    return values
