"""The memory check: the limits that it reads, and the parameters that it covers."""

import numpy as np
import psutil
import pytest

from ltts import ATMForecaster, TimeLTClassifier
from ltts._data import memory

MEGABYTE = 10**6


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{content}\n")


@pytest.mark.parametrize(
    "contents",
    [
        pytest.param(
            {
                "membership": "0::/pod/container",
                "pod/container/memory.max": "max",
                "pod/container/memory.current": 10 * MEGABYTE,
                "pod/memory.max": 100 * MEGABYTE,
                "pod/memory.current": 80 * MEGABYTE,
                "pod/memory.stat": f"anon 1\ninactive_file {30 * MEGABYTE}",
            },
            id="v2, limit on the parent",
        ),
        pytest.param(
            {
                "membership": "5:cpu,cpuacct:/docker/id\n4:memory:/docker/id",
                "memory/memory.limit_in_bytes": 100 * MEGABYTE,
                "memory/memory.usage_in_bytes": 80 * MEGABYTE,
                "memory/memory.stat": f"total_inactive_file {30 * MEGABYTE}",
            },
            id="v1, mounted at the container's group",
        ),
    ],
)
def test_available_memory_respects_cgroup_limit(tmp_path, monkeypatch, contents):
    write_files(tmp_path, contents)
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    assert memory.get_available_memory() == 50 * MEGABYTE


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces the limit")
def test_available_memory_respects_address_space_limit():
    process = psutil.Process()
    original_limits = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 300 * MEGABYTE, original_limits[1]))
    try:
        available_bytes = memory.get_available_memory()
    finally:
        process.rlimit(psutil.RLIMIT_AS, original_limits)
    assert available_bytes == pytest.approx(300 * MEGABYTE, rel=0.1)


@pytest.mark.parametrize(
    ("estimator_class", "name", "value"),
    [
        (TimeLTClassifier, "batch_size", 10**9),
        (TimeLTClassifier, "width", 10**6),
        (TimeLTClassifier, "n_estimators", 10**8),
        (ATMForecaster, "batch_size", 10**10),
        (ATMForecaster, "width", 10**6),
    ],
)
def test_fit_names_parameter_that_exceeds_memory(estimator_class, name, value):
    X = np.random.default_rng(0).normal(size=(20, 30))
    arguments = [X, [0, 1] * 10] if estimator_class is TimeLTClassifier else [X]
    with pytest.raises(MemoryError, match=f"would take.*Lower.*{name}"):
        estimator_class(**{name: value}).fit(*arguments)
