"""The protocols, the store, the report and the command, on estimators whose answers are known."""

import importlib
import sys
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.stats import wilcoxon
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sktime.classification.dummy import DummyClassifier as SktimeDummy
from sktime.forecasting.naive import NaiveForecaster

from ltts import benchmark
from ltts.__main__ import main
from ltts.benchmark import _classification, _forecasting, _runner, _store
from ltts.benchmark._profiler import ResourceProfiler
from ltts.datasets import Cases, ClassificationData, PanelData, TableData


def make_cases(size, seed):
    y = np.arange(size) % 3
    return Cases(
        np.random.default_rng(seed).normal(y[:, None, None], size=(size, 2, 12)).astype("float32"), y
    )


CASES = ClassificationData("toy", make_cases(90, 0), make_cases(30, 1), make_cases(15, 2))
STEPS = np.arange(100.0)
RAMP = TableData("ramp", pd.DataFrame({"up": STEPS, "down": -3 * STEPS}), (60, 80, 100))
RAMP_SLOPE = 1 / STEPS[:60].std()  # of the ramps, once standardized
PANEL = PanelData("panel", [STEPS[1:20], STEPS[10:40] ** 2], np.array([[20, 21], [1600, 1681]]), period=1)


class LastValueForecaster(BaseEstimator):
    """A forecaster with ATM's interface that records its inputs."""

    def __init__(self, horizon=1, quantiles=None):
        self.horizon, self.quantiles = horizon, quantiles

    def fit(self, X, X_val=None):
        self.X_, self.X_val_, self.origins_ = X, X_val, []
        return self

    def predict(self):
        return [np.full(self.horizon, series[-1]) for series in self.X_]

    def backtest(self, X, start, stride):
        origins = np.arange(start, len(X) - self.horizon + 1, stride)
        self.origins_ += origins.tolist()
        forecast = X.to_numpy()[origins - 1, :, None].repeat(self.horizon, axis=2)
        widths = RAMP_SLOPE * np.array([-2.5, -1.5, 1.5, 2.5])
        return SimpleNamespace(forecast=forecast, quantiles=forecast[..., None] + widths)


class FailingClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        raise RuntimeError("out of | order")


@pytest.fixture
def measured_seeds(monkeypatch):
    """The seeds of the runs that were measured rather than read from the store."""
    seeds, measure = [], _runner._measure_run
    monkeypatch.setattr(_runner, "_measure_run", lambda *args: seeds.append(args[2].seed) or measure(*args))
    return seeds


@pytest.fixture(autouse=True)
def disable_gc(monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: None)  # with torch loaded, it takes longer than these runs


@pytest.fixture
def run_benchmark(tmp_path):
    def run_benchmark(estimator, tasks=None, **options):
        estimators = estimator if isinstance(estimator, dict) else {"model": estimator}
        tasks = tasks or benchmark.classification_tasks([CASES], seeds=[0])
        return benchmark.run(
            estimators, tasks, tmp_path / "runs", **{"threads": 1, "verbose": False} | options
        )

    return run_benchmark


def test_split_uses_stored_draw_or_generates_one():
    data = replace(CASES, draws={10.0: np.array([[0, 1, 2], [3, 4, 8]])})
    stored, generated = (
        next(task.iterate_splits())[0] for task in benchmark.classification_tasks([data], [10], seeds=[1, 2])
    )
    assert (CASES.train.X[[3, 4, 8]] == stored.X).all()
    assert np.bincount(generated.y).tolist() == [30, 9, 3]
    (step,) = benchmark.classification_tasks([data], [10], ["step"], seeds=[1])
    assert np.bincount(next(step.iterate_splits())[0].y).tolist() == [30, 30, 3]


def test_validation_split_excludes_test_cases():
    (task,) = benchmark.classification_tasks([CASES], seeds=[0], part="val")
    assert next(task.iterate_splits())[1] is CASES.val
    train, holdout = next(replace(task, data=replace(CASES, val=None)).iterate_splits())
    assert sorted([*train.X[:, 0, 0], *holdout.X[:, 0, 0]]) == sorted(CASES.train.X[:, 0, 0])


def test_max_train_keeps_class_fractions_and_every_class():
    (task,) = benchmark.classification_tasks([CASES], [30], seeds=[0], max_train=14)  # of 30, 5 and 1
    assert np.bincount(next(task.iterate_splits())[0].y).tolist() == [12, 2, 1]


