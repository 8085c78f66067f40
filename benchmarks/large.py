"""Time the largest supported shapes on synthetic data, and the overhead of the adapters and the sampler."""

import timeit

import numpy as np
import pandas as pd

from ltts import ATMForecaster, PersonalizedOversampler, Pipeline, TimeLTClassifier
from ltts.benchmark._profiler import ResourceProfiler
from ltts.benchmark._workloads import make_cases
from ltts.sktime import SktimeClassifier, SktimeForecaster


def profile_call(name, call):
    with (profiler := ResourceProfiler()).measure("call"):
        call()
    seconds, peak_mb = profiler.measurements["call_seconds"], profiler.measurements["peak_mb"]
    print(f"{name}: {seconds:.1f} s, {peak_mb:,.0f} MB more", flush=True)


def make_hourly_frame(n_rows, n_channels):
    noise = np.random.default_rng(0).normal(size=(n_rows, n_channels))
    return pd.DataFrame(
        noise + np.sin(np.arange(n_rows) * np.pi / 12)[:, None],
        pd.date_range("2000", periods=n_rows, freq="h"),
    )


def measure_overheads():
    (X, y), frame = make_cases(1000, 3, 128), make_hourly_frame(5000, 3)
    pairs = {
        "SktimeClassifier": (lambda: TimeLTClassifier().fit(X, y), lambda: SktimeClassifier().fit(X, y)),
        "Pipeline": (
            lambda: TimeLTClassifier().fit(X, y),
            lambda: Pipeline([PersonalizedOversampler(), TimeLTClassifier()]).fit(X, y),
        ),
        "SktimeForecaster": (
            lambda: ATMForecaster(96, lookback=96).fit(frame),
            lambda: SktimeForecaster(ATMForecaster(96, lookback=96)).fit(frame, fh=range(1, 97)),
        ),
    }
    for name, calls in pairs.items():
        bare, wrapped = np.min([[timeit.timeit(call, number=1) for call in calls] for _ in range(2)], axis=0)
        print(f"{name}: {wrapped / bare:.2f} times the bare fit of {bare:.1f} s", flush=True)


def measure_large_shapes():
    X, y = make_cases(6000, 10, 3000)
    profile_call(
        "6,000 x 10 x 3,000, one epoch", lambda: TimeLTClassifier(max_steps=188, batch_size=32).fit(X, y)
    )
    frame = make_hourly_frame(8640, 7)
    for lookback in 96, 960:
        profile_call(
            f"8,640 x 7, look-back {lookback}", lambda n=lookback: ATMForecaster(96, lookback=n).fit(frame)
        )
    table = make_hourly_frame(26_304, 321)
    profile_call("26,304 x 321", lambda: ATMForecaster(96).fit(table))


if __name__ == "__main__":
    measure_overheads()
    measure_large_shapes()
