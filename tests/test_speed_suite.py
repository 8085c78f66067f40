"""The speed suite times the work that it names, and its verdicts follow the costs. Nothing here is timed."""

import numpy as np
import pandas as pd
import pytest

from ltts.__main__ import main
from ltts.benchmark import _speed, _workloads

SIZES = {"cases": 62, "channels": 2, "length": 160, "series": 3}
X, Y = _workloads.make_cases(62, 2, 160)
HORIZON = 24


@pytest.fixture
def run_features(tmp_path, monkeypatch):
    """A function that returns the result of each feature of a workload, by feature name."""
    monkeypatch.setattr(_workloads, "_TRAINING_STEPS", 1)

    def run_features(name, interface):
        iterate_features, _, sizes, _ = _speed.WORKLOADS[name]
        features = iterate_features(interface, tmp_path, **{axis: SIZES[axis] for axis in sizes})
        return {feature: call() for feature, call in features}

    return run_features


@pytest.mark.parametrize("interface", _speed.WORKLOADS["sampler"].interfaces)
def test_sampler_workload_adds_tail_cases(run_features, interface):
    X_resampled, y = run_features("sampler", interface)["fit_resample"]
    assert type(X_resampled) is type(_workloads.CASE_CONTAINERS[interface](X))
    assert len(X_resampled) == len(y)
    assert np.bincount(y)[-1] > np.bincount(Y)[-1] == 2


@pytest.mark.parametrize("interface", _speed.WORKLOADS["classifier"].interfaces)
def test_classifier_workload_predicts_every_case(run_features, interface):
    results = run_features("classifier", interface)
    assert results["fit"].classes_.tolist() == [0, 1, 2, 3, 4]
    assert results["predict"].shape == (62,)
    assert results["predict one"].tolist() == results["predict"][:1].tolist()
    if interface == "array":
        np.testing.assert_allclose(results["predict_proba"], results["load"].predict_proba(X), atol=1e-6)
        np.testing.assert_allclose(results["embed"], results["load"].embed(X), atol=1e-6)


@pytest.mark.parametrize("interface", _speed.WORKLOADS["table"].interfaces)
def test_table_workload_forecasts_every_channel(run_features, interface):
    results = run_features("table", interface)
    forecast, updated_forecast = results["predict one"], results["update"].predict()
    assert forecast.shape == (HORIZON, 2)
    if interface != "array":
        assert updated_forecast.index[0] - forecast.index[0] == pd.Timedelta(hours=HORIZON)
    if interface != "sktime":
        np.testing.assert_allclose(results["predict one from a history"], forecast, atol=1e-5)
        np.testing.assert_allclose(results["load"].predict(), updated_forecast, atol=1e-5)
        assert np.size(results["predict_quantiles"]) == 2 * np.size(forecast)
        assert results["backtest"].forecast.shape == (160 // 5 - HORIZON + 1, 2, HORIZON)
        assert -1 < results["score by quantile loss"] < -0.3
        assert (
            np.size(results["sample_paths"]) == 100 * np.size(results["explain"]) == 200 * np.size(forecast)
        )
        assert -3 < results["score"] < -0.5  # the data is white noise of variance 1


@pytest.mark.parametrize("interface", _speed.WORKLOADS["panel"].interfaces)
def test_panel_workload_forecasts_every_series(run_features, interface):
    results = run_features("panel", interface)
    forecast, quantiles = (
        np.asarray(result.filter(like="y") if "frame" in interface else result)
        for result in (results["predict"], results["predict_quantiles"])
    )
    assert (forecast.size, quantiles.size) == (3 * HORIZON, 3 * HORIZON * 2)
    assert results["backtest with refit"].forecast.shape == (3, 1, HORIZON)
    assert results["compute_metrics"].shape == (3 * 2, 5)
    if interface == "long frame":
        assert [len(test) for _, test in results["split"]] == [3 * 40] * 3
        assert results["explain with a covariate"]["price"].any()
        assert results["make_future_frame"].equals(results["predict"][["unique_id", "ds"]])
    np.testing.assert_allclose(
        results["backtest"]["actual"], _workloads._make_frame(3, 160)[-HORIZON:].T.stack(), atol=1e-5
    )


def test_tools_workload_processes_every_case(run_features):
    results = run_features("tools", "array")
    np.testing.assert_allclose(results["read_cases"][0], _workloads.make_cases(62, 1, 160)[0], rtol=1e-3)
    np.testing.assert_allclose(results["read_series"], _workloads._make_frame(160, 62), rtol=1e-3)
    assert np.bincount(results["make_long_tailed"][1])[0] == 32
    assert results["long_tail_report"]["accuracy"] == np.mean(Y[::-1] == Y)
    assert results["owa"] > 0.5


def test_each_axis_is_scaled_separately(monkeypatch):
    def iterate_features(interface, directory, cases, length):
        yield "fit", lambda: _speed.Cost(cases * length**2, 1)

    workload = _speed.Workload(iterate_features, ["array", "frame"], {"cases": 2, "length": 3})
    monkeypatch.setitem(_speed.WORKLOADS, "tools", workload)
    monkeypatch.setattr(_speed, "_measure_cost", lambda call: call())
    checks = _speed.speed_suite(["tools"], threads=1).set_index(["interface", "check"])["ratio"]
    assert checks.filter(like=", s").to_dict() == {
        ("array", "10x cases, s"): 10,
        ("array", "10x length, s"): 100,
        ("frame", "10x cases, s"): 10,
    }


def test_cli_fails_if_a_cost_exceeds_its_limit(monkeypatch, tmp_path):
    def iterate_features(interface, directory, cases):
        yield "linear", lambda: _speed.Cost(cases, 100 * cases)
        yield "quadratic", lambda: _speed.Cost(cases**2, 0)
        yield "predict", lambda: _speed.Cost(cases, 100 * cases)
        yield "predict one", lambda: _speed.Cost(0.01, 0)

    monkeypatch.setitem(_speed.WORKLOADS, "tools", _speed.Workload(iterate_features, ["array"], {"cases": 1}))
    monkeypatch.setattr(_speed, "_measure_cost", lambda call: call())
    assert main(["benchmark", "speed", "--only", "tools", "--out", str(tmp_path)]) == 1
    missed = pd.read_csv(tmp_path / "speed.csv").query("not met")
    assert missed[["feature", "check"]].to_numpy().tolist() == [
        ["quadratic", "10x cases, s"],
        ["predict", "10x cases, MB"],
        ["predict one", "latency, s"],
    ]
