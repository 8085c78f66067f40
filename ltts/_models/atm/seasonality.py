"""The seasonal periods of a panel: those of its calendar, or else those of its autocorrelation."""

import numpy as np

from ltts._data.panel import Panel

# The exact length of a year, by its whole number of days, business days or weeks.
YEAR_LENGTHS = {365: 365.25, 261: 260.89, 52: 52.18}
_MAX_PERIOD = 400
_MAX_COLUMN_COUNT = 256
_MAX_LENGTH = 2048
_MIN_AUTOCORRELATION = 0.1
_MIN_STANDARD_ERRORS = 3.0
_DAY_LENGTHS = 24, 48, 96, 144, 288  # such a period is most likely a day, and the week is then the second one
_MIN_HALF_RATIO = 0.7
_MIN_MULTIPLE_GAIN = 0.01  # in autocorrelation, for a multiple of the period to count as a second period


def count_weekdays(calendar_periods: tuple[int, ...]) -> tuple[int, ...]:
    """Return the number of days for each of `calendar_periods` that is a week, and 0 for the others."""
    if len(calendar_periods) == 2 and calendar_periods[1] == 7 * calendar_periods[0]:
        return 0, 7
    return tuple(period if period in (5, 7) else 0 for period in calendar_periods)


def find_periods(panel: Panel, lengths: np.ndarray) -> tuple[int, ...]:
    """Return up to two seasonal periods of the first `lengths` rows of the series, shortest first."""
    if panel.seasonal_periods:
        return panel.seasonal_periods
    products, counts = _sum_lagged_products(panel, lengths)
    if len(products) < 3 or not products[0] > 0:
        return ()
    autocorrelations = products / counts.clip(1) / (products[0] / counts[0])
    period = 2 + int(products[2:].argmax())  # the sum, unlike the mean, prefers a period to its multiples
    # A cycle whose length is not a whole number of steps peaks a little higher at twice that length.
    halves = np.array([period // 2, (period + 1) // 2])
    if period > 3 and autocorrelations[halves].max() > _MIN_HALF_RATIO * autocorrelations[period]:
        period = int(halves[autocorrelations[halves].argmax()])
    if autocorrelations[period] < max(_MIN_AUTOCORRELATION, _MIN_STANDARD_ERRORS / counts[period] ** 0.5):
        return ()
    if period in _DAY_LENGTHS:
        return period, 7 * period
    gains = autocorrelations[period::period] - autocorrelations[period]
    standard_errors = (1 - autocorrelations[period] ** 2) / counts[period::period] ** 0.5
    is_better = gains > np.maximum(
        _MIN_STANDARD_ERRORS * standard_errors, max(_MIN_MULTIPLE_GAIN, gains.max() / 2)
    )
    return (period, period * (1 + int(is_better.argmax()))) if is_better.any() else (period,)


def _sum_lagged_products(panel: Panel, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each lag, the sum and the count of products of standardized, clipped first differences."""
    channel_count = panel.values.shape[1]
    column_count = len(lengths) * channel_count
    series, channels = np.divmod(
        np.arange(0, column_count, 1 + column_count // _MAX_COLUMN_COUNT), channel_count
    )
    rows = lengths[series, None] + np.arange(-min(_MAX_LENGTH, lengths.max()), 0)
    values = panel.values[panel.offsets[series, None] + rows.clip(0), channels[:, None]]
    differences = np.ma.masked_invalid(np.diff(np.where(rows < 0, np.nan, values)))
    differences -= differences.mean(1, keepdims=True)
    standardized = (differences / differences.std(1, keepdims=True)).clip(-3, 3)
    columns = np.stack([standardized.filled(0), ~np.ma.getmaskarray(standardized)])
    sums = np.fft.irfft((np.abs(np.fft.rfft(columns, 2 * _MAX_LENGTH)) ** 2).sum(1))
    products, counts = sums[:, : min(_MAX_PERIOD, int(np.median(lengths)) // 2) + 1]
    return products, counts.round().clip(1)
