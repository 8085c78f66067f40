"""A cache of run results, keyed by a hash of everything that can change a result."""

import inspect
import json
import pickle
import sys
import uuid
from functools import partial
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path
from typing import Any

import joblib

from ltts._files import write_atomically
from ltts._version import __version__

Record = dict[str, Any]

_TRACKED_PACKAGES = (
    "chronos-forecasting",
    "lightgbm",
    "mlforecast",
    "neuralforecast",
    "numba",
    "numpy",
    "pandas",
    "pypots",
    "scikit-learn",
    "scipy",
    "torch",
)


class ResultStore:
    """A directory with one JSON file per run."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)

    def get_record(self, key: str) -> Record | None:
        """Return the record for `key`, or None if it is absent, corrupt or from a failed run."""
        try:
            record = json.loads((self.directory / f"{key}.json").read_bytes())
        except (FileNotFoundError, ValueError):  # ValueError: invalid JSON
            return None
        return None if record["error"] else record

    def save_record(self, key: str, record: Record) -> None:
        with write_atomically(self.directory / f"{key}.json") as file:
            file.write(json.dumps(record, indent=1).encode())


def get_versions() -> dict[str, str]:
    """Return the installed versions of ltts and the estimators' dependencies."""
    installed = {
        name: package.version for name in _TRACKED_PACKAGES for package in islice(distributions(name=name), 1)
    }
    return {"ltts": __version__, **installed}


def compute_fingerprint(value: Any) -> Any:
    """Describe an estimator by its nested parameters and the code version of each class and function.

    A value without a stable identity, such as a lambda, gets a random fingerprint and is never cached.
    """
    if inspect.isclass(value) or inspect.isfunction(value):
        if "<" in value.__qualname__:
            return uuid.uuid4().hex
        definitions = inspect.getmro(value) if inspect.isclass(value) else [value]
        return [
            value.__module__,
            value.__qualname__,
            list(map(_get_code_version, sorted({definition.__module__ for definition in definitions}))),
        ]
    if hasattr(value, "get_params"):
        return [compute_fingerprint(type(value)), compute_fingerprint(value.get_params(deep=False))]
    if isinstance(value, partial):
        return compute_fingerprint([value.func, value.args, value.keywords])
    if isinstance(value, dict):
        return {key: compute_fingerprint(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(compute_fingerprint, value)]
    try:
        return [compute_fingerprint(type(value)), joblib.hash(value)]
    except (pickle.PicklingError, TypeError, AttributeError):
        return uuid.uuid4().hex


def _get_code_version(module: str) -> str:
    """Return an installed package's version, or a source hash for a script or an editable install."""
    name = module.partition(".")[0]
    if name in sys.stdlib_module_names or module.startswith(__package__):  # adapter edits keep peer results
        return ""
    package = sys.modules[name]
    file = Path(getattr(package, "__file__", None) or "")
    if not file.is_file():  # a notebook
        return uuid.uuid4().hex
    if {"site-packages", "dist-packages"} & set(file.parts) and hasattr(package, "__version__"):
        return package.__version__
    sources = sorted(file.parent.rglob("*.py")) if hasattr(package, "__path__") else [file]
    return joblib.hash([source.read_bytes() for source in sources])
