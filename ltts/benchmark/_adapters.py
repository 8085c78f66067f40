"""Adapters that give other libraries' forecasters the `ATMForecaster` methods that the protocols call.

They are `fit(X, X_val)` on a (time, channels) frame or a list of 1-D series; `backtest(X, start, stride)` on
the frame; and `predict()` for the list. No peer uses `X_val`, as none stops early by default.
The rolling-origin protocol calls `fit_window` and `predict_window` instead.
"""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_regressor

from ltts.benchmark._windows import ForecastWindow, WindowForecast

Series: TypeAlias = pd.DataFrame | list[np.ndarray]

INTERVAL_LEVELS = [20, 40, 60, 80]  # percent; the central intervals whose bounds are the deciles
_SILENT_TRAINER_OPTIONS = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar"], False
)


class PeerBacktest(NamedTuple):
    forecast: np.ndarray  # (origins, channels, horizon)


def configure_forecaster(estimator: Any, horizon: int, period: int) -> Any:
    """Return `estimator` or its adapter, with `horizon` and, if it has that parameter, `period`."""
    model = (
        estimator
        if hasattr(estimator, "backtest") or hasattr(estimator, "predict_window")
        else _make_adapter(estimator)
    )
    model.set_params(horizon=horizon)
    return model.set_params(period=period) if "period" in model.get_params(deep=False) else model


