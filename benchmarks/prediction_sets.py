"""Measure per-class coverage of 90% prediction sets at IR 100 on the dataset in the given .npz file."""

import sys

import numpy as np
import pandas as pd

from ltts import TimeLTClassifier
from ltts.conformal import ConformalSets
from ltts.datasets import load_classification, make_long_tailed


def iterate_coverages(data, seed):
    train, (X, y) = data.train.take(data.draws[100][seed]), (data.test.X, data.test.y)
    model = TimeLTClassifier(random_state=seed).fit(train.X, train.y)
    for ratio in 1, 10, 100:
        held_out = make_long_tailed(data.val.X, data.val.y, ratio, random_state=seed)
        sets = ConformalSets.calibrate(model, *held_out).predict(X)
        covered = (
            pd.Series(100 * sets.contains[np.arange(len(y)), sets.classes.searchsorted(y)]).groupby(y).mean()
        )
        yield {
            "held-out IR": ratio,
            **covered,
            "set size": sets.contains.sum(1).mean(),
            "too few": len(sets.too_few),
        }


if __name__ == "__main__":
    data = load_classification(sys.argv[1])
    print(
        pd.DataFrame(row for seed in range(3) for row in iterate_coverages(data, seed))
        .groupby("held-out IR")
        .mean()
        .round(2)
    )
