"""The M4 competition's forecast metrics, and interval coverage. NaN in `actual` or a history is skipped."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ltts._data.cases.alignment import align_with_rows


def interval_coverage(actual: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> float:
    """Return the fraction of the observed (not NaN) values of `actual` between `lower` and `upper`."""
    values, lower_values = _validate_forecast(actual, lower, "lower", is_bound=True)
    _, upper_values = _validate_forecast(actual, upper, "upper", is_bound=True)
    return float(np.mean((lower_values <= values) & (values <= upper_values), where=~np.isnan(values)))


def smape(actual: ArrayLike, forecast: ArrayLike) -> float:
    """Return the mean of `200 |y - f| / (|y| + |f|)`, over one series (horizon,) or many (series, horizon).

    Steps where `actual` is NaN are skipped.

    Examples
    --------
    >>> smape([100, 100], [100, 300])
    50.0
    """
    actual, forecast = _validate_forecast(actual, forecast)
    errors = _divide_errors(np.abs(actual - forecast), np.abs(actual) + np.abs(forecast))
    return float(200 * np.mean(errors, where=~np.isnan(actual)))


def mase(actual: ArrayLike, forecast: ArrayLike, history: Sequence[Any], period: int = 1) -> float:
    """Return the mean over series of the mean absolute error, scaled by the history's at lag `period`.

    `actual` and `forecast` are one series (horizon,) with its `history`, or many (series, horizon) with a
    list of histories of any lengths. NaN in `actual` and in a history is skipped. An error in a series whose
    history repeats exactly at that lag gives an infinite result.

    Examples
    --------
    >>> mase([7, 9], [6, 6], history=[2, 4, 6])
    1.0
    """
    actual, forecast, histories = _select_observed_series(actual, forecast, history)
    errors = np.nanmean(np.abs(actual - forecast), axis=1)
    return float(_divide_errors(errors, _compute_scales(histories, period)).mean())


def owa(actual: ArrayLike, forecast: ArrayLike, history: Sequence[Any], period: int = 1) -> float:
    """Return M4's overall weighted average: the mean of SMAPE and MASE, each relative to that of `naive2`.

    The arguments are those of `mase`. The ratios are taken after averaging over the series. A series whose
    history repeats exactly at lag `period` has no finite MASE, and counts in the SMAPE ratio only.
    """
    actual, forecast, histories = _select_observed_series(actual, forecast, history)
    scales = _compute_scales(histories, period)
    if not scales.any():
        raise ValueError(f"Every history repeats exactly at period={period}, so MASE and OWA are undefined.")
    naive_forecast = np.array([naive2(values, actual.shape[1], period) for values in histories.values()])

    def compute_scores(predicted: np.ndarray) -> np.ndarray:
        errors = np.nanmean(np.abs(actual - predicted), axis=1)
        return np.array([smape(actual, predicted), np.mean(errors[scales > 0] / scales[scales > 0])])

    return float(_divide_errors(compute_scores(forecast), compute_scores(naive_forecast)).mean())


def naive2(history: ArrayLike, horizon: int, period: int = 1) -> np.ndarray:
    """Return M4's reference forecast of one positive series: its last value, with its seasonality if any.

    The seasonal indices come from a classical multiplicative decomposition, for which a missing value is
    interpolated between the observed values at the same phase.

    Examples
    --------
    >>> naive2([1, 2, 3, 2] * 6, horizon=3, period=4)
    array([1., 2., 3.])
    """
    values = _convert_history(history)
    observed_steps = np.flatnonzero(~np.isnan(values))
    if values.ndim != 1 or not observed_steps.size:
        raise ValueError(f"history has shape {values.shape}; expected (time,) with an observed value.")
    first_step, last_step = observed_steps[[0, -1]]
    observed_span = _interpolate_by_phase(values[first_step : last_step + 1], period)
    if _is_seasonal(observed_span, period):
        phases = (np.r_[last_step, len(values) + np.arange(horizon)] - first_step) % period
        with np.errstate(divide="ignore", invalid="ignore"):
            indices = _compute_seasonal_indices(observed_span, period)[phases]
            forecast = values[last_step] / indices[0] * indices[1:]
        if np.isfinite(forecast).all():  # zeros can leave the multiplicative decomposition undefined
            return forecast
    return np.full(horizon, values[last_step])


def _interpolate_by_phase(values: np.ndarray, period: int) -> np.ndarray:
    """Fill NaN from the values at the same phase, or from all values if that phase is never observed."""
    is_missing = np.isnan(values)
    if period < 2 or not is_missing.any():
        return values
    filled, steps = values.copy(), np.arange(len(values))
    for phase in np.unique(steps[is_missing] % period):
        phase_steps = steps[phase::period]
        source_steps = steps if is_missing[phase_steps].all() else phase_steps
        source_steps = source_steps[~is_missing[source_steps]]
        filled[phase_steps] = np.interp(phase_steps, source_steps, values[source_steps])
    return filled


def _is_seasonal(values: np.ndarray, period: int) -> bool:
    """Apply M4's test: the autocorrelation at lag `period` differs from 0 at the 90% level."""
    if period < 2 or len(values) < 3 * period or np.ptp(values) == 0:
        return False
    centered = values - values.mean()
    acf = np.array([centered[lag:] @ centered[:-lag] for lag in range(1, period + 1)]) / (centered @ centered)
    return bool(abs(acf[-1]) > 1.645 * np.sqrt((1 + 2 * acf[:-1] @ acf[:-1]) / len(values)))


