"""Compare quantiles of three months' demand for car parts: python benchmarks/lead_time_demand.py FILE.

FILE is a long frame with `unique_id`, `ds` and `y`. The model is fitted without the last year, whose four
quarters are then forecast from all earlier rows. The result is the mean pinball loss at each level.
"""

import sys

import numpy as np
import pandas as pd
from scipy.stats import poisson
from sklearn.metrics import mean_pinball_loss

from ltts import ATMForecaster

LEAD_TIME, YEAR, LEVELS = 3, 12, [0.5, 0.8, 0.9, 0.95]


def iterate_losses(demand):
    model = ATMForecaster(LEAD_TIME, random_state=0).fit(demand[:, None, :-YEAR])
    for origin in range(-YEAR, 0, LEAD_TIME):
        history, actual = demand[:, None, :origin], demand[:, origin:][:, :LEAD_TIME].sum(axis=1)
        sums = model.sample_paths(history, n_samples=1000, random_state=0).sum(axis=(1, 2))
        methods = {
            "sample_paths": np.quantile(sums, LEVELS, axis=1).T,
            "summed quantiles": model.predict_quantiles(history, quantiles=LEVELS).sum(axis=(1, 2)),
            "Poisson, last year": poisson.ppf(LEVELS, LEAD_TIME * history[..., -YEAR:].mean(axis=2)),
            "Poisson, all history": poisson.ppf(LEVELS, LEAD_TIME * history.mean(axis=2)),
        }
        for method, quantiles in methods.items():
            for level, column in zip(LEVELS, quantiles.T, strict=True):
                yield method, level, mean_pinball_loss(actual, column, alpha=level)


if __name__ == "__main__":
    demand = pd.read_csv(sys.argv[1]).pivot(index="unique_id", columns="ds", values="y").dropna().to_numpy()
    losses = pd.DataFrame(iterate_losses(demand), columns=["method", "level", "loss"])
    print(f"{len(demand):,} parts without missing months")
    print(losses.pivot_table("loss", "method", "level").round(3))
