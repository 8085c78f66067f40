"""Time the classifier beside aeon's MiniRocket, on single cases, and on inputs of growing size.

Usage: python benchmarks/classifier_speed.py DATA_DIRECTORY [--threads 2] [--repeats 3] [--cpu-time]
       [--tables minirocket latency scaling]
Each time is the minimum over the repeats, after a warm-up.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier
from deployment import iterate_splits, load_dataset
from tabulate import tabulate

from ltts import PersonalizedOversampler, Pipeline, TimeLTClassifier
from ltts.benchmark._profiler import ResourceProfiler, limit_threads
from ltts.sktime import SktimeClassifier

BASE_SHAPE = 300, 2, 128
N_LATENCY_CALLS = 200
TABLE_NAMES = "minirocket", "latency", "scaling"


def make_cases(shape):
    rng = np.random.default_rng(0)
    y = rng.choice(3, shape[0], p=[0.7, 0.2, 0.1])
    phases = 0.2 * (1 + y[:, None, None]) * np.arange(shape[2]) + rng.uniform(0, 6, (shape[0], shape[1], 1))
    return (np.sin(phases) + rng.normal(size=shape)).astype(np.float32), y


def measure_seconds(function, clock):
    start = clock()
    function()
    return clock() - start


def time_estimator(model, train, test, clock, repeats):
    """Return the seconds to fit and to predict."""
    model.fit(train.X[::5], train.y[::5]).predict(test.X[:5])
    steps = partial(model.fit, train.X, train.y), partial(model.predict, test.X)
    return np.min([[measure_seconds(step, clock) for step in steps] for _ in range(repeats)], axis=0)


def compare_with_minirocket(directory, clock, repeats, threads):
    models = [
        TimeLTClassifier(device="cpu", random_state=0),
        MiniRocketClassifier(class_weight="balanced", n_jobs=threads, random_state=0),
    ]
    ucr_names, seconds = [path.stem for path in sorted(directory.glob("ucr_*.npz"))], {}
    for name in "har", "epilepsy", *ucr_names:
        ratio = None if name in ucr_names else 100
        ((train, test),) = iterate_splits(load_dataset(directory, name), 0, imbalance_ratios=[ratio])
        seconds[name] = np.array([time_estimator(model, train, test, clock, repeats) for model in models])
    seconds["all UCR sets"] = sum(seconds[name] for name in ucr_names)
    rows = [
        [name, *ours, *peer, ours.sum() / peer.sum(), ours[1] / peer[1]]
        for name, (ours, peer) in seconds.items()
    ]
    headers = ["set", "fit s", "predict s", "MiniRocket fit s", "predict s", "total ratio", "predict ratio"]
    return tabulate(rows, headers, "github", floatfmt=".2f")


def measure_latencies(clock):
    rows = []
    for n_cases in 200, 2000:  # without and with the network
        X, y = make_cases((n_cases, 1, 150))
        classifier = TimeLTClassifier(device="cpu", random_state=0)
        models = classifier, Pipeline([PersonalizedOversampler(), classifier]), SktimeClassifier(classifier)
        rows.append([n_cases])
        for model in models:
            predict = partial(model.fit(X, y).predict, X[:1])
            rows[-1].append(
                1000 * np.median([measure_seconds(predict, clock) for _ in range(N_LATENCY_CALLS)])
            )
    headers = ["training cases of 1 x 150", "one prediction, ms", "Pipeline", "sktime"]
    return tabulate(rows, headers, "github", floatfmt=".1f")


def measure_scaling(clock, repeats):
    """Return the times and the peak memory, and their ratios with each axis ten times as long."""
    TimeLTClassifier(device="cpu", max_steps=2).fit(*make_cases(BASE_SHAPE))  # a warm-up with the network
    shapes = [
        tuple((factors * BASE_SHAPE).tolist())
        for factors in (np.ones(3, int), *(1 + 9 * np.eye(3, dtype=int)))
    ]
    models, results = [TimeLTClassifier(device="cpu", random_state=0) for _ in shapes], []
    for model, shape in zip(models, shapes, strict=True):
        X, y = make_cases(shape)
        steps, profiler = (partial(model.fit, X, y), partial(model.predict, X)), ResourceProfiler()
        with profiler.measure("fit"):
            seconds = np.min(
                [[measure_seconds(step, clock) for step in steps] for _ in range(repeats)], axis=0
            )
        results.append([*seconds, seconds.sum(), profiler.measurements["peak_mb"]])
    rows = [
        [str(shape), *row, *np.divide(row, results[0])] for shape, row in zip(shapes, results, strict=True)
    ]
    predict = partial(models[0].predict, make_cases(shapes[1])[0])
    seconds = min(measure_seconds(predict, clock) for _ in range(repeats))
    rows.append(
        [f"{shapes[1]}, by the first model", None, seconds, None, None, None, seconds / results[0][1]]
    )
    headers = ["shape", "fit s", "predict s", "both s", "peak MB", "ratio: fit", "predict", "both", "memory"]
    return tabulate(rows, headers, "github", floatfmt=".3f")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")
    parser.add_argument("--tables", nargs="+", choices=TABLE_NAMES, default=TABLE_NAMES)
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    with limit_threads(arguments.threads):
        if "minirocket" in arguments.tables:
            table = compare_with_minirocket(
                arguments.data_directory, clock, arguments.repeats, arguments.threads
            )
            print(table, end="\n\n")
        if "latency" in arguments.tables:
            print(measure_latencies(clock), end="\n\n")
        if "scaling" in arguments.tables:
            print(measure_scaling(clock, arguments.repeats))
