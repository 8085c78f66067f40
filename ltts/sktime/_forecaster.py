"""ATMForecaster behind sktime's forecaster interface."""

import copy
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sktime.forecasting.base import BaseForecaster, ForecastingHorizon
from sktime.utils.validation.forecasting import check_fh

from ltts._data.series import Schema
from ltts.forecasting import ATMForecaster

_FRAME_MTYPES = ["pd.DataFrame", "pd-multiindex", "pd_multiindex_hier"]


def _continue_training(estimator: ATMForecaster, data: pd.DataFrame) -> ATMForecaster:
    return copy.deepcopy(estimator).set_params(warm_start=True).fit(data)


class SktimeForecaster(BaseForecaster):
    """An `ATMForecaster` for sktime's pipelines, searches and benchmarks.

    One global model serves all series and columns of `y`. The columns of `X` are future covariates, unless
    the estimator names them as past or static ones. A relative `fh` counts from the end of each series.
    In-sample forecasts are one step ahead, and NaN where no row directly precedes them.

    After the first fit, `update` and a `fit` after `pretrain` only replace the history; they also continue
    training if the estimator has `warm_start=True`.

    Parameters
    ----------
    estimator : ATMForecaster, optional
        Its horizon is lengthened to cover the `fh` given to `fit`.

    Attributes
    ----------
    estimator_ : ATMForecaster
        The fitted model.

    Examples
    --------
    >>> from sktime.datasets import load_airline
    >>> from ltts import ATMForecaster
    >>> from ltts.sktime import SktimeForecaster
    >>> forecaster = SktimeForecaster(ATMForecaster(max_steps=5)).fit(load_airline(), fh=[1, 12])
    >>> forecaster.predict().index.astype(str).tolist()
    ['1961-01', '1961-12']
    """

    _fh: ForecastingHorizon | None
    _config: ClassVar[dict[str, Any]] = {"remember_data": True}  # sktime maintains `_y` and `_X`
    _tags: ClassVar[dict[str, Any]] = {
        "authors": "ltts developers",
        "maintainers": "ltts developers",
        "y_inner_mtype": _FRAME_MTYPES,
        "X_inner_mtype": _FRAME_MTYPES,
        "capability:multivariate": True,
        "capability:missing_values": True,
        "capability:insample": True,
        "capability:pred_int": True,
        "capability:pred_int:insample": False,
        "capability:pretrain": True,
        "capability:update": True,
        "requires-fh-in-fit": False,  # True would also forbid a shorter fh in predict
        "property:randomness": "stochastic",
    }

    def __init__(self, estimator: ATMForecaster | None = None) -> None:
        self.estimator = estimator
        super().__init__()

    def _pretrain(self, y: pd.DataFrame, X: pd.DataFrame | None = None, fh: Any = None) -> Self:
        self.pretrained_ = self._fit_model(y, X, fh)
        return self

    def _pretrain_update(self, y: pd.DataFrame, X: pd.DataFrame | None = None, fh: Any = None) -> Self:
        if not hasattr(self, "pretrained_"):
            return self._pretrain(y, X, fh)
        self.pretrained_ = _continue_training(self.pretrained_, _join_frames(y, X))
        return self

    def _fit(self, y: pd.DataFrame, X: pd.DataFrame | None, fh: ForecastingHorizon | None) -> Self:
        self._columns = y.columns
        if hasattr(self, "pretrained_"):
            self._set_model(self.pretrained_, update_params=True)
        else:
            self._set_model(self._fit_model(y, X, fh), update_params=False)
        return self

    def _update(self, y: pd.DataFrame, X: pd.DataFrame | None = None, update_params: bool = True) -> Self:
        self._set_model(self.estimator_, update_params)
        return self

    def _predict(self, fh: ForecastingHorizon, X: pd.DataFrame | None) -> pd.DataFrame:
        history, forecasts = self._get_history(), []
        in_sample, out_of_sample = _split_horizon(fh, self.cutoff)
        if len(in_sample):
            forecasts.append(self._predict_in_sample(history, in_sample, _is_step_horizon(fh)))
        if len(out_of_sample):
            history, steps, options = self._build_predict_arguments(history, fh, out_of_sample, X)
            forecasts.append(_select_steps(self.estimator_.predict(history, **options), steps))
        forecast = pd.concat(forecasts).sort_index() if len(forecasts) > 1 else forecasts[0]
        return forecast.set_axis(self._columns, axis=1)

    def _predict_quantiles(
        self, fh: ForecastingHorizon, X: pd.DataFrame | None, alpha: list[float]
    ) -> pd.DataFrame:
        in_sample, out_of_sample = _split_horizon(fh, self.cutoff)
        if len(in_sample):
            raise NotImplementedError(
                f"SktimeForecaster can not perform in-sample prediction of quantiles; got {in_sample[0]}."
            )
        history, steps, options = self._build_predict_arguments(self._get_history(), fh, out_of_sample, X)
        quantiles = self.estimator_.predict_quantiles(history, quantiles=alpha, **options)
        quantiles = quantiles[pd.MultiIndex.from_product([history.columns[: len(self._columns)], alpha])]
        columns = self._get_columns(method="predict_quantiles", alpha=alpha)
        return _select_steps(quantiles, steps).set_axis(columns, axis=1)

    def _predict_in_sample(self, history: pd.DataFrame, requested: pd.Index, is_steps: bool) -> pd.DataFrame:
        """Return the one-step forecasts of the rows at the `requested` timestamps or steps from the end."""
        id_levels = list(range(history.index.nlevels - 1))
        groups = history.groupby(level=id_levels) if id_levels else history.groupby(np.zeros(len(history)))
        row_offsets = -groups.cumcount(ascending=False).to_numpy()
        is_requested = pd.Index(row_offsets if is_steps else history.index.get_level_values(-1)).isin(
            requested
        )
        start = int(row_offsets[is_requested].min(initial=0)) - 1
        result = self.estimator_.backtest(history, start, horizon=1, allow_in_sample=True)
        ids = [result.series.get_level_values(level) for level in id_levels]
        index = pd.MultiIndex.from_arrays([*ids, result.origins]) if ids else result.origins
        return pd.DataFrame(result.forecast[:, :, 0], index, result.channels).reindex(
            history.index[is_requested]
        )

    def _check_fh(self, fh: Any, pred_int: bool = False) -> ForecastingHorizon | None:
        """Skip the check of timestamps, which sktime cannot convert with missing rows or unequal lengths."""
        given = self._fh if fh is None else check_fh(fh)
        if given is None or not isinstance(given.to_pandas(), pd.DatetimeIndex):
            return super()._check_fh(fh, pred_int)
        self._fh = given
        return given

    def _fit_model(
        self, y: pd.DataFrame, X: pd.DataFrame | None, fh: ForecastingHorizon | None
    ) -> ATMForecaster:
        if self.estimator is None and fh is None:
            raise ValueError("Expected fh in fit, or an estimator with a horizon: training depends on it.")
        estimator = ATMForecaster() if self.estimator is None else clone(self.estimator)
        if not isinstance(estimator, ATMForecaster):
            raise TypeError(f"Expected an ATMForecaster as the estimator; got {estimator!r}.")
        horizon = estimator.gap + estimator.horizon  # fh, not gap, selects the steps
        if fh is not None:
            horizon = max(horizon, _count_steps(fh, y, estimator.freq))
        estimator.set_params(horizon=horizon, gap=0)
        if X is not None:
            others = [*estimator.past_covariates, *estimator.static_covariates]
            estimator.set_params(future_covariates=[name for name in X.columns if name not in others])
        return estimator.fit(_join_frames(y, X))

    def _set_model(self, model: ATMForecaster, update_params: bool) -> None:
        if update_params and self.estimator is not None and self.estimator.warm_start:
            model = _continue_training(model, self._get_history())
        self.estimator_ = model

    def _get_history(self) -> pd.DataFrame:
        """Return sktime's stored targets and covariates up to the cutoff, which `update` may move back."""
        y = self._y[self._columns]
        return _join_frames(y[y.index.get_level_values(-1) <= self.cutoff[0]], self._X)

    def _build_predict_arguments(
        self, history: pd.DataFrame, fh: ForecastingHorizon, requested: pd.Index, X: pd.DataFrame | None
    ) -> tuple[pd.DataFrame, np.ndarray, dict[str, Any]]:
        """Return the history, the steps of the `requested` part of `fh`, and the options of `predict`."""
        steps = requested.to_numpy()
        if not _is_step_horizon(fh):
            history = _pad_to_common_end(history) if history.index.nlevels > 1 else history
            times = self.estimator_.make_future_frame(history).index.get_level_values(-1)
            steps = times[: self.estimator_.horizon].get_indexer(requested) + 1
            if not steps.all():
                raise ValueError(
                    f"fh contains {requested[steps.argmin()]}, which is not among the "
                    f"{self.estimator_.horizon} steps of the fitted horizon, {times[0]} to {times.max()}."
                )
        horizon, future = int(steps.max()), None
        if len(self.estimator_.future_covariates):
            future = self._X if X is None else X
            if len(steps) < horizon:  # X need not cover the steps that fh omits
                rows = self.estimator_.make_future_frame(history, horizon=horizon)
                omitted = rows.index.difference(future.index).difference(_select_steps(rows, steps).index)
                future = future.reindex(future.index.append(omitted)).sort_index()
        return history, steps, {"horizon": horizon, "future": future}

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Return small configurations for sktime's estimator checks."""
        params: dict[str, Any] = {"horizon": 3, "lookback": 8, "max_steps": 1, "random_state": 0}
        return [
            {"estimator": ATMForecaster(components=("gaussian_process",), **params)},
            {
                "estimator": ATMForecaster(
                    components=("linear",), quantiles=[0.1, 0.9], warm_start=True, **params
                )
            },
        ]


