"""Numberings of local times under which a regular series advances by a constant step.

The business day calendar skips weekends, and the monthly calendars assign 31 numbers to every month. A day
belongs to a calendar if decoding its number returns the same day.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

SECOND = 10**6  # all times are encoded in microseconds
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = 31 * DAY

_EPOCH = np.datetime64("1970-01-01")
OFFSET_YEARS = range(1900, 2200)  # the years that the calendar of a pandas offset covers


@dataclass(frozen=True)
class Calendar:
    """A numbering of `datetime64[D]` days, and its inverse."""

    encode_days: Callable[[np.ndarray], np.ndarray]
    decode_days: Callable[[np.ndarray], np.ndarray]

    def encode(self, local_times: np.ndarray) -> np.ndarray:
        """Renumber the days of `local_times` and keep the time of day."""
        days, time_of_day = np.divmod(local_times, DAY)
        return self.encode_days(days.view("M8[D]")) * DAY + time_of_day

    def decode(self, ticks: np.ndarray) -> np.ndarray:
        """Invert `encode`."""
        numbers, time_of_day = np.divmod(ticks, DAY)
        return self.decode_days(numbers).view(np.int64) * DAY + time_of_day


@dataclass(frozen=True)
class WeeklySchedule:
    """A numbering of the open times of every week, in multiples of `step`."""

    slots: np.ndarray  # ascending times since Monday 00:00
    step: int

    def encode(self, local_times: np.ndarray) -> np.ndarray:
        """Return the number of each time, or of the next open time if it is closed."""
        weeks, offsets = np.divmod(local_times + 3 * DAY, WEEK)
        return (weeks * len(self.slots) + np.searchsorted(self.slots, offsets)) * self.step

    def decode(self, ticks: np.ndarray) -> np.ndarray:
        """Invert `encode`."""
        weeks, indices = np.divmod(ticks // self.step, len(self.slots))
        return weeks * WEEK + self.slots[indices] - 3 * DAY


def get_week_offsets(local_times: np.ndarray) -> np.ndarray:
    """Return the time since Monday 00:00. Day 0 was a Thursday."""
    return (local_times + 3 * DAY) % WEEK


@cache
def list_offset_days(offset: str) -> np.ndarray:
    """Return the days in `OFFSET_YEARS` of a pandas frequency such as "SME-15" or "WOM-2TUE"."""
    days = pd.date_range(str(OFFSET_YEARS.start), str(OFFSET_YEARS.stop), freq=offset, inclusive="left")
    return days.to_numpy().astype("M8[D]")


def make_offset_calendar(offset: str) -> Calendar:
    """Return the calendar that numbers the days of the pandas frequency `offset`."""
    days = list_offset_days(offset)
    return Calendar(days.searchsorted, lambda numbers: days.take(numbers, mode="clip"))


def _encode_month(days: np.ndarray) -> np.ndarray:
    return 31 * days.astype("M8[M]").view(np.int64)


def _get_month_start(numbers: np.ndarray) -> np.ndarray:
    return (numbers // 31).view("M8[M]").astype("M8[D]")


def _get_month_end(numbers: np.ndarray) -> np.ndarray:
    return _get_month_start(numbers + 31) - 1


MONTHLY_CALENDARS = {
    "month end": Calendar(_encode_month, _get_month_end),
    "month": Calendar(
        lambda days: _encode_month(days) + (days - days.astype("M8[M]")).view(np.int64),
        lambda numbers: np.minimum(_get_month_start(numbers) + numbers % 31, _get_month_end(numbers)),
    ),
    "business month start": Calendar(
        _encode_month, lambda numbers: np.busday_offset(_get_month_start(numbers), 0, "forward")
    ),
    "business month end": Calendar(
        _encode_month, lambda numbers: np.busday_offset(_get_month_end(numbers), 0, "backward")
    ),
}
CALENDARS = MONTHLY_CALENDARS | {
    "business day": Calendar(
        lambda days: np.busday_count(_EPOCH, days), lambda numbers: np.busday_offset(_EPOCH, numbers)
    ),
}
