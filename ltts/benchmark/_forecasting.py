"""The long-horizon protocol for tables, and the M4 protocol for panels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ltts.benchmark._adapters import check_forecast, configure_forecaster
from ltts.benchmark._profiler import ResourceProfiler
from ltts.benchmark._rolling import RollingOriginTask
from ltts.benchmark._task import Task, check_positive
from ltts.datasets import LongFrameData, PanelData, TableData
from ltts.metrics import interval_coverage, mase, owa, smape

_MAX_CHUNK_VALUES = 2**23  # per call to backtest; all forecasts for Electricity would take 8 GB


@dataclass(frozen=True, kw_only=True, eq=False)
class LongHorizonTask(Task):
    data: TableData
    horizon: int
    stride: int

    protocol = "long-horizon"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.horizon > (row_count := len(self._target_rows)):
            raise ValueError(
                f"The {self.part} split of {self.data.name} has {row_count} rows, fewer than the horizon, "
                f"{self.horizon}."
            )

    @property
    def setting(self) -> str:
        return f"horizon {self.horizon}" + (f", stride {self.stride}" if self.stride > 1 else "")

    @property
    def _target_rows(self) -> range:
        return range(*(self.data.borders[1:] if self.part == "test" else self.data.borders[:2]))

    def make_warmup_task(self) -> Self:
        end = min(self.data.borders[0], 1024)
        data = replace(self.data, frame=self.data.frame.iloc[:, :2], borders=(end, end, end + 1))
        return replace(self, data=data, horizon=1, part="test")

    def run(self, estimator: Any, profiler: ResourceProfiler) -> dict[str, float]:
        train_end, targets = self.data.borders[0], self._target_rows
        train = self.data.frame.iloc[:train_end]
        frame = (self.data.frame - train.mean()) / train.std(ddof=0).replace(0, 1)
        model = _configure_series_forecaster(estimator, self.horizon, _infer_seasonal_period(frame.index))
        # A scored validation split must not also be used for early stopping.
        validation = frame.iloc[train_end : targets.start] if targets.start > train_end else None
        with profiler.measure("fit"):
            model.fit(frame.iloc[:train_end], X_val=validation)

        windows = np.lib.stride_tricks.sliding_window_view(frame.to_numpy(), self.horizon, axis=0)
        origins = targets[: len(targets) - self.horizon + 1 : self.stride]
        chunk_size = max(1, _MAX_CHUNK_VALUES // windows[0].size)
        scores, weights = [], []
        for chunk in (origins[first : first + chunk_size] for first in range(0, len(origins), chunk_size)):
            with profiler.measure("predict"):
                result = model.backtest(frame.iloc[: chunk[-1] + self.horizon], chunk[0], self.stride)
            actual = windows[chunk]  # (origins, channels, horizon)
            observed = ~np.isnan(actual)
            errors = (check_forecast(result.forecast, actual.shape) - actual)[observed]
            if errors.size:
                coverage = (
                    _compute_coverages(actual, result.quantiles, model) if _get_quantile_levels(model) else {}
                )
                scores.append({"mse": np.mean(errors**2), "mae": np.mean(np.abs(errors)), **coverage})
                weights.append(errors.size)
        return {
            name: float(np.average([chunk_scores[name] for chunk_scores in scores], weights=weights))
            for name in scores[0]
        }


@dataclass(frozen=True, kw_only=True, eq=False)
class M4Task(Task):
    data: PanelData

    protocol = "M4"

    @property
    def setting(self) -> str:
        return f"horizon {self.data.futures.shape[1]}"

    def make_warmup_task(self) -> Self:
        return replace(
            self, data=replace(self.data, histories=self.data.histories[:2], futures=self.data.futures[:2])
        )

    def run(self, estimator: Any, profiler: ResourceProfiler) -> dict[str, float]:
        histories, actual, period = self.data.histories, self.data.futures, self.data.period
        horizon = actual.shape[1]
        if self.part == "val":
            actual = np.stack([history[-horizon:] for history in histories])
            histories = [history[:-horizon] for history in histories]
        model = _configure_series_forecaster(estimator, horizon, period)
        with profiler.measure("fit"):
            model.fit([history.copy() for history in histories])
        with profiler.measure("predict"):
            forecast = check_forecast(model.predict(), actual.shape)
        return {
            "smape": smape(actual, forecast),
            "mase": mase(actual, forecast, histories, period),
            "owa": owa(actual, forecast, histories, period),
            **(
                _compute_coverages(actual, np.asarray(model.predict_quantiles()), model)
                if _get_quantile_levels(model)
                else {}
            ),
        }


def forecasting_tasks(
    datasets: Iterable[TableData | PanelData | LongFrameData],
    horizons: Sequence[int] = (96, 192, 336, 720),
    seeds: Sequence[int] = (0,),
    part: str = "test",
    stride: int = 1,
    *,
    quantiles: bool = True,
) -> list[Task]:
    """Create one task per table, horizon and seed, and one per panel or long frame and seed.

    Parameters
    ----------
    datasets : iterable of TableData, PanelData or LongFrameData
        From `ltts.datasets`. Tables follow the long-horizon protocol. Panels follow M4's, and long frames the
        rolling-origin protocol, each at its own horizon.
    horizons : sequence of int
        Steps to forecast in a table.
    seeds : sequence of int
        Each is the estimator's `random_state`.
    part : {"test", "val"}
        The split to score. A panel's validation split is the last `horizon` values of each history.
    stride : int
        Rows between a table's origins. Published results use 1.
    quantiles : bool
        Whether a long frame's deciles are forecast and scored, besides its medians.
    """
    check_positive(horizon=min(horizons), stride=stride)
    tasks: list[Task] = []
    for data in datasets:
        if isinstance(data, PanelData):
            tasks += [M4Task(data=data, seed=seed, part=part) for seed in seeds]
        elif isinstance(data, LongFrameData):
            tasks += [
                RollingOriginTask(data=data, quantiles=quantiles, seed=seed, part=part) for seed in seeds
            ]
        else:
            tasks += [
                LongHorizonTask(data=data, horizon=horizon, stride=stride, seed=seed, part=part)
                for horizon in horizons
                for seed in seeds
            ]
    return tasks


def _configure_series_forecaster(estimator: Any, horizon: int, period: int) -> Any:
    model = configure_forecaster(estimator, horizon, period)
    if not hasattr(model, "backtest"):
        raise TypeError(f"{type(model).__name__} supports only the rolling-origin protocol, on long frames.")
    return model


def _infer_seasonal_period(index: pd.Index) -> int:
    """Return the rows per day, week or year, for peers that require a seasonal period."""
    if not isinstance(index, pd.DatetimeIndex):
        return 1
    days_per_row = (index[-1] - index[0]) / (len(index) - 1) / pd.Timedelta(days=1)
    days_per_season = (
        1 if days_per_row < 1 else 7 if days_per_row < 2 else 365.25 if days_per_row > 27 else days_per_row
    )
    return max(1, round(days_per_season / days_per_row))


def _get_quantile_levels(model: Any) -> list[float]:
    return [] if getattr(model, "quantiles", None) is None else sorted(round(q, 6) for q in model.quantiles)


def _compute_coverages(actual: np.ndarray, quantiles: np.ndarray, model: Any) -> dict[str, float]:
    """Return the coverage of each central interval. The last axis of `quantiles` is the quantile level."""
    bounds = dict(zip(_get_quantile_levels(model), np.moveaxis(quantiles, -1, 0), strict=True))
    return {
        f"coverage_{100 * (high - low):g}": interval_coverage(actual, bounds[low], bounds[high])
        for low in bounds
        if low < 0.5 and (high := round(1 - low, 6)) in bounds
    }
