"""Prediction sets that cover each class, however rare, at a stated rate."""

import copy
import math
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import joblib
import numpy as np
from sklearn.utils import check_scalar

from ltts._data.cases.alignment import align_with_cases
from ltts._data.cases.labels import validate_labels
from ltts._meta_estimators import list_steps, select_metadata, unwrap_estimator
from ltts.classification import TimeLTClassifier
from ltts.persistence import Saveable

_PREDICTION_PARAMETERS = ("class_prior",)  # they change predict_proba without a refit
_FIT_ATTRIBUTES = ("classes_", "class_counts_")  # they reveal a fit on other data
_TYPICAL_P_VALUE = 0.05


@dataclass(frozen=True, eq=False)
class PredictionSets:
    """The classes that cannot be ruled out for each case.

    Attributes
    ----------
    contains : ndarray of shape (cases, classes)
        Whether each set contains each class.
    classes : ndarray of shape (classes,)
    too_few : ndarray
        The classes with too few calibration cases to guarantee the coverage. They are in every set.
    """

    contains: np.ndarray
    classes: np.ndarray
    too_few: np.ndarray

    def to_list(self) -> list[list[Any]]:
        """Return each case's labels. A list is empty if the case resembles no class."""
        return [self.classes[row].tolist() for row in self.contains]


@dataclass(frozen=True, eq=False)
class ConformalSets(Saveable):
    """Class-conditional split conformal prediction around any fitted classifier with `predict_proba`.

    The conformity score of a class is its probability under the `class_prior` at calibration.
    For a `TimeLTClassifier`, it is scaled down where `score_samples` finds the case atypical.

    Attributes
    ----------
    estimator : estimator
        The classifier itself, not a copy; for a search, its `best_estimator_`. `save` stores it too.
    thresholds : ndarray of shape (classes,)
        The minimum conformity score of each class; -inf for a class with too few calibration cases.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> y = np.repeat(["common", "rare"], [60, 6])
    >>> X = np.random.default_rng(0).normal(3 * (y == "rare"))[:, None]
    >>> conformal = ConformalSets.calibrate(GaussianNB().fit(X[::2], y[::2]), X[1::2], y[1::2])
    >>> sets = conformal.predict([[-1.0], [4.0]])
    >>> sets.to_list(), sets.too_few.tolist()
    ([['common', 'rare'], ['rare']], ['rare'])
    """

    estimator: Any
    thresholds: np.ndarray
    estimator_state: dict[str, Any] = field(default_factory=dict, repr=False)  # at calibration
    metadata_names: tuple[str, ...] = field(default=(), repr=False)  # those passed to calibrate
    typical_p_value: float = field(default=0.0, repr=False)  # scores are scaled down below it

    @classmethod
    def calibrate(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        coverage: float = 0.9,
        *,
        groups: Any = None,
        X_static: Any = None,
    ) -> Self:
        """Set each class's threshold from held-out cases, which `estimator` was not fitted on.

        A class needs at least ``coverage / (1 - coverage)`` of them: 9 for 90%, and 19 for 95%. `groups` and
        `X_static` are passed to the estimator, and `predict` then requires them too.
        """
        check_scalar(coverage, "coverage", Real, min_val=0, max_val=1, include_boundaries="neither")
        estimator = getattr(estimator, "best_estimator_", estimator)
        classifier = list_steps(estimator)[-1]
        # Other libraries' score_samples return log-densities, not p-values.
        has_p_values = isinstance(classifier, TimeLTClassifier) and hasattr(classifier, "score_samples")
        typical_p_value = _TYPICAL_P_VALUE if has_p_values else 0.0
        names = [name for name in _PREDICTION_PARAMETERS + _FIT_ATTRIBUTES if hasattr(classifier, name)]
        state = {name: copy.deepcopy(getattr(classifier, name)) for name in names}
        metadata = _collect_metadata(X, groups=groups, X_static=X_static)
        uncalibrated = cls(estimator, np.empty(0), state, tuple(metadata), typical_p_value)
        scores = uncalibrated._compute_conformity_scores(X, metadata)
        labels = validate_labels(align_with_cases(y, X, "y"), len(scores))
        if (unknown := labels[~np.isin(labels, estimator.classes_)]).size:
            raise ValueError(f"y has the label {unknown[0]}; expected only {estimator.classes_.tolist()}.")
        thresholds = []
        for column, label in zip(scores.T, estimator.classes_, strict=True):
            class_scores = np.sort(np.append(column[labels == label], -np.inf))
            thresholds.append(class_scores[math.floor(round((1 - coverage) * len(class_scores), 9))])
        return replace(uncalibrated, thresholds=np.array(thresholds))

    def predict(self, X: Any, *, groups: Any = None, X_static: Any = None) -> PredictionSets:
        """Return a set per case. For each class, it contains the true label with probability `coverage`."""
        metadata = _collect_metadata(X, groups=groups, X_static=X_static)
        if tuple(metadata) != self.metadata_names:
            raise ValueError(
                f"calibrate received the metadata {list(self.metadata_names)}, but predict received "
                f"{list(metadata)}. The coverage holds only if both receive the same arguments."
            )
        scores, classes = self._compute_conformity_scores(X, metadata), self.estimator.classes_
        return PredictionSets(scores >= self.thresholds, classes, classes[np.isinf(self.thresholds)])

    def _compute_conformity_scores(self, X: Any, metadata: dict[str, Any]) -> np.ndarray:
        classifier, X = unwrap_estimator(self.estimator, X)
        classifier = self._restore_parameters(classifier)
        scores = np.asarray(classifier.predict_proba(X, **metadata), dtype=float)
        if self.typical_p_value:
            p_values = classifier.score_samples(X, **select_metadata(classifier.score_samples, **metadata))
            scores = scores * np.minimum(p_values / self.typical_p_value, 1)[:, None] ** 2
        return scores

    def _restore_parameters(self, classifier: Any) -> Any:
        """Return `classifier`, or a shallow copy with its parameters at calibration if they have changed."""
        changed = {}
        for name, value in self.estimator_state.items():
            current_value = getattr(classifier, name)
            if name in _FIT_ATTRIBUTES and not np.array_equal(current_value, value):
                raise ValueError(f"The estimator's {name} changed after calibration; call calibrate again.")
            if name in _PREDICTION_PARAMETERS and joblib.hash(current_value) != joblib.hash(value):
                changed[name] = value
        return copy.copy(classifier).set_params(**changed) if changed else classifier


def _collect_metadata(X: Any, **metadata: Any) -> dict[str, Any]:
    """Return the items that are not None, aligned with the cases in `X`."""
    return {name: align_with_cases(value, X, name) for name, value in metadata.items() if value is not None}
