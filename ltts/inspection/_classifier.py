"""Per-class displays of a fitted classifier."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.decomposition import PCA

from ltts._data.cases.alignment import align_with_cases
from ltts._meta_estimators import unwrap_estimator
from ltts.inspection._display import BLUE, COLORS, Display, argsort_descending, escape_label, set_class_ticks
from ltts.metrics import long_tail_report


@dataclass(eq=False)
class RecallDisplay(Display):
    """Each class's recall, from head to tail. It is NaN for a class without cases to score."""

    classes: np.ndarray
    recall: np.ndarray
    train_counts: np.ndarray

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, y_train: Any, ax: Any = None, **metadata: Any
    ) -> Self:
        """Score any fitted classifier on `X` and `y`; `y_train` orders the classes from head to tail.

        `metadata`, such as `groups` and `X_static`, is passed to `predict`.
        """
        y = align_with_cases(y, X, "y")
        estimator, X = unwrap_estimator(estimator, X)
        classes, counts = np.unique(y_train, return_counts=True)
        order = argsort_descending(counts)
        recall_by_class = long_tail_report(y, estimator.predict(X, **metadata), y_train)["recall"]
        recall = np.array([recall_by_class.get(label, np.nan) for label in classes[order].tolist()])
        return cls(classes[order], recall, counts[order]).plot(ax)

    def _draw(self, ax: Any) -> None:
        ax.bar(range(len(self.classes)), 100 * self.recall, color=BLUE)
        set_class_ticks(
            ax.xaxis, (f"{c} ({n})" for c, n in zip(self.classes, self.train_counts, strict=True))
        )
        ax.set(xlabel="class (training cases)", ylabel="recall, %", ylim=(0, 100))


@dataclass(eq=False)
class EmbeddingDisplay(Display):
    """The embeddings' first two principal components, with each class labeled at its centroid."""

    points: np.ndarray  # (cases, 2)
    labels: np.ndarray

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, y: Any, *, ax: Any = None) -> Self:
        """Embed `X` with a fitted `TimeLTClassifier`, or a pipeline or search that ends in one."""
        y = align_with_cases(y, X, "y")
        estimator, X = unwrap_estimator(estimator, X)
        return cls(PCA(2, random_state=0).fit_transform(estimator.embed(X)), np.asarray(y)).plot(ax)

    def _draw(self, ax: Any) -> None:
        classes, counts = np.unique(self.labels, return_counts=True)
        for i, label in enumerate(classes[argsort_descending(counts)]):  # tail classes are drawn last
            points, color = self.points[self.labels == label], COLORS[i % len(COLORS)]
            ax.scatter(*points.T, s=14, color=color, marker="os^Dv"[i % 5], alpha=0.6, linewidths=0)
            box_style = {"boxstyle": "round", "facecolor": "white", "edgecolor": color, "alpha": 0.85}
            ax.text(
                *points.mean(0),
                escape_label(label),
                ha="center",
                va="center",
                bbox=box_style,
                fontsize=9 if len(classes) < 15 else 6,
            )
        ax.set(xlabel="first principal component", ylabel="second principal component")
