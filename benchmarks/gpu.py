"""Run the CUDA tests, and time training steps and whole fits on a GPU, on synthetic data.

Each job runs in a process of its own, so that a CUDA error in one does not affect the others.
"""

import argparse
import inspect
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, TensorDataset

from ltts import ATMForecaster, TimeLTClassifier
from ltts._models.atm.decoder.network import StepDecoder
from ltts._training import loop

BATCH_SIZE = 256
WARMUP_STEP_COUNT = 10
OPTIONS = {
    "defaults": {},
    "mixed_precision": {"mixed_precision": True},
    "cuda_graph": {"cuda_graph": True},
    "cuda_graph and mixed_precision": {"cuda_graph": True, "mixed_precision": True},
}
PLAIN_LOOP, CPU_REFERENCE = "plain DataLoader loop", "CPU"


def make_heartbeats(scale):
    """Return two splits of one-channel cases with the shape and the class counts of MIT-BIH."""
    rng = np.random.default_rng(0)
    class_counts = [max(4, round(scale * count)) for count in (45_848, 944, 3788, 414, 8)]
    y = rng.permutation(np.repeat(np.arange(5), class_counts))
    widths = 4 + 2 * y[:, None, None] + rng.normal(0, 0.5, (2, len(y), 1, 1))
    X = np.exp(-(((np.arange(128) - 48) / widths) ** 2)) + rng.normal(0, 0.2, (2, len(y), 1, 128))
    return *X.astype(np.float32), y


def make_sales(scale):
    """Return a long frame with the shape of the Walmart sales: 2,937 series, 143 weeks, 10 covariates."""
    rng = np.random.default_rng(0)
    series_count = max(2, round(scale * 2937))
    levels = [range(series_count), pd.date_range("2010-02-05", periods=143, freq="W-FRI")]
    frame = pd.MultiIndex.from_product(levels, names=["unique_id", "ds"]).to_frame(index=False)
    covariates = pd.DataFrame(rng.normal(size=(len(frame), 10))).add_prefix("x")
    season = np.sin(2 * np.pi * frame["ds"].dt.day_of_year / 365)
    log_sales = np.repeat(rng.normal(9, 1, series_count), 143) + 0.3 * season + 0.1 * covariates["x0"]
    return frame.join(covariates).assign(y=np.exp(log_sales + rng.normal(0, 0.05, len(frame))))


def read_clock(device):
    if torch.device(device).type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def time_classification(scale, **parameters):
    X_train, X_test, y = make_heartbeats(scale)
    start = time.perf_counter()
    predictions = TimeLTClassifier(random_state=0, **parameters).fit(X_train, y).predict(X_test)
    return {"seconds": time.perf_counter() - start, "error": float(np.mean(predictions != y))}


def time_forecasting(scale, **parameters):
    frame = make_sales(scale)
    is_future = frame["ds"] >= frame["ds"].unique()[-39]
    history, future = frame[~is_future], frame[is_future]
    model = ATMForecaster(39, future_covariates=list(frame.filter(like="x")), random_state=0, **parameters)
    start = time.perf_counter()
    forecast = model.fit(history).predict(future=future.drop(columns="y"))
    seconds = time.perf_counter() - start
    error = np.abs(forecast["y"].to_numpy() - future["y"].to_numpy()).sum() / future["y"].sum()
    return {"seconds": seconds, "error": float(error)}


FIT_JOBS = {"fit: MIT-BIH's shape": time_classification, "fit: Walmart's shape": time_forecasting}


def measure_fits(time_fit, device, scale, variants):
    """Yield the time and the error (error rate or WAPE) of a fit and prediction, after a small warm-up."""
    time_fit(scale / 100, device=device, max_steps=5)
    for variant, options in variants.items():
        yield variant, time_fit(scale, device=device, **options)


