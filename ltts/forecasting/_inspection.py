"""The input and the outputs of one forecast window, labeled with the user's timestamps."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ltts._data.series import ForecastRequest, LongFormatSeries, concatenation
from ltts._data.series.columns import Covariate
from ltts._models.atm.inference import inspect_encoder, read_window
from ltts.forecasting._explanation import explain_forecasts
from ltts.forecasting._predictor import Predictor
from ltts.forecasting._selection import format_series_name, take_series

_MIN_HISTORY_HORIZONS = 4


@dataclass(frozen=True, eq=False)
class WindowInspection:
    """One series and channel of a forecast. The last three attributes are None if `body=False`.

    Attributes
    ----------
    series_name : str
        The id with its column name, or "" for a single series.
    history : pandas.Series
        The latest rows of the input: `lookback_` rows or four horizons, whichever is more.
    window : pandas.Series
        The `lookback_` steps that the network reads, NaN where a value is missing.
    forecast : pandas.Series
    quantiles : pandas.DataFrame
        One column per quantile level, ascending.
    actual : pandas.Series
        The values at the forecast's timestamps; NaN unless they were passed.
    covariates : pandas.DataFrame
        The past and future covariates, at the timestamps of `history` and `forecast`.
    explanation : pandas.DataFrame or None
        The parts that `explain` gives, if they were requested.
    patch_starts : ndarray of shape (patches,)
        The index in `window` of each patch's first step.
    patch_clusters : ndarray of shape (patches,)
        Each patch's semantic cluster. Cluster 0 is the largest.
    expert_loads : ndarray of shape (experts,)
        The fraction of the window's positions that is routed to each expert.
    """

    series_name: str
    history: pd.Series
    window: pd.Series
    forecast: pd.Series
    quantiles: pd.DataFrame
    actual: pd.Series
    covariates: pd.DataFrame
    explanation: pd.DataFrame | None
    patch_starts: np.ndarray | None = None
    patch_clusters: np.ndarray | None = None
    expert_loads: np.ndarray | None = None


def inspect_window(
    predictor: Predictor,
    table: LongFormatSeries,
    request: ForecastRequest,
    quantile_levels: list[float],
    series: int,
    channel: int,
    actual: LongFormatSeries | None,
    explain: bool,
) -> WindowInspection:
    """Forecast from the end of one series and channel of `table`, and collect the intermediate results."""
    network, names = predictor.network, predictor.schema.columns.targets
    lookback, horizon = network.config.lookback, network.config.horizon
    context, panel, steps = request.context, request.panel, request.steps[series]
    series_indices, origins = np.array([series]), context.lengths[[series]]
    batch = read_window(network, panel, series, origins[0], channel)
    forecast, quantiles = predictor.compute_forecasts(
        panel, series_indices, origins, horizon, quantile_levels
    )
    positions = origins + np.concatenate([np.arange(-lookback, 0), steps])
    times = context.decode_timestamps(context.get_times(series_indices, positions))
    name, forecast_times, columns = names[channel], times[lookback:], predictor.schema.columns
    history = take_series(table, series).iloc[-max(lookback, _MIN_HISTORY_HORIZONS * horizon) :]
    covariates = np.full((len(history) + len(steps), table.data.shape[1] - len(names)), np.nan)
    covariates[: len(history)] = history.iloc[:, len(names) :]
    if request.future is not None:
        covariates[len(history) :, len(columns.past) :] = request.future[series, steps]
    actual_values = pd.Series(np.nan, forecast_times)
    if actual is not None:
        actual = concatenation.align_to_previous(actual, context, request.steps)
        if (index := actual.keys.get_indexer(context.keys[[series]])[0]) < 0:
            raise ValueError(
                f"actual has no row of {format_series_name(table, series)}; expected its values."
            )
        actual_values = take_series(actual, index)[channel]
    explanation = None
    if explain:
        part_names, parts = explain_forecasts(predictor, request, series_indices)
        explanation = pd.DataFrame(parts[0, channel, steps], forecast_times, part_names)
    return WindowInspection(
        format_series_name(table, series),
        history[channel].rename(name),
        pd.Series(batch.history[0].cpu().numpy(), times[:lookback], name=name),
        pd.Series(forecast[0, channel, steps], forecast_times, name=name),
        pd.DataFrame(quantiles[0, channel, steps], forecast_times, quantile_levels),
        actual_values.reindex(forecast_times).rename(name),
        _decode_covariates(columns.past + columns.future, covariates, history.index.append(forecast_times)),
        explanation,
        *(inspect_encoder(network, batch) if network.has_encoder else ()),
    )


def _decode_covariates(covariates: Sequence[Covariate], values: np.ndarray, index: pd.Index) -> pd.DataFrame:
    """Return `values` (rows, covariates) as a frame, with categories in place of their indices."""
    columns: dict[Hashable, object] = {
        covariate.name: column
        if covariate.categories is None
        else pd.Categorical.from_codes(np.nan_to_num(column, nan=-1).astype(int), covariate.categories)
        for covariate, column in zip(covariates, values.T, strict=True)
    }
    return pd.DataFrame(columns, index)
