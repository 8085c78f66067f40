"""The task interface that each protocol implements, and helpers for estimator parameters."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ltts.benchmark._profiler import ResourceProfiler


@dataclass(frozen=True, kw_only=True, eq=False)
class Task(ABC):
    """One dataset with one setting and seed. The result of `run` depends only on the fields."""

    data: Any
    seed: int
    part: str  # "test" or "val"

    protocol: ClassVar[str]

    def __post_init__(self) -> None:
        if self.part not in ("test", "val"):
            raise ValueError(f"part must be 'test' or 'val', but is {self.part!r}.")

    @property
    @abstractmethod
    def setting(self) -> str:
        """A short label that distinguishes this task from others on the same dataset."""

    @abstractmethod
    def make_warmup_task(self) -> Self:
        """Return the same task on a small subset, to warm up an estimator."""

    @abstractmethod
    def run(self, estimator: Any, profiler: ResourceProfiler) -> dict[str, float]:
        """Fit and predict under `profiler`, and return the scores."""


def check_positive(**counts: int | None) -> None:
    """Raise ValueError if a value in `counts` is below 1. None is allowed."""
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, but is {count}.")


def get_capabilities(estimator: Any) -> set[str]:
    """Return the capability tags of an sktime or aeon estimator, such as "missing_values"."""
    tags = estimator.get_tags() if hasattr(estimator, "get_tags") else {}
    return {tag.removeprefix("capability:") for tag, value in tags.items() if value is True}


def get_parameter_names(estimator: Any) -> dict[str, str]:
    """Map each nested parameter path of `estimator`, such as `svc__C`, to its last component."""
    return {path: path.rpartition("__")[2] for path in estimator.get_params()}


def set_nested_params(estimator: Any, **values: Any) -> Any:
    """Set the parameters in `values` on `estimator` and its nested estimators, where they exist."""
    names = get_parameter_names(estimator)
    return estimator.set_params(**{path: values[name] for path, name in names.items() if name in values})


def interpolate_missing_values(values: np.ndarray) -> np.ndarray:
    """Return a copy with NaN linearly interpolated along the last axis. An all-NaN series becomes 0."""
    filled = values.copy()
    for index in np.argwhere(np.isnan(values).any(axis=-1)):
        series = filled[tuple(index)]
        observed_indices = np.flatnonzero(~np.isnan(series))
        series[:] = (
            np.interp(np.arange(len(series)), observed_indices, series[observed_indices])
            if len(observed_indices)
            else 0
        )
    return filled
