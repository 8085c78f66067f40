"""Displays of the ATM encoder's patches and expert loads for one window."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ltts.forecasting import ATMForecaster
from ltts.inspection._display import BLUE, COLORS, GRAY, Display
from ltts.inspection._time_axis import plot_series


def _check_encoder_output(output: np.ndarray | None) -> np.ndarray:
    if output is None:
        raise ValueError(
            "A forecaster fitted with body=False has no patches or experts. Refit with body=True."
        )
    return output


@dataclass(eq=False)
class PatchDisplay(Display):
    """The learned patches on the series. Patches of one semantic cluster have the same color."""

    history: pd.Series
    starts: np.ndarray  # the index of each patch's first step
    clusters: np.ndarray  # each patch's cluster, the largest first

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
        """Plot the window that `predict(X, future=future)` reads, selected as in `inspect_window`."""
        inspection = forecaster.inspect_window(
            X, future=future, series=series, channel=channel, series_id=series_id
        )
        starts, clusters = map(_check_encoder_output, (inspection.patch_starts, inspection.patch_clusters))
        return cls(inspection.window, starts, clusters).plot(ax)

    def _draw(self, ax: Any) -> None:
        times = plot_series(ax, self.history, color="black", linewidth=1)
        ends = [*self.starts[1:], len(times) - 1]
        for start, end, cluster in zip(self.starts, ends, self.clusters, strict=True):
            color = COLORS[cluster] if cluster < len(COLORS) - 1 else GRAY
            ax.axvspan(times[start], times[end], facecolor=(color, 0.3), edgecolor="white", linewidth=2)
        if len(self.history) - 1 > self.starts[0] > 0:  # the encoder reads less than the other components
            ax.set_xlim(times[self.starts[0]], times[-1])
        ax.set_title("Patches by semantic cluster")


@dataclass(eq=False)
class ExpertLoadDisplay(Display):
    """The fraction of a window's positions that is routed to each expert."""

    loads: np.ndarray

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
        """Show the loads in the window that `PatchDisplay` shows for the same arguments."""
        inspection = forecaster.inspect_window(
            X, future=future, series=series, channel=channel, series_id=series_id
        )
        return cls(_check_encoder_output(inspection.expert_loads)).plot(ax)

    def _draw(self, ax: Any) -> None:
        ax.bar([str(i + 1) for i in range(len(self.loads))], 100 * self.loads, color=BLUE)
        ax.axhline(100 * self.loads.mean(), color=GRAY, linestyle="--", label="uniform load")
        ax.set(xlabel="expert", ylabel="positions routed, %", ylim=(0, 100))
        ax.legend()
