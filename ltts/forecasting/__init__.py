"""The forecaster."""

from ltts.forecasting._forecaster import ATMForecaster
from ltts.forecasting._inspection import WindowInspection
from ltts.forecasting._splitter import PanelTimeSeriesSplit
from ltts.forecasting.backtest import Backtest, SeriesBacktest

__all__ = ["ATMForecaster", "Backtest", "PanelTimeSeriesSplit", "SeriesBacktest", "WindowInspection"]
