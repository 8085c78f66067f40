"""Every use of another library's private name, so that an upgrade of that library has one file to check."""

import multiprocessing
from collections.abc import Iterable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from sklearn.metrics._scorer import _BaseScorer, _MultimetricScorer, _Scorer
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import _name_estimators
from sklearn.utils import _safe_indexing
from sklearn.utils._param_validation import Interval, StrOptions, validate_params
from sklearn.utils.validation import _check_feature_names, _check_sample_weight
from torch import _foreach_lerp_

__all__ = [
    "BaseSearchCV",
    "Interval",
    "StrOptions",
    "_Scorer",
    "_check_feature_names",
    "_check_sample_weight",
    "_foreach_lerp_",
    "_name_estimators",
    "_safe_indexing",
    "get_fold",
    "get_prediction_cache",
    "get_process_identity",
    "import_neuralforecast_layers",
    "list_supervised_scorers",
    "validate_params",
]


def get_fold(variables: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return `X`, `train` and `test` if `variables` are those of scikit-learn's loop over the folds."""
    names = "X", "train", "test"
    return tuple(variables[name] for name in names) if set(names) <= set(variables) else ()


def get_prediction_cache(method_caller: Any) -> dict[Any, Any]:
    """Return the cache that one multimetric evaluation shares through `_Scorer._score`, or an empty dict."""
    return {} if method_caller.args[0] is None else method_caller.args[0]


def list_supervised_scorers(values: Iterable[Any]) -> list[Any]:
    """Return the scorers that compare `predict(X)` with `y`, among `values` and their multimetric scorers."""
    groups = [
        value._scorers.values() if isinstance(value, _MultimetricScorer) else [value] for value in values
    ]
    return [scorer for group in groups for scorer in group if isinstance(scorer, _BaseScorer)]


def get_process_identity() -> tuple[int, ...]:
    """Return the number of this worker process and of each worker above it; empty in the main process."""
    return multiprocessing.current_process()._identity


def import_neuralforecast_layers() -> ModuleType:
    """Return the module of neuralforecast's shared layers. It needs the extra `benchmark`."""
    return import_module("neuralforecast.common._modules")
