"""Load a dataset with its splits from a path or a public dataset's name."""

import re
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ltts.datasets import _fetchers as fetchers
from ltts.datasets._case_reader import read_case_files
from ltts.datasets._data import Cases, ClassificationData, PanelData, TableData
from ltts.datasets._series_reader import read_series
from ltts.datasets._sources import ETT_NAMES, M4_SEASONAL_PERIODS
from ltts.datasets._splits import split_pm25, split_table
from ltts.datasets._text import DECOMPRESSORS

Data = TypeVar("Data")

_SCORED_CLASSES = {"mitbih": (0, 1, 2, 3)}  # its class 4 has seven test beats
_PANEL_KEYS = ("train_values", "train_offsets", "test_values", "horizon", "period")


def load_classification(source: str | Path, stride: int = 1, **read_options: Any) -> ClassificationData:
    """Load labeled cases with their splits.

    Parameters
    ----------
    source : str or path
        A `.npz`, `.ts`, `.tsv` or `.csv` file; "har", "epilepsy", "isruc" or "pm25", to fetch it; or such a
        name with a directory of the publisher's files, as "har=directory". A `_TRAIN` file is tested on the
        `_TEST` file beside it. Any other file without a test split holds out a stratified 20%.
    stride : int
        Hours between the cases extracted from PM2.5 records.
    **read_options
        For a text file, the keyword arguments of `read_cases`.
    """
    fetch_functions: dict[str, Callable[..., ClassificationData]] = {
        "har": fetchers.fetch_har,
        "epilepsy": fetchers.fetch_epilepsy,
        "isruc": fetchers.fetch_isruc,
        "pm25": partial(fetchers.fetch_pm25, stride=stride),
    }
    if not (path := Path(source)).is_file():
        return _fetch_by_name(str(source), fetch_functions)
    if path.suffix.lower() == ".npz":
        return _load_npz_cases(path, stride)
    name = re.sub("(?i)_train$", "", _get_stem(path))
    test_name = f"{name}_test{path.name.removeprefix(_get_stem(path))}".lower()
    siblings = path.parent.iterdir() if name != _get_stem(path) else []
    test_paths = [sibling for sibling in siblings if sibling.name.lower() == test_name][:1]
    X, y, case_counts = read_case_files([path, *test_paths], **read_options)
    if not test_paths:
        return ClassificationData(_get_stem(path), *Cases(X, y).hold_out())
    train_count = case_counts[0]
    return ClassificationData(
        name, Cases(X[:train_count], y[:train_count]), Cases(X[train_count:], y[train_count:])
    )


def load_forecasting(source: str | Path, **read_options: Any) -> TableData | PanelData:
    """Load series with their splits.

    Parameters
    ----------
    source : str or path
        A `.csv`, `.tsv` or `.npz` file; "ETTh1", "ETTh2", "ETTm1", "ETTm2", "weather", "electricity" or
        "m4_yearly" to "m4_hourly", to fetch it; or such a name with a directory of the publisher's files, as
        "weather=directory". A file named after an ETT set gets its split; other tables are split 70/10/20.
    **read_options
        For a text file, the keyword arguments of `read_series`.
    """
    fetch_functions: dict[str, Callable[..., TableData | PanelData]] = {
        **{name: partial(fetchers.fetch_ett, name) for name in ETT_NAMES},
        "weather": fetchers.fetch_weather,
        "electricity": fetchers.fetch_electricity,
        **{f"m4_{frequency}": partial(fetchers.fetch_m4, frequency) for frequency in M4_SEASONAL_PERIODS},
    }
    if not (path := Path(source)).is_file():
        return _fetch_by_name(str(source), fetch_functions)
    if path.suffix.lower() != ".npz":
        return split_table(_get_stem(path), read_series(path, **read_options))
    arrays = _read_npz(path)
    if "X" in arrays and "y" not in arrays:
        return split_table(path.stem, pd.DataFrame(arrays["X"], dtype=float))
    if not set(_PANEL_KEYS) <= set(arrays):
        raise ValueError(
            f"{path.name} has {list(arrays)}; expected X of (time, channels), or {list(_PANEL_KEYS)}."
        )
    histories = np.split(arrays["train_values"].astype(float), arrays["train_offsets"][1:-1])
    futures = arrays["test_values"].astype(float).reshape(len(histories), int(arrays["horizon"]))
    return PanelData(path.stem, histories, futures, int(arrays["period"]))


def _fetch_by_name(source: str, fetch_functions: Mapping[str, Callable[..., Data]]) -> Data:
    name, _, directory = source.partition("=")
    for dataset_name, fetch in fetch_functions.items():
        if dataset_name.lower() == name.lower():
            return fetch(folder=directory or None)
    raise FileNotFoundError(
        f"{source} is neither a file nor one of the public datasets {list(fetch_functions)}."
    )


def _load_npz_cases(path: Path, stride: int) -> ClassificationData:
    arrays = _read_npz(path)
    if "pm25" in arrays:
        return split_pm25(arrays["pm25"], stride)

    def get_split(suffix: str) -> Cases:
        if not {f"X{suffix}", f"y{suffix}"} <= set(arrays):
            raise ValueError(f"{path.name} has {list(arrays)}; expected X{suffix} and y{suffix} among them.")
        X = arrays[f"X{suffix}"].astype(np.float32)
        return Cases(X[:, None] if X.ndim == 2 else X, arrays[f"y{suffix}"], arrays.get(f"groups{suffix}"))

    if "X" in arrays:
        return ClassificationData(path.stem, *get_split("").hold_out())
    draws = {
        float(key.removeprefix("draws_ir")): rows
        for key, rows in arrays.items()
        if key.startswith("draws_ir")
    }
    val = get_split("_val") if "X_val" in arrays else None
    return ClassificationData(
        path.stem, get_split("_train"), get_split("_test"), val, draws, _SCORED_CLASSES.get(path.stem)
    )


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path.name} is not a complete .npz file; expected what numpy.savez writes.")
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def _get_stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() in DECOMPRESSORS else path.stem
