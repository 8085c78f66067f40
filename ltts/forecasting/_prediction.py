"""The prediction methods of `ATMForecaster`."""

import os
from collections.abc import Hashable, Sequence
from typing import Any, Literal

import numpy as np
from narwhals.dependencies import is_dask_dataframe
from sklearn.utils.validation import check_is_fitted

from ltts._data.series import (
    LabeledAxis,
    build_future_frame,
    build_output,
)
from ltts._models.atm.calibration import check_quantile_levels
from ltts._models.atm.inference import compute_patch_starts
from ltts._training.seeds import RandomState
from ltts.forecasting._base import FittedForecaster
from ltts.forecasting._explanation import explain_forecasts
from ltts.forecasting._inspection import WindowInspection, inspect_window
from ltts.forecasting._onnx import build_graph_inputs, export_network
from ltts.forecasting._paths import sample_paths
from ltts.forecasting._predictor import DEFAULT_QUANTILE_LEVELS
from ltts.forecasting._selection import find_channel, find_series


class ForecastPredictionMixin(FittedForecaster):
    """The methods that read the window at the end of each series."""

    def make_future_frame(self, X: Any = None, *, horizon: int | None = None) -> Any:
        """Return the ids and timestamps that `predict(X)` forecasts, to which `future` adds its covariates.

        The result is a frame without other columns, in the layout of the history.
        """
        if self._is_lazy(X):
            return self._map_method("make_future_frame", X, horizon=horizon)
        context = self._read_context(X)
        steps = self.steps_.select_open_steps(context, self.steps_.resolve_horizon(horizon))
        return build_future_frame(context, context.lengths[:, None] + steps)

    def predict(
        self,
        X: Any = None,
        *,
        future: Any = None,
        horizon: int | None = None,
        statistic: Literal["auto", "median", "mean"] = "auto",
    ) -> Any:
        """Forecast the steps after the history `X` or, without it, after the stored context.

        Parameters
        ----------
        X : series or panel, optional
            Need not have been seen in `fit`, and may be of any length.
        future : series or panel, optional
            The `future_covariates` for the steps to forecast. Other rows and columns are ignored.
        horizon : int, optional
            At most the fitted horizon, which is the default.
        statistic : {"auto", "median", "mean"}, default="auto"
            The median has the least absolute error, and means add up to the expected total. "auto" is the
            mean for a nonnegative series that is mostly zero, and otherwise the median.

        Returns
        -------
        The forecast columns in the container of the history, each series with its own next timestamps.
        For a Dask DataFrame, the result is lazy, and its series are in no particular order.
        """
        if self._is_lazy(X):
            return self._map_method("predict", X, future=future, horizon=horizon, statistic=statistic)
        return self._predict(X, future, horizon, (), statistic)

    def predict_quantiles(
        self,
        X: Any = None,
        *,
        future: Any = None,
        horizon: int | None = None,
        quantiles: Sequence[float] | None = None,
    ) -> Any:
        """Forecast calibrated quantiles, which never cross.

        Parameters
        ----------
        X, future, horizon
            As for `predict`.
        quantiles : sequence of float, optional
            The quantile levels. By default, the parameter `quantiles` or, without it, 0.1, 0.5 and 0.9.

        Returns
        -------
        As for `predict`, with the levels ascending: along a new last axis for arrays, as the columns for a
        Series, as a second level of columns for a frame, and as columns like `y_q0.9` where the times are a
        column.
        """
        check_is_fitted(self)
        if self._is_lazy(X):
            return self._map_method(
                "predict_quantiles", X, future=future, horizon=horizon, quantiles=quantiles
            )
        defaults = self.quantile_levels_ or DEFAULT_QUANTILE_LEVELS
        quantile_levels = check_quantile_levels(defaults if quantiles is None else quantiles)
        return self._predict(X, future, horizon, quantile_levels, "median")

    def sample_paths(
        self,
        X: Any = None,
        future: Any = None,
        n_samples: int = 200,
        random_state: RandomState = None,
        *,
        horizon: int | None = None,
    ) -> Any:
        """Sample whole forecasts, so that a sum over steps has calibrated quantiles too.

        Each step follows `predict_quantiles`. The steps are correlated as the validation errors were in
        `fit`; series and channels are independent.

        Parameters
        ----------
        X, future, horizon
            As for `predict`.
        n_samples : int, default=200
        random_state : int, RandomState or None, default=None

        Returns
        -------
        As for `predict_quantiles`, with the samples for the levels: columns 0, 1, ... or like `y_sample0`.
        """
        request = self._build_request(X, future, horizon)
        return sample_paths(self._make_predictor(), request, n_samples, random_state)

    def explain(
        self,
        X: Any = None,
        future: Any = None,
        *,
        horizon: int | None = None,
        statistic: Literal["auto", "median", "mean"] = "auto",
    ) -> Any:
        """Split each forecast into parts that sum to `predict`, which takes the same arguments.

        A covariate's part is the change in the forecast when it has its values instead of a reference: 0 if
        a third of the series' window is 0, else its median or most frequent category there. The level is the
        moving average of the forecast at the references over a seasonal cycle, and seasonality is the rest.

        Returns
        -------
        As for `predict_quantiles`, with these parts for the levels: `level`, `seasonality`, the future, past
        and static covariates, and `holidays`. A frame with one target has just the parts as columns.
        """
        if self._is_lazy(X):
            return self._map_method("explain", X, future=future, horizon=horizon, statistic=statistic)
        request = self._build_request(X, future, horizon)
        series = np.arange(len(request.origins))
        names, parts = explain_forecasts(self._make_predictor(), request, series, statistic)
        return request.build_output(parts, LabeledAxis(names, "{}_{}", omits_single_target=True))

    def tokenize(self, X: Any = None) -> Any:
        """Return the patch boundaries in the window that `predict(X)` reads.

        Returns
        -------
        Booleans for the last `lookback_` steps, in the container of the history: True where a patch starts.
        """
        predictor, context = self._make_predictor(), self._read_context(X)
        series, origins = np.arange(len(context.keys)), context.lengths
        starts = compute_patch_starts(self.network_, predictor.build_panel(context), series, origins)
        return build_output(
            context, self.schema_.columns.targets, starts, origins[:, None] + np.arange(-self.lookback_, 0)
        )

    def inspect_window(
        self,
        X: Any = None,
        *,
        future: Any = None,
        series: Hashable = 0,
        channel: Hashable = 0,
        series_id: Hashable = None,
        actual: Any = None,
        explain: bool = False,
    ) -> WindowInspection:
        """Return the inputs, forecast, patches and expert loads of a window of `predict(X, future=future)`.

        Parameters
        ----------
        series, channel : int or label, default=0
            A position if it is an integer, and otherwise an id or a column name.
        series_id : label, optional
            An id of any type, in place of `series`.
        actual : series or panel, optional
            The rows of the forecast's steps, with the columns of `X`.
        explain : bool, default=False
            Whether to include the parts that `explain` gives.
        """
        predictor, request = self._make_predictor(), self._build_request(X, future)
        table = self._get_context() if X is None else self.schema_.read(X)
        indices = find_series(table, series, series_id), find_channel(request.targets, channel)
        actual = None if actual is None else self.schema_.read(actual)
        levels = self.quantile_levels_ or (DEFAULT_QUANTILE_LEVELS if predictor.has_quantiles else [])
        return inspect_window(predictor, table, request, levels, *indices, actual, explain)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX graph from `onnx_inputs` to what `predict` gives. It needs the extra `onnx`.

        The input `X` is float32 (series, channels, lookback_), with NaN where a value is missing. A model
        fitted with timestamps or covariates takes those too. The output is (series, channels, horizon).
        """
        check_is_fitted(self)
        export_network(self.network_, slice(self.steps_.gap, self.steps_.gap + self.steps_.horizon), path)

    def onnx_inputs(self, X: Any = None, *, future: Any = None) -> dict[str, np.ndarray]:
        """Return the named inputs from which the graph of `to_onnx` computes `predict(X, future=future)`."""
        request = self._build_request(X, future)
        if (request.steps != self.steps_.gap + np.arange(self.steps_.horizon)).any():
            raise ValueError("The forecast skips a closed day, which the ONNX graph cannot do. Use predict.")
        return build_graph_inputs(self.network_.config, request.panel, request.origins)

    def _is_lazy(self, X: Any) -> bool:
        return is_dask_dataframe(self._dask_history if X is None else X)

    def _map_method(self, method_name: str, X: Any, **arguments: Any) -> Any:
        from ltts.forecasting._dask.mapping import map_method  # Dask is optional

        check_is_fitted(self)
        return map_method(self, method_name, self._dask_history if X is None else X, **arguments)

    def _predict(
        self, X: Any, future: Any, horizon: int | None, quantile_levels: Sequence[float], statistic: str
    ) -> Any:
        request = self._build_request(X, future, horizon)
        forecast, quantiles = self._make_predictor().compute_forecasts(
            request.panel,
            np.arange(len(request.origins)),
            request.origins,
            self.steps_.total,
            quantile_levels,
            statistic,
        )
        return request.build_output(quantiles if quantile_levels else forecast, LabeledAxis(quantile_levels))
