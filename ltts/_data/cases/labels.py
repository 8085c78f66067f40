"""Validation and encoding of class labels."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import type_of_target


def validate_labels(y: Any, n_cases: int | None, name: str = "y") -> np.ndarray:
    """Return `y` as a 1-D array, after checking that it holds one class label per case."""
    if y is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target {name} is None.")
    # In a list of strings, numpy would convert NaN to the label "nan".
    is_missing = pd.isna(np.asarray(y, dtype=object if isinstance(y, list | tuple) else None))
    if is_missing.ndim == 2 and is_missing.shape[1] > 1:
        raise ValueError(
            f"Multilabel and multioutput targets are not supported. {name} has shape {is_missing.shape}."
        )
    if is_missing.any():
        raise ValueError(
            f"{name} contains NaN or None, first at case {is_missing.argmax()}; expected no missing value."
        )
    labels = column_or_1d(y, warn=True)
    if n_cases is not None and len(labels) != n_cases:
        raise ValueError(
            f"Found inconsistent numbers of samples: {n_cases} cases, but {len(labels)} labels in {name}."
        )
    if not len(labels):
        raise ValueError(f"{name} is empty; expected at least one label.")
    if labels.dtype == object:
        if len(type_names := {type(label).__name__ for label in pd.unique(labels)} - {"str_"}) > 1:
            raise ValueError(f"{name} mixes labels of the types {sorted(type_names)}; expected one type.")
        labels = labels if isinstance(labels[0], str) else np.array(labels.tolist())
    if labels.dtype.kind in "fc" and type_of_target(labels, input_name=name) == "continuous":
        raise ValueError(
            f"Unknown label type: continuous. Expected class labels in {name}, such as integers or strings."
        )
    return labels


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes and each label's class index."""
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes[0]}; expected at least two classes.")
    return classes, codes
