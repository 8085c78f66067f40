"""Pass group labels to classifiers that accept them, and give a group baseline to those that do not."""

from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

import ltts


class GroupBaselineClassifier(ClassifierMixin, BaseEstimator):
    """Runs `estimator` on each case minus the median case of its group, within the same call."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None) -> Self:
        self.estimator_ = clone(self.estimator).fit(subtract_group_medians(X, groups), y)
        self.classes_ = self.estimator_.classes_
        return self

    def predict(self, X: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        return self.estimator_.predict(subtract_group_medians(X, groups))

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        return self.estimator_.predict_proba(subtract_group_medians(X, groups))


def subtract_group_medians(X: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return each case minus the elementwise median of its group's cases, ignoring NaN."""
    if groups is None:
        raise ValueError("group_baseline requires a dataset with groups, and groups='fit+predict'.")
    residuals = np.empty_like(X)
    for group in np.unique(groups):
        mask = groups == group
        residuals[mask] = X[mask] - np.nanmedian(X[mask], axis=0)
    return residuals


def get_group_arguments(estimator: Any, method_name: str, groups: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return the keyword argument that passes `groups` to a method of `estimator`, if it accepts one."""
    if groups is None:
        return {}
    if not isinstance(estimator, Pipeline):
        return {"groups": groups} if "groups" in signature(getattr(estimator, method_name)).parameters else {}
    step_name, final_step = estimator.steps[-1]
    prefix = f"{step_name}__" if method_name == "fit" and not isinstance(estimator, ltts.Pipeline) else ""
    arguments = get_group_arguments(final_step, method_name, groups)
    return {prefix + name: value for name, value in arguments.items()}
