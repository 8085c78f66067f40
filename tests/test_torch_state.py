"""Fits and predictions are independent of the caller's torch settings, and work in forked processes."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from ltts import ATMForecaster, TimeLTClassifier, load
from ltts._training.torch_state import use_torch_defaults


@contextmanager
def set_float64_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.fixture(params=["classifier", "forecaster"])
def fit_and_predict(request, make_sinusoids, tmp_path):
    X, y = make_sinusoids()
    series = pd.Series(X.ravel()[:200], pd.date_range("2024", periods=200))

    def run_classifier():
        groups = np.arange(len(y)) % 3
        TimeLTClassifier(max_steps=2, random_state=0).fit(X, y, groups=groups).save(tmp_path / "model")
        model = load(tmp_path / "model").partial_fit(X + 0.1, y).update_baselines(X, groups)
        return np.column_stack([model.predict_proba(X, groups=groups), model.score_samples(X)])

    def run_forecaster():
        ATMForecaster(4, lookback=16, quantiles=[0.1], max_steps=2, random_state=0).fit(series).save(
            tmp_path / "model"
        )
        return load(tmp_path / "model").predict_quantiles().to_numpy()

    return run_classifier if request.param == "classifier" else run_forecaster


@pytest.mark.parametrize(
    "make_context",
    [set_float64_default, torch.inference_mode, lambda: torch.autocast("cpu"), lambda: torch.device("meta")],
    ids=["float64", "inference_mode", "autocast", "default_device"],
)
def test_result_is_independent_of_torch_settings(fit_and_predict, make_context):
    with make_context():
        actual = fit_and_predict()
    np.testing.assert_array_equal(actual, fit_and_predict(), strict=True)


def test_reduced_matmul_precision_is_suspended_and_restored():
    torch.set_float32_matmul_precision("medium")
    try:
        with use_torch_defaults():
            assert torch.backends.cuda.matmul.fp32_precision == "ieee"
            assert torch.backends.mkldnn.matmul.fp32_precision == "ieee"
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


PREFORK_SERVER = """
import os, signal, sys, numpy, torch, ltts
torch.set_num_threads(2)
model = ltts.load(sys.argv[1])
torch.ones(2**20).add_(1)  # starts the thread pool
if not os.fork():
    signal.alarm(60)
    model.predict(numpy.zeros((64, 1, 48)))
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
def test_forked_worker_predicts_after_load():
    path = Path(__file__).parent / "saved/format1/ensemble_classifier.ltts"
    environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
    assert subprocess.run([sys.executable, "-c", PREFORK_SERVER, path], env=environment).returncode == 0
