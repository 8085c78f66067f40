"""Public holidays as future covariates."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ltts._data.series.calendars import DAY, MONTHLY_CALENDARS
from ltts._data.series.frequency import Frequency

_STORED_YEARS = range(1950, 2101)  # the holidays package ends at 2100
_MAX_NAMED_HOLIDAYS = 16


@dataclass(frozen=True, eq=False)
class HolidayCalendar:
    """The dates of a region's holidays, as sorted days since 1970, and the features to derive from them.

    A feature counts the holidays in a row's day or longer period, shifted by an offset in such periods.
    """

    code: str
    days: np.ndarray  # all holidays, including substitute days
    named_days: tuple[np.ndarray, ...]  # for each holiday that occurs in the training data
    offsets: tuple[int, ...] = (-2, -1, 0, 1, 2)
    named_offsets: tuple[int, ...] = (-1, 0, 1)

    @classmethod
    def load(cls, code: str, frequency: Frequency, ticks: np.ndarray) -> "HolidayCalendar":
        """Load the calendar for a code such as "US" or "DE-BY", for training data at `ticks`."""
        import holidays  # importing it takes longer than a forecast

        if frequency.kind != "date":
            raise ValueError(f"holidays={code!r} needs series with dates, but X has none.")
        country, _, subdivision = code.upper().partition("-")
        try:
            observed, actual = (
                holidays.country_holidays(country, subdivision or None, _STORED_YEARS, observed=is_observed)
                for is_observed in (True, False)
            )
        except NotImplementedError as error:
            raise ValueError(f"holidays={code!r} is not a code such as 'US' or 'DE-BY': {error}") from error
        dates_by_name: dict[str, list] = {}
        for date in sorted(actual):
            for name in actual.get_list(date):
                dates_by_name.setdefault(name, []).append(date)
        first_day, last_day = frequency.to_local_times(np.array([ticks.min(), ticks.max()])) // DAY
        named_days = {name: _to_days(dates) for name, dates in dates_by_name.items()}
        counts = Counter(
            {name: int(np.sum((days >= first_day) & (days <= last_day))) for name, days in named_days.items()}
        )
        names = [name for name, _ in (+counts).most_common(_MAX_NAMED_HOLIDAYS)]
        return cls(code, _to_days(sorted(observed)), tuple(named_days[name] for name in names))

    @property
    def feature_count(self) -> int:
        return len(self.offsets) + len(self.named_days) * len(self.named_offsets)

    def encode(self, frequency: Frequency, ticks: np.ndarray) -> np.ndarray:
        """Return the features, of shape (ticks, feature_count). They are NaN without dates."""
        if frequency.kind != "date":
            return np.full((len(ticks), self.feature_count), np.nan, np.float32)
        codes, unique_ticks = pd.factorize(ticks)
        starts, ends = _get_period_bounds(frequency, unique_ticks)
        shifts = [(self.days, offset) for offset in self.offsets]
        shifts += [(days, offset) for days in self.named_days for offset in self.named_offsets]
        counts = [
            np.diff(np.searchsorted(days, np.array([starts, ends]) + offset * (ends - starts)), axis=0)[0]
            for days, offset in shifts
        ]
        return np.stack(counts, axis=1).astype(np.float32)[codes]


def _to_days(dates: list) -> np.ndarray:
    return np.array(dates, "M8[D]").astype(np.int64)


def _get_period_bounds(frequency: Frequency, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first day of each row's period, and the day after its last."""
    days = frequency.to_local_times(ticks) // DAY
    if frequency.step <= DAY and frequency.calendar != "offset":
        return days, days + 1
    if frequency.calendar in MONTHLY_CALENDARS and frequency.calendar.endswith("end"):
        return frequency.to_local_times(ticks - frequency.step) // DAY + 1, days + 1
    return days, frequency.to_local_times(ticks + frequency.step) // DAY
