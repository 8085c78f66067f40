"""The encoding of timestamps as ticks, which are integers with a constant step, and their seasonal phases."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ltts._data.series.calendars import (
    CALENDARS,
    DAY,
    HOUR,
    MINUTE,
    MONTH,
    MONTHLY_CALENDARS,
    OFFSET_YEARS,
    WEEK,
    Calendar,
    WeeklySchedule,
    get_week_offsets,
    list_offset_days,
    make_offset_calendar,
)

YEAR = 12 * MONTH  # the key of the yearly cycle in every calendar
_UNDATED_CALENDARS = ("position", "integer", "duration")
_MAX_SEASONAL_PERIOD = 2016  # a week of five-minute steps


@dataclass(frozen=True, eq=False)
class Frequency:
    """The sampling frequency of a series.

    `calendar` selects the encoding: "position" (rows of an array), "integer", "duration", "elapsed" (UTC),
    "day" (local time), "schedule", "offset" or a name in `CALENDARS`.
    """

    calendar: str
    step: int = 1
    zone: pd.DatetimeIndex | None = None  # an empty index with the time zone, if there is one
    slots: np.ndarray | None = None  # for "schedule": the open times of the week, since Monday 00:00
    offset: str | None = None  # for "offset": the pandas frequency
    closed_days: np.ndarray | None = None  # sorted days since 1970 that are on the grid but are not forecast
    is_sparse: bool = False  # if True, rows at multiples of `step` do not indicate a coarser frequency

    @property
    def kind(self) -> str:
        """The kind of timestamp. Frequencies of the same kind encode comparable timestamps."""
        return self.calendar if self.calendar in _UNDATED_CALENDARS else "date"

    def __str__(self) -> str:
        if self.slots is not None:
            return f"{len(self.slots)} open times per week"
        if self.offset is not None:
            return f"{self.step // DAY} {self.offset}"
        if self.calendar in MONTHLY_CALENDARS:
            return f"{self.step // MONTH} {self.calendar}(s)"
        if self.kind in ("position", "integer"):
            return str(self.step)
        if self.step % DAY == 0:
            return f"{self.step // DAY} {'business ' * (self.calendar == 'business day')}day(s)"
        offset = pd.tseries.frequencies.to_offset(pd.Timedelta(self.step, "us"))
        return f"{offset.n} {offset.rule_code}"

    def encode_timestamps(self, times: pd.Index) -> np.ndarray:
        """Encode `times` as ticks."""
        if self.kind == "date" and (getattr(times, "tz", None) is None) != (self.zone is None):
            raise ValueError(
                f"Expected timestamps {'without a' if self.zone is None else 'with a'} time zone, as in fit, "
                f"but got {times[0]!r}. Use tz_localize."
            )
        ticks = to_ticks(times)
        if self.calendar != "elapsed":
            ticks = self._convert_from_utc(ticks)
        return self.encode_local_times(ticks)

    def encode_local_times(self, local_times: np.ndarray) -> np.ndarray:
        """Encode local times in microseconds as ticks. It does not apply to the calendar "elapsed"."""
        return calendar.encode(local_times) if (calendar := self.get_calendar()) else local_times

    def to_local_times(self, ticks: np.ndarray) -> np.ndarray:
        """Decode `ticks` as local times in microseconds."""
        if calendar := self.get_calendar():
            return calendar.decode(ticks)
        return self._convert_from_utc(ticks) if self.calendar == "elapsed" else ticks

    def get_calendar(self) -> Calendar | WeeklySchedule | None:
        """Return the numbering of local times, or None if the ticks are evenly spaced in time."""
        if self.slots is not None:
            return WeeklySchedule(self.slots, self.step)
        return CALENDARS.get(self.calendar) if self.offset is None else make_offset_calendar(self.offset)

    def find_closed(self, ticks: np.ndarray) -> np.ndarray:
        """Return a mask of the `ticks` that fall on `closed_days`."""
        if self.closed_days is None:
            return np.zeros(len(ticks), bool)
        return np.isin(self.to_local_times(ticks) // DAY, self.closed_days)

    def decode_timestamps(self, ticks: np.ndarray, template: pd.Index) -> pd.Index:
        """Decode `ticks` as an index of the same type as `template`."""
        if self.kind in ("position", "integer"):
            return pd.Index(ticks)
        if self.kind == "duration":
            return pd.TimedeltaIndex(ticks.view("m8[us]")).astype(template.dtype)
        if self.calendar != "elapsed":
            ticks = self.to_local_times(ticks)
        times = pd.DatetimeIndex(ticks.view("M8[us]"))
        if isinstance(template, pd.PeriodIndex):
            return times.to_period(template.freq)
        if self.zone is not None:
            zone = "UTC" if self.calendar == "elapsed" else self.zone.tz
            times = times.tz_localize(zone, ambiguous=True, nonexistent="shift_forward").tz_convert(
                template.tz
            )
        return times.as_unit(template.unit)

    def get_seasonal_periods(self) -> dict[int, int]:
        """Return the period in steps of the two longest resolvable calendar cycles, keyed by duration."""
        if self.kind != "date":
            return {}
        if self.calendar in MONTHLY_CALENDARS:
            return {YEAR: YEAR // self.step} if YEAR % self.step == 0 and self.step < YEAR else {}
        if self.offset is not None:
            days_per_year = round(len(list_offset_days(self.offset)) / len(OFFSET_YEARS))
            periods = {YEAR: days_per_year * DAY // self.step}
        elif self.slots is not None:
            times_of_day, weekdays = np.unique(self.slots % DAY), np.unique(self.slots // DAY)
            periods = {DAY: len(times_of_day), WEEK: len(self.slots)}
            if len(times_of_day) == 1:
                periods[YEAR] = round(365 * len(weekdays) / 7)
        else:
            is_business = self.calendar == "business day"
            spans = {MINUTE: MINUTE, HOUR: HOUR, DAY: DAY, WEEK: 5 * DAY if is_business else WEEK}
            periods = {span: length // self.step for span, length in spans.items() if length % self.step == 0}
            if self.step >= DAY:
                periods[YEAR] = (261 if is_business else 365) * DAY // self.step
        return dict([cycle for cycle in periods.items() if 2 <= cycle[1] <= _MAX_SEASONAL_PERIOD][-2:])

    def compute_phases(self, ticks: np.ndarray) -> np.ndarray:
        """Return each tick's phase in each cycle, in local time, with shape (ticks, cycles)."""
        seasonal_periods = self.get_seasonal_periods()
        phases = np.empty((len(ticks), len(seasonal_periods)), np.int16)
        if self.calendar in MONTHLY_CALENDARS:
            phases[:] = (ticks % YEAR // self.step)[:, None]
            return phases
        local_times = self.to_local_times(ticks)
        for column, (span, period) in enumerate(seasonal_periods.items()):
            if self.offset is not None:
                phases[:, column] = ticks // self.step % period
            elif span == YEAR:
                days = (local_times // DAY).view("M8[D]")
                day_of_year = (days - days.astype("M8[Y]")).view(np.int64)
                phases[:, column] = np.minimum(day_of_year * period // 365, period - 1)
            elif self.slots is not None:
                phases[:, column] = np.unique(self.slots % span).searchsorted(
                    get_week_offsets(local_times) % span
                )
            else:
                phases[:, column] = get_week_offsets(local_times) % span // self.step
        return phases

    def _convert_from_utc(self, utc: np.ndarray) -> np.ndarray:
        if self.zone is None:
            return utc
        return pd.DatetimeIndex(utc.view("M8[us]"), tz="UTC").tz_convert(self.zone.tz).tz_localize(None).asi8


def get_time_kind(times: pd.Index) -> str:
    """Return "integer", "duration" or "date"."""
    return {"i": "integer", "m": "duration"}.get(times.dtype.kind, "date")


def get_zone(times: pd.Index) -> pd.DatetimeIndex | None:
    """Return an empty index with the time zone of `times`, if they have one."""
    return None if getattr(times, "tz", None) is None else times[:0].copy(deep=True)


def to_ticks(times: pd.Index) -> np.ndarray:
    """Return integers unchanged and other timestamps in microseconds, in UTC if they have a time zone."""
    if isinstance(times, pd.PeriodIndex):
        return times.array.asfreq("us", how="start").asi8
    if times.dtype.kind not in "mM":
        return times.to_numpy(np.int64)
    if times.unit == "ns" and (finer := times[times.asi8 % 1000 != 0]).size:
        raise ValueError(
            f"The timestamp {finer[0]} has sub-microsecond precision. Round or drop the timestamps."
        )
    return times.array.as_unit("us").asi8
