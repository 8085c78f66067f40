"""The evaluation methods of `ATMForecaster`."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_scalar
from sklearn.utils.metadata_routing import UNUSED

from ltts._data.series import (
    LongFormatSeries,
)
from ltts.forecasting._base import FittedForecaster
from ltts.forecasting._origins import BacktestOrigins, check_out_of_sample, list_backtest_origins
from ltts.forecasting._predictor import Predictor
from ltts.forecasting._refitting import iterate_training_sets
from ltts.forecasting._scoring import SCORE_METRICS, NaiveErrors, ScoredRows
from ltts.forecasting.backtest import Backtest


class ForecastEvaluationMixin(FittedForecaster):
    """The methods that forecast from many origins, and compare with the rows that follow."""

    training_sample_: LongFormatSeries
    target_stds_: np.ndarray
    naive_errors_: NaiveErrors | None

    # A backtest with `refit` calls these methods of `ATMForecaster` on a clone.
    _read_training_data: Callable[..., tuple[LongFormatSeries, np.ndarray]]
    _refit_network: Callable[..., Predictor]

    __metadata_request__score: ClassVar[dict[str, str]] = {"metric": UNUSED}

    def backtest(
        self,
        X: Any,
        start: Any,
        stride: int = 1,
        *,
        horizon: int | None = None,
        refit: bool | int = False,
        allow_in_sample: bool = False,
    ) -> Backtest:
        """Forecast from each row of `X` from `start` on whose targets fit in `X`.

        Each forecast is what `predict` gives for the rows before its origin.

        Parameters
        ----------
        X : series or panel
        start : int or timestamp
            The first origin: a row index in each series, from the end if negative, or a timestamp.
        stride : int, default=1
            Rows between origins.
        horizon : int, optional
            At most the fitted horizon, which is the default.
        refit : bool or int, default=False
            Whether to fit a clone on the rows before each origin or, with an integer n, before every n-th.
            The forecaster itself then need not be fitted, and does not change.
        allow_in_sample : bool, default=False
            Whether to accept origins whose targets `fit` has seen, in `X` or in `X_val`.

        Returns
        -------
        Backtest
            With `forecast`, `actual`, `to_frame()` and `compute_metrics()`.
        """
        check_scalar(stride, "stride", Integral, min_val=1)
        if check_scalar(refit, "refit", (Integral, np.bool_), min_val=0):
            model = clone(self)
            model._validate_params()
            table = model._read_training_data(X, None, None, is_warm=False)[0]
        else:
            model, table = self, self._make_predictor().schema.read(X)
        steps = model.steps_.gap + np.arange(model.steps_.resolve_horizon(horizon))
        date_format = model.schema_.key_format.date_format
        series, positions = list_backtest_origins(table, start, stride, steps[-1] + 1, date_format)
        if refit:
            training_sets = iterate_training_sets(table, series, positions, int(refit))
            fits = [(model._refit_network(training), indices) for training, indices in training_sets]
        else:
            fits = [(self._make_predictor(), np.arange(len(series)))]
            if not allow_in_sample:
                check_out_of_sample(table, self.training_sample_, series, positions + steps[0])
        origins, levels = BacktestOrigins(table, series, positions, steps, fits), model.quantile_levels_
        forecast, quantiles = origins.compute_forecasts(levels)
        channels = model.schema_.columns.targets
        return Backtest(forecast, origins.read_targets(), quantiles, levels, channels, origins)

    def score(
        self, X: Any, y: Any = None, *, metric: Literal["mse", "mase", "wape", "quantile_loss"] = "mse"
    ) -> float:
        """Return the negated error of a backtest over `X`, which follows the stored context.

        The first forecast starts at the first row of `X`, so the scored targets do not depend on `lookback`.
        A series that does not continue a stored one is scored from its second row.

        For "mse", each channel is divided by its standard deviation in `fit`. The other metrics are those of
        `Backtest.compute_metrics`, with the scales of the data in `fit` and the deciles as levels.
        """
        if metric not in SCORE_METRICS:
            raise ValueError(f"metric={metric!r} is invalid; expected one of {SCORE_METRICS}.")
        predictor, block = self._make_predictor(), self.schema_.read_given_rows(X, y)
        rows = ScoredRows.join(predictor, self._get_context(), block)
        if metric == "mse":
            return -rows.compute_mean_squared_error(self.target_stds_)
        return -rows.compute_metric(metric, self.naive_errors_)
