"""Plotting of a series against its time index."""

from typing import Any

import pandas as pd

from ltts.inspection._display import escape_label


def convert_times(times: pd.Index) -> pd.Index:
    """Return `times` in a type that matplotlib plots."""
    if isinstance(times, pd.PeriodIndex):
        return times.to_timestamp()
    return times.total_seconds() if isinstance(times, pd.TimedeltaIndex) else times


def plot_series(ax: Any, series: pd.Series, **style: Any) -> pd.Index:
    """Draw `series` on labeled axes, and return its index converted for matplotlib."""
    from ltts.inspection._date_ticks import set_date_ticks

    times = convert_times(series.index)
    ax.plot(times, series.to_numpy(), **style)
    if isinstance(times, pd.DatetimeIndex):
        set_date_ticks(ax.xaxis, times.tz)
    else:  # dates need no label, and it could overlap their year and month
        ax.set_xlabel("time, s" if isinstance(series.index, pd.TimedeltaIndex) else "time")
    ax.set_ylabel(escape_label(series.name) if isinstance(series.name, str) else "value")
    return times


def compute_step_edges(index: pd.Index) -> pd.Index:
    """Return the edges of the cells that are centered on the timestamps of `index`, for matplotlib."""
    times: Any = convert_times(index)
    half_step = (times[1:] - times[:-1]).min() / 2 if len(times) > 1 else None
    if half_step is None:
        half_step = pd.Timedelta(hours=12) if isinstance(times, pd.DatetimeIndex) else 0.5
    return (times - half_step).append(times[-1:] + half_step)
