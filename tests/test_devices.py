"""Fits on CUDA, on a simulation of it, and on the meta device, which rejects reads by the host.

benchmarks/gpu.py runs this file without conftest.py, on machines that lack the extra `dev`.
"""

import inspect
import pickle
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import BaseEstimator, clone

from ltts import ATMForecaster, TimeLTClassifier, load
from ltts._models.classification import datasets
from ltts._training import loop
from ltts._training.devices import resolve_device
from ltts._training.trainer import Trainer
from ltts.baselines import NetworkClassifier

SAVED_DIRECTORY = Path(__file__).parent / "saved"
FIXTURES = runpy.run_path(str(SAVED_DIRECTORY / "fixtures.py"))["FIXTURES"]
simulate_cuda = runpy.run_path(str(Path(__file__).parent / "simulated_cuda.py"))["simulate_cuda"]

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")


def make_cases(seed=0):
    rng = np.random.default_rng(seed)
    y = np.repeat([0, 1, 2], [30, 10, 4])
    X = np.sin(0.4 * (1 + y[:, None, None]) * np.arange(40) + rng.uniform(0, 6, (len(y), 2, 1)))
    return X + rng.normal(0, 0.2, X.shape), y


@dataclass
class EstimatorCase:
    estimator: BaseEstimator
    fit_arguments: list
    predict: Callable


@pytest.fixture(params=["classifier", "variable-length classifier", "forecaster"])
def estimator_case(request):
    if request.param == "forecaster":
        values = np.random.default_rng(0).normal(0, 0.1, (424, 4))
        frame = pd.DataFrame(values, pd.date_range("2024", periods=424))
        frame[0] += np.sin(np.arange(424) / 3)
        roles = {"past_covariates": [2], "future_covariates": [3]}
        model = ATMForecaster(4, lookback=24, quantiles=[0.1, 0.9], max_steps=30, random_state=0, **roles)
        return EstimatorCase(model, [frame[:400]], lambda model: model.backtest(frame, -20).forecast)
    X, y = make_cases()
    if request.param == "variable-length classifier":
        X[::2, :, 30:] = np.nan
    return EstimatorCase(
        TimeLTClassifier(max_steps=30, random_state=0), [X, y], lambda model: model.predict_proba(X)
    )


def move_to_meta_device(value, visited_ids):
    """Move every tensor that `value` references, at any depth, to the meta device."""
    if id(value) in visited_ids:
        return
    visited_ids.add(id(value))
    if isinstance(value, torch.nn.Module):
        value.to("meta")
    elif isinstance(value, partial):
        for item in value.func, *value.args, *value.keywords.values():
            move_to_meta_device(item, visited_ids)
    elif inspect.ismethod(value):
        move_to_meta_device(value.__self__, visited_ids)
    elif inspect.isfunction(value):
        for cell in value.__closure__ or ():
            if isinstance(cell.cell_contents, torch.Tensor):
                cell.cell_contents = cell.cell_contents.to("meta")
            move_to_meta_device(cell.cell_contents, visited_ids)
    elif type(value).__module__.startswith("ltts"):
        for name, item in getattr(value, "__dict__", {}).items():
            if isinstance(item, torch.Tensor):
                vars(value)[name] = item.to("meta")
            move_to_meta_device(item, visited_ids)


def test_training_steps_stay_on_device(estimator_case, monkeypatch):
    step_losses = []

    def run_meta_step(network, compute_losses, generator, config, run):
        meta_network, meta_losses = cloudpickle.loads(cloudpickle.dumps((network, compute_losses)))
        move_to_meta_device(meta_losses, set())
        step_losses.append(Trainer(meta_network.train(), meta_losses, generator, config, run).step(0))
        return Trainer(network, compute_losses, generator, config, run)

    monkeypatch.setattr(loop, "Trainer", run_meta_step)
    estimator_case.estimator.set_params(device="cpu", max_steps=3).fit(*estimator_case.fit_arguments)
    assert step_losses
    assert all(losses.is_meta for losses in step_losses)


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.ones(2)[x.long()],
        lambda x: x[:1].numpy(),
        lambda x: torch.rand(2, generator=torch.Generator(), device=x.device),
    ],
    ids=["sum", "index", "numpy", "generator"],
)
def test_simulated_gpu_rejects_an_argument_on_the_wrong_device(operation):
    with simulate_cuda():
        operation(torch.ones(2))
        with pytest.raises((RuntimeError, TypeError), match=r"CUDA|another device"):
            operation(torch.ones(2).to("cuda"))


