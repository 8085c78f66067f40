"""Inference and validation of the frequency of timestamps with missing rows.

In every function, `times` are sorted and unique in each series, and `series` is each row's series index.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ltts._data.series.calendars import DAY, HOUR, MONTH, MONTHLY_CALENDARS
from ltts._data.series.frequency import Frequency, get_time_kind, get_zone, to_ticks
from ltts._data.series.schedule_inference import infer_schedule

MAX_GAP = 10_000  # steps; a longer gap raises an error if it also exceeds ten times its series' row count
_MIN_COARSER_INTERVALS = 16  # this many intervals with a common multiple are not random missing rows


def infer_frequency(times: pd.Index, series: np.ndarray, expected: Frequency | None = None) -> Frequency:
    """Infer the frequency of `times`. It must equal `expected` if both are of the same kind."""
    kind = get_time_kind(times)
    is_same_series = series[1:] == series[:-1]
    if expected is None or expected.kind != kind:
        frequency = _select_frequency(times, is_same_series, kind)
        check_regular(frequency, frequency.encode_timestamps(times), series, times)
        return frequency
    # Monthly rows may be labeled by their first day in one source and by their last in another.
    calendars = (
        [expected.calendar, *MONTHLY_CALENDARS]
        if expected.calendar in MONTHLY_CALENDARS
        else [expected.calendar]
    )
    for frequency in (replace(expected, calendar=calendar) for calendar in calendars):
        ticks = frequency.encode_timestamps(times)
        if (is_off_calendar := _find_off_calendar(frequency, ticks, times)).any():
            continue
        differences = np.diff(ticks)[is_same_series]
        if (differences == frequency.step).all():
            return frequency
        steps, remainders = np.divmod(differences, frequency.step)
        skips_weekends = frequency.calendar == "day" and getattr(times, "freqstr", None) == "B"
        is_coarser = len(steps) > 1 and _find_coarser_series(steps, series[1:][is_same_series])[0].all()
        if not remainders.any() and (frequency.is_sparse or not (skips_weekends or is_coarser)):
            check_regular(frequency, ticks, series, times)
            return frequency
    if is_off_calendar.any() and expected.calendar not in MONTHLY_CALENDARS:
        raise ValueError(
            f"The timestamp {times[is_off_calendar][0]} is not in the calendar of the expected frequency, "
            f"{expected}. Drop the row, or fit with a freq that includes it, such as 'D' or 'h'."
        )
    actual = infer_frequency(times, series) if is_same_series.any() else f"unknown ({times[0]})"
    raise ValueError(
        f"The rows have a frequency of {actual}, but the expected frequency is {expected}. Resample them or, "
        "if rows are only missing, fit with an explicit freq."
    )


def check_aligned(frequency: Frequency, ticks: np.ndarray, series: np.ndarray, template: pd.Index) -> None:
    """Raise ValueError if an interval within a series is not a multiple of the step."""
    if (is_misaligned := (np.diff(ticks) % frequency.step != 0) & (series[1:] == series[:-1])).any():
        raise ValueError(
            f"The rows have a frequency of {frequency}, but the interval from "
            f"{_format_interval(frequency, ticks, is_misaligned.argmax(), template)} is not a multiple of "
            "it. Set freq, round or resample the timestamps or, if they span a daylight saving change, give "
            "them a time zone."
        )


def check_regular(frequency: Frequency, ticks: np.ndarray, series: np.ndarray, template: pd.Index) -> None:
    """Raise ValueError for a misaligned timestamp, an outlier timestamp, or a series of another frequency."""
    is_same_series = series[1:] == series[:-1]
    differences = np.diff(ticks)[is_same_series]
    if (differences == frequency.step).all():
        return
    check_aligned(frequency, ticks, series, template)
    rows, steps = np.flatnonzero(is_same_series), differences // frequency.step
    if (is_outlier := steps > np.maximum(MAX_GAP, 10 * np.bincount(series))[series[rows]]).any():
        raise ValueError(
            f"The gap from {_format_interval(frequency, ticks, rows[is_outlier][0], template)} spans "
            f"{steps[is_outlier][0]:,} steps of {frequency}, far more than the series has rows. Correct or "
            "drop the outlier timestamp."
        )
    is_coarser, starts = _find_coarser_series(steps, series[rows])
    is_coarser &= np.diff(starts, append=len(steps)) >= _MIN_COARSER_INTERVALS
    if is_coarser.any() and not frequency.is_sparse:
        raise ValueError(
            f"The series differ in frequency: expected {frequency}, but one has intervals such as "
            f"{_format_interval(frequency, ticks, rows[starts[is_coarser][0]], template)}. Resample it or, "
            "if rows are only missing, set freq."
        )


def _format_interval(frequency: Frequency, ticks: np.ndarray, row: np.integer, template: pd.Index) -> str:
    return " to ".join(map(str, frequency.decode_timestamps(ticks[row : row + 2], template)))


def _find_coarser_series(steps: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the series with a coarser frequency, and each series' start index in `steps`."""
    starts = np.flatnonzero(np.diff(series, prepend=-1))
    minimum, maximum = np.minimum.reduceat(steps, starts), np.maximum.reduceat(steps, starts)
    is_monthly = (minimum >= 20) & (maximum <= 1.2 * minimum)
    return (np.gcd.reduceat(steps, starts) > 1) | is_monthly, starts


