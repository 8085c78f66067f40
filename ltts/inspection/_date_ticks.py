"""Date ticks whose labels do not overlap. This module imports matplotlib, so it is imported on use."""

from typing import Any

from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

_MIN_TICK_LIMIT, _MAX_TICK_LIMIT = 6, 11  # below 6, `AutoDateLocator` has no interval for some time spans
_DAY_LEVEL = 2  # the index of days in the formats of `ConciseDateFormatter`


class WidthAwareDateLocator(AutoDateLocator):
    """Limits the ticks by the width that the axis has when it is drawn."""

    axis: Any
    maxticks: dict[int, int]

    def __call__(self) -> Any:
        capacity = max(1, self.axis.get_tick_space())  # in labels as wide as three font sizes
        limit = min(max(capacity, _MIN_TICK_LIMIT), _MAX_TICK_LIMIT)
        self.minticks, self.maxticks = limit // 3, dict.fromkeys(self.maxticks, limit)
        start, end = sorted(self.axis.get_view_interval())
        ticks: list[float] = []
        for tick in super().__call__():
            if start <= tick <= end and (not ticks or tick - ticks[-1] >= (end - start) / capacity):
                ticks.append(tick)
        return ticks


def set_date_ticks(axis: Any, time_zone: Any) -> None:
    """Label `axis` with dates. Each day has its month, since the offset text would name only the last one."""
    locator = WidthAwareDateLocator(time_zone)
    formatter = ConciseDateFormatter(locator, time_zone)
    formatter.formats[_DAY_LEVEL] = formatter.zero_formats[_DAY_LEVEL] = "%d\n%b"
    formatter.offset_formats[_DAY_LEVEL] = "%Y"
    formatter.zero_formats[_DAY_LEVEL + 1] = "%d\n%b"  # midnight among hours
    axis.set_major_locator(locator)
    axis.set_major_formatter(formatter)
