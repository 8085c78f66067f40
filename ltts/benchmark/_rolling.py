"""The rolling-origin protocol for long frames with covariates: fit once, then forecast each window."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ltts.benchmark._adapters import check_forecast, configure_forecaster
from ltts.benchmark._profiler import ResourceProfiler
from ltts.benchmark._task import Task, check_positive
from ltts.benchmark._windows import DECILES, ForecastWindow, WindowForecast, iterate_windows
from ltts.datasets import LongFrameData
from ltts.metrics import interval_coverage

_WARMUP_ROW_COUNT = 128


@dataclass(frozen=True, kw_only=True, eq=False)
class RollingOriginTask(Task):
    data: LongFrameData
    quantiles: bool

    protocol = "rolling-origin"

    def __post_init__(self) -> None:
        super().__post_init__()
        data = self.data
        check_positive(
            horizon=data.horizon, window_count=data.window_count, step=data.step, period=data.period
        )

    @property
    def setting(self) -> str:
        return self.data.group or "all tasks"

    def make_warmup_task(self) -> Self:
        frame = self.data.frame
        frame = frame[frame["unique_id"].isin(frame["unique_id"].unique()[:2])]
        data = replace(
            self.data, frame=frame.groupby("unique_id").tail(_WARMUP_ROW_COUNT), horizon=2, window_count=1
        )
        return replace(self, data=data, part="test")

    def run(self, estimator: Any, profiler: ResourceProfiler) -> dict[str, float]:
        model = configure_forecaster(estimator, self.data.horizon, self.data.period)
        model = model if hasattr(model, "predict_window") else _ATMAdapter(model)
        window_scores: list[dict[str, float]] = []
        for window, actual in iterate_windows(self.data, self.part):
            if not window_scores:
                with profiler.measure("fit"):
                    model.fit_window(window, self.quantiles)
            with profiler.measure("predict"):
                medians, deciles = model.predict_window(window, self.quantiles)
            window_scores.append(_score_window(window, actual, medians, deciles))
        scores = pd.DataFrame(window_scores).mean().to_dict()
        references = self.data.references if self.part == "test" else {}
        return scores | {
            f"{metric}/{method}": scores[metric] / reference_score
            for method, reference_scores in references.items()
            for metric, reference_score in reference_scores.items()
            if metric in scores
        }


@dataclass
class _ATMAdapter:
    """Calls an estimator with `ATMForecaster`'s interface on the frames of a window."""

    model: Any

    def fit_window(self, window: ForecastWindow, quantiles: bool) -> None:
        self.model.set_params(
            quantiles=DECILES if quantiles else None,
            future_covariates=window.data.future_covariates,
            past_covariates=window.data.past_covariates,
            static_covariates=window.data.static_covariates,
        ).fit(window.history)

    def predict_window(self, window: ForecastWindow, quantiles: bool) -> WindowForecast:
        future = window.future if window.data.future_covariates else None
        forecast = self.model.predict(window.history, future=future, statistic="median")
        medians = forecast[list(window.data.targets)].to_numpy(float)
        if not quantiles:
            return window.unstack(medians), None
        deciles = self.model.predict_quantiles(window.history, future=future).drop(
            columns=["unique_id", "ds"]
        )
        return window.unstack(medians), window.unstack(deciles.to_numpy(float).reshape(*medians.shape, -1))


def _score_window(
    window: ForecastWindow, actual: np.ndarray, medians: np.ndarray, deciles: np.ndarray | None
) -> dict[str, float]:
    """Return MASE and, with `deciles`, the scaled quantile loss and the coverage of the 80% interval."""
    ids, targets = window.history["unique_id"], window.history[list(window.data.targets)].astype(float)
    scales = targets.groupby(ids).diff(window.data.period).abs().groupby(ids).mean()
    scales = scales.where(scales > 0).to_numpy()[..., None]

    def average_scaled(losses: np.ndarray) -> float:
        """Average over each target's observed values that have a scale, and then over the targets."""
        by_target = np.ma.masked_invalid(losses / scales).mean(axis=(0, 2))
        return float(by_target.filled(np.nan).mean())

    scores = {"mase": average_scaled(np.abs(actual - check_forecast(medians, actual.shape)))}
    if deciles is not None and not np.isnan(actual).all():
        errors = actual[..., None] - check_forecast(deciles, (*actual.shape, len(DECILES)))
        scores["sql"] = average_scaled(2 * (errors * (np.array(DECILES) - (errors < 0))).mean(axis=-1))
        scores["coverage_80"] = interval_coverage(actual, deciles[..., 0], deciles[..., -1])
    return scores
