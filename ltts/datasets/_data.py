"""Dataset containers with their splits, returned by fetchers and loaders and consumed by the benchmark."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from ltts.datasets._sources import Source


@dataclass(frozen=True, eq=False)
class Cases:
    """Labeled time series. NaN marks missing values and pads shorter cases."""

    X: np.ndarray  # (cases, channels, time)
    y: np.ndarray  # (cases,)
    groups: np.ndarray | None = None  # (cases,): the subject or recording

    def __post_init__(self) -> None:
        if np.ndim(self.X) != 3 or np.shape(self.y) != (len(self.X),):
            raise ValueError(
                "Expected X of shape (cases, channels, time) and y of shape (cases,), "
                f"but got {np.shape(self.X)} and {np.shape(self.y)}."
            )

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> "Cases":
        """Return a copy of the cases at the indices `rows`."""
        return Cases(self.X[rows], self.y[rows], None if self.groups is None else self.groups[rows])

    def hold_out(self, fold: int = 0) -> tuple["Cases", "Cases"]:
        """Return the remaining cases and stratified fold `fold` of at most five. No group is in both."""
        n_folds = min(5, np.unique(self.y, return_counts=True)[1].max(initial=0))
        if self.groups is not None:
            n_folds = min(n_folds, len(np.unique(self.groups)))
        if n_folds < 2:
            raise ValueError("hold_out requires at least 2 groups and a class with at least 2 cases.")
        return next(islice(self.iterate_folds(n_folds), fold % n_folds, None))

    def iterate_folds(self, n_folds: int) -> Iterator[tuple["Cases", "Cases"]]:
        """Yield the remaining cases and the holdout of each of `n_folds` stratified folds of whole groups."""
        splitter_class = StratifiedKFold if self.groups is None else StratifiedGroupKFold
        splitter = splitter_class(n_folds, shuffle=True, random_state=0)
        for train_indices, holdout_indices in splitter.split(self.y, self.y, self.groups):
            yield self.take(train_indices), self.take(holdout_indices)

    @staticmethod
    def concatenate(splits: Sequence["Cases"]) -> "Cases":
        """Join `splits` of one case shape. The result has groups only if every split has them."""
        groups = [split.groups for split in splits if split.groups is not None]
        return Cases(
            np.concatenate([split.X for split in splits]),
            np.concatenate([split.y for split in splits]),
            np.concatenate(groups) if len(groups) == len(splits) else None,
        )


@dataclass(frozen=True, eq=False)
class ClassificationData:
    """A classification dataset with training, test and optional validation splits."""

    name: str
    train: Cases
    test: Cases
    val: Cases | None = None
    draws: dict[float, np.ndarray] = field(default_factory=dict)  # imbalance ratio -> (seeds, train indices)
    scored_classes: tuple[Any, ...] | None = None  # labels that macro-F1 averages over; None for all
    source: Source | None = None


@dataclass(frozen=True, eq=False)
class TableData:
    """A multivariate series on a regular time index, for the long-horizon protocol."""

    name: str
    frame: pd.DataFrame  # (time, channels)
    borders: tuple[int, int, int]  # exclusive end rows of the training, validation and test splits
    source: Source | None = None

    def __post_init__(self) -> None:
        if not 0 < self.borders[0] <= self.borders[1] < self.borders[2] <= len(self.frame):
            raise ValueError(
                f"{self.name} has {len(self.frame):,} rows, which is incompatible with training, "
                f"validation and test splits that end at rows {self.borders}."
            )


@dataclass(frozen=True, eq=False)
class PanelData:
    """Univariate series with their test values, for the M4 protocol."""

    name: str
    histories: list[np.ndarray]  # each (time,)
    futures: np.ndarray  # (series, horizon)
    period: int  # seasonal period, in steps
    source: Source | None = None


@dataclass(frozen=True, eq=False)
class LongFrameData:
    """Series with covariates in a long frame, and their test windows, for the rolling-origin protocol."""

    name: str
    frame: pd.DataFrame  # unique_id, ds, targets and covariates; one row per series and time step
    horizon: int
    window_count: int = 1  # test windows; the last one ends at each series' last row
    step: int = 1  # rows between the origins of consecutive windows
    period: int = 1  # seasonal period for MASE, in steps
    targets: Sequence[str] = ("y",)
    future_covariates: Sequence[str] = ()
    past_covariates: Sequence[str] = ()
    static_covariates: Sequence[str] = ()
    group: str = ""  # the report averages over the tasks of a group
    references: dict[str, dict[str, float]] = field(default_factory=dict)  # method -> metric -> test score

    def __post_init__(self) -> None:
        if missing_columns := [name for name in self.columns if name not in self.frame]:
            raise ValueError(f"{self.name} lacks the columns {missing_columns}.")
        if self.frame.duplicated(["unique_id", "ds"]).any():
            raise ValueError(f"{self.name} has several rows with the same unique_id and ds.")

    @property
    def columns(self) -> list[str]:
        """The names of the id, timestamp, target and covariate columns."""
        covariates = [*self.future_covariates, *self.past_covariates, *self.static_covariates]
        return ["unique_id", "ds", *self.targets, *covariates]
