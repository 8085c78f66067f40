"""Both estimators with their defaults, each beside a simple baseline, on real data that sktime ships."""

import numpy as np
from imblearn.ensemble import BalancedRandomForestClassifier
from sktime.datasets import load_airline, load_osuleaf

from ltts import ATMForecaster, TimeLTClassifier
from ltts.datasets import make_long_tailed
from ltts.metrics import long_tail_report


def run_classification():
    X, y = make_long_tailed(*load_osuleaf("train", return_type="numpy2D"), imbalance_ratio=10, random_state=0)
    X_test, y_test = load_osuleaf("test", return_type="numpy2D")
    print(f"OSULeaf: leaf outlines of six species, with {np.unique_counts(y).counts.tolist()} training cases")
    models = {
        "balanced random forest": BalancedRandomForestClassifier(random_state=0),
        "TimeLTClassifier": TimeLTClassifier(random_state=0),
    }
    for name, model in models.items():
        report = long_tail_report(y_test, model.fit(X, y).predict(X_test), y)
        head, tail = report["head_accuracy"], report["tail_accuracy"]
        print(f"  {name:24} head recall {head:.0%}, tail recall {tail:.0%}")


def run_forecasting():
    passengers = load_airline()
    print("Airline: monthly passengers, forecast a year ahead from each month of the last three years")
    result = ATMForecaster(horizon=12, random_state=0).fit(passengers[:-36]).backtest(passengers, start=-36)
    rows = result.to_frame()
    forecasts = {
        "seasonal naive": passengers[rows["time"] - 12].to_numpy(),
        "ATMForecaster": rows["forecast"],
    }
    for name, values in forecasts.items():
        print(f"  {name:24} mean absolute error {(rows['actual'] - values).abs().mean():.1f}")


if __name__ == "__main__":
    run_classification()
    run_forecasting()
