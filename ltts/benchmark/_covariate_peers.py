"""Peers that read covariates, for the rolling-origin protocol: Chronos-2, and LightGBM through mlforecast."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator

from ltts.benchmark._adapters import INTERVAL_LEVELS, stack_deciles
from ltts.benchmark._windows import DECILES, ForecastWindow, WindowForecast

_CALIBRATION_WINDOW_COUNT = 2  # mlforecast's default and minimum


@dataclass(kw_only=True, eq=False, repr=False)
class Chronos2Peer(BaseEstimator):
    """Zero-shot Chronos-2 on all targets, past covariates and future covariates of each series."""

    horizon: int = 1
    model: str = "amazon/chronos-2"  # a name on the Hugging Face Hub, or a directory
    dtype: str = "float32"
    cross_learning: bool = False

    def fit_window(self, window: ForecastWindow, quantiles: bool) -> None:
        self.pipeline_ = _load_chronos(self.model, self.dtype)

    def predict_window(self, window: ForecastWindow, quantiles: bool) -> WindowForecast:
        data = window.data
        inputs = [
            {
                "target": history[list(data.targets)].to_numpy(np.float32).T.copy(),
                "past_covariates": {
                    name: _to_covariate_array(history[name])
                    for name in (*data.past_covariates, *data.future_covariates)
                },
                "future_covariates": {
                    name: _to_covariate_array(future[name]) for name in data.future_covariates
                },
            }
            for (_, history), (_, future) in zip(
                window.history.groupby("unique_id"), window.future.groupby("unique_id"), strict=True
            )
        ]
        outputs, _ = self.pipeline_.predict_quantiles(
            inputs, self.horizon, DECILES, cross_learning=self.cross_learning
        )
        deciles = torch.stack(outputs).float().numpy()
        return deciles[..., DECILES.index(0.5)], deciles if quantiles else None


@dataclass(kw_only=True, eq=False, repr=False)
class LightGBMPeer(BaseEstimator):
    """One recursive LightGBM model of all standardized series, with mlforecast's conformal intervals."""

    horizon: int = 1
    period: int = 1
    random_state: int = 0
    options: dict[str, Any] = field(default_factory=dict)  # for LGBMRegressor

    def fit_window(self, window: ForecastWindow, quantiles: bool) -> None:
        from lightgbm import LGBMRegressor
        from mlforecast import MLForecast
        from mlforecast.lag_transforms import RollingMean
        from mlforecast.target_transforms import LocalStandardScaler
        from mlforecast.utils import PredictionIntervals

        history, _ = _make_feature_frames(window)
        defaults = {"random_state": self.random_state, "n_jobs": torch.get_num_threads(), "verbosity": -1}
        self.model_ = MLForecast(
            {"mean": LGBMRegressor(**defaults | self.options)},
            freq=1,
            lags=sorted({*range(1, 8), *(self.period * multiple for multiple in (1, 2, 3, 7))}),
            lag_transforms={1: [RollingMean(max(7, self.period), min_samples=1)]},
            target_transforms=[LocalStandardScaler()],
        )
        min_length = history.groupby("unique_id").size().min()
        self.has_intervals_ = quantiles and min_length > _CALIBRATION_WINDOW_COUNT * self.horizon + 1
        intervals = PredictionIntervals(_CALIBRATION_WINDOW_COUNT, self.horizon, scale_estimator="std")
        self.model_.fit(
            history,
            static_features=[],
            dropna=False,
            prediction_intervals=intervals if self.has_intervals_ else None,
        )

    def predict_window(self, window: ForecastWindow, quantiles: bool) -> WindowForecast:
        history, future = _make_feature_frames(window)
        options = (
            {"level": INTERVAL_LEVELS, "transfer_conformal": "scale_aligned"} if self.has_intervals_ else {}
        )
        forecast = self.model_.predict(self.horizon, new_df=history, X_df=future, **options)
        shape = (-1, len(window.data.targets), self.horizon)
        columns = {name.removeprefix("mean-"): forecast[name].to_numpy().reshape(shape) for name in forecast}
        return columns["mean"], stack_deciles(columns) if self.has_intervals_ else None


@cache  # so that the warm-up, and not the measured run, loads the weights
def _load_chronos(model: str, dtype: str) -> Any:
    from chronos import Chronos2Pipeline

    device = "cuda" if torch.cuda.is_available() else "cpu"
    return Chronos2Pipeline.from_pretrained(model, device_map=device, dtype=getattr(torch, dtype))


def _to_covariate_array(column: pd.Series) -> np.ndarray:
    return column.to_numpy(np.float32 if pd.api.types.is_numeric_dtype(column) else str).copy()


def _make_feature_frames(window: ForecastWindow) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the history and the future with one series per target, integer time and numeric features."""
    data = window.data
    rows = pd.concat([window.history.assign(is_future=False), window.future.assign(is_future=True)])
    rows = rows.sort_values(["unique_id", "ds"], ignore_index=True)
    series = rows.groupby("unique_id")
    features = [rows[name] for name in data.future_covariates] + [
        series[name].ffill() for name in data.static_covariates
    ]
    features = [
        # A hash gives a category the same code in every window.
        feature
        if pd.api.types.is_numeric_dtype(feature)
        else pd.util.hash_pandas_object(feature, index=False) % 2**24
        for feature in features
    ]
    if rows["ds"].dtype.kind == "M":
        features += [rows["ds"].dt.hour, rows["ds"].dt.day_of_week, rows["ds"].dt.day_of_year]
    table = pd.DataFrame(
        {f"x{index}": feature.astype(float) for index, feature in enumerate(features)}, rows.index
    )
    table = table.assign(ds=series.cumcount(), is_future=rows["is_future"])
    target_count = len(data.targets)
    table = pd.concat(
        table.assign(unique_id=series.ngroup() * target_count + index, target=index)
        for index in range(target_count)
    )
    table = table.sort_values(["unique_id", "ds"], ignore_index=True)
    is_future = table.pop("is_future")
    return table[~is_future].assign(y=np.concatenate(window.get_filled_series())), table[is_future]