def test_fit_on_simulated_gpu_agrees_with_cpu(estimator_case):
    model, data = estimator_case.estimator.set_params(max_steps=3), estimator_case.fit_arguments
    expected = estimator_case.predict(clone(model).set_params(device="cpu").fit(*data))
    with simulate_cuda():
        assert all(buffer.is_cuda for buffer in model.fit(*data).network_.buffers())
        np.testing.assert_allclose(estimator_case.predict(model), expected, atol=1e-3)


@pytest.mark.parametrize("name", ["grouped_classifier", "hourly_forecaster", "panel_forecaster"])
def test_saved_model_gives_cpu_outputs_on_simulated_gpu(name):
    with simulate_cuda():
        model = load(SAVED_DIRECTORY / f"format2/{name}.ltts")
        assert all(buffer.is_cuda for buffer in model.network_.buffers())
        outputs = FIXTURES[name].compute_outputs(model)
    for key, expected in np.load(SAVED_DIRECTORY / f"format2/{name}.npz").items():
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(outputs[key], expected, rtol=1e-3, atol=1e-3, err_msg=key)


@pytest.mark.parametrize(
    ("name", "message"), [("gpu", "unknown"), ("cuda:99", "not available"), ("mps", "float64")]
)
def test_unusable_device_is_rejected(estimator_case, name, message):
    with pytest.raises(ValueError, match=f"device='{name}'.*{message}"):
        estimator_case.estimator.set_params(device=name).fit(*estimator_case.fit_arguments)


def test_workers_are_assigned_gpus_round_robin(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    device_indices = []
    for worker_number in 1, 2, 3:
        monkeypatch.setattr("multiprocessing.process._current_process._identity", (worker_number,))
        device_indices.append(resolve_device("auto").index)
    assert device_indices == [1, 0, 1]
    monkeypatch.setenv("LOCAL_RANK", "0")
    assert resolve_device("auto").index == 0


@requires_cuda
@pytest.mark.parametrize("path", sorted(SAVED_DIRECTORY.glob("format*/*.npz")), ids=lambda path: path.stem)
def test_saved_model_gives_cpu_outputs_on_gpu(path):
    outputs = FIXTURES[path.stem].compute_outputs(load(path.with_suffix(".ltts")))
    for key, expected in np.load(path).items():
        if expected.dtype.kind == "f" and "patch_starts" not in key:
            assert np.abs(outputs[key] - expected).max() <= 0.01 * np.abs(expected).max(), key


@requires_cuda
def test_cases_are_streamed_to_gpu(monkeypatch):
    monkeypatch.setattr(datasets, "InMemoryDataset", datasets.StreamingDataset)
    model = TimeLTClassifier(device="cuda", random_state=0).fit(*make_cases())
    assert model.score(*make_cases(seed=1)) > 0.9


@requires_cuda
def test_baseline_dropout_on_gpu_depends_on_random_state_only():
    model = NetworkClassifier("patchmlp", max_steps=10, device="cuda", random_state=0)
    X, y = make_cases()
    expected = model.fit(X, y).predict_proba(X)
    torch.cuda.manual_seed(123)
    global_state = torch.cuda.get_rng_state()
    np.testing.assert_allclose(model.fit(X, y).predict_proba(X), expected, atol=1e-4)
    assert torch.equal(torch.cuda.get_rng_state(), global_state)


@requires_cuda
def test_checkpoint_from_gpu_gives_cpu_result_on_cpu(estimator_case, tmp_path, monkeypatch):
    model, data = estimator_case.estimator.set_params(device="cpu"), estimator_case.fit_arguments
    expected = estimator_case.predict(clone(model).fit(*data))
    monkeypatch.setattr("shutil.rmtree", lambda *args, **kwargs: None)
    model.set_params(device="cuda", checkpoint_dir=tmp_path).fit(*data)
    np.testing.assert_array_equal(estimator_case.predict(model.set_params(device="cpu").fit(*data)), expected)


# These come last, since a failed graph capture can break later CUDA calls in the process.
@requires_cuda
@pytest.mark.parametrize(
    "options", [{}, {"cuda_graph": True}, {"cuda_graph": True, "mixed_precision": True}], ids=str
)
def test_gpu_fit_agrees_with_cpu_and_loads_on_cpu(estimator_case, options, tmp_path):
    model, data, predict = estimator_case.estimator, estimator_case.fit_arguments, estimator_case.predict
    cpu_predictions = predict(clone(model).set_params(device="cpu").fit(*data))
    gpu_predictions = predict(model.set_params(device="cuda", **options).fit(*data))
    assert np.abs(gpu_predictions - cpu_predictions).mean() < 0.05
    model.set_params(device="cpu").save(tmp_path / "model")
    for loaded in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert not any(tensor.is_cuda for tensor in loaded.network_.state_dict().values())
        np.testing.assert_allclose(predict(loaded), gpu_predictions, atol=0.01)
