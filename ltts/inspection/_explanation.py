"""The display of a forecast's parts."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ltts.forecasting import ATMForecaster
from ltts.inspection._display import COLORS, GRAY, Display, add_legend, escape_label
from ltts.inspection._time_axis import compute_step_edges, plot_series

_PART_COLORS = COLORS[:-1]  # black is the forecast's


@dataclass(eq=False)
class ExplanationDisplay(Display):
    """The parts of a forecast, stacked upward and downward from its level. The smallest ones are merged."""

    parts: pd.DataFrame  # as `explain` gives them; the level is the first column
    target_name: Hashable = None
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
        ax: Any = None,
    ) -> Self:
        """Plot one series and channel of `explain(X, future)`, as `inspect_window` selects them."""
        window = forecaster.inspect_window(
            X, future=future, series=series, channel=channel, series_id=series_id, explain=True
        )
        return cls(pd.DataFrame(window.explanation), window.forecast.name, window.series_name).plot(ax)

    def _draw(self, ax: Any) -> None:
        level, effects = self.parts.iloc[:, 0], self.parts.iloc[:, 1:]
        if effects.shape[1] > len(_PART_COLORS):
            largest = effects.abs().mean().nlargest(len(_PART_COLORS) - 1).index
            others = effects.drop(columns=largest).sum(axis=1).rename("other parts")
            effects = pd.concat([effects[largest], others], axis=1)
        forecast = self.parts.sum(axis=1).rename(self.target_name)
        plot_series(ax, forecast, color="black", linewidth=0, marker="o", markersize=4, label="forecast")
        edges = compute_step_edges(self.parts.index)
        artists = [
            ax.lines[-1],
            ax.stairs(level, edges, baseline=None, color=GRAY, label=str(level.name), zorder=2),
        ]
        top = bottom = level.to_numpy()
        for color, (name, effect) in zip(_PART_COLORS, effects.items(), strict=False):
            values = effect.to_numpy()
            base = np.where(values >= 0, top, bottom)
            style = {"color": color, "alpha": 0.8, "linewidth": 0, "label": escape_label(name)}
            artists.append(ax.stairs(base + values, edges, baseline=base, fill=True, **style))
            top, bottom = top + values.clip(min=0), bottom + values.clip(max=0)
        ax.use_sticky_edges = False
        ax.update_datalim([(ax.dataLim.x0, bottom.min()), (ax.dataLim.x0, top.max())])
        ax.autoscale_view()
        add_legend(ax, artists)
        ax.set_title(escape_label(self.title))
