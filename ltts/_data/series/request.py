"""The input of one forecast call: the context, extended by the future covariates, and the steps to return."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ltts._data.panel import Panel
from ltts._data.series.concatenation import align_to_previous, lacks_timestamps, pad_series
from ltts._data.series.grid import build_panel
from ltts._data.series.ids import convert_ids, find_known_ids
from ltts._data.series.long_format import LongFormatSeries, format_series_suffix
from ltts._data.series.results import NO_AXIS, LabeledAxis, build_output
from ltts._data.series.schema import Schema
from ltts._data.series.separate_target import repeats_history
from ltts._data.series.steps import ForecastSteps

_IGNORE_HINT = "or set handle_unknown='ignore'"


@dataclass(frozen=True, eq=False)
class ForecastRequest:
    """What a model reads to forecast from the end of each series, and how its output is returned."""

    context: LongFormatSeries
    panel: Panel  # `context`, extended by all fitted steps
    steps: np.ndarray  # (series, horizon): the indices of the returned steps among the fitted steps
    targets: pd.Index
    future: np.ndarray | None  # (series, fitted steps, future covariates), before their encoding

    @property
    def origins(self) -> np.ndarray:
        """The row of each series in `panel` at which its forecast starts."""
        return self.context.lengths

    def select_steps(self, values: np.ndarray) -> np.ndarray:
        """Select the returned steps from `values` of shape (series, channels, fitted steps, ...)."""
        indices = self.steps.reshape(len(values), 1, -1, *[1] * (values.ndim - 3))
        return np.take_along_axis(values, indices, axis=2)

    def build_output(self, values: np.ndarray, last_axis: LabeledAxis = NO_AXIS) -> Any:
        """Return the selected steps of `values` in the container of the context."""
        positions = self.origins[:, None] + self.steps
        return build_output(self.context, self.targets, self.select_steps(values), positions, last_axis)


def build_request(
    schema: Schema,
    fitted_steps: ForecastSteps,
    context: LongFormatSeries,
    future: Any,
    horizon: int | None,
    stored_keys: pd.Index | None,
    is_strict: bool,
) -> ForecastRequest:
    """Combine `context` with the user's `future`.

    If `is_strict`, raise ValueError for an unknown category, an empty covariate, or an id of `future` that
    is neither in `context` nor in `stored_keys`.
    """
    horizon = fitted_steps.resolve_horizon(horizon)
    names = [covariate.name for covariate in schema.columns.future]
    if names and future is None:
        raise ValueError(f"Expected future=, with the columns {names} for the {horizon} steps to forecast.")
    if future is not None and not names:
        raise ValueError("Got future=, but the forecaster was fitted without future_covariates.")
    steps, values = fitted_steps.select_open_steps(context, horizon), None
    if future is not None:
        table = _align_future(schema.read_future(future), context, steps)
        if is_strict:
            check_future_ids(table.keys, context.keys, stored_keys)
        context, steps, values = _select_future_rows(table, context, fitted_steps, steps)
        if is_strict:
            used_values = np.take_along_axis(values, steps[:, :, None], axis=1)
            schema.check_future_categories(used_values.reshape(-1, len(names)), future)
            _check_values_present(schema, context, used_values)
    panel = build_panel(schema, context, fitted_steps.total, values)
    return ForecastRequest(context, panel, steps, schema.columns.targets, values)


def build_separate_target_request(
    schema: Schema, fitted_steps: ForecastSteps, context: LongFormatSeries, X: Any, horizon: int | None
) -> ForecastRequest:
    """Forecast the first rows of `X`, which holds the future covariates of a target that was passed as `y`.

    If `X` is the array that `fit` saw, the forecast follows it, with unknown covariates.
    """
    if X is None:
        raise ValueError(
            "The target was passed as y, so predict needs the rows of X for the steps to forecast."
        )
    future, horizon = schema.read_future(X), fitted_steps.resolve_horizon(horizon)
    if len(future.keys) > 1:
        raise ValueError(f"X has {len(future.keys)} series, but the target y that fit saw is one series.")
    rows = future.data[:horizon]
    if repeats_history(future, context):
        rows = np.full((horizon, rows.shape[1]), np.nan)
    return build_request(schema, fitted_steps, context, rows, len(rows), context.keys, is_strict=False)


def _align_future(future: LongFormatSeries, context: LongFormatSeries, steps: np.ndarray) -> LongFormatSeries:
    """Return `future` in the ids and ticks of `context`. Rows without timestamps are those of `steps`."""
    if lacks_timestamps(future, context) and future.lengths.max() > steps.shape[1]:
        raise ValueError(
            f"The future covariates have {future.lengths.max()} rows and no timestamps; expected exactly the "
            f"{steps.shape[1]} steps to forecast."
        )
    return align_to_previous(future, context, steps)


def _select_future_rows(
    future: LongFormatSeries, context: LongFormatSeries, fitted_steps: ForecastSteps, steps: np.ndarray
) -> tuple[LongFormatSeries, np.ndarray, np.ndarray]:
    """Return the context, the steps to return, and the covariates (series, fitted steps, covariates).

    A series that ends before the others moves its origin to their end if `future` resumes only there. If
    `future` has no later row for it and its forecast ends before the others' start, it is discontinued, and
    its covariates are unknown.
    """
    series_count, horizon = steps.shape
    series = context.keys.get_indexer(future.keys)[future.series]
    indices, remainders = np.divmod(future.times - context.last_times[series], context.frequency.step)
    rows = np.flatnonzero((series >= 0) & (remainders == 0) & (indices > 0))
    series, indices = series[rows], indices[rows] - 1

    lags = (context.end_time - context.last_times) // context.frequency.step
    next_indices = np.full(series_count, np.inf)
    np.minimum.at(next_indices, series, np.where(indices >= fitted_steps.gap, indices, np.inf))
    is_discontinued = np.isinf(next_indices) & (lags > steps[:, -1])
    is_resumed = np.isfinite(next_indices) & (next_indices > steps[:, 0]) & (next_indices >= lags)
    shifts = np.where(is_resumed, lags, 0)
    context, indices = pad_series(context, shifts), indices - shifts[series]

    is_used = (indices >= 0) & (indices < fitted_steps.total)
    cells = series[is_used], indices[is_used]
    values = np.full((series_count, fitted_steps.total, future.data.shape[1]), np.nan)
    values[cells] = future.data[rows[is_used]]
    is_given = np.repeat(is_discontinued[:, None], fitted_steps.total, axis=1)
    is_given[cells] = True
    steps = fitted_steps.select_open_steps(context, horizon, is_given)
    if (missing := np.argwhere(~np.take_along_axis(is_given, steps, axis=1))).size:
        series_index, column = missing[0]
        tick = context.last_times[series_index] + (steps[series_index, column] + 1) * context.frequency.step
        raise ValueError(
            f"The future covariates have no row for {context.format_row(series_index, tick)}; expected one "
            f"for each of the {horizon} steps to forecast. make_future_frame() lists them."
        )
    return context, steps, values


def check_future_ids(future_keys: pd.Index, context_keys: pd.Index, stored_keys: pd.Index | None) -> None:
    """Raise ValueError for an id of `future` that is neither in the context nor among the stored series."""
    stored_keys = context_keys if stored_keys is None else stored_keys
    unknown = future_keys[~find_known_ids(future_keys, context_keys)]
    if len(unknown) and unknown.nlevels == stored_keys.nlevels and stored_keys.names != [None]:
        unknown = unknown[~find_known_ids(convert_ids(unknown, stored_keys), stored_keys)]
    if len(unknown):
        raise ValueError(
            f"future contains the series {unknown[:3].tolist()}, which have no history. Add a row for each "
            f"to X or with update(), drop them from future, {_IGNORE_HINT}."
        )


def _check_values_present(schema: Schema, context: LongFormatSeries, values: np.ndarray) -> None:
    """Raise ValueError if a covariate is NaN throughout `values` although it is usually known in `context`.

    Only the series that extend to the latest timestamp count.
    """
    is_empty = np.isnan(values).all(axis=1)  # (series, covariates)
    if not is_empty.any():
        return
    is_missing = np.isnan(context.data[:, -values.shape[2] :])
    is_current = context.last_times > context.end_time - context.frequency.step
    has_missing = np.logical_or.reduceat(is_missing, context.offsets[:-1])
    is_empty_everywhere = is_empty.all(axis=0) & (is_missing.mean(axis=0) < 0.5)
    if (cells := np.argwhere(is_empty & is_current[:, None] & (~has_missing | is_empty_everywhere))).size:
        series, column = cells[0]
        raise ValueError(
            f"The covariate {schema.columns.future[column].name!r}"
            f"{format_series_suffix(context.input_format, context.keys, series)} is NaN at every step of "
            f"future, but has values in the history. Fill it in, {_IGNORE_HINT}."
        )
