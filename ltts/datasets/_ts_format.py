"""Read the `.ts` format of aeon and sktime."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ltts._data.memory import check_available_memory
from ltts.datasets._text import read_lines


def read_ts_file(path: Path, encoding: str | None) -> tuple[np.ndarray, list[str]]:
    """Return the cases as (cases, channels, time), and their labels in the letter case of `@classLabel`."""
    lines = enumerate(map(str.strip, read_lines(path, encoding)), start=1)
    tags: dict[str, list[str]] = {}
    for _, line in lines:
        tag, *values = line.split() or [""]
        if tag.lower() == "@data":
            break
        tags[tag.lower()] = values
    has_labels, *classes = tags.get("@classlabel") or ["true"]
    if has_labels.lower() != "true" or "true" in map(str.lower, tags.get("@targetlabel", [])):
        raise ValueError(
            f"{path.name} has no class labels; expected '@classLabel true' and no '@targetLabel'."
        )
    declared_labels = {name.lower(): name for name in classes}
    cases: list[list[np.ndarray]] = []
    labels = []
    for line_number, line in lines:
        if not line or line.startswith(("#", "%")):
            continue
        data, _, label = (part.strip() for part in line.rpartition(":"))
        try:
            cases.append(_parse_case(data))
            if len(cases[-1]) != len(cases[0]):
                raise ValueError(f"it has {len(cases[-1])} channels, but the first case has {len(cases[0])}")
            if label in ("", "?"):
                raise ValueError("its label is missing")
        except ValueError as error:
            raise ValueError(f"{path.name}, line {line_number} is not a valid .ts case: {error}.") from error
        labels.append(label if label in classes else declared_labels.get(label.lower(), label.lower()))
    if not cases:
        raise ValueError(f"{path.name} has no cases; expected them after a line '@data'.")
    return stack_padded(cases), labels


def stack_padded(cases: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Stack cases whose channels have any length as (cases, channels, time), padding the end with NaN."""
    shape = (len(cases), len(cases[0]), max(len(channel) for case in cases for channel in case))
    if any(len(case) != shape[1] for case in cases):
        raise ValueError(
            f"The cases have {sorted(set(map(len, cases)))} channels; expected one count for all."
        )
    check_available_memory(
        4 * np.prod(shape, dtype=float), f"Padding the cases to {shape}", "Shorten the longest case."
    )
    X = np.full(shape, np.nan, dtype=np.float32)
    for padded_case, case in zip(X, cases, strict=True):
        for padded_channel, channel in zip(padded_case, case, strict=True):
            padded_channel[: len(channel)] = channel
    return X


def _parse_case(text: str) -> list[np.ndarray]:
    """Parse channels separated by colons. A value may be written as `(timestamp,value)`."""
    if not text:
        raise ValueError("expected values, a colon and a label")
    channels = re.sub(r"\([^()]*,([^(),]*)\)", r"\1", text).replace("?", "nan").split(":")
    return [np.array(channel.split(",") if channel.strip() else [], np.float32) for channel in channels]