def test_classification_scores(run_benchmark, monkeypatch):
    monkeypatch.setattr(_classification, "_PREDICT_BATCH_SIZE", 7)
    tasks = benchmark.classification_tasks([replace(CASES, scored_classes=(0, 1))], [10], seeds=[0])
    head, ridge, sktime = run_benchmark(
        {"a": DummyClassifier(), "b": RidgeClassifier(), "c": SktimeDummy()}, tasks
    ).itertuples()
    assert (head.accuracy, head.macro_f1, head.tail_accuracy) == pytest.approx((1 / 3, 0.25, 0))
    assert head.ece == sktime.ece == pytest.approx(30 / 42 - 1 / 3)
    assert ridge.accuracy > 0.5
    assert np.isnan(ridge.ece)


def test_nan_is_interpolated_only_without_nan_support():
    X = np.array([[[1, np.nan, 3, np.nan], [np.nan] * 4]])
    assert _classification._adapt_input(X, RidgeClassifier()).tolist() == [[1, 2, 3, 3, 0, 0, 0, 0]]
    np.testing.assert_array_equal(_classification._adapt_input(X, SktimeDummy()), X)


def test_pipeline_gets_no_nan_if_any_step_lacks_nan_support(run_benchmark):
    data_with_nan = replace(CASES, test=CASES.test.take(np.arange(30)))
    data_with_nan.test.X[0, 0, 3] = np.nan
    pipeline = make_pipeline(StandardScaler(), RidgeClassifier())
    assert (
        run_benchmark(pipeline, benchmark.classification_tasks([data_with_nan], seeds=[0]))["error"].item()
        == ""
    )


def test_seed_is_set_on_nested_estimators(run_benchmark):
    model = make_pipeline(StandardScaler(), DummyClassifier(strategy="uniform"))
    tasks = benchmark.classification_tasks([CASES], seeds=range(3))
    first, second = (run_benchmark(model, tasks, fresh=True)["mcc"] for _ in range(2))
    assert first.equals(second)
    assert first.nunique() == 3
    assert model[-1].random_state is None


@pytest.mark.parametrize(("part", "origins"), [("test", range(80, 97)), ("val", range(60, 77))])
def test_long_horizon_forecasts_from_every_origin(monkeypatch, part, origins):
    monkeypatch.setattr(_forecasting, "_MAX_CHUNK_VALUES", 40)
    (task,) = benchmark.forecasting_tasks([RAMP], [4], part=part)
    scores = task.run(model := LastValueForecaster(quantiles=[0.9, 0.1, 0.025, 0.975]), ResourceProfiler())
    expected = {"mse": 7.5 * RAMP_SLOPE**2, "mae": 2.5 * RAMP_SLOPE, "coverage_80": 0.25, "coverage_95": 0.5}
    assert scores == pytest.approx(expected)
    assert model.origins_ == list(origins)
    assert model.X_.index.tolist() == list(range(60))
    assert model.X_val_ is None if part == "val" else model.X_val_.index.tolist() == list(range(60, 80))


@pytest.mark.parametrize(
    ("estimator", "mae"), [(NaiveForecaster(), 2.5 * RAMP_SLOPE), (LinearRegression(), 0)]
)
def test_third_party_estimators_run_long_horizon_protocol(run_benchmark, estimator, mae):
    results = run_benchmark(estimator, benchmark.forecasting_tasks([RAMP], [4], stride=7))
    assert results["mae"].item() == pytest.approx(mae, abs=1e-6)


@pytest.mark.parametrize("part", ["test", "val"])
def test_last_value_forecast_has_owa_of_one(run_benchmark, part):
    results = run_benchmark(
        {"a": LastValueForecaster(), "b": NaiveForecaster()}, benchmark.forecasting_tasks([PANEL], part=part)
    )
    assert results["owa"].tolist() == pytest.approx([1, 1])
    errors = {"test": (79 + 160) / 2 / 49, "val": (75 + 152) / 2 / 47}
    assert results["mase"].tolist() == pytest.approx([(1.5 + errors[part]) / 2] * 2)


def test_atm_reports_coverage_in_both_protocols(run_benchmark):
    estimators = benchmark.make_estimators("atm(max_steps=2, lookback=8, quantiles=[0.1, 0.9])")
    results = run_benchmark(estimators, benchmark.forecasting_tasks([RAMP, PANEL], [4]))
    assert results["error"].tolist() == ["", ""]
    assert results["coverage_80"].between(0, 1).all()


