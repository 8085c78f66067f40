"""Conversion of a pandas frequency, from the parameter `freq` or from an index, to a `Frequency`."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries import offsets
from pandas.tseries.frequencies import to_offset

from ltts._data.series.calendars import DAY, HOUR, MONTH, WEEK, get_week_offsets
from ltts._data.series.frequency import Frequency, get_time_kind, get_zone, to_ticks

_MONTHLY_OFFSETS = {
    offset_type: (calendar, month_count)
    for calendar, offset_types in {
        "month": (offsets.MonthBegin, offsets.QuarterBegin, offsets.YearBegin),
        "month end": (offsets.MonthEnd, offsets.QuarterEnd, offsets.YearEnd),
        "business month start": (offsets.BMonthBegin, offsets.BQuarterBegin, offsets.BYearBegin),
        "business month end": (offsets.BMonthEnd, offsets.BQuarterEnd, offsets.BYearEnd),
    }.items()
    for offset_type, month_count in zip(offset_types, (1, 3, 12), strict=True)
}
_NAMED_OFFSETS = (
    offsets.SemiMonthBegin,
    offsets.SemiMonthEnd,
    offsets.WeekOfMonth,
    offsets.LastWeekOfMonth,
    offsets.FY5253,
    offsets.FY5253Quarter,
)
# Offsets that timestamps alone do not determine.
CALENDAR_OFFSETS = (offsets.BusinessDay, offsets.BusinessHour, *_NAMED_OFFSETS)


def convert_freq(freq: Any, times: pd.Index) -> Frequency:
    """Return the frequency that `freq`, an integer or a pandas frequency, denotes for the index `times`."""
    kind = get_time_kind(times)
    if isinstance(freq, Integral) != (kind == "integer"):
        raise ValueError(
            f"freq={freq!r} does not apply to timestamps such as {times[0]}; expected an integer for integer "
            "timestamps, and a pandas frequency such as 'D' for others."
        )
    if kind == "integer":
        return Frequency(kind, int(freq))
    offset, zone = _parse_offset(freq), get_zone(times)
    if offset.n < 1:
        raise ValueError(f"freq={freq!r} is not positive.")
    if isinstance(offset, offsets.Day | offsets.Week):
        step = offset.n * (WEEK if isinstance(offset, offsets.Week) else DAY)
        return Frequency("day" if kind == "date" else kind, step, zone)
    if isinstance(offset, offsets.Tick):
        return Frequency("elapsed" if kind == "date" else kind, offset.nanos // 1000, zone)
    if kind == "date" and type(offset) in _MONTHLY_OFFSETS:
        calendar, month_count = _MONTHLY_OFFSETS[type(offset)]
        return Frequency(calendar, offset.n * month_count * MONTH, zone)
    if kind == "date" and type(offset) is offsets.BusinessDay:
        return Frequency("business day", offset.n * DAY, zone)
    if kind == "date" and isinstance(offset, _NAMED_OFFSETS):
        return Frequency("offset", offset.n * DAY, zone, offset=offset.base.freqstr)
    if kind == "date" and isinstance(offset, CALENDAR_OFFSETS):
        return _convert_business_offset(offset, times)
    raise ValueError(f"freq={freq!r} is not supported for timestamps such as {times[0]}.")


def _parse_offset(freq: Any) -> offsets.BaseOffset:
    try:
        return to_offset(freq)
    except ValueError:  # "M", "Q" and "Y" are valid only for periods
        return to_offset(freq, is_period=True)


def _convert_business_offset(offset: offsets.BaseOffset, times: pd.Index) -> Frequency:
    """Return the weekly schedule and the holidays of business hours or custom business days."""
    weekmask = offset.calendar.weekmask if offset.calendar else "1111100"
    if isinstance(offset, offsets.BusinessHour):
        step, weekly = (
            HOUR,
            offsets.CustomBusinessHour(offset.n, False, weekmask, [], None, offset.start, offset.end),
        )
    else:
        step, weekly = DAY, offsets.CustomBusinessDay(offset.n, weekmask=weekmask)
    first = times[:1].to_timestamp() if isinstance(times, pd.PeriodIndex) else times[:1].tz_localize(None)
    week = pd.date_range(first[0], first[0] + pd.Timedelta(weeks=1), freq=weekly)
    holidays = offset.calendar.holidays.view(np.int64).copy() if offset.calendar else ()
    return Frequency(
        "schedule",
        offset.n * step,
        get_zone(times),
        slots=np.unique(get_week_offsets(to_ticks(week))),
        closed_days=np.asarray(holidays) if len(holidays) else None,
    )
