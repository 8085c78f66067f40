"""Displays of forecasts and their errors."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any, Self

import numpy as np
import pandas as pd

from ltts.forecasting import ATMForecaster, Backtest
from ltts.inspection._display import BLUE, COLORS, GRAY, Display, add_legend, escape_label
from ltts.inspection._time_axis import compute_step_edges, convert_times, plot_series

_MAX_MARKER_COUNT = 30
_MIN_HISTORY_LENGTH, _HISTORY_HORIZONS = 50, 4


@dataclass(eq=False)
class ForecastDisplay(Display):
    """The recent history, the forecast with bands between its quantiles, actual values and covariates."""

    history: pd.Series
    forecast: pd.Series
    quantiles: pd.DataFrame  # a column for each quantile level, ascending
    actual: pd.Series | None = None
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    title: str = ""

    @classmethod
    def from_estimator(
        cls,
        forecaster: ATMForecaster,
        X: Any = None,
        *,
        future: Any = None,
        series: Hashable = 0,
        channel: Hashable = 0,
        series_id: Hashable = None,
        actual: Any = None,
        covariates: Sequence[Hashable] = (),
        ax: Any = None,
    ) -> Self:
        """Plot one series and channel of `predict(X, future=future)`, as `inspect_window` selects them.

        Of the past and future `covariates`, flags and categories are shaded, and numbers get their own axis.
        """
        window = forecaster.inspect_window(
            X, future=future, series=series, channel=channel, series_id=series_id, actual=actual
        )
        names = [covariates] if isinstance(covariates, str) else list(covariates)
        if not set(names) <= set(window.covariates):
            raise ValueError(f"covariates={names} is invalid; expected some of {list(window.covariates)}.")
        history = window.history.iloc[-max(_MIN_HISTORY_LENGTH, _HISTORY_HORIZONS * len(window.forecast)) :]
        overlays = window.covariates[names].iloc[-len(history) - len(window.forecast) :]
        actual = None if actual is None else window.actual
        return cls(history, window.forecast, window.quantiles, actual, overlays, window.series_name).plot(ax)

    def _draw(self, ax: Any) -> None:
        plot_series(ax, self.history, color=GRAY, linewidth=1, label="history")
        artists = [ax.lines[-1], *_plot_forecast(ax, self.forecast, self.quantiles)]
        if self.actual is not None:
            plot_series(ax, self.actual, color="black", linestyle="", marker=".", label="actual")
            artists.append(ax.lines[-1])
        add_legend(ax, [*artists, *_plot_covariates(ax, self.covariates)])
        ax.set_title(escape_label(self.title))


@dataclass(eq=False)
class BacktestDisplay(Display):
    """A series over time, with a backtest's forecasts. One that overlaps the previous one is not drawn."""

    actual: pd.Series
    forecast: pd.Series  # indexed by origin and time
    quantiles: pd.DataFrame
    title: str = ""

    @classmethod
    def from_backtest(
        cls,
        backtest: Backtest,
        *,
        series: Hashable = 0,
        channel: Hashable = 0,
        series_id: Hashable = None,
        ax: Any = None,
    ) -> Self:
        """Plot one series and channel, as `Backtest.inspect_series` selects them."""
        result = backtest.inspect_series(series, channel, series_id=series_id)
        start = result.actual.index.searchsorted(result.forecast.index[0][0])
        actual = result.actual.iloc[max(0, start - 2 * backtest.forecast.shape[2]) :]
        return cls(actual, result.forecast, result.quantiles, result.series_name).plot(ax)

    def _draw(self, ax: Any) -> None:
        plot_series(ax, self.actual, color="black", linewidth=1, label="actual", zorder=3)
        actual_line, origins = ax.lines[-1], self.forecast.index.unique("origin")
        if len(origins) == len(self.forecast):  # one-step forecasts form one line
            artists = _plot_forecast(ax, self.forecast.droplevel(0), self.quantiles.droplevel(0))
        else:
            end = None
            for origin in origins:
                if end is None or origin > end:
                    forecast = self.forecast.xs(origin)
                    artists, end = _plot_forecast(ax, forecast, self.quantiles.xs(origin)), forecast.index[-1]
                    ax.axvline(convert_times(forecast.index)[0], color=GRAY, linewidth=0.5, linestyle=":")
        add_legend(ax, [actual_line, *artists])
        ax.set_title(escape_label(self.title))


