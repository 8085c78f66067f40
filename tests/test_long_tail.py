import numpy as np
import pandas as pd
import pytest

from ltts.datasets import make_long_tailed

Y = np.tile([0, 1, 2, 3], 80)
INDICES = np.arange(len(Y))


@pytest.mark.parametrize(
    ("profile", "sizes"),
    [("exponential", [80, 40, 20, 10]), ("step", [80, 80, 10, 10]), ("linear", [80, 56, 33, 10])],
)
def test_profile_sets_class_sizes(profile, sizes):
    indices, y = make_long_tailed(INDICES, Y, 8, profile)
    assert np.bincount(y).tolist() == sizes
    assert (Y[indices] == y).all()
    assert (np.diff(indices) > 0).all()


def test_random_state_determines_subsample():
    first, repeated, other = (make_long_tailed(INDICES, Y, 8, random_state=seed)[0] for seed in (0, 0, 1))
    assert (first == repeated).all()
    assert (first != other).any()


def test_class_order_selects_head_class():
    assert np.bincount(make_long_tailed(INDICES, Y, 8, class_order=[2, 0, 3, 1])[1]).tolist() == [
        40,
        10,
        80,
        20,
    ]


def test_rounding_does_not_empty_the_last_class():
    y = np.repeat([0, 1], 49)
    assert np.bincount(make_long_tailed(y, y, 49)[1]).tolist() == [49, 1]


def test_container_type_is_preserved():
    X, y = make_long_tailed(pd.DataFrame({"row": INDICES}), pd.Series(Y), 8)
    assert X.index.equals(y.index)
    ragged, _ = make_long_tailed([np.zeros(index + 1) for index in INDICES], Y, 8)
    assert isinstance(ragged, list)
    assert len(ragged) == len(X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"imbalance_ratio": 81}, "at most 80"),
        ({"imbalance_ratio": 0.5}, "imbalance_ratio"),
        ({"imbalance_ratio": 2, "profile": "zipf"}, "profile"),
        ({"imbalance_ratio": 2, "class_order": [0, 1]}, "each of"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_long_tailed(INDICES, Y, **arguments)
