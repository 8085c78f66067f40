"""The forecast origins of a backtest, and the fitted models that forecast from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from ltts._data.ragged import enumerate_ragged
from ltts._data.series import LongFormatSeries
from ltts._data.series.leakage import count_seen_steps
from ltts._models.atm.inference import get_targets
from ltts.forecasting._predictor import Predictor


@dataclass(frozen=True, eq=False)
class BacktestOrigins:
    """Origins in `table`, ordered by series and then by time."""

    table: LongFormatSeries
    series: np.ndarray  # (origins,) indices into `table.keys`
    positions: np.ndarray  # (origins,) the grid row that follows each history
    steps: np.ndarray  # (horizon,) the indices of the returned steps among the fitted steps
    fits: list[tuple[Predictor, np.ndarray]]  # each model, and the indices of its origins

    @property
    def predictor(self) -> Predictor:
        """The last model. All have the same columns and steps."""
        return self.fits[-1][0]

    def select(self, mask: np.ndarray) -> "BacktestOrigins":
        """Return the origins for which `mask` is True."""
        new_indices = mask.cumsum() - 1
        fits = [(predictor, new_indices[indices[mask[indices]]]) for predictor, indices in self.fits]
        return replace(self, series=self.series[mask], positions=self.positions[mask], fits=fits)

    def compute_times(self) -> np.ndarray:
        """Return the tick of each step, as (origins, horizon)."""
        return self.table.get_times(self.series[:, None], self.positions[:, None] + self.steps)

    def read_targets(self) -> np.ndarray:
        """Return the actual values (origins, channels, horizon)."""
        panel = self.predictor.build_panel(self.table)
        return get_targets(panel, self.series, self.positions + self.steps[0], len(self.steps))

    def compute_forecasts(self, quantile_levels: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """Return the forecasts (origins, channels, horizon), and the quantiles on one more axis."""
        chunks = [
            predictor.compute_forecasts(
                predictor.build_panel(self.table),
                self.series[indices],
                self.positions[indices],
                self.steps[-1] + 1,
                quantile_levels,
            )
            for predictor, indices in self.fits
        ]
        forecast, quantiles = chunks[0]
        if len(chunks) > 1:
            order = np.concatenate([indices for _, indices in self.fits]).argsort()
            forecast, quantiles = (np.concatenate(arrays)[order] for arrays in zip(*chunks, strict=True))
        return forecast[:, :, self.steps[0] :], quantiles[:, :, self.steps[0] :]


def list_backtest_origins(
    table: LongFormatSeries, start: Any, stride: int, horizon: int, date_format: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the series index and the grid row of each origin.

    The origin at row index p directly follows row p - 1, as the forecast from the first p rows does.
    """
    offsets = table.offsets
    row_counts = np.diff(offsets)
    if not isinstance(start, Integral):
        first_rows = np.add.reduceat(
            table.times < table.encode_time(start, date_format), offsets[:-1], dtype=np.int64
        )
    elif start == 0:
        raise ValueError(
            "start=0 leaves no history before the origin; expected a positive or negative row index."
        )
    else:
        first_rows = row_counts + start if int(start) < 0 else np.full_like(row_counts, start)
    first_rows = np.maximum(first_rows, 1)
    series, origin_indices = enumerate_ragged(np.maximum(-((first_rows - row_counts) // stride), 0))
    origins = (
        table.get_positions(
            series, table.times[(offsets[:-1] + first_rows)[series] + origin_indices * stride - 1]
        )
        + 1
    )
    if not (is_complete := origins + horizon <= table.lengths[series]).any():
        raise ValueError(
            f"No forecast of {horizon} steps from start={start!r} on fits in X, whose longest series has "
            f"{row_counts.max()} rows; expected an earlier start or a shorter horizon."
        )
    return series[is_complete], origins[is_complete]


def check_out_of_sample(
    table: LongFormatSeries, training_sample: LongFormatSeries, series: np.ndarray, first_steps: np.ndarray
) -> None:
    """Raise ValueError if a forecast of `series` at `first_steps` has a target that `fit` has seen."""
    seen_counts = count_seen_steps(table, training_sample)
    if (in_sample := series[first_steps < seen_counts[series]]).size:
        end = table.get_times(in_sample[0], seen_counts[in_sample[0]] - 1)
        raise ValueError(
            f"The backtest has targets that fit has seen: the training data extends to "
            f"{table.format_row(in_sample[0], end)}. Its errors would be too low. Pass refit=True or a later "
            "start, fit on earlier rows only, or pass allow_in_sample=True."
        )
