"""Metrics for long-tailed classification."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import metrics
from sklearn.utils import check_array

from ltts._data.cases.alignment import align_with_rows
from ltts._data.cases.labels import validate_labels


def long_tail_report(
    y_true: ArrayLike, y_pred: ArrayLike, y_train: ArrayLike, *, labels: ArrayLike | None = None
) -> dict[str, Any]:
    """Score predictions overall, on the frequent and the rare classes, and by class.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (cases,)
        True and predicted labels.
    y_train : array-like
        The training labels. The more frequent half of their classes, rounded up, is the head; every other
        class is the tail. Equally frequent classes rank in sorted order.
    labels : array-like, optional
        The classes to average macro-F1 and balanced accuracy over. By default macro-F1 takes those that
        are true or predicted, and balanced accuracy those that are true, as in scikit-learn.

    Returns
    -------
    dict
        `accuracy`, `balanced_accuracy`, `macro_f1`, `mcc`, `head_accuracy` and `tail_accuracy` (NaN where
        `y_true` has no such case), and `recall`, a dict by class.

    Examples
    --------
    >>> report = long_tail_report(["a", "a", "b", "b"], ["a", "a", "a", "b"], y_train=["a", "a", "b"])
    >>> report["head_accuracy"], report["tail_accuracy"], report["recall"]
    (1.0, 0.5, {'a': 1.0, 'b': 0.5})
    """
    true = validate_labels(y_true, None, "y_true")
    predicted = _replace_unknown_label(align_with_rows(y_pred, y_true, "y_pred", "y_true"), true)
    predicted = validate_labels(predicted, len(true), "y_pred")
    scored_classes = np.unique(true) if labels is None else np.intersect1d(true, labels)
    recall = metrics.recall_score(true, predicted, labels=scored_classes, average=None)
    classes, counts = np.unique(validate_labels(y_train, None, "y_train"), return_counts=True)
    _check_label_types(true, classes, "y_train")
    is_head = np.isin(true, classes[np.argsort(-counts, kind="stable")[: (len(classes) + 1) // 2]])
    is_correct = true == predicted
    return {
        "accuracy": float(is_correct.mean()),
        "balanced_accuracy": float(recall.mean()),
        "macro_f1": metrics.f1_score(true, predicted, labels=labels, average="macro", zero_division=0),
        "mcc": metrics.matthews_corrcoef(true, predicted),
        "head_accuracy": float(is_correct[is_head].mean()) if is_head.any() else np.nan,
        "tail_accuracy": float(is_correct[~is_head].mean()) if not is_head.all() else np.nan,
        "recall": dict(zip(scored_classes.tolist(), recall.tolist(), strict=True)),
    }


def expected_calibration_error(
    y_true: ArrayLike, y_proba: ArrayLike, classes: ArrayLike, n_bins: int = 15
) -> float:
    """Return the mean absolute difference between the top class's probability and its accuracy.

    Cases are grouped by that probability into `n_bins` bins of equal width, and each is weighted by its size.
    `classes` names the columns of `y_proba`, as a classifier's `classes_` does.

    Examples
    --------
    >>> expected_calibration_error([0, 1], [[0.75, 0.25], [0.75, 0.25]], classes=[0, 1])
    0.25
    """
    proba = check_array(
        align_with_rows(y_proba, y_true, "y_proba", "y_true"), dtype=float, input_name="y_proba"
    )
    true, classes = validate_labels(y_true, len(proba), "y_true"), np.asarray(classes)
    _check_label_types(true, classes, "classes")
    if proba.shape[1:] != classes.shape:
        raise ValueError(
            f"y_proba has shape {proba.shape}; expected (cases, {len(classes)}), one column per class."
        )
    confidence = proba.max(axis=1)
    residuals = (classes[proba.argmax(axis=1)] == true) - confidence
    sums, _ = np.histogram(confidence.clip(0, 1), bins=n_bins, range=(0, 1), weights=residuals)
    return float(np.abs(sums).sum() / len(residuals))


def _replace_unknown_label(y_pred: Any, y_true: np.ndarray) -> Any:
    """Replace an `unknown_label` of another type than the classes by an unused label of their type."""
    if not isinstance(y_pred, np.ndarray) or y_pred.dtype != object or pd.isna(y_pred).any():
        return y_pred
    is_string = isinstance(y_true[0], str)
    is_unknown = np.array([isinstance(label, str) != is_string for label in y_pred])
    if len(set(y_pred[is_unknown])) != 1:
        return y_pred
    largest_label = max([*np.unique(y_true).tolist(), *y_pred[~is_unknown]])
    return np.array(np.where(is_unknown, largest_label + ("_" if is_string else 1), y_pred).tolist())


def _check_label_types(y_true: np.ndarray, classes: np.ndarray, name: str) -> None:
    """Raise a ValueError if one holds strings and the other does not, so that no two labels can be equal."""
    if isinstance(y_true[0], str) != isinstance(classes[0], str):
        raise ValueError(
            f"y_true has labels such as {y_true[:1].tolist()}, but {name} has {classes[:1].tolist()}; "
            "expected one type."
        )