def test_interrupted_run_resumes_from_store(run_benchmark, measured_seeds, tmp_path):
    tasks = benchmark.classification_tasks([CASES])
    first = run_benchmark(RidgeClassifier(), tasks[:2])
    resumed = run_benchmark({"renamed": RidgeClassifier()}, tasks)
    assert measured_seeds == [0, 1, 2]
    assert resumed["fit_seconds"][:2].equals(first["fit_seconds"])
    next((tmp_path / "runs").iterdir()).write_text('{"accur')
    run_benchmark(RidgeClassifier(), tasks)
    assert len(measured_seeds) == 4


def test_changed_inputs_invalidate_stored_results(run_benchmark, measured_seeds, monkeypatch):
    def make_model(alpha=1.0, function=np.abs):
        return make_pipeline(FunctionTransformer(function), RidgeClassifier(alpha))

    def make_tasks(data=CASES, **options):
        return benchmark.classification_tasks([data], seeds=[0], **options)

    run_benchmark(make_model())
    run_benchmark(make_model(alpha=2.0))
    run_benchmark(make_model(function=np.square))
    run_benchmark(make_model(function=lambda X: X))
    run_benchmark(make_model(function=lambda X: -X))
    run_benchmark(make_model(), make_tasks(replace(CASES, test=make_cases(30, 5))))
    run_benchmark(make_model(), make_tasks(part="val"))
    run_benchmark(make_model(), make_tasks(max_train=50))
    run_benchmark(make_model(), threads=2)
    for version in ("sklearn.__version__", "ltts.benchmark._store.__version__"):
        with monkeypatch.context() as patch:
            patch.setattr(version, "99")
            run_benchmark(make_model())
    assert len(measured_seeds) == 11
    run_benchmark(make_model())
    assert len(measured_seeds) == 11


