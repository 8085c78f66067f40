"""Inference of a weekly schedule, such as Sunday to Thursday or opening hours, from timestamps."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ltts._data.series.calendars import DAY, WEEK, get_week_offsets
from ltts._data.series.frequency import Frequency

_MIN_DAYS = 4  # the span from which a time of day without rows counts as closed
_MIN_WEEKS = 3  # the same for a weekday
_MIN_COVERAGE = 0.8  # the fraction of a schedule's steps that must have a row in some series


def infer_schedule(frequency: Frequency, unique_times: pd.Index) -> Frequency | None:
    """Return a weekly schedule that explains most of the rows that are missing under `frequency`, if any."""
    if frequency.calendar not in ("elapsed", "day", "business day") or frequency.step >= WEEK:
        return None
    ticks = frequency.encode_timestamps(unique_times)
    is_aligned = not ((ticks - ticks[0]) % frequency.step).any()
    missing_count = _count_missing_steps(ticks, frequency.step) if is_aligned else np.inf
    if missing_count == 0:
        return None
    local_times = replace(frequency, calendar="day").encode_timestamps(unique_times)
    times_of_day = np.unique(local_times % DAY)
    step = DAY if len(times_of_day) == 1 else frequency.step
    has_repeated_hour = len(np.unique(local_times)) < len(local_times)  # when daylight saving time ends
    if has_repeated_hour or DAY % step or ((times_of_day - times_of_day[0]) % step).any():
        return None
    best = None
    for slots in _list_candidate_slots(local_times, times_of_day):
        candidate = Frequency("schedule", step, frequency.zone, slots=slots)
        count = _count_missing_steps(candidate.encode_timestamps(unique_times), step)
        is_covered = len(ticks) >= _MIN_COVERAGE * (len(ticks) + count)
        if is_covered and count < missing_count / 2 and len(slots) * step < WEEK:
            best, missing_count = candidate, count
    return best


def _count_missing_steps(ticks: np.ndarray, step: int) -> int:
    return int(np.ptp(ticks)) // step + 1 - len(ticks)


def _list_candidate_slots(local_times: np.ndarray, times_of_day: np.ndarray) -> list[np.ndarray]:
    """Return the schedules that contain all `local_times`, from the simplest to the most specific."""
    span, week_offsets = np.ptp(local_times), np.unique(get_week_offsets(local_times))
    weekdays = np.unique(week_offsets // DAY)
    weekday_sets = []
    if span >= _MIN_DAYS * DAY and len(times_of_day) > 1:
        weekday_sets += [np.arange(7), np.arange(5)] if weekdays.max() < 5 else [np.arange(7)]
    if span < _MIN_WEEKS * WEEK:
        return [np.add.outer(days * DAY, times_of_day).ravel() for days in weekday_sets]
    products = [np.add.outer(days * DAY, times_of_day).ravel() for days in (*weekday_sets, weekdays)]
    return [*products, week_offsets]
