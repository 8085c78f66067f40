"""The steps after the origin that a model forecasts, and which of them are returned."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
from sklearn.utils import check_scalar

from ltts._data.series.calendars import DAY
from ltts._data.series.long_format import LongFormatSeries
from ltts._data.series.schema import Schema

_MAX_CLOSED_DAYS = 10  # in a short horizon; a longer gap in the history is an outage
_CLOSED_DAY_MARGIN = 2  # the future may have more closed days than any window of the history


@dataclass(frozen=True)
class ForecastSteps:
    """A model forecasts `total` steps. The first `gap` are dropped, and `spare` ones replace closed days."""

    horizon: int
    gap: int = 0
    spare: int = 0

    @classmethod
    def infer(cls, schema: Schema, table: LongFormatSeries, horizon: int, gap: int) -> "ForecastSteps":
        """Return the steps to fit, given the closed days that the calendar declares or that `table` omits."""
        frequency, spare = table.frequency, 0
        if frequency.closed_days is not None:
            end = frequency.encode_local_times(frequency.closed_days[-1:] * DAY + DAY)[0]
            step_count = max(0, (end - table.times.min()) // frequency.step) + horizon
            ticks = table.times.min() + np.arange(-horizon, step_count + 1) * frequency.step
            ticks = ticks[~frequency.find_closed(ticks)]
            spare = _count_skipped_steps(np.zeros(len(ticks)), ticks // frequency.step, horizon)
        elif schema.columns.future and frequency.kind == "date" and frequency.step == DAY:
            skipped_count = _count_skipped_steps(table.series, table.times // DAY, horizon)
            max_spare = _MAX_CLOSED_DAYS + horizon // 10 if skipped_count else 0
            spare = min(skipped_count + _CLOSED_DAY_MARGIN, max_spare)
        return cls(int(horizon), int(gap), spare)

    @property
    def total(self) -> int:
        return self.gap + self.horizon + self.spare

    def resolve_horizon(self, horizon: int | None = None) -> int:
        """Return the validated `horizon`, or the fitted horizon if it is None."""
        if horizon is not None and check_scalar(horizon, "horizon", Integral, min_val=1) > self.horizon:
            raise ValueError(
                f"horizon={horizon} exceeds the fitted horizon of {self.horizon}. Refit with a longer one."
            )
        return horizon or self.horizon

    def select_open_steps(
        self, context: LongFormatSeries, horizon: int, is_given: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the indices of the first `horizon` open steps after the gap, with shape (series, horizon).

        A step is open unless the calendar closes it or `is_given`, of shape (series, total), is False. If
        too few are open, the result includes the earliest other steps.
        """
        indices = self.gap + np.arange(horizon + self.spare)
        if not self.spare:
            return np.broadcast_to(indices, (len(context.keys), horizon))
        ticks = context.last_times[:, None] + (indices + 1) * context.frequency.step
        ranks = 2 * context.frequency.find_closed(ticks.ravel()).reshape(ticks.shape)
        if is_given is not None:
            ranks += ~is_given[:, indices]
        return self.gap + np.sort(np.argsort(ranks, axis=1, kind="stable")[:, :horizon], axis=1)


def _count_skipped_steps(series: np.ndarray, positions: np.ndarray, horizon: int) -> int:
    """Return the largest number of steps without a row between a row and the `horizon`-th after it."""
    spans = (positions[horizon:] - positions[:-horizon])[series[horizon:] == series[:-horizon]]
    return int(spans.max(initial=horizon)) - horizon
