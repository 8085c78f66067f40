"""The script of each rank in test_scale.py: it fits both estimators, and saves their scores and weights."""

import os

import numpy as np
import torch

from ltts import ATMForecaster, TimeLTClassifier

if __name__ == "__main__":
    rank, rng = os.environ.get("RANK", "0"), np.random.default_rng(0)
    y = rng.choice(3, 400, p=[0.7, 0.2, 0.1])
    X = np.sin(0.4 * (1 + y[:, None]) * np.arange(40) + rng.uniform(0, 6, (400, 1))) + rng.normal(
        0, 0.2, (400, 40)
    )
    classifier = TimeLTClassifier(kernel_weight=0, checkpoint_dir="checkpoints").fit(X[:200], y[:200])
    classifier.save(f"{rank}.ltts")
    series = np.sin(np.arange(600) / 3) + rng.normal(0, 0.2, 600)
    forecaster = ATMForecaster(4, max_steps=20, random_state=0).fit(series[:300], X_val=series[300:400])
    two_stage_forecaster = ATMForecaster(4, lookback=16, max_steps=3, random_state=0).fit(series[:100])
    result = {
        "accuracy": float(classifier.score(X[200:], y[200:])),
        "error": -forecaster.score(series[400:]),
        "weights": [model.network_.state_dict() for model in (classifier, forecaster, two_stage_forecaster)],
    }
    torch.save(result, f"{rank}.pt")
