"""imbalanced-learn's pipeline, with optional step names."""

import os
from functools import reduce
from typing import Any, Self

import numpy as np
from imblearn import pipeline
from sklearn import get_config
from sklearn.utils.metaestimators import available_if

from ltts._compat import _name_estimators
from ltts._data.cases.alignment import align_with_cases
from ltts._meta_estimators import unwrap_estimator
from ltts.classification._base import NeuralClassifier
from ltts.persistence import Saveable

PER_CASE_PARAMETERS = ("sample_weight", "groups", "X_static")


class Pipeline(Saveable, pipeline.Pipeline):
    """A chain of samplers and transformers that ends in an estimator.

    It is `imblearn.pipeline.Pipeline`, and also takes steps without names, which it names as `make_pipeline`
    does. Samplers act in `fit` only. If the last step is a classifier of this package, its `sample_weight`,
    `groups` and `X_static` describe the cases before resampling.

    Examples
    --------
    >>> from ltts import PersonalizedOversampler, TimeLTClassifier
    >>> list(Pipeline([PersonalizedOversampler(), TimeLTClassifier()]).named_steps)
    ['personalizedoversampler', 'timeltclassifier']
    """

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _name_steps(value) if name == "steps" else value)

    def __sklearn_is_fitted__(self) -> bool:
        # scikit-learn's own check needs tags, which sktime's classifiers lack.
        is_fitted = getattr(self[-1], "is_fitted", None)
        return is_fitted if isinstance(is_fitted, bool) else super().__sklearn_is_fitted__()

    def to_onnx(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Export the last step. Samplers take no part in prediction, and other steps cannot be exported."""
        for name, step in self.steps[:-1]:
            if step not in (None, "passthrough") and not hasattr(step, "fit_resample"):
                raise ValueError(
                    f"The step {name!r} cannot be exported; expected only samplers before the last."
                )
        self[-1].to_onnx(path, **options)

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit the steps in order. `params` are as in `imblearn.pipeline.Pipeline.fit`.

        A classifier of this package also gets `sample_weight`, `groups` and `X_static` without a prefix.
        """
        if isinstance(self[-1], NeuralClassifier):
            prefix = "" if get_config()["enable_metadata_routing"] else f"{self.steps[-1][0]}__"
            for name in PER_CASE_PARAMETERS:
                if (values := params.pop(name, params.get(prefix + name))) is not None:
                    params[prefix + name] = align_with_cases(values, X, name)
            y = align_with_cases(y, X, "y")
            if self._list_samplers():  # the classifier calls this after they have run
                params[f"{prefix}sample_indices"] = self._compose_sample_indices
        return super().fit(X, y, **params)

    @available_if(lambda self: hasattr(self[-1], "score"))
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """Return the score of the last step, which gets `params` also without metadata routing."""
        if get_config()["enable_metadata_routing"] or not params:
            return super().score(X, y, sample_weight, **params)
        estimator, X = unwrap_estimator(self, X)
        return estimator.score(X, y, sample_weight=sample_weight, **params)

    @available_if(lambda self: hasattr(self[-1], "update_baselines"))
    def update_baselines(self, X: Any, groups: Any, **params: Any) -> Self:
        """Transform `X`, and store its groups' baselines in the last step."""
        estimator, X = unwrap_estimator(self, X)
        estimator.update_baselines(X, groups, **params)
        return self

    @available_if(lambda self: hasattr(self[-1], "score_samples"))
    def score_samples(self, X: Any, **params: Any) -> np.ndarray:
        """Transform `X`, and return the result of the last step's `score_samples`."""
        estimator, X = unwrap_estimator(self, X)
        return estimator.score_samples(X, **params)

    @available_if(lambda self: isinstance(self[-1], NeuralClassifier) and hasattr(self[-1], "partial_fit"))
    def partial_fit(self, X: Any, y: Any, classes: Any = None, **params: Any) -> Self:
        """Transform `X`, and add it to the last step without resampling. The first call is `fit`."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, **params)
        estimator, X = unwrap_estimator(self, X)
        estimator.partial_fit(X, y, classes, **params)
        return self

    def _list_samplers(self) -> list[Any]:
        return [step for _, step in self.steps[:-1] if hasattr(step, "fit_resample")]

    def _compose_sample_indices(self) -> np.ndarray | None:
        """Return each resampled case's index in the input, or None if a sampler does not record that."""
        if not all(hasattr(sampler, "sample_indices_") for sampler in self._list_samplers()):
            return None
        return reduce(np.take, (sampler.sample_indices_ for sampler in self._list_samplers()))


def _name_steps(steps: Any) -> Any:
    """Return `steps` with names. A list that has them is returned itself, as `clone` requires."""
    if not isinstance(steps, list | tuple) or all(isinstance(step, list | tuple) for step in steps):
        return steps
    named_steps = iter(_name_estimators([step for step in steps if not isinstance(step, list | tuple)]))
    return [step if isinstance(step, list | tuple) else next(named_steps) for step in steps]
