"""Compare with MiniRocket on sktime's bundled datasets, under several profiles and class orders."""

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score
from sktime import datasets

from ltts.benchmark import make_estimators
from ltts.datasets import make_long_tailed

DATASETS = ["acsf1", "arrow_head", "basic_motions", "gunpoint", "italy_power_demand", "osuleaf"]


def iterate_subsamples(X, y):
    yield "balanced", X, y
    for profile in "exponential", "step", "linear":
        order = np.unique(y)[:: -1 if profile == "exponential" else 1]
        yield f"{profile}, IR 5", *make_long_tailed(X, y, 5, profile, random_state=0, class_order=order)


def iterate_scores():
    for name in DATASETS:
        load = getattr(datasets, f"load_{name}")
        X_test, y_test = load("test", return_type="numpy3D")
        for subsample, X, y in iterate_subsamples(*load("train", return_type="numpy3D")):
            for label, estimator in make_estimators("timelt", "minirocket").items():
                predicted = clone(estimator).set_params(random_state=0).fit(X, y).predict(X_test)
                yield name, subsample, label, 100 * balanced_accuracy_score(y_test, predicted)


if __name__ == "__main__":
    table = pd.DataFrame(iterate_scores(), columns=["set", "draw", "estimator", "score"])
    print(table.pivot_table("score", ["draw", "estimator"], "set", margins=True).round(1).to_string())
