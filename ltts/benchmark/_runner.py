"""Run estimators on tasks, storing each result as it finishes."""

import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from sklearn.base import clone
from tqdm.auto import tqdm

from ltts.benchmark._groups import GroupBaselineClassifier
from ltts.benchmark._profiler import ResourceProfiler, describe_machine, limit_threads
from ltts.benchmark._store import Record, ResultStore, compute_fingerprint, get_versions
from ltts.benchmark._task import Task, check_positive, get_capabilities, set_nested_params

LABEL_COLUMNS = ["protocol", "part", "dataset", "setting", "seed", "estimator"]


def run(
    estimators: Mapping[str, Any],
    tasks: Iterable[Task],
    store: str | Path = "ltts-results",
    *,
    n_jobs: int = 1,
    threads: int | None = None,
    fresh: bool = False,
    verbose: bool = True,
) -> pd.DataFrame:
    """Run every estimator on every task, except where `store` has the result already.

    Parameters
    ----------
    estimators : mapping of name to estimator
        Not modified. Each run takes a clone, and sets every `random_state` in it to the task's seed.
        A multithreaded estimator of aeon or sktime gets `n_jobs=threads`.
    tasks : iterable
        From `classification_tasks` or `forecasting_tasks`.
    store : path
        A directory for the results. One is reused only for the same parameters, code, data, setting, library
        versions, machine and threads. Failed runs are retried.
    n_jobs : int
        Number of concurrent runs, each in a separate process.
    threads : int, optional
        Threads for each run; by default the cores divided by `n_jobs`.
    fresh : bool
        Measure again, and replace the stored results.
    verbose : bool
        Show a progress bar and the failures.

    Returns
    -------
    DataFrame
        One row per run: its labels, scores, times and memory, and `error`, which is empty unless it failed.
    """
    check_positive(n_jobs=n_jobs, threads=threads)
    threads = threads or max(1, joblib.cpu_count() // n_jobs)
    runs = _plan_runs(estimators, list(tasks), threads)
    result_store = ResultStore(store)
    records = {key: None if fresh else result_store.get_record(key) for key, *_ in runs}
    pending = {key: (estimator, task) for key, _, estimator, task in runs if records[key] is None}
    finished = joblib.Parallel(n_jobs, return_as="generator_unordered")(
        joblib.delayed(_measure_run)(key, estimator, task, threads, result_store)
        for key, (estimator, task) in pending.items()
    )
    names = {key: f"{labels['estimator']} on {labels['dataset']}" for key, labels, *_ in runs}
    cached_count = len(records) - len(pending)
    for key, record in tqdm(
        finished, total=len(records), initial=cached_count, unit="run", disable=not verbose
    ):
        records[key] = record
        if verbose and record["error"]:
            tqdm.write(
                f"{names[key]} failed: {record['error']} ({result_store.directory / key}.json)", sys.stderr
            )
    rows = [labels | (records[key] or {}) for key, labels, *_ in runs]
    return pd.DataFrame(rows).drop(columns="traceback", errors="ignore")


def _plan_runs(
    estimators: Mapping[str, Any], tasks: list[Task], threads: int
) -> list[tuple[str, Record, Any, Task]]:
    """Return each run's cache key, labels, estimator and task."""
    if not estimators or not tasks:
        raise ValueError(
            f"estimators and tasks must be nonempty, but have {len(estimators)} and {len(tasks)} items."
        )
    labels = [(task.protocol, task.part, task.data.name, task.setting, task.seed) for task in tasks]
    if duplicates := [label for label, count in Counter(labels).items() if count > 1]:
        raise ValueError(f"The task {duplicates[0]} occurs twice; dataset names and seeds must be unique.")
    templates = {name: clone(estimator) for name, estimator in estimators.items()}
    for template in templates.values():
        model = template.estimator if isinstance(template, GroupBaselineClassifier) else template
        if "multithreading" in get_capabilities(model) and "n_jobs" in model.get_params():
            model.set_params(n_jobs=threads)
    fingerprints = {name: joblib.hash(compute_fingerprint(template)) for name, template in templates.items()}
    digests = {data: joblib.hash(data) for data in {task.data for task in tasks}}
    context = (get_versions(), describe_machine(), threads)
    return [
        (
            joblib.hash(
                (fingerprints[name], task.protocol, vars(task) | {"data": digests[task.data]}, context)
            ),
            dict(zip(LABEL_COLUMNS, (*label, name), strict=True)),
            template,
            task,
        )
        for task, label in zip(tasks, labels, strict=True)
        for name, template in templates.items()
    ]


def _measure_run(
    key: str, estimator: Any, task: Task, threads: int, store: ResultStore
) -> tuple[str, Record]:
    with limit_threads(threads):
        _warm_up(estimator, task)
        profiler = ResourceProfiler()
        try:
            scores = task.run(set_nested_params(clone(estimator), random_state=task.seed), profiler)
            record = scores | profiler.measurements | {"error": ""}
        except Exception as error:
            record = {"error": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}
    libraries = ", ".join(f"{name} {version}" for name, version in get_versions().items())
    record |= {"threads": threads, "machine": describe_machine(), "versions": libraries}
    store.save_record(key, record)
    return key, record


def _warm_up(estimator: Any, task: Task) -> None:
    """Exclude imports and JIT compilation from the timings. The measured run reports any error."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        warmup_estimator = set_nested_params(
            clone(estimator), random_state=task.seed, max_steps=2, num_epochs=1
        )
        task.make_warmup_task().run(warmup_estimator, ResourceProfiler())
