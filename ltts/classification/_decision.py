"""The decision rule: one factor per class on the probabilities, followed by the argmax."""

import warnings
from bisect import bisect_left
from typing import Any

import numpy as np

from ltts._models.timelt.fitting import OutOfFoldPredictions

PRIOR_EXPONENTS = np.linspace(0.25, 0.75, 11)
AUTO_FALSE_ALARM_RATE = 0.03
AUTO_RATE_TOLERANCE = 0.01  # above the rate of the largest exponent
MAX_LOG_ODDS = 60.0
Z_SCORE = 0.5  # standard errors that are added to the out-of-fold false alarm rate


def find_class_index(classes: np.ndarray, label: Any, parameter_name: str) -> int:
    if label not in classes.tolist():
        raise ValueError(f"{parameter_name} names the class {label!r}; expected one of {classes.tolist()}.")
    return classes.tolist().index(label)


def resolve_class_weights(class_weight: Any, classes: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the weight of each class. "balanced" cancels the prior."""
    weights = np.ones(len(classes))
    if isinstance(class_weight, str):
        return weights / np.where(prior > 0, prior, 1)
    for label, weight in (class_weight or {}).items():
        weights[find_class_index(classes, label, "class_weight")] = weight
    if not np.isfinite(weights).all() or weights.min() < 0 or weights @ prior == 0:
        raise ValueError(f"class_weight is {class_weight}; expected finite, nonnegative weights, not all 0.")
    return weights


def _compute_alarm_scores(
    out_of_fold: OutOfFoldPredictions, factors: np.ndarray, normal_class: int
) -> np.ndarray:
    """Return the log ratio of the best other class's weighted probability to that of the normal class."""
    weighted = out_of_fold.probabilities * factors + np.exp(-MAX_LOG_ODDS)
    return np.log(np.delete(weighted, normal_class, axis=1).max(axis=1) / weighted[:, normal_class])


def choose_prior_exponent(out_of_fold: OutOfFoldPredictions, counts: np.ndarray, normal_class: int) -> float:
    """Return the smallest exponent of the class counts whose prior meets `AUTO_FALSE_ALARM_RATE`.

    A higher rate is accepted if even the largest exponent hardly lowers it.
    """
    weights = out_of_fold.weights * (out_of_fold.y == normal_class)
    scores = [_compute_alarm_scores(out_of_fold, counts**value, normal_class) for value in PRIOR_EXPONENTS]
    alarms = (np.array(scores) > 0) @ weights
    total = weights.sum()
    max_alarms = max(AUTO_FALSE_ALARM_RATE * total, alarms[-1] + AUTO_RATE_TOLERANCE * total)
    return float(PRIOR_EXPONENTS[(alarms <= max_alarms).argmax()])


def check_normal_case_count(out_of_fold: OutOfFoldPredictions, normal_class: int, max_rate: float) -> None:
    """Warn if the normal cases are too few to verify `max_rate`."""
    if ((count := int((out_of_fold.y == normal_class).sum())) + 1) * max_rate < 1:
        warnings.warn(
            f"max_false_alarm_rate={max_rate} needs {int(np.ceil(1 / max_rate)) - 1} normal support cases, "
            f"but there are {count}. The expected rate is up to {1 / (count + 1):.2g}.",
            stacklevel=2,
        )


def compute_alarm_threshold(
    out_of_fold: OutOfFoldPredictions, factors: np.ndarray, normal_class: int, max_rate: float
) -> float:
    """Return the threshold on the alarm score that keeps the false alarm rate of new folds below `max_rate`.

    The out-of-fold rate gets a margin of `Z_SCORE` times its standard error between folds. The
    threshold falls below 0, the plain argmax, only as far as that detects more abnormal cases.
    """
    scores = _compute_alarm_scores(out_of_fold, factors, normal_class)
    is_normal = out_of_fold.y == normal_class
    normal_scores, folds = scores[is_normal], out_of_fold.folds[is_normal]
    weights = out_of_fold.weights[is_normal] / out_of_fold.weights[is_normal].sum()

    def is_within_budget(threshold: float) -> bool:
        is_alarm = normal_scores > threshold
        rate = weights @ is_alarm
        standard_error = np.linalg.norm(np.bincount(folds, weights * (is_alarm - rate)))
        return bool(rate + Z_SCORE * standard_error + 1 / (len(weights) + 1) <= max_rate)

    candidates = np.sort(normal_scores)
    index = bisect_left(candidates, True, hi=len(candidates) - 1, key=is_within_budget)
    return max(float(candidates[index]), float(scores[~is_normal].min(initial=0)))