def test_source_edit_changes_fingerprint(tmp_path, monkeypatch):
    source = tmp_path / "my_model.py"
    source.write_text("from sklearn.svm import SVC\nclass Mine(SVC): ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    model = importlib.import_module("my_model").Mine()
    before = _store.compute_fingerprint(model)
    assert _store.compute_fingerprint(model) == before
    source.write_text(source.read_text() + "THRESHOLD = 2\n")
    assert _store.compute_fingerprint(model) != before
    del sys.modules["my_model"]


def test_parallel_runs_give_the_same_scores(run_benchmark):
    tasks = benchmark.classification_tasks([CASES], [10])
    with joblib.parallel_config("threading"):  # starting processes would take most of this file's time
        parallel = run_benchmark(RidgeClassifier(), tasks, n_jobs=2)
    assert parallel["mcc"].equals(run_benchmark(RidgeClassifier(), tasks, fresh=True)["mcc"])


def test_failed_run_is_reported_and_retried(run_benchmark, measured_seeds):
    for _ in range(2):
        text = benchmark.report(run_benchmark({"broken": FailingClassifier(), "ridge": RidgeClassifier()}))
    assert len(measured_seeds) == 3
    assert "failed 1 of 1" in text
    assert r"RuntimeError: out of \| order" in text


def test_profiler_records_transient_peak_memory():
    with (profiler := ResourceProfiler()).measure("fit"):
        block = np.ones(10_000_000)
        for _ in range(500):  # until the polling thread samples it
            if profiler.measurements["peak_mb"] > 70:
                break
            time.sleep(0.01)
        del block
    assert 70 < profiler.measurements["peak_mb"] < 200


def test_compare_ranks_and_applies_holm_correction():
    rng = np.random.default_rng(0)
    base = rng.uniform(size=8)
    errors = {"ours": base, "worse": base + rng.uniform(1, 2, 8), "same": base}
    results = pd.concat(
        pd.DataFrame({"dataset": "d", "setting": "s", "seed": range(8), "estimator": name, "mse": mse})
        for name, mse in errors.items()
    )
    table = benchmark.compare(results, "mse")
    assert table["mean_rank"].tolist() == [1.5, 3, 1.5]
    assert table["p_value"][1:].tolist() == [2 * wilcoxon(errors["worse"], base).pvalue, 1]


def test_report_escapes_markup_and_formulas(run_benchmark, tmp_path):
    tasks = benchmark.classification_tasks([replace(CASES, name="=1+1 <b> $\\x$")], [2, 10])
    results = run_benchmark({"@model": LogisticRegression()}, tasks)
    text = benchmark.report(results, tmp_path)
    scores = 100 * results["accuracy"][3:]
    assert f"{scores.mean():.1f} ± {scores.std():.1f}" in text
    assert "<b>" not in text
    saved = pd.read_csv(tmp_path / "runs.csv")
    assert (saved["estimator"][0], saved["dataset"][0][:2]) == ("'@model", "'=")
    assert (tmp_path / "classification-test.png").read_bytes().startswith(b"\x89PNG")


def test_failed_report_replaces_no_file(run_benchmark, tmp_path, monkeypatch):
    results = run_benchmark(RidgeClassifier())
    benchmark.report(results, directory := tmp_path / "report")
    expected = {path: path.read_bytes() for path in directory.iterdir()}
    monkeypatch.setattr("os.fsync", Mock(side_effect=OSError("No space left on device")))
    with pytest.raises(OSError, match="No space"):
        benchmark.report(results.assign(estimator="renamed"), directory)
    assert {path: path.read_bytes() for path in directory.iterdir()} == expected


def test_make_estimators_parses_nested_calls():
    text = "sklearn.pipeline.Pipeline([(svc, sklearn.svm.SVC(gamma=1e-3, class_weight={0: 2}))])"
    svc = benchmark.make_estimators(text)[text]["svc"]
    assert (svc.gamma, svc.class_weight) == (0.001, {0: 2})


@pytest.mark.parametrize("preset", [name for name in benchmark.PRESETS if not name.endswith("peers")])
def test_preset_estimators_are_valid_and_distinct(preset):
    estimators = benchmark.make_estimators(preset).values()
    for estimator in estimators:
        for step in getattr(estimator, "named_steps", {"": estimator}).values():
            step._validate_params()
    assert len({repr(estimator.get_params()) for estimator in estimators}) == len(estimators)


@pytest.fixture
def run_command(tmp_path, capsys):
    np.savez(tmp_path / "toy.npz", X=CASES.train.X, y=CASES.train.y)

    def run_command(*argv):
        shared = [str(tmp_path / "toy.npz"), "--out", str(tmp_path), "--threads", "1", "--seeds", "0"]
        return main(["benchmark", "classification", *shared, *argv]), capsys.readouterr()

    return run_command


def test_cli_set_does_not_override_specification(run_command, tmp_path):
    dummy = "sklearn.dummy.DummyClassifier"
    status, output = run_command(
        "-e", dummy, f"{dummy}(constant=1)", "--set", "strategy=constant", "constant=2"
    )
    assert status == 0
    assert pd.read_csv(tmp_path / "runs.csv")[["recall_1", "recall_2"]].to_numpy().tolist() == [
        [0, 1],
        [1, 0],
    ]
    assert output.out.strip() == (tmp_path / "report.md").read_text(encoding="utf-8").strip()


def test_cli_runs_timelt(run_command):
    status, output = run_command("-e", "timelt", "timelt_pipeline", "--set", "max_steps=2", "--ratios", "5")
    assert (status, "ECE" in output.out) == (0, True)


def test_cli_runs_baseline_and_custom_network(run_command, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("import torch\ndef flat(*sizes): return torch.nn.Flatten()")
    monkeypatch.syspath_prepend(tmp_path)
    status, _ = run_command("-e", "dlinear", "network(mine.flat, beta=0.5)")
    assert status == 0
    assert (pd.read_csv(tmp_path / "runs.csv")["accuracy"] > 0.7).all()


@pytest.mark.parametrize(
    ("argv", "status", "message"),
    [
        (["-e", "sklearn.svm.SVC(C=-1)"], 1, "SVC(C=-1) on toy failed"),
        (["-e", "rocket"], 2, "rocket is unknown"),
        (["-e", "sklearn.svm.SVC(depth=1)"], 2, "depth"),
        (["-e", "network(nowhere.Net)"], 2, "Cannot import nowhere.Net"),
        (["-e", "sklearn.svm.SVC(C="], 2, "Cannot parse"),
        (["-e", "sklearn.svm.SVC", "--set", "depth=1"], 2, "--set depth=1"),
        (["-e", "sklearn.svm.SVC", "--seeds", "1", "1"], 2, "occurs twice"),
        (["-e", "sklearn.svm.SVC", "--max-train", "0"], 2, "max_train must be at least 1"),
    ],
)
def test_cli_error_names_the_cause(run_command, argv, status, message):
    code, output = run_command(*argv)
    assert code == status
    assert message in output.err


def test_cli_passes_read_options(tmp_path):
    (tmp_path / "cases.csv").write_text("1.000;7\n1;8\n" * 10)
    argv = [
        "benchmark",
        "classification",
        str(tmp_path / "cases.csv"),
        "--out",
        str(tmp_path),
        "--seeds",
        "0",
    ]
    argv += ["--threads", "1", "-e", "sklearn.tree.DecisionTreeClassifier", "--read", "label_column=-1"]
    assert main(argv) == 2
    assert main([*argv, "decimal=,"]) == 0
    assert pd.read_csv(tmp_path / "runs.csv")["accuracy"].item() == 1