def _find_off_calendar(frequency: Frequency, ticks: np.ndarray, times: pd.Index) -> np.ndarray:
    """Return a mask of the `times` that are not in the calendar of `frequency`."""
    if frequency.get_calendar() is None:
        return np.zeros(len(ticks), bool)
    return frequency.to_local_times(ticks) != Frequency("day", zone=frequency.zone).encode_timestamps(times)


def _select_frequency(times: pd.Index, is_same_series: np.ndarray, kind: str) -> Frequency:
    """Select the frequency with the fewest misaligned timestamps, and then the fewest missing rows."""
    if not is_same_series.any():
        if kind == "integer":
            return Frequency(kind)
        raise ValueError("Every series has only 1 sample, so there is no frequency; expected 2 rows or more.")
    codes, unique_times = pd.factorize(times)
    best: tuple[tuple[int, int], Frequency, pd.Index] | None = None
    for frequency in _list_candidates(times, is_same_series, kind):
        ticks = frequency.encode_timestamps(unique_times)
        off_calendar = unique_times[_find_off_calendar(frequency, ticks, unique_times)]
        interval_counts = pd.Series(np.diff(ticks[codes])[is_same_series]).value_counts()
        # The smallest common difference: missing rows add larger ones, and outliers add rare smaller ones.
        step = interval_counts.index[
            (interval_counts >= interval_counts.max() / 4) & (interval_counts.index > 0)
        ].min()
        resolution = MONTH if frequency.calendar in MONTHLY_CALENDARS else 1
        step = (
            resolution if pd.isna(step) else max(1, (int(step) + resolution // 2) // resolution) * resolution
        )
        misaligned_count = (
            len(off_calendar)
            + interval_counts[(interval_counts.index % step != 0) | (interval_counts.index <= 0)].sum()
        )
        cost = (misaligned_count, (interval_counts * (interval_counts.index // step)).sum())
        if best is None or cost < best[0]:
            best = cost, replace(frequency, step=step), off_calendar
        if cost == (0, is_same_series.sum()):
            break
    assert best is not None
    _, frequency, off_calendar = best
    if len(off_calendar):
        raise ValueError(
            f"The timestamp {off_calendar[0]} is not aligned to the inferred frequency of {frequency}."
        )
    return infer_schedule(frequency, unique_times) or frequency


def _list_candidates(times: pd.Index, is_same_series: np.ndarray, kind: str) -> Iterator[Frequency]:
    """Return the candidate frequencies in order of preference."""
    zone = get_zone(times)
    median_interval = np.median(np.diff(to_ticks(times))[is_same_series])
    if kind != "date":
        calendars = [kind]
    elif median_interval >= 26 * DAY:
        calendars = [*MONTHLY_CALENDARS, "day", "elapsed"]
    elif median_interval >= 23 * HOUR:
        calendars = ["day", "elapsed", "business day"]
    else:
        calendars = ["elapsed", "day", "business day"]
    return (Frequency(calendar, zone=zone) for calendar in calendars)
