"""Long-tailed subsets of labeled data."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length, column_or_1d

from ltts._compat import Interval, StrOptions, _safe_indexing, validate_params
from ltts._training.seeds import RandomState, draw_seed

# Class size as a fraction of the first class's, given the imbalance ratio and the class rank in [0, 1].
PROFILES = {
    "exponential": lambda ratio, rank: ratio**-rank,
    "step": lambda ratio, rank: np.where(rank <= 0.5, 1, 1 / ratio),
    "linear": lambda ratio, rank: 1 - rank * (1 - 1 / ratio),
}


@validate_params(
    {
        "imbalance_ratio": [Interval(Real, 1, None, closed="left")],
        "profile": [StrOptions(set(PROFILES))],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def make_long_tailed(
    X: Any,
    y: ArrayLike,
    imbalance_ratio: float,
    profile: str = "exponential",
    random_state: RandomState = None,
    *,
    class_order: ArrayLike | None = None,
) -> tuple[Any, Any]:
    """Drop cases at random until the class sizes follow a long-tailed profile.

    The first class keeps all its `N` cases and the last `N / imbalance_ratio`, rounded down. A class with
    fewer cases than the profile gives it keeps them all.

    Parameters
    ----------
    X : array, DataFrame or list
        The cases, one per row or item.
    y : array-like of shape (cases,)
        Their labels.
    imbalance_ratio : float
        Size of the first class over size of the last; at least 1.
    profile : {"exponential", "step", "linear"}
        How the sizes fall in between: by a constant factor, at once after the first half of the classes,
        or by a constant number.
    random_state : int, RandomState or None
        Seeds the selection of cases.
    class_order : array-like, optional
        Every label once, from head to tail. By default the labels in sorted order.

    Returns
    -------
    X, y
        The kept cases, in their original order and container.

    Examples
    --------
    >>> import numpy as np
    >>> X, y = make_long_tailed(np.zeros((300, 1, 8)), np.repeat([0, 1, 2], 100), imbalance_ratio=25)
    >>> np.bincount(y)
    array([100,  20,   4])
    """
    check_consistent_length(X, y)
    labels = column_or_1d(y)
    classes = np.unique(labels)
    order = classes if class_order is None else column_or_1d(class_order)
    if len(classes) < 2:
        raise ValueError(f"make_long_tailed requires at least 2 classes, but y has {len(classes)}.")
    if sorted(order.tolist()) != classes.tolist():
        raise ValueError(f"class_order must name each of {classes.tolist()} once, but is {order.tolist()}.")

    class_indices = [np.flatnonzero(labels == label) for label in order]
    head_size = len(class_indices[0])
    if imbalance_ratio > head_size:
        raise ValueError(
            f"imbalance_ratio={imbalance_ratio:g} would leave class {order.tolist()[-1]!r} empty, as the "
            f"first class, {order.tolist()[0]!r}, has {head_size} cases. Use a ratio of at most "
            f"{head_size}, or put a larger class first with class_order."
        )
    fractions = PROFILES[profile](float(imbalance_ratio), np.linspace(0, 1, len(order)))
    sizes = np.floor(head_size * fractions + 1e-9).astype(int)  # 49 * (1 / 49) is just under 1
    rng = np.random.default_rng(draw_seed(random_state))
    selected_indices = [
        rng.permutation(indices)[:size] for indices, size in zip(class_indices, sizes, strict=True)
    ]
    indices = np.sort(np.concatenate(selected_indices))
    return _safe_indexing(X, indices), _safe_indexing(y, indices)
