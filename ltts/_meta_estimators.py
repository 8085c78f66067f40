"""Access to the estimator inside a pipeline or a fitted search."""

import inspect
from collections.abc import Callable
from typing import Any

from sklearn.pipeline import Pipeline


def list_steps(estimator: Any) -> list[Any]:
    """Return the transformers that `estimator` applies at prediction, followed by its final estimator."""
    if hasattr(estimator, "best_estimator_"):
        return list_steps(estimator.best_estimator_)
    if not isinstance(estimator, Pipeline):
        return [estimator]
    transformers = [step for _, step in estimator.steps[:-1] if hasattr(step, "transform")]
    return [*transformers, *list_steps(estimator.steps[-1][1])]


def unwrap_estimator(estimator: Any, X: Any) -> tuple[Any, Any]:
    """Return the final estimator of `estimator`, and `X` as that estimator receives it at prediction."""
    *transformers, final_estimator = list_steps(estimator)
    for transformer in transformers:
        X = transformer.transform(X)
    return final_estimator, X


def select_metadata(method: Callable[..., Any], **metadata: Any) -> dict[str, Any]:
    """Return the items of `metadata` that are not None and are parameters of `method`."""
    parameters = inspect.signature(method).parameters
    return {name: value for name, value in metadata.items() if value is not None and name in parameters}
