"""What a fitted forecaster stores: its schema, its network and the context that forecasts start from."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ltts._base import NeuralEstimator
from ltts._data.series import (
    ForecastRequest,
    ForecastSteps,
    LongFormatSeries,
    Schema,
    build_request,
    build_separate_target_request,
    concatenation,
)
from ltts._data.series.mistyped_timestamps import check_last_rows
from ltts._models.atm import COMPONENT_NAMES, ATMNetwork
from ltts.forecasting._dask.partitions import Partition
from ltts.forecasting._predictor import Predictor


class FittedForecaster(NeuralEstimator):
    """The fitted attributes of `ATMForecaster`, which declares the parameters."""

    handle_unknown: str

    schema_: Schema
    steps_: ForecastSteps
    context_: LongFormatSeries | None  # None after a fit on a Dask DataFrame
    network_: ATMNetwork
    quantile_levels_: list[float]
    _dask_history: Any = None  # the Dask DataFrame of `fit`, which is neither saved nor pickled

    def update(self, X_new: Any, *, allow_gap: bool = False) -> Self:
        """Append observations to the stored context, without refitting. On an error, nothing changes.

        Parameters
        ----------
        X_new : series or panel
            Rows without timestamps follow directly. A value at a stored timestamp replaces the stored value,
            unless it is NaN. A panel with ids may add series and omit others.
        allow_gap : bool, default=False
            Whether to accept timestamps that are probably mistyped: those after a gap that is longer than the
            lookback or a year long, and old ones that are whole years before a next row that `X_new` lacks.
        """
        context = self._get_context()
        new = self.schema_.read_given_rows(X_new)
        self._check_categories(self._take_context(new), X_new)
        merged = concatenation.append_rows(context, new, None if allow_gap else self.lookback_)
        self.context_ = self._take_context(self.schema_.complete_rows(merged))
        return self

    @property
    def lookback_(self) -> int:
        return self.network_.config.lookback

    @property
    def component_weights_(self) -> dict[str, float]:
        return dict.fromkeys(COMPONENT_NAMES, 0.0) | self.network_.weights

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_.columns.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        columns = self.schema_.columns
        if not columns.by_name or columns.names.inferred_type != "string":
            raise AttributeError("feature_names_in_ is undefined: the columns in fit had no string names.")
        return columns.names.to_numpy(object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # one_d_array would mean "1-D only" to scikit-learn's checks.
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_dask_history"}

    def _get_context(self) -> LongFormatSeries:
        check_is_fitted(self)
        if self.context_ is None:
            raise ValueError(
                "The forecaster was fitted on a Dask DataFrame, so it stores no history. Pass the history as "
                "X, with any new rows in place of update, and evaluate with backtest on a pandas frame."
            )
        return self.context_

    def _make_predictor(self) -> Predictor:
        check_is_fitted(self)
        return Predictor(self.schema_, self.steps_, self.network_)

    def _take_context(self, table: LongFormatSeries) -> LongFormatSeries:
        return table.take_last_rows(self.lookback_)

    def _check_categories(self, table: LongFormatSeries, X: Any) -> None:
        if self.handle_unknown == "error":
            self.schema_.check_categories(table, X)

    def _check_last_rows(self, table: LongFormatSeries, stored: LongFormatSeries | None = None) -> None:
        check_last_rows(table, stored, len(self.schema_.columns.targets) if self.schema_.has_zero_rows else 0)

    def _read_context(self, X: Any) -> LongFormatSeries:
        check_is_fitted(self)
        if X is None:
            return self._get_context()
        is_partition = isinstance(X, Partition)
        table = X.read(self.schema_) if is_partition else self.schema_.read(X)
        self._check_last_rows(table, self.context_)
        context = self._take_context(table)
        self._check_categories(context, X.frame if is_partition else X)
        return context

    def _build_request(self, X: Any, future: Any, horizon: int | None = None) -> ForecastRequest:
        check_is_fitted(self)
        if self.schema_.columns.has_separate_target and future is None:
            return build_separate_target_request(self.schema_, self.steps_, self._get_context(), X, horizon)
        context, is_strict = self._read_context(X), self.handle_unknown == "error"
        stored_keys = None if self.context_ is None else self.context_.keys
        return build_request(self.schema_, self.steps_, context, future, horizon, stored_keys, is_strict)