def check_forecast(forecast: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return `forecast` as an array, or raise ValueError unless it is finite and has `shape`."""
    if np.shape(forecast) != shape:
        raise ValueError(f"The forecast has shape {np.shape(forecast)}; the protocol expects {shape}.")
    if not np.isfinite(forecast).all():
        raise ValueError("The forecast contains NaN or infinite values.")
    return np.asarray(forecast)


def stack_deciles(forecast: Mapping[str, np.ndarray]) -> np.ndarray:
    """Stack the point forecast "mean" and the bounds "lo-80" to "hi-80" as deciles along a new last axis."""
    names = [
        *(f"lo-{level}" for level in INTERVAL_LEVELS[::-1]),
        "mean",
        *(f"hi-{level}" for level in INTERVAL_LEVELS),
    ]
    return np.stack([forecast[name] for name in names], axis=-1)


def _make_adapter(estimator: Any) -> Any:
    from sktime.forecasting.base import BaseForecaster  # slow to import
    from sktime.forecasting.compose import make_reduction

    if isinstance(estimator, BaseForecaster):
        return SktimePeer(forecaster=estimator)
    if hasattr(estimator, "forecast"):
        return AeonPeer(forecaster=estimator)
    if is_regressor(estimator):
        return SktimePeer(forecaster=make_reduction(estimator))
    raise TypeError(
        f"{estimator!r} is neither an ltts, sktime or aeon forecaster nor a scikit-learn regressor."
    )


@dataclass(kw_only=True, eq=False, repr=False)
class Peer(BaseEstimator, ABC):
    horizon: int = 1

    @abstractmethod
    def fit(self, X: Series, X_val: Series | None = None) -> Self:
        """Fit on `X`."""

    @abstractmethod
    def predict(self) -> np.ndarray:
        """Forecast each fitted series. Returns shape (series, horizon)."""

    @abstractmethod
    def _forecast_at_origins(self, X: pd.DataFrame, origins: range) -> Any:
        """Forecast from the rows before each origin. Returns shape (origins, channels, horizon)."""

    def backtest(self, X: pd.DataFrame, start: int, stride: int = 1) -> PeerBacktest:
        origins = range(start, len(X) - self.horizon + 1, stride)
        return PeerBacktest(np.asarray(self._forecast_at_origins(_forward_fill(X), origins)))

    def fit_window(self, window: ForecastWindow, quantiles: bool) -> None:
        """Do nothing: by default, `predict_window` refits on each window's history."""

    def predict_window(self, window: ForecastWindow, quantiles: bool) -> WindowForecast:
        """Forecast the targets of `window` from their history alone."""
        forecast = self.fit(window.get_filled_series()).predict()
        return forecast.reshape(-1, len(window.data.targets), self.horizon), None


@dataclass(kw_only=True, eq=False, repr=False)
class LocalPeer(Peer):
    """One model for each channel or series."""

    @abstractmethod
    def _fit_series(self, values: np.ndarray) -> Any:
        """Fit and return a model of one series."""

    @abstractmethod
    def _forecast_series(self, model: Any, values: np.ndarray) -> np.ndarray:
        """Forecast `horizon` steps after `values`, without refitting."""

    def fit(self, X: Series, X_val: Series | None = None) -> Self:
        self.series_ = _split_columns(X)
        self.models_ = [self._fit_series(values) for values in self.series_]
        return self

    def predict(self) -> np.ndarray:
        return np.stack(list(map(self._forecast_series, self.models_, self.series_)))

    def _forecast_at_origins(self, X: pd.DataFrame, origins: range) -> Any:
        channels = list(zip(self.models_, _split_columns(X), strict=True))
        return [
            [self._forecast_series(model, values[:origin]) for model, values in channels]
            for origin in origins
        ]


@dataclass(kw_only=True, eq=False, repr=False)
class StatsForecastPeer(LocalPeer):
    model: type
    options: dict[str, Any]  # for `model`; `season_length` defaults to `period`
    period: int = 1

    def _fit_series(self, values: np.ndarray) -> Any:
        return self.model(**{"season_length": self.period} | self.options).fit(values)

    def _forecast_series(self, model: Any, values: np.ndarray) -> np.ndarray:
        return model.forward(values, self.horizon)["mean"]

    def predict_window(self, window: ForecastWindow, quantiles: bool) -> WindowForecast:
        if not quantiles:
            return super().predict_window(window, quantiles)
        models = self.fit(window.get_filled_series()).models_
        deciles = np.stack(
            [stack_deciles(model.predict(self.horizon, level=INTERVAL_LEVELS)) for model in models]
        )
        deciles = deciles.reshape(-1, len(window.data.targets), *deciles.shape[1:])
        return deciles[..., len(INTERVAL_LEVELS)], deciles


@dataclass(kw_only=True, eq=False, repr=False)
class AeonPeer(LocalPeer):
    forecaster: Any

    def _fit_series(self, values: np.ndarray) -> Any:
        return clone(self.forecaster).fit(values)

    def _forecast_series(self, model: Any, values: np.ndarray) -> np.ndarray:
        for _ in range(self.horizon):  # aeon's own `iterative_forecast` would refit
            values = np.append(values, model.predict(values))
        return values[-self.horizon :]


@dataclass(kw_only=True, eq=False, repr=False)
class SktimePeer(Peer):
    forecaster: Any

    def fit(self, X: Series, X_val: Series | None = None) -> Self:
        y = (
            _forward_fill(X)
            if isinstance(X, pd.DataFrame)
            else _make_long_frame(X).set_index(["unique_id", "ds"])
        )
        self.train_length_ = len(y)
        self.model_ = clone(self.forecaster).fit(y, fh=range(1, self.horizon + 1))
        return self

    def predict(self) -> np.ndarray:
        return self.model_.predict().sort_index().to_numpy().reshape(-1, self.horizon)

    def _forecast_at_origins(self, X: pd.DataFrame, origins: range) -> Any:
        model, observed_length, forecasts = copy.deepcopy(self.model_), self.train_length_, []
        for origin in origins:
            if origin > observed_length:
                model.update(X.iloc[observed_length:origin], update_params=False)
            forecasts.append(model.predict()[X.columns].to_numpy().T)
            observed_length = origin
        return forecasts


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralForecastPeer(Peer):
    model: type
    options: dict[str, Any]  # for `model`
    lookback: int | Literal["auto"] = "auto"  # twice the horizon
    max_steps: int | Literal["auto"] = "auto"  # the model's own default
    random_state: int = 0

    def fit(self, X: Series, X_val: Series | None = None) -> Self:
        from neuralforecast import NeuralForecast

        for name in ("pytorch_lightning", "lightning_fabric"):
            logging.getLogger(name).setLevel(logging.ERROR)
        series = _split_columns(X)
        self.lookback_ = 2 * self.horizon if self.lookback == "auto" else self.lookback
        options = {"h": self.horizon, "input_size": self.lookback_, "random_seed": self.random_state}
        if self.max_steps != "auto":
            options["max_steps"] = self.max_steps
        if getattr(self.model, "MULTIVARIATE", False):
            options["n_series"] = len(series)
        if min(map(len, series)) < self.lookback_ + self.horizon:
            options["start_padding_enabled"] = True
        self.model_ = NeuralForecast(
            [self.model(**_SILENT_TRAINER_OPTIONS | options | self.options, alias="f")], freq=1
        )
        self.model_.fit(_make_long_frame(series))
        return self

    def predict(self) -> np.ndarray:
        return self.model_.predict()["f"].to_numpy().reshape(-1, self.horizon)

    def fit_window(self, window: ForecastWindow, quantiles: bool) -> None:
        self.fit(window.get_filled_series())

    def predict_window(self, window: ForecastWindow, quantiles: bool) -> WindowForecast:
        forecast = self.model_.predict(_make_long_frame(window.get_filled_series()))["f"]
        return forecast.to_numpy().reshape(-1, len(window.data.targets), self.horizon), None

    def _forecast_at_origins(self, X: pd.DataFrame, origins: range) -> Any:
        rows = X.iloc[max(0, origins[0] - self.lookback_) : origins[-1] + self.horizon]
        table = self.model_.cross_validation(
            _make_long_frame(_split_columns(rows)),
            n_windows=len(origins),
            step_size=origins.step,
            use_fitted=True,
        )
        return table["f"].to_numpy().reshape(X.shape[1], len(origins), self.horizon).swapaxes(0, 1)


def _forward_fill(frame: pd.DataFrame) -> pd.DataFrame:
    """Forward-fill NaN, which leaks no future value. Leading NaN becomes 0, the standardized mean."""
    return frame.ffill().fillna(0)


def _split_columns(X: Series) -> list[np.ndarray]:
    return list(_forward_fill(X).to_numpy().T.copy()) if isinstance(X, pd.DataFrame) else X


def _make_long_frame(series: list[np.ndarray]) -> pd.DataFrame:
    """Return a long frame in which all series end at the same step, since a panel has one cutoff."""
    lengths = list(map(len, series))
    end = max(lengths)
    steps = np.concatenate([np.arange(end - length, end) for length in lengths])
    return pd.DataFrame(
        {"unique_id": np.repeat(range(len(series)), lengths), "ds": steps, "y": np.concatenate(series)}
    )
