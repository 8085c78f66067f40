"""Streamed data, interrupted fits, and work distributed over threads, workers and ranks."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from distributed import Client, LocalCluster, get_task_stream, get_worker
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from ltts import ATMForecaster, TimeLTClassifier, benchmark, load
from ltts._models.classification import datasets
from ltts._training.trainer import Trainer
from ltts.baselines import NetworkClassifier
from ltts.datasets import Cases, ClassificationData

SERIES = np.sin(np.arange(300) / 3) + np.random.default_rng(0).normal(0, 0.1, 300)


@pytest.fixture(params=["classifier", "forecaster", "baseline"])
def estimator_case(request, make_sinusoids):
    """An estimator, and a function that fits it with validation data and returns its predictions."""
    if request.param == "forecaster":
        model = ATMForecaster(4, lookback=16, max_steps=12, random_state=0)
        return model, lambda model: model.fit(SERIES[:250], X_val=SERIES[250:]).predict()
    (X, y), (X_val, y_val) = make_sinusoids(), make_sinusoids(seed=1)
    model = TimeLTClassifier(max_steps=10, n_estimators=2, random_state=0)
    if request.param == "baseline":
        model = NetworkClassifier("patchmlp", max_steps=20, random_state=0)
    return model, lambda model: model.fit(X, y, X_val=X_val, y_val=y_val).predict_proba(X)


@pytest.fixture
def step_counter(monkeypatch):
    """Counts training steps, and raises `error` in place of step number `failing_step`."""

    class StepCounter:
        count, failing_step, error = 0, None, KeyboardInterrupt

    def run_counted_step(trainer, step, run_step=Trainer.step):
        StepCounter.count += 1
        if StepCounter.count == StepCounter.failing_step:
            raise StepCounter.error
        return run_step(trainer, step)

    monkeypatch.setattr(Trainer, "step", run_counted_step)
    return StepCounter


def test_streaming_dataset_gives_same_model(make_sinusoids, monkeypatch):
    X, y = make_sinusoids()
    X[::3, :, 30:], X[1, 0, 5] = np.nan, np.nan
    model = TimeLTClassifier(max_steps=5, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    monkeypatch.setattr(datasets, "MAX_HOST_BYTES", 0)
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(X), expected)


def test_memmap_is_not_copied(make_sinusoids, tmp_path, monkeypatch):
    TimeLTClassifier(max_steps=2).fit(*make_sinusoids())  # the first fit imports modules
    X = np.memmap(tmp_path / "cases", np.float64, "w+", shape=(3000, 8, 256))
    X[:] = np.random.default_rng(0).normal(size=X.shape[1:])
    monkeypatch.setattr(datasets, "MAX_HOST_BYTES", 2**20)
    monkeypatch.setattr(datasets, "InMemoryDataset", None)  # tracemalloc sees numpy's memory, but not torch's
    monkeypatch.setattr("ltts._training.threads._MAX_WORKER_COUNT", 2)  # each worker holds a batch
    model = TimeLTClassifier(max_steps=2, kernel_weight=0, width=4)
    tracemalloc.start()
    model.fit(X, np.arange(len(X)) % 50 == 0).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


@pytest.mark.parametrize("random_state", [0, None])
def test_interrupted_fit_resumes_to_same_result(estimator_case, step_counter, tmp_path, random_state):
    model, fit_and_predict = estimator_case
    model.set_params(checkpoint_dir=tmp_path, random_state=random_state)
    expected = fit_and_predict(first := clone(model))
    total_step_count, step_counter.count = step_counter.count, 0
    step_counter.failing_step = total_step_count - 2
    with pytest.raises(KeyboardInterrupt):
        fit_and_predict(model)
    with pytest.raises(NotFittedError):
        model.predict(SERIES[None])
    np.testing.assert_array_equal(fit_and_predict(model), expected)
    assert model.history_ == first.history_
    assert step_counter.count <= total_step_count + 2
    assert not list(tmp_path.iterdir())


def test_forecaster_resumes_in_each_training_run_of_both_stages(step_counter, tmp_path):
    model = ATMForecaster(4, lookback=16, max_steps=5, random_state=0, checkpoint_dir=tmp_path)
    first = clone(model).fit(SERIES)
    assert {"gaussian_process", "atm"} <= {record["component"] for record in first.history_}
    total_step_count, step_counter.count, interruption_count = step_counter.count, 0, 0
    while not hasattr(model, "network_") and interruption_count <= total_step_count:
        step_counter.failing_step = step_counter.count + 3  # checkpoints are at most two steps apart
        try:
            model.fit(SERIES)
        except KeyboardInterrupt:
            interruption_count += 1
    assert interruption_count >= 4
    np.testing.assert_array_equal(model.predict_quantiles(), first.predict_quantiles())
    assert model.history_ == first.history_


def test_checkpoint_is_not_used_for_other_parameters_or_data(step_counter, tmp_path):
    model = ATMForecaster(4, max_steps=12, components=("mlp",), random_state=0, checkpoint_dir=tmp_path)
    step_counter.failing_step = 10
    with pytest.raises(KeyboardInterrupt):
        model.fit(SERIES)
    model.fit(SERIES + 1).set_params(learning_rate=0.001).fit(SERIES).save(tmp_path / "model")
    assert step_counter.count == 10 + 2 * 12
    assert load(tmp_path / "model").checkpoint_dir == tmp_path


def test_fit_raises_memory_error_on_cuda_oom(estimator_case, step_counter):
    model, fit_and_predict = estimator_case
    step_counter.failing_step, step_counter.error = 1, torch.OutOfMemoryError
    with pytest.raises(MemoryError, match="Lower batch_size"):
        fit_and_predict(model)


def test_fit_raises_memory_error_on_failed_cpu_allocation(monkeypatch):
    monkeypatch.setattr(Trainer, "step", lambda trainer, step: torch.empty(2**60))
    with pytest.raises(MemoryError, match="Lower batch_size"):
        ATMForecaster(4, lookback=16).fit(SERIES)


def test_identical_concurrent_fits_share_checkpoint_directory(tmp_path):
    model = ATMForecaster(4, lookback=16, max_steps=12, random_state=0, checkpoint_dir=tmp_path)
    with ThreadPoolExecutor(3) as pool:
        forecasts = list(pool.map(lambda each: each.fit(SERIES).predict(), [clone(model) for _ in range(3)]))
    np.testing.assert_array_equal(forecasts, 3 * [model.fit(SERIES).predict()])
    assert not list(tmp_path.iterdir())


def test_mixed_precision_is_close_to_float32(estimator_case):
    model, fit_and_predict = estimator_case
    difference = np.abs(
        fit_and_predict(model) - fit_and_predict(clone(model).set_params(mixed_precision=True))
    ).max()
    assert 0 < difference < 0.05


def test_predict_is_thread_safe(make_sinusoids):
    X, y = make_sinusoids()
    classifier, forecaster = (
        TimeLTClassifier(max_steps=2).fit(X, y),
        ATMForecaster(4, max_steps=2).fit(SERIES),
    )

    def predict(length):
        return np.append(classifier.predict_proba(X[..., :length]), forecaster.predict(SERIES[:length]))

    with ThreadPoolExecutor(4) as pool:
        concurrent_predictions = list(pool.map(predict, 2 * list(range(20, 40))))
    np.testing.assert_array_equal(concurrent_predictions, 2 * [predict(length) for length in range(20, 40)])


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        yield client


def test_searches_members_and_benchmarks_run_on_dask(client, make_sinusoids, tmp_path):
    X, y = make_sinusoids()
    model = TimeLTClassifier(max_steps=2, random_state=0)
    tasks = benchmark.classification_tasks(
        [ClassificationData("make_sinusoids", Cases(X, y), Cases(X, y))], seeds=[0, 1]
    )
    jobs = [
        lambda n_jobs: (
            GridSearchCV(model, {"beta": [0, 1]}, cv=2, n_jobs=n_jobs)
            .fit(X, y)
            .cv_results_["mean_test_score"]
        ),
        lambda n_jobs: clone(model).set_params(n_estimators=2, n_jobs=n_jobs).fit(X, y).predict_proba(X),
        lambda n_jobs: benchmark.run({"a": model}, tasks, tmp_path, n_jobs=n_jobs, fresh=True, verbose=False)[
            "accuracy"
        ],
    ]
    for job in jobs:
        with joblib.parallel_config("dask"), get_task_stream() as stream:
            result = job(2)
        assert stream.data
        np.testing.assert_allclose(result, job(1), atol=1e-5)


def test_workers_load_the_model_once_and_forecasts_survive_a_killed_worker(client, tmp_path):
    keys = ["unique_id", "ds"]
    frame = pd.MultiIndex.from_product([range(60), range(24)], names=keys).to_frame(index=False)
    frame["price"], frame["y"] = np.random.default_rng(0).normal(size=(2, len(frame)))
    history, future = frame[frame.ds < 22], frame[frame.ds >= 22]
    model = ATMForecaster(2, components=("linear",), future_covariates=["price"], random_state=0)
    lazy = model.fit(dd.from_pandas(history, npartitions=8)).predict_quantiles(future=future)
    expected = model.predict_quantiles(history, future=future)

    def instrument_worker(dask_worker):
        predict, dask_worker.models, dask_worker.kill_at = ATMForecaster._predict, [], None

        def record_and_predict(self, *arguments):
            get_worker().models.append(self)
            if len(get_worker().models) == get_worker().kill_at:
                (tmp_path / "killed").touch()
                psutil.Process().kill()
            return predict(self, *arguments)

        ATMForecaster._predict = record_and_predict

    def check_forecasts():
        actual = lazy.compute().sort_values(keys, ignore_index=True)
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-5, atol=1e-5)

    def schedule_kill(dask_worker):
        dask_worker.kill_at = len(dask_worker.models) + 2

    client.run(instrument_worker)
    check_forecasts()
    model_ids = client.run(lambda dask_worker: [id(each) for each in dask_worker.models])
    assert sum(map(len, model_ids.values())) == 8
    assert [len(set(ids)) for ids in model_ids.values()] == [1, 1]

    client.run(schedule_kill, workers=[next(iter(model_ids))])
    check_forecasts()
    assert (tmp_path / "killed").exists()


def test_ranks_end_with_same_weights_and_only_rank_zero_writes(tmp_path):
    script = Path(__file__).with_name("ranks.py")
    command = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    )
    for directory_name, launcher in ("one", ()), ("two", command):
        (tmp_path / directory_name).mkdir()
        subprocess.run(
            [sys.executable, *launcher, script], cwd=tmp_path / directory_name, check=True, timeout=240
        )
    single_process, first, second = (
        torch.load(tmp_path / name) for name in ("one/0.pt", "two/0.pt", "two/1.pt")
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["accuracy"] == pytest.approx(single_process["accuracy"], abs=0.05)
    assert first["accuracy"] > 0.9
    assert first["error"] == pytest.approx(single_process["error"], rel=0.05)
    assert [path.name for path in (tmp_path / "two").glob("*.ltts")] == ["0.ltts"]
