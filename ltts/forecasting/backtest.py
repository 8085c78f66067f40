"""The result of a backtest."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from ltts._models.atm.calibration import check_quantile_levels
from ltts.forecasting._metrics import compute_metrics
from ltts.forecasting._origins import BacktestOrigins
from ltts.forecasting._predictor import DEFAULT_QUANTILE_LEVELS
from ltts.forecasting._seasonal_naive import compute_naive_errors, forecast_seasonal_naive
from ltts.forecasting._selection import find_channel, find_series, format_series_name, take_series


@dataclass(frozen=True, eq=False)
class Backtest:
    """Forecasts from many origins with the actual values, ordered by series and then by time.

    Attributes
    ----------
    forecast, actual : ndarray of shape (origins, channels, horizon)
        `actual` is NaN where a value is missing.
    quantiles : ndarray of shape (origins, channels, horizon, levels)
    levels : list of float
        The forecaster's `quantiles`, ascending; empty if it has none.
    channels : pandas.Index
        The names of the forecast columns.
    """

    forecast: np.ndarray = field(repr=False)
    actual: np.ndarray = field(repr=False)
    quantiles: np.ndarray = field(repr=False)
    levels: list[float]
    channels: pd.Index
    _origins: BacktestOrigins = field(repr=False)

    @property
    def series(self) -> pd.Index:
        """Each origin's series: its id, or its index."""
        return self._origins.table.keys.take(self._origins.series)

    @property
    def origins(self) -> pd.Index:
        """The timestamp of each forecast's first step."""
        return self._origins.table.decode_timestamps(self._origins.compute_times()[:, 0])

    def to_frame(self) -> Any:
        """Return one row for each origin, channel and step.

        The columns are the series' id (for a panel), `origin`, `channel`, `step` (from 1), `time`,
        `forecast`, `actual` and, for each quantile, one named like `q0.9`.
        """
        origin, channel, step = np.indices(self.forecast.shape).reshape(3, -1)
        table = self._origins.table
        frame = pd.DataFrame(
            {
                "origin": self.origins.take(origin),
                "channel": self.channels.to_flat_index().take(channel),
                "step": step + 1,
                "time": table.decode_timestamps(self._origins.compute_times()[origin, step]),
                "forecast": self.forecast.ravel(),
                "actual": self.actual.ravel(),
                **{f"q{level:g}": self.quantiles[..., i].ravel() for i, level in enumerate(self.levels)},
            }
        )
        if table.input_format.panel:
            ids = self._build_id_frame().take(self._origins.series[origin]).reset_index(drop=True)
            frame = pd.concat([ids, frame], axis=1)
        backend = table.input_format.backend
        return frame if backend is None else backend.convert_from_pandas(frame)

    def compute_metrics(
        self,
        by: str | Sequence[str] = (),
        *,
        period: int | None = None,
        quantiles: Sequence[float] | None = None,
    ) -> pd.DataFrame:
        """Return the errors of the forecasts beside those of seasonal naive. Missing actuals are skipped.

        Parameters
        ----------
        by : {"series", "channel", "origin", "step"} or a list of them, default=()
            The groups to report. By default, all forecasts form one group.
        period : int, optional
            The season of seasonal naive and of the scale. By default the shortest calendar cycle, such as 7
            for days and 12 for months, and 1 without one.
        quantiles : sequence of float, optional
            The levels to score. By default `levels` or, if it is empty, 0.1, 0.5 and 0.9.

        Returns
        -------
        pandas.DataFrame
            Indexed by the groups and by `method`, which is "forecast" or "seasonal_naive". The columns are
            `mase`, `wape`, `bias` (the signed WAPE), `quantile_loss` (twice the mean pinball loss, scaled as
            in MASE) and `coverage` (from the lowest to the highest quantile). A forecast whose scale is 0 is
            left out of the scaled metrics, and a metric is NaN where it is undefined.
        """
        origins, predictor = self._origins, self._origins.predictor
        period = (
            predictor.naive_period if period is None else check_scalar(period, "period", Integral, min_val=1)
        )
        groups, index = self._number_groups([by] if isinstance(by, str) else list(by))
        levels, own_quantiles = self._resolve_quantiles(quantiles)
        history = predictor.build_panel(origins.table), origins.series, origins.positions
        scales = compute_naive_errors(*history, period)
        naive, naive_quantiles = forecast_seasonal_naive(*history, origins.steps, period, levels)
        actual = np.where(np.isnan(naive), np.nan, self.actual)
        methods = {"forecast": (self.forecast, own_quantiles), "seasonal_naive": (naive, naive_quantiles)}
        frames = [
            pd.DataFrame(compute_metrics(actual, *arrays, levels, scales, groups))
            for arrays in methods.values()
        ]
        labels = pd.concat([index.assign(method=method) for method in methods]).sort_index(kind="stable")
        metrics = pd.concat(frames).sort_index(kind="stable")
        return metrics.set_axis(labels.set_index(list(labels.columns)).index)

    def inspect_series(
        self, series: Hashable = 0, channel: Hashable = 0, *, series_id: Hashable = None
    ) -> "SeriesBacktest":
        """Return one series and channel, selected as in `ATMForecaster.inspect_window`."""
        origins, table = self._origins, self._origins.table
        index, channel_index = find_series(table, series, series_id), find_channel(self.channels, channel)
        if not (is_selected := origins.series == index).any():
            raise ValueError(f"The series {table.keys[index]} has no origin in this backtest.")
        forecast, actual, quantiles = (x[is_selected] for x in (self.forecast, self.actual, self.quantiles))
        selected = Backtest(
            forecast, actual, quantiles, self.levels, self.channels, origins.select(is_selected)
        )
        levels, quantiles = selected._resolve_quantiles(None)
        times = selected._origins.compute_times()
        rows = pd.MultiIndex.from_arrays(
            [selected.origins.repeat(len(origins.steps)), table.decode_timestamps(times.ravel())],
            names=["origin", "time"],
        )
        name = self.channels[channel_index]
        return SeriesBacktest(
            format_series_name(table, index),
            take_series(table, index)[channel_index].rename(name),
            pd.Series(forecast[:, channel_index].ravel(), rows, name=name),
            pd.DataFrame(quantiles[:, channel_index].reshape(len(rows), len(levels)), rows, levels),
        )

    def _resolve_quantiles(self, quantile_levels: Sequence[float] | None) -> tuple[list[float], np.ndarray]:
        """Return the levels and the quantiles, which are forecast now unless they are `self.quantiles`."""
        if quantile_levels is None and (self.levels or not self._origins.predictor.has_quantiles):
            return self.levels, self.quantiles
        levels = check_quantile_levels(
            DEFAULT_QUANTILE_LEVELS if quantile_levels is None else quantile_levels
        )
        return levels, self._origins.compute_forecasts(levels)[1]

    def _number_groups(self, by: list[str]) -> tuple[np.ndarray, pd.DataFrame]:
        """Return each forecast value's group number, and a row of labels for each group."""
        origin, channel, step = np.ix_(*map(np.arange, self.forecast.shape))
        origin_codes, times = pd.factorize(self.origins, sort=True)
        axes = {
            "series": (self._origins.series[origin], self._build_id_frame()),
            "channel": (channel, pd.DataFrame({"channel": self.channels.to_flat_index()})),
            "origin": (origin_codes[origin], pd.DataFrame({"origin": times})),
            "step": (step, pd.DataFrame({"step": step.ravel() + 1})),
        }
        if not set(by) <= set(axes) or len(set(by)) < len(by):
            raise ValueError(f"by={by} is invalid; expected distinct names among {list(axes)}.")
        if not by:
            return np.array(0), pd.DataFrame(index=[0])
        codes, labels = zip(*(axes[name] for name in by), strict=True)
        shape = tuple(map(len, labels))
        flat_codes = np.ravel_multi_index(codes, shape)
        used_codes, groups = np.unique(flat_codes, return_inverse=True)
        frames = zip(labels, np.unravel_index(used_codes, shape), strict=True)
        index = pd.concat([frame.take(rows).reset_index(drop=True) for frame, rows in frames], axis=1)
        return groups.reshape(flat_codes.shape), index

    def _build_id_frame(self) -> pd.DataFrame:
        """Return the id columns, with a row for each series."""
        keys = self._origins.table.keys
        return keys.to_frame(index=False).set_axis([name or "series" for name in keys.names], axis=1)


@dataclass(frozen=True, eq=False)
class SeriesBacktest:
    """One series and channel of a backtest.

    Attributes
    ----------
    series_name : str
        The id with its column name, or "" for a single series.
    actual : pandas.Series
        All rows of the series, including those before the first origin.
    forecast : pandas.Series
        Indexed by `origin` and `time`.
    quantiles : pandas.DataFrame
        With that index, and a column for each level that `Backtest.compute_metrics` scores by default.
    """

    series_name: str
    actual: pd.Series
    forecast: pd.Series
    quantiles: pd.DataFrame
