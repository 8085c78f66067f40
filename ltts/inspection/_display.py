"""The base class, colors and axis helpers of the displays."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import Any, Self

import numpy as np

# Okabe and Ito's palette, which is distinguishable under the common color vision deficiencies
COLORS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
BLUE, ORANGE, GRAY = COLORS[0], COLORS[1], "#666666"
_MAX_LEGEND_COLUMNS = 3
_LEGEND_STYLE = {"loc": "upper left", "fontsize": "small", "handlelength": 1.2, "columnspacing": 1}


class Display(ABC):
    """Stores the data of a plot. `plot` sets `ax_` and `figure_`."""

    def plot(self, ax: Any = None) -> Self:
        """Draw on the matplotlib axes `ax`, or on a new figure."""
        if find_spec("matplotlib") is None:
            raise ImportError("Displays need the extra 'plot'. In the checkout, run pip install '.[plot]'.")
        from matplotlib import pyplot

        self.ax_ = pyplot.subplots(layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        self._draw(self.ax_)
        return self

    @abstractmethod
    def _draw(self, ax: Any) -> None: ...


def escape_label(label: object) -> str:
    """Return `label` as a string that matplotlib does not parse as mathtext."""
    return str(label).replace("$", r"\$")


def add_legend(ax: Any, artists: Sequence[Any]) -> None:
    """Add a legend in a margin above the data, in as many columns as fit the axes.

    Labels that start with an underscore are kept.
    """
    labels, (bottom, top) = [artist.get_label() for artist in artists], ax.get_ylim()
    for column_count in range(_MAX_LEGEND_COLUMNS, 0, -1):
        legend = ax.legend(artists, [" "] * len(labels), ncols=column_count, **_LEGEND_STYLE)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
        if (box := legend.get_window_extent()).width < 0.85 * ax.bbox.width:  # the axes may yet shrink
            break
    legend.set_in_layout(False)  # a layout engine would shrink the axes to make room for a wide legend
    ax.set_ylim(bottom, bottom + (top - bottom) / max(0.5, 1 - box.height / ax.bbox.height))


def set_class_ticks(axis: Any, classes: Iterable[object]) -> None:
    """Label the ticks of `axis` with `classes`, shrinking and rotating labels that would overlap."""
    names = [escape_label(label) for label in classes]
    is_rotated = axis.axis_name == "x" and len(names) * max(map(len, names)) > 40
    font_size = min(10, max(4, 300 / len(names)))
    axis.set_ticks(range(len(names)), names, rotation=90 * is_rotated, fontsize=font_size)


def argsort_descending(counts: np.ndarray) -> np.ndarray:
    """Return the class indices from head to tail. Ties keep their order."""
    return np.argsort(-counts, kind="stable")
