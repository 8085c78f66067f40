"""Load forecasting tasks from a directory of long frames that a `tasks.json` describes."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from ltts._data.series.dates import parse_timestamps
from ltts.datasets._data import LongFrameData
from ltts.datasets._text import DECOMPRESSORS

MANIFEST_NAME = "tasks.json"
_REQUIRED_KEYS = ("horizon", "windows", "step", "season", "targets")


def load_forecasting_suite(directory: str | Path, only: Collection[str] = ()) -> list[LongFrameData]:
    """Load the forecasting tasks that `tasks.json` in `directory` describes.

    Parameters
    ----------
    directory : str or path
        Contains `tasks.json`, and for each task a long frame `NAME.csv`, which may be compressed.
    only : collection of str
        Names of the tasks or task groups to load. By default all.
    """
    manifest_path = Path(directory, MANIFEST_NAME)
    try:
        entries = json.loads(manifest_path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{manifest_path} is not valid JSON: {error}") from error
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise ValueError(f"{manifest_path} must map each task's name to an object.")
    selectors = {name: {name, entry.get("group", name)} for name, entry in entries.items()}
    if unknown_names := set(only).difference(*selectors.values()):
        raise ValueError(f"{sorted(unknown_names)} are neither tasks nor groups in {manifest_path}.")
    return [
        _load_task(Path(directory), name, entry)
        for name, entry in entries.items()
        if not only or selectors[name].intersection(only)
    ]


def _load_task(directory: Path, name: str, entry: dict[str, Any]) -> LongFrameData:
    if missing_keys := [key for key in _REQUIRED_KEYS if key not in entry]:
        raise ValueError(f"The task {name} in {MANIFEST_NAME} lacks {missing_keys}.")
    paths = [directory / f"{name}.csv{suffix}" for suffix in ("", *DECOMPRESSORS)]
    frame = pd.read_csv(next(filter(Path.is_file, paths), paths[0]))
    if "ds" in frame and not pd.api.types.is_numeric_dtype(frame["ds"]):
        frame["ds"] = parse_timestamps(pd.Index(frame["ds"]))
    references = {
        key: {metric.lower(): value[metric] for metric in ("MASE", "SQL") if metric in value}
        for key, value in entry.items()
        if isinstance(value, dict)
    }
    if "seasonal_naive" in entry and "seasonal_naive" not in references:
        references["seasonal_naive"] = {"mase": entry["seasonal_naive"]}
    return LongFrameData(
        name,
        frame,
        horizon=entry["horizon"],
        window_count=entry["windows"],
        step=entry["step"],
        period=entry["season"],
        targets=entry["targets"],
        future_covariates=entry.get("future", []),
        past_covariates=entry.get("past", []),
        static_covariates=entry.get("static", []),
        group=entry.get("group", ""),
        references=references,
    )
