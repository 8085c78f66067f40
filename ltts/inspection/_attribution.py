"""Occlusion attribution: the decrease in a label's log-odds when a window of the case is occluded."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ltts._compat import _safe_indexing
from ltts._data.cases.cases import validate_cases
from ltts._data.cases.missing_values import fill_missing_values
from ltts.inspection._display import Display, escape_label

_WINDOW_DIVISORS = (16, 8, 4)  # each occlusion window is the case length divided by one of these
_MAX_PLOTTED_CHANNELS = 6


@dataclass(eq=False)
class AttributionDisplay(Display):
    """A case over a heatmap of its attribution to `label`, for the six channels with the largest values."""

    case: np.ndarray  # (channels, time), without padding or missing values
    attribution: np.ndarray  # (channels, time), in log-odds
    label: object

    @classmethod
    def from_estimator(
        cls, estimator: Any, case: Any, *, label: Any = None, X_static: Any = None, ax: Any = None
    ) -> Self:
        """Explain `label`, by default the most probable one, for a (channels, time) or (time,) `case`.

        Overlapping windows of each channel are replaced, one at a time, by linear interpolation. A step's
        attribution is the mean decrease in the label's log-odds over the windows that contain it.
        `X_static` is the case's row of attributes, as a table of one row.
        """
        values = fill_missing_values(validate_cases([case]).take(np.arange(1)))[0][0]

        def predict_proba(cases: np.ndarray) -> np.ndarray:
            if X_static is None:
                return estimator.predict_proba(cases)
            rows = _safe_indexing(X_static, np.zeros(len(cases), int))
            return estimator.predict_proba(cases, X_static=rows)

        if X_static is not None and len(X_static) != 1:
            raise ValueError(f"X_static has {len(X_static)} rows; expected 1, for the one case.")
        label = estimator.classes_[predict_proba(values[None]).argmax()] if label is None else label
        if not (is_label := estimator.classes_ == label).any():
            raise ValueError(
                f"label={label!r} is not a class; expected one of {estimator.classes_.tolist()}."
            )

        def compute_log_odds(cases: np.ndarray) -> np.ndarray:
            proba = predict_proba(cases).astype(float) + 1e-30
            return np.log(proba[:, is_label].sum(1) / proba[:, ~is_label].sum(1))

        masks, steps = _make_occlusion_masks(values.shape[1]), np.arange(values.shape[1])
        reference_log_odds, attribution = compute_log_odds(values[None]), np.empty(values.shape)
        for channel, series in enumerate(values):
            occluded_cases = np.repeat(values[None], len(masks), 0)
            occluded_cases[:, channel] = [np.interp(steps, steps[~mask], series[~mask]) for mask in masks]
            attribution[channel] = (
                (reference_log_odds - compute_log_odds(occluded_cases)) @ masks / masks.sum(0)
            )
        return cls(values, attribution, label).plot(ax)

    def _draw(self, ax: Any) -> None:
        channel_indices = np.sort(np.argsort(-np.abs(self.attribution).max(1))[:_MAX_PLOTTED_CHANNELS])
        limit = np.abs(self.attribution).max() or 1
        image = ax.imshow(
            self.attribution[channel_indices],
            "RdBu_r",
            vmin=-limit,
            vmax=limit,
            aspect="auto",
            interpolation="nearest",
            alpha=0.8,
        )
        for row, series in enumerate(self.case[channel_indices]):
            ax.plot(row + 0.4 - 0.8 * (series - series.min()) / (np.ptp(series) or 1), "k", linewidth=1)
        ax.figure.colorbar(image, ax=ax, label=f"evidence for {escape_label(self.label)}, log-odds")
        ax.set(
            xlabel="time step",
            ylabel="channel",
            yticks=range(len(channel_indices)),
            yticklabels=channel_indices,
        )


def _make_occlusion_masks(length: int) -> np.ndarray:
    """Return masks of shape (windows, time) that overlap by half and cover every step."""
    if length < 2:
        raise ValueError("case has 1 time step; occlusion needs at least 2.")
    steps, masks = np.arange(length), []
    for window_length in {max(1, length // divisor) for divisor in _WINDOW_DIVISORS}:
        for start in range(-(window_length // 2), length, max(1, window_length // 2)):
            masks.append((steps >= start) & (steps < start + window_length))
    return np.array(masks)
