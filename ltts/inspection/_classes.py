"""Displays of long-tailed data, before any model is trained."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import clone

from ltts._data.cases.alignment import align_with_cases
from ltts._data.cases.cases import validate_cases
from ltts._data.cases.labels import encode_labels, validate_labels
from ltts.inspection._display import BLUE, ORANGE, Display, argsort_descending, escape_label, set_class_ticks

_N_BINS = 32
_MAX_CASES_PER_HISTOGRAM = 500


@dataclass(eq=False)
class ClassSizeDisplay(Display):
    """Cases in class_values class before and after sampling, from head to tail."""

    classes: np.ndarray
    before: np.ndarray
    after: np.ndarray

    @classmethod
    def from_labels(cls, y: Any, y_resampled: Any, *, ax: Any = None) -> Self:
        """Count the classes in a sampler's input `y` and output `y_resampled`."""
        classes, counts = np.unique(y, return_counts=True)
        order = argsort_descending(counts)
        after = np.array([np.count_nonzero(np.asarray(y_resampled) == label) for label in classes[order]])
        return cls(classes[order], counts[order], after).plot(ax)

    def _draw(self, ax: Any) -> None:
        positions = np.arange(len(self.classes))
        ax.bar(positions - 0.2, self.before, 0.4, color=BLUE, label="original")
        ax.bar(positions + 0.2, self.after, 0.4, color=ORANGE, label="after sampling")
        set_class_ticks(ax.xaxis, self.classes)
        ax.set(xlabel="class, from head to tail", ylabel="cases")
        ax.legend()


@dataclass(eq=False)
class PerturbationDisplay(Display):
    """One channel of an original case beside the sampler's copies of it."""

    original: np.ndarray  # (time,)
    copies: np.ndarray  # (copies, time)
    label: object

    @classmethod
    def from_sampler(
        cls, sampler: Any, X: Any, y: Any, *, label: Any = None, channel: int = 0, ax: Any = None
    ) -> Self:
        """Resample with a clone of `sampler`, and show a case of the class `label`, by default the rarest."""
        sampler = clone(sampler)
        X_resampled, y_resampled = sampler.fit_resample(X, y)
        classes, counts = np.unique(y, return_counts=True)
        label = classes[counts.argmin()] if label is None else label
        sources = sampler.sample_indices_
        if not (copied_indices := sources[len(y) :][np.asarray(y_resampled)[len(y) :] == label]).size:
            raise ValueError(f"The sampler made no copy of label={label!r}; expected an oversampled class.")
        values = validate_cases(X_resampled).take(np.flatnonzero(sources == copied_indices[0])[:4])[
            :, channel
        ]
        return cls(values[0], values[1:], label).plot(ax)

    def _draw(self, ax: Any) -> None:
        ax.plot(self.copies.T, color=ORANGE, linewidth=0.8, alpha=0.7)[0].set_label("copies")
        ax.plot(self.original, color=BLUE, label="original")
        ax.set(xlabel="time step", ylabel="value", title=f"Class {escape_label(self.label)}")
        ax.legend()


@dataclass(eq=False)
class DivergenceDisplay(Display):
    """The Jensen-Shannon divergence between the classes' distributions of values, averaged over channels.

    Classes with a divergence near 0 differ only in the temporal order of their values.
    """

    classes: np.ndarray
    divergence: np.ndarray  # (classes, classes), in bits

    @classmethod
    def from_cases(cls, X: Any, y: Any, *, ax: Any = None) -> Self:
        """Compare histograms whose bin edges are the quantiles of class_values channel."""
        cases = validate_cases(X)
        classes, codes = encode_labels(validate_labels(align_with_cases(y, X, "y"), len(cases)))
        order = argsort_descending(np.bincount(codes))
        indices_by_class = (np.flatnonzero(codes == code) for code in order)
        batches = [
            cases.take(indices[:: 1 + len(indices) // _MAX_CASES_PER_HISTOGRAM])
            for indices in indices_by_class
        ]
        distances = []
        for channel in range(cases.n_channels):
            values = [batch[:, channel][~np.isnan(batch[:, channel])] for batch in batches]
            edges = np.quantile(np.concatenate(values), np.linspace(0, 1, _N_BINS + 1)[1:-1])
            counts = [
                np.bincount(edges.searchsorted(class_values), minlength=_N_BINS) + 1e-9
                for class_values in values
            ]
            distances.append(np.nan_to_num(cdist(counts, counts, "jensenshannon")))
        return cls(classes[order], np.square(distances).mean(0) / np.log(2)).plot(ax)

    def _draw(self, ax: Any) -> None:
        image = ax.imshow(self.divergence, cmap="cividis", vmin=0)
        ax.figure.colorbar(image, ax=ax, label="Jensen-Shannon divergence, bits")
        set_class_ticks(ax.xaxis, self.classes)
        set_class_ticks(ax.yaxis, self.classes)
        ax.set(xlabel="class, from head to tail")
