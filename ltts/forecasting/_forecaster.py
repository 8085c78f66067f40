"""ATMForecaster: its parameters and its fit."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from narwhals.dependencies import is_dask_dataframe
from pandas.tseries.offsets import BaseOffset

from ltts._base import NeuralEstimator
from ltts._compat import Interval, StrOptions
from ltts._constraints import AUTO, COUNT, NON_NEGATIVE
from ltts._data.panel import Panel
from ltts._data.series import (
    ForecastSteps,
    LongFormatSeries,
    Schema,
    build_panel,
)
from ltts._data.series.folds import check_fold_order
from ltts._data.series.key_columns import KeyFormat
from ltts._data.series.leakage import sample_training_rows
from ltts._models.atm import COMPONENT_NAMES, ATMConfig, TrainingConfig
from ltts._models.atm.calibration import check_quantile_levels
from ltts._models.atm.direct.lookback import MAX_AUTO_LOOKBACK
from ltts._models.atm.fitting import continue_fit, fit_network
from ltts._training.loop import History
from ltts._training.seeds import RandomState
from ltts.forecasting._dask.partitions import SeriesHasher
from ltts.forecasting._dask.sampling import sample_series
from ltts.forecasting._evaluation import ForecastEvaluationMixin
from ltts.forecasting._prediction import ForecastPredictionMixin
from ltts.forecasting._predictor import Predictor
from ltts.forecasting._refitting import rescale_covariates
from ltts.forecasting._scoring import NaiveErrors
from ltts.forecasting._search_checks import check_search_scoring, iterate_search_folds


@dataclass(kw_only=True, eq=False, repr=False)
class ATMForecaster(ForecastPredictionMixin, ForecastEvaluationMixin):
    """Forecast one series or many with a blend of ATM, a Gaussian process and direct branches.

    Takes a 1-D array or Series; a (time, channels) array or DataFrame; or a panel: a list of those, a
    (series, channels, time) array, a MultiIndex frame, or a long frame with `unique_id` and `ds`. Frames
    may be pandas, polars, pyarrow or Dask. Every column that is not an id, the time or a declared covariate
    is forecast. NaN is a missing value. Results have the container type and the units of the input.

    Parameters
    ----------
    horizon : int, default=1
        Steps to forecast. Any shorter horizon works after fitting.
    lookback : int or "auto", default="auto"
        Steps of history that a forecast reads. Shorter series are padded. With "auto", each
        component gets its own, and `lookback_` is the longest.
    quantiles : sequence of float, optional
        The default levels of `predict_quantiles`, and those of `backtest`. They do not affect the fit.
    components : sequence of str or "auto", default="auto"
        Which of "linear", "mlp", "atm" and "gaussian_process" are fitted. "auto" tries all that look
        promising. Those that do not lower the validation error are dropped. `("atm",)` is the paper's model
        alone, with its linear head and L1 loss.
    pretrained : str or path, optional
        A Chronos-2 model to blend in as one more component: its name on the Hugging Face Hub, such as
        "amazon/chronos-2", or its directory. It needs the extra `pretrained`.
    future_covariates : sequence of column names, default=()
        Columns known in advance, such as promotions. `predict` takes their next values as `future`.
    past_covariates : sequence of column names, default=()
        Columns known only up to the origin of a forecast.
    static_covariates : sequence of column names, default=()
        Columns with one value for each series. Covariates of any kind may be text or categorical.
    holidays : str, optional
        A country or subdivision code of the `holidays` package, such as "US" or "DE-BY". Its holidays and
        the days around them become future covariates.
    gap : int, default=0
        Steps between the last known target and the first forecast step.
    freq : str, pandas offset or int, optional
        The frequency. By default, the one that the index declares or that the timestamps imply.
    id_column : column name or list of names, optional
        The columns or index levels that identify the series. By default, `unique_id` or the outer levels.
    timestamp_column : column name, optional
        The column or index level of the timestamps. By default, `ds`, the index or the first date column.
    missing_rows : {"auto", "nan", "zero"}, default="auto"
        What a timestamp without a row means. "auto" is "nan", but raises an error if `X` resembles a sales
        export without its zero rows.
    max_categories : int, optional
        The number of most frequent categories of a covariate that get a feature; the others are merged. By
        default each gets one, and more than 256 raise an error.
    handle_unknown : {"error", "ignore"}, default="error"
        Whether forecasts and `update` raise an error for an unseen category and, in `future`, for a
        covariate that is entirely NaN or a series without history.
    warm_start : bool, default=False
        Whether `fit` continues from the fitted weights.
    loss : {"spectral", "l1", "mse", "smape"}, default="spectral"
        The loss of the MLP branch. "spectral" blends L1 on the errors and on their Fourier transform. With
        "mse", the components are also weighted by their squared errors, and `predict` gives the mean.
    width : int, default=32
        Features at each position of the ATM encoder.
    body, tokenizer, extractor : bool, default=True
        For ablations. `body=False` removes the component "atm" and keeps the others. Without the
        tokenizer, patches have a fixed length; without the extractor, they have no semantic token.
    str_weight : float, default=0.01
        The weight of Semantic Tokenization Regularization.
    max_steps, batch_size : int or "auto", default="auto"
        The training budget of each component. "auto" grows with the number of windows.
    learning_rate : float, default=0.005
        The maximum of the learning rate schedule.
    device : str, default="auto"
        A torch device; "auto" selects CUDA if it is available.
    mixed_precision, cuda_graph : bool, default=False
        Train in bfloat16 where that is safe; on CUDA, replay the training step as one graph.
    checkpoint_dir : path, optional
        The directory for checkpoints, from which an interrupted fit resumes when it is called again.
    random_state : int, RandomState or None, default=None
        The same seed gives the same model on the same CPU with the same number of threads.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    lookback_ : int
        The resolved lookback.
    component_weights_ : dict
        The blend's weights, which sum to 1: of the four components, and of "pretrained" if it is used.
    history_ : list of dict
        The losses during the last `fit`, by `component` and `step`.
    network_ : torch.nn.Module
    n_features_in_ : int
        Columns seen in `fit`, besides the id and the time.
    feature_names_in_ : ndarray of str
        Their names, if they were all strings.

    References
    ----------
    "ATM: Adaptive Time Series Tokenization with Semantic Modeling". Anonymous authors, under review.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from ltts import ATMForecaster
    >>> sales = pd.Series(np.arange(70.0) % 7, pd.date_range("2024-01-01", periods=70), name="sales")
    >>> forecast = ATMForecaster(horizon=3, max_steps=5).fit(sales).predict()
    >>> forecast.index.strftime("%b %d").tolist()
    ['Mar 11', 'Mar 12', 'Mar 13']
    """

    horizon: int = field(default=1, kw_only=False)
    lookback: int | Literal["auto"] = "auto"
    quantiles: Sequence[float] | None = None
    components: Sequence[str] | Literal["auto"] = "auto"
    pretrained: str | os.PathLike[str] | None = None
    future_covariates: Sequence[Hashable] = ()
    past_covariates: Sequence[Hashable] = ()
    static_covariates: Sequence[Hashable] = ()
    holidays: str | None = None
    gap: int = 0
    freq: str | BaseOffset | int | None = None
    id_column: Hashable | list[Hashable] = None
    timestamp_column: Hashable = None
    missing_rows: Literal["auto", "nan", "zero"] = "auto"
    max_categories: int | None = None
    handle_unknown: Literal["error", "ignore"] = "error"
    warm_start: bool = False
    loss: Literal["spectral", "l1", "mse", "smape"] = "spectral"
    width: int = 32
    body: bool = True
    tokenizer: bool = True
    extractor: bool = True
    str_weight: float = 0.01
    max_steps: int | Literal["auto"] = "auto"
    batch_size: int | Literal["auto"] = "auto"
    learning_rate: float = 0.005
    device: str = "auto"
    mixed_precision: bool = False
    cuda_graph: bool = False
    checkpoint_dir: str | os.PathLike[str] | None = None
    random_state: RandomState = None
    verbose: bool = False

    if TYPE_CHECKING:  # set by fit; as a plain annotation it would become a parameter
        history_: History = field(init=False)

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **NeuralEstimator._parameter_constraints,
        "horizon": [COUNT],
        "lookback": [COUNT, AUTO],
        "quantiles": ["array-like", None],
        "components": [list, tuple, AUTO],
        "pretrained": [str, os.PathLike, None],
        "future_covariates": ["array-like"],
        "past_covariates": ["array-like"],
        "static_covariates": ["array-like"],
        "holidays": [str, None],
        "gap": [Interval(Integral, 0, None, closed="left")],
        "freq": [str, BaseOffset, COUNT, None],
        "id_column": [str, Integral, list, tuple, None],
        "timestamp_column": [str, Integral, None],
        "missing_rows": [StrOptions({"auto", "nan", "zero"})],
        "max_categories": [COUNT, None],
        "handle_unknown": [StrOptions({"error", "ignore"})],
        "warm_start": ["boolean"],
        "loss": [StrOptions({"spectral", "l1", "mse", "smape"})],
        "width": [COUNT],
        "body": ["boolean"],
        "tokenizer": ["boolean"],
        "extractor": ["boolean"],
        "str_weight": [NON_NEGATIVE],
    }

    def fit(self, X: Any, y: Any = None, X_val: Any = None, *, allow_gap: bool = False) -> Self:
        """Fit the network to the series `X`.

        Parameters
        ----------
        X : series or panel
            Of a Dask DataFrame, a sample of at most 10,000 series is fitted. Forecasts without `X` then
            cover all of its series, but `save` and pickling store no history.
        y : array of shape (time,), optional
            Usually None: the values to forecast are in `X`. Beside one array `X` that does not contain it,
            `y` is the target, the columns of `X` are its future covariates, and `predict(X_future)` forecasts
            the first `horizon` rows of `X_future`. With any other `X`, such a `y` raises an error.
        X_val : series or panel, optional
            Continues `X` in time. It is used for early stopping, the blend and the calibration, never for
            gradients. Without it, the latest rows of `X` serve for the last two, and then for training.
        allow_gap : bool, default=False
            Whether to accept last rows whose year is probably mistyped: they follow a long gap, and are
            missing in an earlier year.
        """
        check_search_scoring(self)
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        dask_history = X.copy() if is_dask_dataframe(X) else None
        if dask_history is not None:
            X = self._sample_series(X, X_val)
        with self._fit_context(X, y, X_val, self.history_ if is_warm else None) as run:
            table, train_lengths = self._read_training_data(X, y, X_val, is_warm)
            if not allow_gap:
                self._check_last_rows(table)
            panel = build_panel(self.schema_, table)
            arguments = panel, train_lengths, self._make_training_config(), run
            self.network_, self.history_ = (
                continue_fit(self.network_, *arguments)
                if is_warm
                else fit_network(self._make_network_config(panel), *arguments)
            )
            self.naive_errors_ = NaiveErrors.compute(table, panel, self._make_predictor().naive_period)
            self.context_ = self._take_context(table) if dask_history is None else None
            self._dask_history = dask_history
        return self

    def __sklearn_clone__(self) -> Self:
        for X, train, test in iterate_search_folds(self):
            check_fold_order(X, np.asarray(train), np.asarray(test), *self._get_key_options())
        return super().__sklearn_clone__()

    def _sample_series(self, X: Any, X_val: Any) -> Any:
        self._validate_params()
        if X_val is not None:
            raise ValueError("X_val is not supported with a Dask DataFrame. Include its rows in X.")
        return sample_series(X, SeriesHasher(*self._get_key_options()))

    def _get_key_options(self) -> tuple[KeyFormat, list[Hashable]]:
        """Return the declared id and timestamp columns, and the covariates, which are neither."""
        covariates = [name for names in self._get_covariate_names().values() for name in names]
        return KeyFormat.from_parameters(self.id_column, self.timestamp_column), covariates

    def _get_covariate_names(self) -> dict[str, list[Hashable]]:
        return {role: list(getattr(self, f"{role}_covariates")) for role in ("past", "future", "static")}

    def _read_training_data(
        self, X: Any, y: Any, X_val: Any, is_warm: bool
    ) -> tuple[LongFormatSeries, np.ndarray]:
        """Set the attributes that describe the data. Return `X` with `X_val`, and the steps of `X`."""
        self.quantile_levels_ = [] if self.quantiles is None else check_quantile_levels(self.quantiles)
        if is_warm:
            self._check_warm_start_parameters()
            table = self.schema_.read(X, y)
            self._check_categories(table, X)
        else:
            self.schema_, table = Schema.infer(
                X,
                y,
                freq=self.freq,
                id_column=self.id_column,
                timestamp_column=self.timestamp_column,
                missing_rows=self.missing_rows,
                max_categories=self.max_categories,
                holidays=self.holidays,
                **self._get_covariate_names(),
            )
            self.steps_ = ForecastSteps.infer(self.schema_, table, self.horizon, self.gap)
            stds = np.nanstd(table.data[:, : len(self.schema_.columns.targets)], axis=0)
            self.target_stds_ = np.where(stds > 0, stds, 1.0)
        train_lengths = table.lengths
        if X_val is not None:
            table, train_lengths = self.schema_.read_validation(table, X_val)
        self.training_sample_ = sample_training_rows(table, self.training_sample_ if is_warm else None)
        return table, train_lengths

    def _refit_network(self, table: LongFormatSeries) -> Predictor:
        """Fit a new network to `table`, which holds some of the rows that `schema_` was inferred from."""
        schema = rescale_covariates(self.schema_, table)
        with self._fit_context(table) as run:
            panel = build_panel(schema, table)
            self.network_, _ = fit_network(
                self._make_network_config(panel), panel, table.lengths, self._make_training_config(), run
            )
        return Predictor(schema, self.steps_, self.network_)

    def _check_warm_start_parameters(self) -> None:
        columns, pretrained = self.schema_.columns, self.network_.config.pretrained
        is_unchanged = {
            "horizon": self.horizon == self.steps_.horizon,
            "gap": self.gap == self.steps_.gap,
            "holidays": self.holidays == (self.schema_.holidays and self.schema_.holidays.code),
            "missing_rows": (self.missing_rows == "zero") == self.schema_.has_zero_rows,
            "lookback": self.lookback in ("auto", self.lookback_),
            "components": {*self.network_.weights} <= {*self._resolve_components(), "pretrained"},
            "pretrained": not pretrained or pretrained.name == self._get_pretrained_name(),
            **{
                f"{role}_covariates": names == [covariate.name for covariate in getattr(columns, role)]
                for role, names in self._get_covariate_names().items()
            },
        }
        if changed := [name for name in is_unchanged if not is_unchanged[name]]:
            raise ValueError(
                f"warm_start=True cannot continue after a change of {changed[0]}. Set warm_start=False."
            )

    def _resolve_components(self) -> tuple[str, ...]:
        available = [name for name in COMPONENT_NAMES if self.body or name != "atm"]
        if self.components == "auto":
            return tuple(available)
        if not self.components or not all(name in available for name in self.components):
            raise ValueError(
                f"components={self.components!r} is invalid with body={self.body}; "
                f"expected one or more of {available}."
            )
        return tuple(name for name in available if name in self.components)

    def _get_pretrained_name(self) -> str | None:
        return None if self.pretrained is None else os.fspath(self.pretrained)

    def _make_network_config(self, panel: Panel) -> ATMConfig:
        return ATMConfig(
            lookback=MAX_AUTO_LOOKBACK if self.lookback == "auto" else int(self.lookback),
            horizon=self.steps_.total,
            n_channels=panel.values.shape[1],
            seasonal_periods=panel.seasonal_periods,
            n_past=panel.past.shape[1],
            n_future=panel.future.shape[1],
            n_static=panel.static.shape[1],
            width=self.width,
            tokenizer=self.tokenizer,
            extractor=self.extractor,
        )

    def _make_training_config(self) -> TrainingConfig:
        components = self._resolve_components()
        return TrainingConfig(
            components=components,
            pretrained=self._get_pretrained_name(),
            select_components=self.components == "auto",
            search_lookback=self.lookback == "auto",
            loss="l1" if components == ("atm",) and self.loss == "spectral" else self.loss,
            str_weight=self.str_weight,
            max_steps=self.max_steps,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            device=self.device,
        )
