"""The error of the forecasts for a block of rows that follows a forecaster's stored context."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ltts._data.panel import Panel
from ltts._data.series import LongFormatSeries, concatenation
from ltts._models.atm.inference import get_targets, iterate_forecasts, list_origins
from ltts.forecasting._metrics import compute_metrics
from ltts.forecasting._predictor import Predictor
from ltts.forecasting._seasonal_naive import compute_naive_errors

SCORE_METRICS = "mse", "mase", "wape", "quantile_loss"
_DECILES = [index / 10 for index in range(1, 10)]
_NO_VALUE_MESSAGE = "X has no value to score; expected an observed target after at least one row."


@dataclass(frozen=True, eq=False)
class NaiveErrors:
    """Seasonal naive's mean absolute errors in `fit`.

    They scale a score. Those of the stored context would depend on the lookback, which a search may vary.
    """

    keys: pd.Index
    errors: np.ndarray  # (series, channels)

    @classmethod
    def compute(cls, table: LongFormatSeries, panel: Panel, period: int) -> "NaiveErrors":
        return cls(table.keys, compute_naive_errors(panel, np.arange(len(table.keys)), table.lengths, period))


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """A block of rows after the context that it continues, and the origins whose targets are in the block."""

    predictor: Predictor
    table: LongFormatSeries
    series: np.ndarray
    origins: np.ndarray
    is_continued: np.ndarray  # (origins,): whether the origin's series has rows before the block

    @classmethod
    def join(cls, predictor: Predictor, context: LongFormatSeries, block: LongFormatSeries) -> "ScoredRows":
        table, starts = concatenation.prepend_context(block, context)
        if predictor.schema.has_zero_rows and starts.any():
            # Starting at each series' first row would score only the periods that begin with a sale.
            block = concatenation.align_to_previous(block, context)
            if block.times.min() > context.times.max():
                table = concatenation.merge_rows(context, block)
                starts = table.get_positions(slice(None), block.times.min()).clip(0)
        table, steps = predictor.schema.complete_rows(table), predictor.steps
        series, origins = list_origins(starts, table.lengths, steps.gap + steps.horizon)
        return cls(predictor, table, series, origins, starts[series] > 0)

    def compute_mean_squared_error(self, target_stds: np.ndarray) -> float:
        """Return the MSE, with the channels divided by `target_stds`."""
        predictor, series, origins = self.predictor, self.series, self.origins
        gap, panel = predictor.steps.gap, predictor.build_panel(self.table)
        end, squared_error_sum, value_count = gap + predictor.steps.horizon, 0.0, 0
        for chunk, forecast, _ in iterate_forecasts(predictor.network, panel, series, origins):
            actual = get_targets(panel, series[chunk], origins[chunk], end)
            errors = (forecast[..., :end] - actual)[..., gap:] / target_stds[:, None]
            squared_error_sum += np.nansum(errors**2)
            value_count += int(np.count_nonzero(~np.isnan(errors)))
        if not value_count:
            raise ValueError(_NO_VALUE_MESSAGE)
        return float(squared_error_sum / value_count)

    def compute_metric(self, metric: str, naive_errors: NaiveErrors | None) -> float:
        """Return a metric of `Backtest.compute_metrics`. The quantile loss is over the deciles.

        If every scale or every actual is 0, the error is not scaled, so that a search can still rank by it.
        """
        predictor, series, origins = self.predictor, self.series, self.origins
        if not len(origins):
            raise ValueError(_NO_VALUE_MESSAGE)
        panel, levels = predictor.build_panel(self.table), _DECILES if metric == "quantile_loss" else []
        gap, end = predictor.steps.gap, predictor.steps.gap + predictor.steps.horizon
        forecast, quantiles = predictor.compute_forecasts(panel, series, origins, end, levels)
        scales = compute_naive_errors(panel, series, origins, predictor.naive_period)
        if naive_errors is not None and self.is_continued.any():
            indices = naive_errors.keys.get_indexer(self.table.keys)[series]
            is_known = self.is_continued & (indices >= 0)
            scales[is_known] = naive_errors.errors[indices[is_known]]
        arrays = get_targets(panel, series, origins, end), forecast, quantiles
        actual, forecast, quantiles = (array[:, :, gap:] for array in arrays)
        (value,) = compute_metrics(actual, forecast, quantiles, levels, scales)[metric]
        if np.isnan(value):
            unscaled = compute_metrics(actual, forecast, quantiles, levels, np.ones_like(scales))
            (value,) = unscaled["mase" if metric == "wape" else metric]
        if np.isnan(value):
            raise ValueError(_NO_VALUE_MESSAGE)
        return float(value)
