"""Conversion of long-format series to a panel on a regular time grid."""

from collections.abc import Sequence

import numpy as np

from ltts._data.memory import check_available_memory
from ltts._data.panel import Panel
from ltts._data.ragged import enumerate_ragged
from ltts._data.series.columns import Covariate
from ltts._data.series.long_format import LongFormatSeries
from ltts._data.series.schema import Schema


def build_panel(
    schema: Schema, table: LongFormatSeries, horizon: int = 0, future: np.ndarray | None = None
) -> Panel:
    """Fill missing rows with NaN, and extend each series by `horizon` rows.

    `future` holds the future covariates of the first of those rows: (series, steps, covariates).
    """
    columns, frequency = schema.columns, table.frequency
    lengths = table.lengths + horizon
    offsets = np.concatenate([[0], lengths.cumsum()])
    n_rows, n_channels = offsets[-1], len(columns.targets)
    column_count = table.data.shape[1] + sum(
        len(schema.list_feature_sources(role)) for role in ("past", "future")
    )
    check_available_memory(
        8.0 * n_rows * (column_count + 4),
        f"A grid of {n_rows:,} rows, including missing rows, with {column_count} columns",
        "Check for outlier timestamps, or use fewer series or a coarser frequency.",
    )
    data = table.data
    if n_rows > len(data):
        data = np.full((n_rows, data.shape[1]), np.nan)
        data[offsets[table.series] + table.get_positions(table.series, table.times)] = table.data
    values, past, future_values = np.split(data, [n_channels, n_channels + len(columns.past)], axis=1)
    if future is not None:
        future_values[offsets[1:, None] - horizon + np.arange(future.shape[1])] = future
    seasonal_periods = tuple(schema.frequency.get_seasonal_periods().values())
    ticks = table.get_times(*enumerate_ragged(lengths)) if frequency.kind == "date" else np.zeros(n_rows)
    future_features = _encode_covariates(columns.future, future_values)
    if schema.holidays is not None:
        future_features = np.hstack([future_features, schema.holidays.encode(frequency, ticks)])
    if seasonal_periods and frequency.kind == "date":
        phases = frequency.compute_phases(ticks)
    else:
        phases = np.full((n_rows, len(seasonal_periods)), -1, np.int16)
    return Panel(
        values=np.require(values, requirements=["C", "W"]),
        offsets=offsets,
        phases=phases,
        seasonal_periods=seasonal_periods,
        past=_encode_covariates(columns.past, past),
        future=future_features,
        static=_encode_covariates(columns.static, table.static),
    )


def _encode_covariates(covariates: Sequence[Covariate], columns: np.ndarray) -> np.ndarray:
    offsets = np.cumsum([0, *(covariate.feature_count for covariate in covariates)])
    features = np.zeros((len(columns), offsets[-1]), np.float32)
    for covariate, column, start, stop in zip(covariates, columns.T, offsets[:-1], offsets[1:], strict=True):
        covariate.encode(column, features[:, start:stop])
    return features
