"""Scorers for scikit-learn's searches and cross-validation."""

from functools import partial
from typing import Any

from numpy.typing import ArrayLike
from sklearn import config_context

from ltts._compat import _Scorer, get_prediction_cache
from ltts._data.cases.alignment import align_with_cases
from ltts._meta_estimators import list_steps, select_metadata, unwrap_estimator
from ltts.metrics._classification import long_tail_report

_SCORE_NAMES = ("accuracy", "balanced_accuracy", "macro_f1", "mcc", "head_accuracy", "tail_accuracy")


def long_tail_scorers(y_train: ArrayLike) -> dict[str, Any]:
    """Return the overall scores of `long_tail_report` as scorers, by name.

    Pass one of them, or all with a `refit` name, as the `scoring` of `GridSearchCV` or `cross_validate`.
    `y_train` defines the head classes, so that they are the same in every fold.

    With metadata routing enabled, the scorers request `groups` and `X_static`, and pass them to a `predict`
    that has those parameters. `scorer.set_score_request(groups=False, X_static=True)` withholds `groups`.
    """
    with config_context(enable_metadata_routing=True):
        return {
            name: _MetadataScorer(_compute_score, 1, {"name": name, "y_train": y_train}).set_score_request(
                groups=True, X_static=True
            )
            for name in _SCORE_NAMES
        }


def forecast_scorers() -> dict[str, Any]:
    """Return scorers for `ATMForecaster`: "neg_mase", "neg_wape" and "neg_quantile_loss".

    Pass one of them, or all with a `refit` name, as the `scoring` of `GridSearchCV` or `cross_validate`.
    Each is `ATMForecaster.score` with that `metric`, on a test fold that follows the training fold in time.
    """
    return {
        f"neg_{name}": partial(_score_forecasts, metric=name) for name in ("mase", "wape", "quantile_loss")
    }


def _score_forecasts(estimator: Any, X: Any, y: Any = None, *, metric: str) -> float:
    forecaster, X_transformed = unwrap_estimator(estimator, X)
    return forecaster.score(X_transformed, y, metric=metric)


def _compute_score(y_true: ArrayLike, y_pred: ArrayLike, *, name: str, y_train: ArrayLike, **_: Any) -> float:
    """Return one score. `TunedThresholdClassifierCV` calls this directly, with the routed metadata."""
    return long_tail_report(y_true, y_pred, y_train)[name]


class _MetadataScorer(_Scorer):
    """A scorer whose metadata goes to `predict`; that of scikit-learn's scorers goes to the metric."""

    def _score(self, method_caller: Any, estimator: Any, X: Any, y_true: Any, **metadata: Any) -> float:
        y_true = align_with_cases(y_true, X, "y")
        if metadata:
            metadata = select_metadata(list_steps(estimator)[-1].predict, **metadata)
        if not metadata:
            return super()._score(method_caller, estimator, X, y_true)
        cache, key = get_prediction_cache(method_caller), ("predict", *sorted(metadata))
        if key not in cache:
            final_estimator, X_transformed = unwrap_estimator(estimator, X)
            aligned = {name: align_with_cases(value, X, name) for name, value in metadata.items()}
            cache[key] = final_estimator.predict(X_transformed, **aligned)
        return _compute_score(y_true, cache[key], **self._kwargs)
