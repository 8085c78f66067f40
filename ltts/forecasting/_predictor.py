"""Prediction with a fitted network: from long-format series to a panel, and from a panel to arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ltts._data.memory import check_available_memory
from ltts._data.panel import Panel
from ltts._data.series import ForecastSteps, LongFormatSeries, Schema, build_panel
from ltts._models.atm import ATMNetwork
from ltts._models.atm.inference import iterate_forecasts

DEFAULT_QUANTILE_LEVELS = [0.1, 0.5, 0.9]


@dataclass(frozen=True, eq=False)
class Predictor:
    """The fitted state that a forecast reads, apart from its context."""

    schema: Schema
    steps: ForecastSteps
    network: ATMNetwork

    @property
    def seasonal_periods(self) -> tuple[int, ...]:
        """The periods of the calendar or else of the training data, shortest first; (1,) without any."""
        config = self.network.config
        return (config.safeguards.periods if config.safeguards else config.seasonal_periods) or (1,)

    @property
    def naive_period(self) -> int:
        """The default period of seasonal naive: the calendar's shortest, which no fit changes, or 1."""
        return min(self.network.config.seasonal_periods, default=1)

    @property
    def has_quantiles(self) -> bool:
        return bool(self.network.config.blend.score_count)

    def build_panel(self, table: LongFormatSeries) -> Panel:
        """Return `table` as a panel in which each series is extended by the fitted steps."""
        return build_panel(self.schema, table, self.steps.total)

    def compute_forecasts(
        self,
        panel: Panel,
        series: np.ndarray,
        origins: np.ndarray,
        horizon: int,
        quantile_levels: Sequence[float],
        statistic: str = "auto",
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return point forecasts (origins, channels, horizon), and calibrated quantiles on one more axis."""
        if statistic not in ("auto", "median", "mean"):
            raise ValueError(f"statistic={statistic!r} is invalid; expected 'auto', 'median' or 'mean'.")
        if (quantile_levels or statistic == "mean") and not self.has_quantiles:
            raise ValueError(
                "The model was fitted by ltts 0.1 without quantiles. Refit it for quantiles or a mean."
            )
        shape = (len(origins), panel.values.shape[1], horizon)
        check_available_memory(
            8.0 * np.prod(shape, dtype=float) * (2 + len(quantile_levels)),
            f"Forecasts from {len(origins):,} origins",
            "Pass fewer series per call or, in a backtest, a later start or a larger stride.",
        )
        forecasts, quantiles = np.empty(shape), np.empty((*shape, len(quantile_levels)))
        chunks = iterate_forecasts(self.network, panel, series, origins, quantile_levels, statistic)
        for chunk, chunk_forecasts, chunk_quantiles in chunks:
            forecasts[chunk], quantiles[chunk] = (
                chunk_forecasts[..., :horizon],
                chunk_quantiles[:, :, :horizon],
            )
        return forecasts, quantiles
