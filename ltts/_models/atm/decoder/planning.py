"""The lags and the lengths of the per-step decoder, from the horizon, the periods and the series' length."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ltts._models.atm.config import ATMConfig, DecoderConfig
from ltts._models.atm.seasonality import YEAR_LENGTHS, count_weekdays

_MAX_LOOKBACK = 1100  # three years of days
_SEASON_COUNTS = (7, 4)  # lags of the first and of the second period
# Around one year, then whole years, on the same weekday except for 365 and 730.
_YEAR_LAGS = {
    365: (364, 365, 357, 371, 728, 730, 1092),
    261: (260, 261, 255, 265, 520),
    52: (52, 51, 53, 104, 156, 209, 261),
}
_YEAR_GAIN = 0.5  # with few years of data, the time of year identifies single rows and overfits
_COVARIATE_LAG_BUDGET = 12  # summed over all future covariates
_EXACT_LAG_COUNT = 6
_POOLED_RANGE_COUNT = 9
_MIN_LOGARITHM_GAIN = 0.25
_LOG_OFFSET, _LOG_ASINH_SCALE = 0.05, 50.0  # a logarithm needs no further compression


def plan_decoder(
    config: ATMConfig, periods: tuple[int, ...], series_length: int, logarithm_gain: float
) -> DecoderConfig:
    """Return a config that reads at most `config.lookback` steps, for series of about `series_length`."""
    length = min(config.lookback, series_length)
    period = periods[0] if periods and periods[0] not in YEAR_LENGTHS and 2 * periods[0] <= length else 1
    scaling_length = min(length, max(2 * config.horizon, 4 * period, 26 if periods and period == 1 else 16))
    encoder_lookback = min(length, 3 * scaling_length, max(scaling_length, _MAX_LOOKBACK))
    lags = _list_seasonal_lags(periods, min(length, _MAX_LOOKBACK))
    cycle_ranges = [(k * period, (k + 1) * period) for k in range(3) if period > 1]
    seasonal_ranges = [
        (start, start + size)
        for start in (_YEAR_LAGS.get(each, [each])[0] for each in periods)
        for size in (1, min(8, max(2, start // 3)))
    ]
    ranges = [(start, stop) for start, stop in [(0, 8), *cycle_ranges, *seasonal_ranges] if stop <= length]
    lookback = max(encoder_lookback, *(lag for _, lag in lags), *(stop for _, stop in ranges), 1)
    pooled_edges = np.geomspace(_EXACT_LAG_COUNT, lookback, _POOLED_RANGE_COUNT + 1).round()
    edges = np.unique(np.r_[:_EXACT_LAG_COUNT, pooled_edges].clip(max=lookback).astype(int)).tolist()
    covariate_lag_count = max(2, _COVARIATE_LAG_BUDGET // max(1, config.n_future))
    decoder = DecoderConfig(
        lookback=lookback,
        encoder_lookback=encoder_lookback,
        scaling_length=scaling_length,
        seasonal_lags=tuple(lags),
        lag_years=_count_lag_years(lags, periods),
        covariate_lag_indices=tuple(
            np.unique(np.linspace(0, len(lags) - 1, covariate_lag_count).round().astype(int)).tolist()
        ),
        pooled_ranges=(*pairwise(edges), *ranges),
        period=period,
        moving_average_lengths=(3, period // 2) if period > 12 else (3,),
        calendar_gains=tuple(
            _YEAR_GAIN if each in (*YEAR_LENGTHS, 12) else 1.0 for each in config.seasonal_periods
        ),
        weekday_counts=count_weekdays(config.seasonal_periods),
    )
    if logarithm_gain < _MIN_LOGARITHM_GAIN:
        return decoder
    return replace(decoder, log_offset=_LOG_OFFSET, asinh_scale=_LOG_ASINH_SCALE)


def _count_lag_years(lags: list[tuple[int, int]], periods: tuple[int, ...]) -> tuple[int, ...]:
    """Return the number of years in each of the lags that `_YEAR_LAGS` has for the last of `periods`."""
    year = periods[-1] if periods else 0
    return tuple(round(lag / year) for period, lag in lags if period in _YEAR_LAGS.get(year, ()))


def _list_seasonal_lags(periods: tuple[int, ...], max_lag: int) -> list[tuple[int, int]]:
    """Return the (period, lag) pairs up to `max_lag`. Without any, the lag is the last value."""
    lags: list[tuple[int, int]] = []
    for period, season_count in zip(periods, _SEASON_COUNTS, strict=False):
        if period in _YEAR_LAGS:
            lags += [(lag, lag) for lag in _YEAR_LAGS[period]]
        else:
            lags += [(period, k * period) for k in range(1, season_count + 1)]
            lags += [(period, period + 1), (period, period - 1)] if period > 7 else []
    return [(period, lag) for period, lag in lags if max(period, lag) <= max_lag] or [(1, 1)]
