"""The schema that `fit` infers from its input, and the reading of later input against it."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ltts._data.series import concatenation
from ltts._data.series.columns import Columns, Covariate
from ltts._data.series.containers import InputRows, extract_rows
from ltts._data.series.declared_frequency import CALENDAR_OFFSETS, convert_freq
from ltts._data.series.frequency import Frequency
from ltts._data.series.holiday_calendar import HolidayCalendar
from ltts._data.series.key_columns import KeyFormat
from ltts._data.series.long_format import LongFormatSeries
from ltts._data.series.missing_rows import check_zero_rows_present, insert_zero_rows
from ltts._data.series.tabulation import build_long_format


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns and the calendar that a forecaster was fitted on."""

    columns: Columns
    frequency: Frequency
    key_format: KeyFormat
    has_zero_rows: bool  # whether a missing row means zero rather than an unknown value
    holidays: HolidayCalendar | None

    @classmethod
    def infer(
        cls,
        X: Any,
        y: Any = None,
        *,
        freq: Any = None,
        id_column: Any = None,
        timestamp_column: Hashable = None,
        missing_rows: str = "auto",
        max_categories: int | None = None,
        holidays: str | None = None,
        **roles: Sequence[Hashable],
    ) -> tuple["Schema", LongFormatSeries]:
        """Return the schema and the rows of `X`.

        `roles` names the past, future and static covariates. The other arguments are `ATMForecaster`'s.
        """
        key_format = KeyFormat.from_parameters(id_column, timestamp_column)
        rows = extract_rows(X, key_format, [name for role in roles.values() for name in role])
        _check_key_columns(rows, key_format)
        columns = Columns.infer(rows, y, roles, max_categories)
        table = _read_with_declared_frequency(rows, y, columns, freq)
        target_count = len(columns.targets)
        if (empty := columns.targets[np.isnan(table.data[:, :target_count]).all(axis=0)]).size:
            raise ValueError(f"The column {empty.tolist()[0]!r} is empty; expected at least one value.")
        if missing_rows == "auto":
            check_zero_rows_present(table, target_count)
        frequency = replace(table.frequency, is_sparse=freq is not None or missing_rows == "zero")
        calendar = None if holidays is None else HolidayCalendar.load(holidays, frequency, table.times)
        schema = cls(columns, frequency, rows.key_format, missing_rows == "zero", calendar)
        if columns.has_separate_target:  # forecasts have the shape of y
            table = replace(table, input_format=replace(table.input_format, item="vector"))
        return schema, schema.complete_rows(table)

    def read(self, X: Any, y: Any = None) -> LongFormatSeries:
        """Read series that have the fitted columns and, if they have timestamps, the fitted frequency."""
        return self.complete_rows(self.read_given_rows(X, y))

    def read_given_rows(self, X: Any, y: Any = None) -> LongFormatSeries:
        """Read as `read` does, but insert no zero rows."""
        rows = self._extract_rows(X)
        return build_long_format(rows, *self.columns.read(rows, y), self.frequency)

    def read_future(self, X: Any) -> LongFormatSeries:
        """Read only the future covariates."""
        rows = self._extract_rows(X)
        return build_long_format(rows, self.columns.read_future(rows), {}, self.frequency)

    def read_validation(self, training: LongFormatSeries, X_val: Any) -> tuple[LongFormatSeries, np.ndarray]:
        """Return `training` followed by `X_val`, and the number of training steps of each series."""
        joined = self.complete_rows(concatenation.join_validation(training, self.read_given_rows(X_val)))
        train_lengths = np.zeros(len(joined.keys), np.int64)
        train_lengths[joined.keys.get_indexer(training.keys)] = training.lengths
        return joined, train_lengths

    def complete_rows(self, table: LongFormatSeries) -> LongFormatSeries:
        """Return `table` with its zero rows inserted, if missing rows mean zero."""
        return insert_zero_rows(table, len(self.columns.targets)) if self.has_zero_rows else table

    def check_categories(self, table: LongFormatSeries, X: Any) -> None:
        """Raise ValueError if `table`, which was read from `X`, contains an unknown category."""
        columns = self.columns
        self._check_codes(
            columns.past + columns.future, table.data[:, len(columns.targets) :], X, columns.names
        )
        self._check_codes(columns.static, table.static, X, columns.names)

    def check_future_categories(self, values: np.ndarray, future: Any) -> None:
        """Raise ValueError if `values`, which were read from `future`, contain an unknown category."""
        self._check_codes(self.columns.future, values, future, self.columns.future_names)

    def list_feature_sources(self, role: str) -> list[Hashable]:
        """Return the covariate name of each feature of a panel's "past", "future" or "static" array."""
        covariates = getattr(self.columns, role)
        names = [covariate.name for covariate in covariates for _ in range(covariate.feature_count)]
        return (
            names + ["holidays"] * self.holidays.feature_count
            if self.holidays and role == "future"
            else names
        )

    def _extract_rows(self, X: Any) -> InputRows:
        return extract_rows(X, self.key_format, self.columns.names)

    def _check_codes(
        self, covariates: Sequence[Covariate], codes: np.ndarray, X: Any, names: pd.Index
    ) -> None:
        for covariate, column in zip(covariates, codes.T, strict=True):
            if covariate.categories is not None and (column < 0).any():
                values = self.columns.match_columns(self._extract_rows(X), names)[covariate.name]
                raise ValueError(
                    f"The covariate {covariate.name!r} contains "
                    f"{values[covariate.read(values) < 0].drop_duplicates()[:3].tolist()}, which fit has not "
                    f"seen; expected a category such as {covariate.categories[:5].tolist()}. Correct the "
                    "values, refit, or set handle_unknown='ignore'."
                )


def _check_key_columns(rows: InputRows, requested: KeyFormat) -> None:
    """Raise ValueError unless the requested id and timestamp columns were found."""
    if not set(requested.id_columns) <= set(rows.key_format.id_columns):
        argument = f"id_column={list(requested.id_columns)}"
    elif requested.timestamp_column not in (None, rows.key_format.timestamp_column):
        argument = f"timestamp_column={requested.timestamp_column!r}"
    else:
        return
    raise ValueError(
        f"{argument} is not among the columns {rows.input_format.columns.tolist()} or the index."
    )


def _read_with_declared_frequency(rows: InputRows, y: Any, columns: Columns, freq: Any) -> LongFormatSeries:
    """Read `rows` with the frequency `freq`, else that of the index if the rows match it, else infer one."""
    data, static = columns.read(rows, y)
    if freq is not None:
        return build_long_format(rows, data, static, replace(convert_freq(freq, rows.times), is_sparse=True))
    if isinstance(rows.index_freq, CALENDAR_OFFSETS):
        with suppress(ValueError):  # a MultiIndex level keeps its freq when rows are dropped
            return build_long_format(rows, data, static, convert_freq(rows.index_freq, rows.times))
    return build_long_format(rows, data, static, None)
