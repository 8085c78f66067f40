"""The class frequencies that the probabilities assume."""

from typing import Any

import numpy as np
import pandas as pd

DEFAULT_PRIOR_EXPONENT = 0.5


def resolve_prior(
    class_prior: Any, classes: np.ndarray, counts: np.ndarray, auto_exponent: float
) -> np.ndarray:
    """Return the frequencies in the order of `classes`. A class whose cases all had weight 0 gets 0."""
    if isinstance(class_prior, str):
        exponents = {"uniform": 0.0, "auto": auto_exponent, "empirical": 1.0}
        class_prior = counts ** exponents[class_prior] if class_prior in exponents else np.nan
    elif isinstance(class_prior, dict | pd.Series):
        class_prior = [class_prior.get(label, np.nan) for label in classes.tolist()]
    prior = np.asarray(class_prior, dtype=float)
    if prior.shape != classes.shape or not np.isfinite(prior).all() or prior.min() < 0 or prior @ counts == 0:
        raise ValueError(
            f"class_prior gives {prior}; expected 'auto', 'uniform', 'empirical' or a nonnegative frequency "
            f"for each of the classes {classes}."
        )
    prior = prior * (counts > 0)
    return prior / prior.sum()


def apply_prior(likelihoods: Any, prior: Any) -> Any:
    """Return the posterior for uniform-prior probabilities (cases, classes), as arrays or as tensors."""
    joint = (likelihoods + 1e-30) * prior
    return joint / joint.sum(1)[:, None]


def reduce_confidence(probabilities: Any, p_values: Any, prior: Any, min_reliable_p_value: float) -> Any:
    """Mix the probabilities of atypical cases with the uniform distribution, which preserves their order."""
    reliability = (p_values[:, None] / min_reliable_p_value).clip(max=1)
    is_possible = prior / (prior + 1e-30)
    return reliability * probabilities + (1 - reliability) * is_possible / is_possible.sum()
