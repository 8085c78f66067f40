"""The fits of a backtest with `refit`: which rows each one trains on, and which origins it forecasts from."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ltts._data.series import LongFormatSeries, Schema
from ltts._data.series.columns import Covariate


def iterate_training_sets(
    table: LongFormatSeries, series: np.ndarray, origins: np.ndarray, interval: int
) -> Iterator[tuple[LongFormatSeries, np.ndarray]]:
    """Yield the training rows of each fit, and the indices of its origins.

    The cutoffs are every `interval`-th origin of the series with the most origins, and apply to all series.
    An origin belongs to the last cutoff up to it. An earlier one belongs to the first, and ends the training
    rows of its own series.
    """
    times, counts = table.get_times(series, origins), np.bincount(series, minlength=len(table.keys))
    cutoffs = times[series == np.lexsort((table.last_times, counts))[-1]][::interval]
    fit_indices = (np.searchsorted(cutoffs, times, side="right") - 1).clip(0)
    for fit_index, cutoff in enumerate(cutoffs):
        indices, ends = np.flatnonzero(fit_indices == fit_index), np.full(len(table.keys), cutoff)
        np.minimum.at(ends, series[indices], times[indices])
        training = table.take_rows(table.times < ends[table.series])
        yield training.select_series(table.first_times < ends), indices


def rescale_covariates(schema: Schema, training: LongFormatSeries) -> Schema:
    """Return `schema` with its numeric covariates standardized by the rows of `training` alone."""

    def rescale(covariate: Covariate, values: np.ndarray) -> Covariate:
        if covariate.categories is not None or np.isnan(values).all():
            return covariate
        return Covariate.from_values(covariate.name, values)

    columns = schema.columns
    past, future = np.split(training.data.T[len(columns.targets) :], [len(columns.past)])
    columns = replace(
        columns,
        past=tuple(map(rescale, columns.past, past)),
        future=tuple(map(rescale, columns.future, future)),
        static=tuple(map(rescale, columns.static, training.static[training.series].T)),
    )
    return replace(schema, columns=columns)
