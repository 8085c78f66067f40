"""Workloads of the speed suite: each public feature, through each interface, on synthetic data.

A workload yields its features by name, in an order in which they can be called.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ltts
from ltts import datasets, metrics
from ltts.forecasting import PanelTimeSeriesSplit

Features = Iterator[tuple[str, Callable[[], object]]]

_TRAINING_STEPS = 20  # enough to measure the cost of a step relative to preprocessing
_HORIZON, _LOOKBACK = 24, 96

CASE_CONTAINERS: dict[str, Callable[[np.ndarray], Any]] = {
    "array": lambda X: X,
    "frame": lambda X: pd.DataFrame(X[:, 0]),
    "ragged list": lambda X: [case[:, index % 8 :] for index, case in enumerate(X)],
}


def make_cases(cases: int, channels: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Gaussian noise in five classes, each half the size of the previous one."""
    rng = np.random.default_rng(0)
    y = np.repeat(range(5), 2 ** np.arange(4, -1, -1))[np.arange(cases) % 31]
    return rng.standard_normal((cases, channels, length), dtype=np.float32), y


def iterate_sampler_features(interface: str, directory: Path, **sizes: int) -> Features:
    values, y = make_cases(**sizes)
    X = CASE_CONTAINERS[interface](values)
    yield "fit_resample", lambda: ltts.PersonalizedOversampler(random_state=0).fit_resample(X, y)


def iterate_classifier_features(interface: str, directory: Path, **sizes: int) -> Features:
    from ltts.sktime import SktimeClassifier  # slow to import

    values, y = make_cases(**sizes)
    X = CASE_CONTAINERS.get(interface, np.asarray)(values)
    model: Any = ltts.TimeLTClassifier(max_steps=_TRAINING_STEPS, random_state=0)
    if interface == "pipeline":
        model = ltts.Pipeline([ltts.PersonalizedOversampler(random_state=0), model])
    if interface == "sktime":
        model = SktimeClassifier(model)
    yield "fit", lambda: model.fit(X, y)
    yield "predict", lambda: model.predict(X)
    yield "predict one", lambda: model.predict(X[:1])
    if interface == "array":
        yield "predict_proba", lambda: model.predict_proba(X)
        yield "embed", lambda: model.embed(X)
        yield from _iterate_persistence_features(model, directory)


def iterate_table_features(interface: str, directory: Path, channels: int, length: int) -> Features:
    from ltts.sktime import SktimeForecaster  # slow to import

    frame = _make_frame(channels, length + _HORIZON)
    X, X_new = (
        split.to_numpy() if interface == "array" else split for split in (frame[:length], frame[length:])
    )
    model = _make_forecaster()
    if interface == "sktime":
        wrapper = SktimeForecaster(model)
        yield "fit", lambda: wrapper.fit(X, fh=range(1, _HORIZON + 1))
        yield "predict one", wrapper.predict
        yield "update", lambda: wrapper.update(X_new, update_params=False)
        return
    yield "fit", lambda: model.fit(X)
    yield "predict one", model.predict
    yield "predict one from a history", lambda: model.predict(X)
    yield "predict_quantiles", model.predict_quantiles
    yield "backtest", lambda: model.backtest(X, start=length * 4 // 5, allow_in_sample=True)
    yield "score", lambda: model.score(X_new)
    yield "score by quantile loss", lambda: model.score(X_new, metric="quantile_loss")
    yield from _iterate_planning_features(model, X)
    yield "tokenize", model.tokenize
    yield "update", lambda: model.update(X_new)
    yield from _iterate_persistence_features(model, directory)


def iterate_panel_features(interface: str, directory: Path, series: int, length: int) -> Features:
    wide = _make_frame(series, length)
    long = wide.melt(var_name="unique_id", value_name="y", ignore_index=False).reset_index(names="ds")
    X = {
        "long frame": long,
        "MultiIndex frame": long.set_index(["unique_id", "ds"]),
        "list": list(wide.to_numpy().T),
        "array": wide.to_numpy().T[:, None],
    }[interface]
    model = _make_forecaster()
    yield "fit", lambda: model.fit(X)
    yield "predict", model.predict
    yield "predict_quantiles", model.predict_quantiles
    yield "backtest", lambda: model.backtest(X, start=length - _HORIZON, allow_in_sample=True).to_frame()
    yield from _iterate_planning_features(model, X)
    if interface == "long frame":
        yield "split", lambda: list(PanelTimeSeriesSplit().split(X))
        yield "make_future_frame", model.make_future_frame
        priced = X.assign(price=X["y"].to_numpy()[::-1])
        history = priced[priced["ds"] < wide.index[-_HORIZON]]
        priced_model = _make_forecaster().set_params(future_covariates=["price"])
        yield "fit with a covariate", lambda: priced_model.fit(history)
        yield "explain with a covariate", lambda: priced_model.explain(future=priced)


def iterate_tool_features(interface: str, directory: Path, cases: int, length: int) -> Features:
    X, y = make_cases(cases, 1, length)
    np.savetxt(directory / "cases.csv", np.column_stack([y, X[:, 0]]), fmt="%.4g", delimiter=",")
    _make_frame(length, cases).to_csv(directory / "series.csv", float_format="%.4g")
    histories, actual = np.split(np.exp(X[:, 0]), [-4], axis=1)
    yield "read_cases", lambda: datasets.read_cases(directory / "cases.csv")
    yield "read_series", lambda: datasets.read_series(directory / "series.csv")
    yield "make_long_tailed", lambda: datasets.make_long_tailed(X, y, 10)
    yield "long_tail_report", lambda: metrics.long_tail_report(y, y[::-1], y)
    yield "owa", lambda: metrics.owa(actual, actual[::-1], list(histories), period=4)


def _make_frame(channels: int, length: int) -> pd.DataFrame:
    values = np.random.default_rng(0).normal(size=(length, channels))
    return pd.DataFrame(values, pd.date_range("2000", periods=length, freq="h")).add_prefix("c")


def _make_forecaster() -> Any:
    return ltts.ATMForecaster(
        horizon=_HORIZON, lookback=_LOOKBACK, quantiles=[0.1, 0.9], max_steps=_TRAINING_STEPS, random_state=0
    )


def _iterate_planning_features(model: Any, X: Any) -> Features:
    yield "explain", model.explain
    yield "sample_paths", model.sample_paths
    yield "backtest with refit", lambda: model.backtest(X, start=-_HORIZON, refit=True)
    backtest = model.backtest(X, start=-2 * _HORIZON, stride=_HORIZON, allow_in_sample=True)
    yield "compute_metrics", lambda: backtest.compute_metrics(by="series")


def _iterate_persistence_features(model: Any, directory: Path) -> Features:
    yield "save", lambda: model.save(directory / "model")
    yield "load", lambda: ltts.load(directory / "model")