def _compute_seasonal_indices(values: np.ndarray, period: int) -> np.ndarray:
    window = np.ones(period) if period % 2 else np.convolve(np.ones(period), [0.5, 0.5])
    steps = np.arange(period // 2, len(values) - period // 2)
    ratios = values[steps] / np.convolve(values, window / period, mode="valid")
    return np.bincount(steps % period, ratios) / np.bincount(steps % period)


def _compute_scales(histories: dict[int, np.ndarray], period: int) -> np.ndarray:
    """Return each history's mean absolute difference at lag `period`."""
    # sktime's MASE takes histories of one length, and a call per series is too slow for M4's 100,000.
    if (min_length := min(map(len, histories.values()))) <= period or period < 1:
        raise ValueError(
            f"period={period} must be at least 1 and below the shortest history's length, {min_length}."
        )
    scales = []
    for index, values in histories.items():
        differences = np.abs(values[period:] - values[:-period])
        if not (differences := differences[~np.isnan(differences)]).size:
            raise ValueError(
                f"The history of series {index} has no two observed values period={period} apart."
            )
        scales.append(differences.mean())
    return np.array(scales)


def _divide_errors(errors: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return `errors / scales`, where an error of 0 gives 0 at any scale."""
    with np.errstate(divide="ignore"):
        return np.divide(errors, scales, out=np.zeros_like(errors), where=errors != 0)


def _select_observed_series(
    actual: ArrayLike, forecast: ArrayLike, history: Sequence[Any]
) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
    """Return the series that have an observed `actual` value, with their histories by series index."""
    if np.ndim(actual) == 1:
        history = [history]
    elif isinstance(history, pd.DataFrame):
        history = list(align_with_rows(history, actual, "history", "actual").to_numpy())
    actual, forecast = _validate_forecast(actual, forecast)
    histories = [_convert_history(values) for values in history]
    if len(histories) != len(actual) or any(values.ndim != 1 for values in histories):
        raise ValueError(
            f"There are {len(actual)} series but {len(histories)} histories; expected one of shape (time,) "
            "for each row of actual."
        )
    indices = np.flatnonzero(~np.isnan(actual).all(axis=1))
    return actual[indices], forecast[indices], {index: histories[index] for index in indices.tolist()}


def _validate_forecast(
    actual: ArrayLike, forecast: ArrayLike, name: str = "forecast", is_bound: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return both as float arrays of at least two dimensions, with pandas objects aligned by their labels.

    An interval bound may be infinite, and is broadcast to the shape of `actual`.
    """
    forecast = align_with_rows(forecast, actual, name, "actual")
    if isinstance(actual, pd.DataFrame) and isinstance(forecast, pd.DataFrame):
        forecast = align_with_rows(forecast.T, actual.T, f"{name}.T", "actual.T").T
    observed, predicted = _convert_to_float(actual, "actual"), np.asarray(forecast, dtype=float)
    if is_bound and np.broadcast_shapes(observed.shape, predicted.shape) == observed.shape:
        predicted = np.broadcast_to(predicted, observed.shape)
    if observed.shape != predicted.shape:
        raise ValueError(
            f"actual has shape {observed.shape} but {name} {predicted.shape}; expected the same."
        )
    if (is_missing := np.isnan(observed)).all():
        raise ValueError("actual is empty or all NaN; expected at least one observed value.")
    is_invalid = ~is_missing & (np.isnan(predicted) if is_bound else ~np.isfinite(predicted))
    if is_invalid.any():
        raise ValueError(
            f"{name} is {predicted[is_invalid][0]} at index {np.argwhere(is_invalid)[0].tolist()}, where "
            "actual is observed; expected a number."
        )
    return np.atleast_2d(observed), np.atleast_2d(predicted)


def _convert_history(history: Any) -> np.ndarray:
    """Return `history` as a float array, in time order if it has timestamps."""
    if isinstance(history, pd.Series) and isinstance(history.index, pd.DatetimeIndex | pd.PeriodIndex):
        history = history.sort_index()
    return _convert_to_float(history, "history")


def _convert_to_float(values: Any, name: str) -> np.ndarray:
    """Return `values` as a float array with NaN for None, pd.NA and masked values. Infinity is an error."""
    array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
    array = np.asarray(
        np.where(pd.isna(array), np.nan, array) if array.dtype == object else array, dtype=float
    )
    if np.isinf(array).any():
        raise ValueError(f"{name} contains infinity; expected finite values, with NaN for missing ones.")
    return array
