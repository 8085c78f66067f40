"""The speed suite: how time and memory grow with ten times the data, and the fixed limits."""

import tempfile
import timeit
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import pandas as pd
from tqdm.auto import tqdm

import ltts
from ltts.benchmark import _workloads as workloads
from ltts.benchmark._profiler import ResourceProfiler, limit_threads

_MAX_GROWTH = 12  # cost ratio for 10x the data
_MAX_PREDICT_MEMORY_GROWTH = 3  # memory for predict is bounded by the batch and the result
_NOISE_MB = 20  # typical fluctuation of resident memory


class Workload(NamedTuple):
    features: Callable[..., workloads.Features]
    interfaces: Sequence[str]  # the first is scaled along every axis, the others along the first axis
    sizes: dict[str, int]
    max_latency: float = 0.005  # seconds for one prediction


class Cost(NamedTuple):
    seconds: float
    mb: float


class Check(NamedTuple):
    workload: str
    interface: str
    feature: str
    check: str
    reference: float
    measured: float
    limit: float  # of measured / reference


_CASE_SIZES = {"cases": 1000, "channels": 3, "length": 128}
WORKLOADS = {
    "sampler": Workload(
        workloads.iterate_sampler_features, [*workloads.CASE_CONTAINERS], _CASE_SIZES | {"cases": 10_000}
    ),
    "classifier": Workload(
        workloads.iterate_classifier_features, [*workloads.CASE_CONTAINERS, "pipeline", "sktime"], _CASE_SIZES
    ),
    "table": Workload(
        workloads.iterate_table_features,
        ["frame", "array", "sktime"],
        {"length": 2000, "channels": 7},
        max_latency=0.05,
    ),
    "panel": Workload(
        workloads.iterate_panel_features,
        ["long frame", "MultiIndex frame", "list", "array"],
        {"series": 100, "length": 200},
    ),
    "tools": Workload(workloads.iterate_tool_features, ["array"], {"cases": 2000, "length": 128}),
}


def speed_suite(only: Sequence[str] = tuple(WORKLOADS), threads: int | None = None) -> pd.DataFrame:
    """Time every public feature at a base size and at 10x that size, and check the results against limits.

    Parameters
    ----------
    only : sequence of str
        Any of "sampler", "classifier", "table", "panel" and "tools".
    threads : int, optional
        By default all cores.

    Returns
    -------
    DataFrame
        One row per check, sorted by descending `ratio / limit`. A check is `met` if the `ratio` of
        `measured` to `reference` is at most `limit`.
    """
    if unknown_names := set(only) - set(WORKLOADS):
        raise ValueError(f"{sorted(unknown_names)} are unknown; expected some of {list(WORKLOADS)}.")
    combinations = [(name, interface) for name in only for interface in WORKLOADS[name].interfaces]
    with limit_threads(threads or joblib.cpu_count()):
        checks = [
            check
            for combination in tqdm(combinations, unit="interface")
            for check in _iterate_growth_checks(*combination)
        ]
        if "sampler" in only:
            checks += _iterate_sampler_checks()
    table = pd.DataFrame(checks).eval("ratio = measured / reference").eval("met = ratio <= limit")
    return table.iloc[(table["limit"] / table["ratio"]).argsort()].reset_index(drop=True)


def _iterate_growth_checks(name: str, interface: str) -> Iterator[Check]:
    features, interfaces, sizes, max_latency = WORKLOADS[name]

    def measure_features(
        sizes: dict[str, int], measure: Callable[..., Any] = _measure_cost
    ) -> dict[str, Cost]:
        with tempfile.TemporaryDirectory() as directory:
            return {feature: measure(call) for feature, call in features(interface, Path(directory), **sizes)}

    measure_features(sizes, measure=lambda call: call())  # warms up
    base_costs = measure_features(sizes)
    for feature, cost in base_costs.items():
        if feature.startswith("predict one"):
            yield Check(name, interface, feature, "latency, s", max_latency, cost.seconds, 1)
    for axis in list(sizes)[: None if interface == interfaces[0] else 1]:
        for feature, cost in measure_features(sizes | {axis: 10 * sizes[axis]}).items():
            labels, base = (name, interface, feature), base_costs[feature]
            limit = (
                _MAX_PREDICT_MEMORY_GROWTH
                if feature in ("predict", "predict_proba") and axis == "cases"
                else _MAX_GROWTH
            )
            yield Check(*labels, f"10x {axis}, s", base.seconds, cost.seconds, _MAX_GROWTH)
            yield Check(*labels, f"10x {axis}, MB", max(base.mb, _NOISE_MB), cost.mb, limit)


def _iterate_sampler_checks() -> Iterator[Check]:
    """Compare the sampler on 100,000 x 9 x 128 with one copy of its output."""
    X, y = workloads.make_cases(10 * WORKLOADS["sampler"].sizes["cases"], 9, 128)
    sampler = ltts.PersonalizedOversampler(random_state=0)
    cost = _measure_cost(lambda: sampler.fit_resample(X, y))
    output, _ = sampler.fit_resample(X, y)
    labels, input_mb = ("sampler", "array", "fit_resample"), X.nbytes / 1e6
    yield Check(*labels, "against a copy, s", _measure_cost(output.copy).seconds, cost.seconds, 3)
    yield Check(
        *labels, "against input and output, MB", input_mb + output.nbytes / 1e6, input_mb + cost.mb, 1.3
    )


def _measure_cost(call: Callable[[], object]) -> Cost:
    """Return the first call's peak memory, and the minimum time over at most 20 calls or 0.5 seconds."""
    with (profiler := ResourceProfiler()).measure("call"):
        call()
    first_seconds = profiler.measurements["call_seconds"]
    repeats = timeit.repeat(call, number=1, repeat=min(20, int(0.5 / first_seconds)))
    return Cost(min([first_seconds, *repeats]), profiler.measurements["peak_mb"])
