"""Column roles, and the numeric encoding of each column."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ltts._data.series.containers import InputRows
from ltts._data.series.separate_target import (
    COLUMN_HINT,
    SEPARATE_TARGET_NAME,
    accepts_separate_target,
    is_redundant,
    read_separate_target,
)

MAX_DEFAULT_CATEGORIES = 256  # each is a feature; more need an explicit max_categories


@dataclass(frozen=True, eq=False)
class Covariate:
    """A covariate column: standardized if numeric, otherwise one-hot encoded.

    A column that is empty in `fit` has an empty `categories` and no feature.
    """

    name: Hashable
    mean: float = 0.0
    scale: float = 1.0
    categories: pd.Index | None = None  # by descending frequency
    encoded_count: int = 0  # at most this many leading categories have a feature; the others are all zero
    ignores_case: bool = True  # whether "Sale " matches the category "sale"

    @classmethod
    def infer(cls, column: pd.Series, max_categories: int | None) -> "Covariate":
        if column.isna().all():
            return cls(column.name, categories=pd.Index([]))
        if column.dtype.kind in "mM":
            raise ValueError(
                f"The covariate {column.name!r} has a time dtype; expected numbers or categories."
            )
        if column.dtype.kind in "fiub" or (
            column.dtype == object and column.dropna().infer_objects().dtype.kind in "fiub"
        ):
            return cls.from_values(column.name, _to_float_array(column))
        counts = column.value_counts()
        counts = counts.set_axis(counts.index.tolist())[counts.to_numpy() > 0]
        counts = counts.sort_index(key=lambda index: index.astype(str)).sort_values(
            ascending=False, kind="stable"
        )
        if max_categories is None and len(counts) > MAX_DEFAULT_CATEGORIES:
            raise ValueError(
                f"The covariate {column.name!r} has {len(counts):,} categories, and each needs a feature. "
                f"Set max_categories={len(counts)} to encode them all, or to less to merge the rarest."
            )
        categories = counts.index.tolist()
        if isinstance(column.dtype, pd.CategoricalDtype):
            categories += column.cat.categories[~column.cat.categories.isin(categories)].tolist()
        encoded_count = min(len(counts), max_categories or len(counts))
        return cls(column.name, categories=pd.Index(categories), encoded_count=encoded_count)

    @classmethod
    def from_values(cls, name: Hashable, values: np.ndarray) -> "Covariate":
        """Return a numeric covariate that standardizes `values`."""
        return cls(name, float(np.nanmean(values)), float(np.nanstd(values)) or 1.0)

    @property
    def feature_count(self) -> int:
        return 1 if self.categories is None else min(self.encoded_count, len(self.categories))

    def read(self, column: pd.Series) -> np.ndarray:
        """Return the column as floats. A category becomes its index, or -1 if it is unknown."""
        if self.categories is None:
            return _to_float_array(column)[:, 0]
        if self.categories.empty:
            return np.full(len(column), np.nan)
        codes, values = pd.factorize(column)
        indices = self.categories.get_indexer(values)
        if self.ignores_case and (indices < 0).any():
            lookup = pd.Series(range(len(self.categories)), _normalize_categories(self.categories))
            lookup = lookup[~lookup.index.duplicated(keep=False)]
            indices = np.where(
                indices < 0, lookup.reindex(_normalize_categories(values), fill_value=-1), indices
            )
        return np.append(indices, np.nan)[codes]

    def encode(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Encode the output of `read` as features of shape (rows, feature_count), into the zeros `out`."""
        features = np.zeros((len(values), self.feature_count)) if out is None else out
        if self.categories is None:
            features[:, 0] = (values - self.mean) / self.scale
            return features
        rows = np.flatnonzero((values >= 0) & (values < self.feature_count))
        features[rows, values[rows].astype(np.intp)] = 1
        features[np.isnan(values)] = np.nan
        return features


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns seen in `fit`, by role."""

    names: pd.Index  # all columns except the id and the timestamp, in input order
    by_name: bool  # if False, as for arrays, columns are matched by position
    targets: pd.Index  # among `names`, unless the target was passed as y
    past: tuple[Covariate, ...] = ()
    future: tuple[Covariate, ...] = ()
    static: tuple[Covariate, ...] = ()

    @classmethod
    def infer(
        cls, rows: InputRows, y: Any, roles: Mapping[str, Sequence[Hashable]], max_categories: int | None
    ) -> "Columns":
        """Infer the columns of `rows`. `roles` names the "past", "future" and "static" covariates."""
        names = rows.frame.columns
        declared = [name for role in roles.values() for name in role]
        for name in declared:
            if name not in names:
                raise ValueError(f"The covariate {name!r} is not among the columns {names.tolist()}.")
            if declared.count(name) > 1:
                raise ValueError(
                    f"The covariate {name!r} is declared twice; expected one role for each column."
                )
        targets = names.drop(declared) if declared else names
        if targets.empty:
            raise ValueError(
                "X has no target column; expected a column besides the timestamp and the covariates."
            )
        if not declared and accepts_separate_target(rows) and not is_redundant(y, rows.frame):
            targets, roles = pd.Index([SEPARATE_TARGET_NAME]), {"future": names.tolist()}
        covariates = {
            role: tuple(Covariate.infer(rows.frame[name], max_categories) for name in roles[role])
            for role in roles
        }
        return cls(names, rows.input_format.item == "frame", targets, **covariates)

    @property
    def future_names(self) -> pd.Index:
        return pd.Index([covariate.name for covariate in self.future])

    @property
    def has_separate_target(self) -> bool:
        """Whether the target was passed as `y`, so that all columns are future covariates."""
        return len(self.future) == len(self.names)

    def read(self, rows: InputRows, y: Any) -> tuple[np.ndarray, dict[Hashable, np.ndarray]]:
        """Return the targets, past and future covariates as one array, and the static covariates by name."""
        frame = self.match_columns(rows, self.names)
        if self.has_separate_target:
            target_frame = read_separate_target(rows, y)
        else:
            target_frame = frame if frame.columns.equals(self.targets) else frame[self.targets]
            if not is_redundant(y, target_frame):
                raise ValueError(f"Got y, but the targets are the columns of X. {COLUMN_HINT}")
        targets = _to_float_array(target_frame)
        if target_frame is frame:
            return targets, {}
        covariates = [covariate.read(frame[covariate.name]) for covariate in self.past + self.future]
        static = {covariate.name: covariate.read(frame[covariate.name]) for covariate in self.static}
        return np.column_stack([targets, *covariates]), static

    def read_future(self, rows: InputRows) -> np.ndarray:
        """Return the future covariates, of shape (rows, covariates)."""
        frame = self.match_columns(rows, self.future_names)
        return np.column_stack([covariate.read(frame[covariate.name]) for covariate in self.future])

    def match_columns(self, rows: InputRows, names: pd.Index) -> pd.DataFrame:
        """Return a frame with the columns `names`, matched by name or otherwise by position."""
        frame = rows.frame
        if frame.columns.equals(names):
            return frame
        if self.by_name and rows.input_format.item == "frame":
            if (missing := names[~names.isin(frame.columns)]).size:
                raise ValueError(
                    f"The columns {missing.tolist()}, seen in fit, are missing; got {frame.columns.tolist()}."
                )
            return frame
        if frame.shape[1] != len(names):
            raise ValueError(
                f"X has {frame.shape[1]} features, but ATMForecaster is expecting {len(names)} features as "
                "input. Reshape your data to (time, channels), or a panel to (series, channels, time)."
            )
        return frame.set_axis(names, axis=1)


def _normalize_categories(values: pd.Index) -> pd.Index:
    return pd.Index([str(value).strip().casefold() for value in values])


def _to_float_array(frame: pd.DataFrame | pd.Series) -> np.ndarray:
    """Return the columns as a (rows, columns) array, or raise ValueError for text or infinite values."""
    if isinstance(frame, pd.Series):
        if isinstance(frame.dtype, np.dtype) and frame.dtype.kind in "fiub":  # skips the cost of a frame
            values = frame.to_numpy(np.float64)
            if not np.isinf(values).any():
                return values[:, None]
        frame = frame.to_frame()
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "fiub":
            column = frame[name].dropna()
            invalid = column if dtype.kind in "cmM" else column[pd.to_numeric(column, errors="coerce").isna()]
            if len(invalid):
                raise ValueError(
                    f"The column {name!r} contains {invalid.iloc[0]!r}; expected real numbers. Check how the "
                    "file was read (separator, decimal mark, header row). Otherwise parse the column as "
                    "dates, pass it as id_column if it identifies the series, declare it as a covariate, or "
                    "drop it."
                )
    values = frame.to_numpy(np.float64, na_value=np.nan)
    if (infinite := np.isinf(values)).any():
        raise ValueError(
            f"The column {frame.columns[infinite.any(axis=0)].tolist()[0]!r} contains infinity; expected "
            "finite numbers, and NaN for missing values."
        )
    return values