def _join_frames(y: pd.DataFrame, X: pd.DataFrame | None = None) -> pd.DataFrame:
    """Join `y` and `X`. The columns of `y` are renamed by position, since `X` may use the same names."""
    y = y.set_axis([f"y[{position}]" for position in range(y.shape[1])], axis=1)
    return y if X is None else pd.concat([y, X.reindex(y.index).set_axis(y.index)], axis=1)


def _is_step_horizon(fh: ForecastingHorizon) -> bool:
    return fh.is_relative and fh.to_pandas().dtype.kind == "i"


def _split_horizon(fh: ForecastingHorizon, cutoff: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Return the in-sample and the out-of-sample part of `fh`, as steps or otherwise as timestamps."""
    requested, origin = fh.to_pandas(), 0 if _is_step_horizon(fh) else cutoff[0]
    if fh.is_relative:
        requested = origin + requested
    return requested[requested <= origin], requested[requested > origin]


def _count_steps(fh: ForecastingHorizon, y: pd.DataFrame, freq: Any) -> int:
    """Return the number of steps from the end of `y` to the end of `fh`."""
    times = y.index.get_level_values(-1)
    cutoff = times[[times.argmax()]]
    if not len(requested := _split_horizon(fh, cutoff)[1]):
        return 0
    if _is_step_horizon(fh):
        return int(requested.max())
    frequency = Schema.infer(_join_frames(y), freq=freq, missing_rows="nan")[0].frequency
    return (
        int(frequency.encode_timestamps(requested).max() - frequency.encode_timestamps(cutoff)[0])
        // frequency.step
    )


def _pad_to_common_end(panel: pd.DataFrame) -> pd.DataFrame:
    """Extend every series to the panel's latest timestamp, from which an absolute `fh` counts."""
    ends = panel.index.to_frame(index=False)
    ends.isetitem(-1, ends.iloc[:, -1].max())
    missing = pd.MultiIndex.from_frame(ends.drop_duplicates(), names=panel.index.names).difference(
        panel.index
    )
    return panel.reindex(panel.index.append(missing)) if len(missing) else panel


def _select_steps(forecast: Any, steps: np.ndarray) -> Any:
    """Select `steps` from a forecast that has steps 1 to `steps.max()` for each series."""
    if len(steps) == steps.max():
        return forecast
    return forecast[np.isin(np.arange(len(forecast)) % steps.max() + 1, steps)]