@dataclass(eq=False)
class HorizonErrorDisplay(Display):
    """A backtest's mean absolute error at each step ahead, in each channel's own units."""

    errors: pd.DataFrame  # (steps, channels)

    @classmethod
    def from_backtest(cls, backtest: Backtest, *, ax: Any = None) -> Self:
        """Average over the origins of `backtest`. Of more than seven channels, the first seven are drawn."""
        errors = np.nanmean(np.abs(backtest.forecast - backtest.actual), axis=0).T
        return cls(pd.DataFrame(errors, range(1, len(errors) + 1), backtest.channels)).plot(ax)

    def _draw(self, ax: Any) -> None:
        for color, (name, errors) in zip(COLORS, self.errors.items(), strict=False):
            ax.plot(
                errors, color=color, label=escape_label(name), marker="." * (len(errors) < _MAX_MARKER_COUNT)
            )
        ax.set(xlabel="steps ahead", ylabel="mean absolute error", ylim=(0, None))
        ax.locator_params("x", integer=True)
        if self.errors.shape[1] > 1:
            add_legend(ax, ax.lines[-min(len(COLORS), self.errors.shape[1]) :])


def _plot_forecast(ax: Any, forecast: pd.Series, quantiles: pd.DataFrame) -> list[Any]:
    """Draw a line, and a band for each pair of quantiles from the outermost inward. Return the artists."""
    times = plot_series(
        ax, forecast, color=BLUE, label="forecast", marker="." * (len(forecast) < _MAX_MARKER_COUNT)
    )
    artists, levels = [ax.lines[-1]], list(quantiles)
    for index, (low, high) in enumerate(zip(levels[: len(levels) // 2], levels[::-1], strict=False)):
        style = {"color": BLUE, "alpha": 1 - 0.8 ** (index + 1), "label": f"{100 * low:g} to {100 * high:g}%"}
        artists.append(ax.fill_between(times, quantiles[low], quantiles[high], linewidth=0, **style))
    return artists


def _plot_covariates(ax: Any, covariates: pd.DataFrame) -> list[Any]:
    """Shade the flags and all but the most frequent category, and draw each number on an axis of its own."""
    artists, colors, axis_count = [], cycle(COLORS[1:-2]), 0
    for name, column in covariates.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            counts = column.value_counts()
            flags = {f"{name}: {value}": column == value for value in counts[counts > 0].index[1:]}
        elif column.dropna().isin([0, 1]).all():
            flags = {str(name): column == 1}
        else:
            twin, color, flags = ax.twinx(), next(colors), {}
            style = {"color": color, "linewidth": 1, "drawstyle": "steps-mid", "label": escape_label(name)}
            artists += twin.plot(convert_times(column.index), column.to_numpy(), **style)
            twin.margins(y=0.3)  # keeps the line below the legend
            twin.set_ylabel(escape_label(name), color=color)
            twin.spines.right.set_position(("outward", 50 * axis_count))
            ax.set_zorder(twin.get_zorder() + 1)
            ax.patch.set_visible(False)
            axis_count += 1
        for label, flag in flags.items():
            style = {"color": next(colors), "alpha": 0.2, "linewidth": 0, "label": escape_label(label)}
            edges, heights = compute_step_edges(column.index), np.append(flag, False)
            artists.append(
                ax.fill_between(edges, heights, step="post", transform=ax.get_xaxis_transform(), **style)
            )
    return artists