def fit_classifier_network(**parameters):
    """Train on cases with the shape of HAR's: 9 channels of 128 steps."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((5000, 9, 128), np.float32), rng.integers(6, size=5000)
    TimeLTClassifier(kernel_weight=0, **parameters).fit(X, y)


def fit_forecaster_network(**parameters):
    """Train the per-step decoder first, and with its encoder, which a fit adds only in its last stage."""
    model = ATMForecaster(96, lookback=96, components=["linear", "atm"], **parameters)
    with mock.patch.object(StepDecoder, "set_token_use"):
        model.fit(np.random.default_rng(0).normal(size=20_000).cumsum())


STEP_JOBS = {"step: TimeLT": fit_classifier_network, "step: ATM": fit_forecaster_network}


class TrainerCapturedError(Exception):
    """Ends a fit when its training is about to start."""


def capture_trainer(fit_network, **parameters):
    """Return the first `Trainer` that `fit_network` creates."""
    trainers = []

    def capture(trainer, step):
        trainers.append(trainer)
        raise TrainerCapturedError

    with mock.patch.object(loop.Trainer, "step", capture), suppress(TrainerCapturedError):
        fit_network(batch_size=BATCH_SIZE, random_state=0, **parameters)
    return trainers[0]


def map_batched_tensors(function, value):
    """Apply `function` to each tensor with one row per example, in nested tuples and dicts."""
    if isinstance(value, torch.Tensor):
        return function(value) if value.shape[:1] == (BATCH_SIZE,) else value
    if isinstance(value, dict):
        return {key: map_batched_tensors(function, item) for key, item in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map_batched_tensors(function, item) for item in value)
    return value


def make_plain_step(trainer):
    """Return a step of the usual eager loop over the same network and loss, fed by a `DataLoader`.

    Its dataset repeats one batch of `trainer`, recorded at the network's loss method, on the CPU.
    """
    network = trainer.network
    for name, method in inspect.getmembers(network, inspect.ismethod):
        if name.endswith("losses"):
            with mock.patch.object(network, name, wraps=method) as recorder:
                trainer.compute_losses()
            if recorder.called:
                break
    else:
        raise LookupError(f"A training step calls no method of {type(network).__name__} named *losses.")
    arguments, columns = (recorder.call_args.args, recorder.call_args.kwargs), []
    map_batched_tensors(lambda tensor: columns.append(torch.cat(20 * [tensor.detach().cpu()])), arguments)
    loader = DataLoader(TensorDataset(*columns), BATCH_SIZE, shuffle=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    optimizer = torch.optim.AdamW(network.parameters())

    def run_step(step):
        batch = iter(next(batches))
        args, kwargs = map_batched_tensors(lambda _: next(batch).to(trainer.device), arguments)
        loss = sum(method(*args, **kwargs).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

    return run_step


def measure_steps(fit_network, device, step_count):
    """Yield the time of one training step, in the plain loop and with each of the options."""
    total_step_count = WARMUP_STEP_COUNT + step_count
    for variant, options in ({PLAIN_LOOP: {}} | OPTIONS).items():
        # A fit's first stage has only a part of max_steps.
        trainer = capture_trainer(fit_network, device=device, max_steps=2 * total_step_count, **options)
        trainer.network.train()
        run_step = make_plain_step(trainer) if variant == PLAIN_LOOP else trainer.step
        for step in range(total_step_count):
            if step == WARMUP_STEP_COUNT:
                start = read_clock(device)
            run_step(step)
        yield variant, {"seconds": (read_clock(device) - start) / step_count}


def run_job(arguments):
    """Append one line of JSON to `arguments.records` for each measurement of `arguments.job`."""
    if arguments.job in STEP_JOBS:
        measurements = measure_steps(STEP_JOBS[arguments.job], arguments.device, arguments.steps)
    elif arguments.reference:
        measurements = measure_fits(FIT_JOBS[arguments.job], "cpu", arguments.scale, {CPU_REFERENCE: {}})
    else:
        variants = {name: OPTIONS[name] for name in ("defaults", "cuda_graph")}
        measurements = measure_fits(FIT_JOBS[arguments.job], arguments.device, arguments.scale, variants)
    for variant, measurement in measurements:
        with arguments.records.open("a") as file:
            print(json.dumps({"job": arguments.job, "variant": variant, **measurement}), file=file)


def wait_until(process, deadline):
    """Return whether `process` succeeds before `deadline`. If it is still running then, kill it."""
    try:
        return process.wait(max(0, deadline - time.monotonic())) == 0
    except subprocess.TimeoutExpired:
        print("Timed out:", *process.args[1:], file=sys.stderr)
        process.kill()
        process.wait()
        return False


def run_all_jobs(arguments, records_path):
    """Run the GPU's jobs in sequence, beside the CPU references. Return whether all succeed."""
    deadline = time.monotonic() + arguments.timeout
    command = [sys.executable, __file__, *sys.argv[1:], "--records", records_path]
    environment = os.environ | dict.fromkeys(
        ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(arguments.threads)
    )
    references = [
        subprocess.Popen([*command, "--job", job, "--reference"], env=environment) for job in FIT_JOBS
    ]
    test_path = Path(__file__).parents[1] / "tests/test_devices.py"
    test_command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "--tb=short", test_path]
    commands = [test_command, *([*command, "--job", job] for job in STEP_JOBS | FIT_JOBS)]
    outcomes = [wait_until(subprocess.Popen(each), deadline) for each in commands]
    return all(outcomes + [wait_until(process, deadline) for process in references])


def format_report(records):
    """Return a table of the times, each also as a fraction of its job's reference."""
    table = pd.DataFrame(records).sort_values("job", kind="stable")
    reference_seconds = table[table["variant"].isin([PLAIN_LOOP, CPU_REFERENCE])].set_index("job")["seconds"]
    table["fraction"] = table["seconds"] / table["job"].map(reference_seconds)
    table["target"] = np.where(table["job"].isin(STEP_JOBS), 0.33, 0.1)
    return table.to_string(index=False, na_rep="", float_format="{:.4g}".format)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int, default=200, help="training steps to time")
    parser.add_argument("--scale", type=float, default=1.0, help="fraction of the cases and series to fit")
    parser.add_argument("--threads", type=int, default=2, help="threads of each reference fit on the CPU")
    parser.add_argument("--timeout", type=float, default=285, help="seconds for all jobs")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    parser.add_argument("--reference", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--records", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        return run_job(arguments)
    if torch.device(arguments.device).type == "cuda":
        if not torch.cuda.is_available():
            parser.error(
                "CUDA is not available. To check this script, pass --device cpu --steps 2 --scale 0.01."
            )
        print(torch.cuda.get_device_name(arguments.device), "with torch", torch.__version__, flush=True)
    with tempfile.TemporaryDirectory() as directory:
        (records_path := Path(directory, "records.jsonl")).touch()
        succeeded = run_all_jobs(arguments, records_path)
        if records := list(map(json.loads, records_path.read_text().splitlines())):
            print(format_report(records))
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
