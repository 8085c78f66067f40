"""The rejection of scikit-learn's searches and cross-validations that cannot evaluate a forecaster.

A search turns an error in `fit` or in a scorer into NaN and selects the first candidate, unless every fit
fails. An invalid scorer concerns all folds, so `fit` rejects it. Look-ahead may concern only some folds, so
it is rejected when the search clones the forecaster for a fold, outside its error handling and its workers.

No API tells an estimator its scorer or its fold, so both are read from the callers' variables.
"""

import inspect
import traceback
from collections.abc import Iterator
from typing import Any

from sklearn.base import BaseEstimator

from ltts._compat import BaseSearchCV, get_fold, list_supervised_scorers
from ltts._meta_estimators import list_steps


def check_search_scoring(forecaster: BaseEstimator) -> None:
    """Raise ValueError if a cross-validation is fitting `forecaster` for a scorer that needs `y`."""
    for variables in _iterate_search_variables(forecaster):
        if scorers := list_supervised_scorers(variables.values()):
            raise ValueError(
                f"scoring={scorers[0]} compares predict(X) with y, but a forecaster predicts the rows after "
                "X. Use one of ltts.metrics.forecast_scorers(), such as 'neg_mase', or scoring=None."
            )


def iterate_search_folds(forecaster: BaseEstimator) -> Iterator[tuple[Any, ...]]:
    """Yield `X`, `train` and `test` if a cross-validation is cloning `forecaster` for that fold."""
    return filter(None, map(get_fold, _iterate_search_variables(forecaster)))


def _iterate_search_variables(forecaster: BaseEstimator) -> Iterator[dict[str, Any]]:
    """Yield the variables of each caller in `sklearn.model_selection` that evaluates `forecaster`."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__", "").startswith("sklearn.model_selection."):
            variables = dict(frame.f_locals)
            if any(_get_final_estimator(value) is forecaster for value in variables.values()):
                yield variables


def _get_final_estimator(estimator: Any) -> Any:
    """Return the estimator at the end of nested pipelines and searches."""
    if isinstance(estimator, BaseSearchCV):
        return _get_final_estimator(estimator.estimator)
    final_step = list_steps(estimator)[-1] if isinstance(estimator, BaseEstimator) else None
    return _get_final_estimator(final_step) if isinstance(final_step, BaseSearchCV) else final_step
