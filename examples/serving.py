"""Export both estimators to ONNX, and time one prediction in onnxruntime beside `predict`."""

import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
from sktime.datasets import load_airline, load_gunpoint

from ltts import ATMForecaster, TimeLTClassifier


def compare_latency(model, predict, inputs):
    with tempfile.TemporaryDirectory() as directory:
        model.to_onnx(path := Path(directory, "model.onnx"))
        session = onnxruntime.InferenceSession(path)
    difference = np.abs(session.run(None, inputs)[0].ravel() - np.ravel(predict())).max()
    ltts_ms, onnx_ms = (
        1000 * min(timeit.repeat(call, number=1, repeat=100))
        for call in (predict, lambda: session.run(None, inputs))
    )
    print(
        f"{type(model).__name__}: {ltts_ms:.2f} ms, {onnx_ms:.2f} ms in onnxruntime; "
        f"difference {difference:.0e}"
    )


if __name__ == "__main__":
    X, y = load_gunpoint(return_type="numpy3D")
    classifier, case = TimeLTClassifier(random_state=0).fit(X, y), X[:1].astype(np.float32)
    compare_latency(classifier, lambda: classifier.predict_proba(case), {"X": case})

    forecaster = ATMForecaster(horizon=12, random_state=0).fit(load_airline())
    compare_latency(forecaster, forecaster.predict, forecaster.onnx_inputs())
