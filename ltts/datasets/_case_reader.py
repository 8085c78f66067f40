"""Read labeled cases from a text file."""

import calendar
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ltts.datasets._text import ID_NAME, Columns, DelimitedFile, is_number, is_value, list_columns
from ltts.datasets._ts_format import read_ts_file, stack_padded

_CASE_ID_NAME = re.compile(rf"{ID_NAME.pattern}|(?i:^(index|row|no\.?|nr|case|subject|patient|group)$)")
_MISSING_LABEL = r"(?i:|nan|null|#?n/a|\?|#.+[!?])"  # the last alternative matches spreadsheet errors
_CALENDAR_NAMES = *calendar.month_name[1:], *calendar.month_abbr[1:], *calendar.day_name, *calendar.day_abbr
_STEP_NUMBER = re.compile(rf"(?i)[-+]?\d[-+.,\d]*|\b({'|'.join(_CALENDAR_NAMES)})\b")
_MAX_UNREPEATED_LABELS = 20  # so small a file may have one case per class
_EDGE_WIDTH = 9  # the first or last column, and the time steps that it is compared with


def read_cases(
    path: str | Path,
    *,
    label_column: str | int | None = None,
    ignore_columns: Columns = (),
    check_ids: bool = True,
    has_header: bool | None = None,
    case_sensitive: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Read labeled series from a `.ts` file, or from a `.tsv` or `.csv` file with one case per row.

    Where a file is ambiguous, a ValueError names the parameter that settles it.

    Parameters
    ----------
    path : str or path
        The file, optionally compressed as `.gz`, `.xz` or `.bz2`.
    label_column : str or int, optional
        The name or position of the labels. By default the column `label`, `class`, `target` or `y`. Without
        a header, the first column, as in the UCR archive.
    ignore_columns : str, int or a sequence of them
        Names or positions of columns that are not time steps, besides those that are named like ids.
    check_ids : bool, default=True
        Whether to raise an error if the values of the first or last time step resemble ids.
    has_header : bool, optional
        Whether a header or a title precedes the cases. By default, a row with a label name or no number.
    case_sensitive : bool, optional
        Whether labels that differ only in letter case are different classes. If False, all labels are
        returned in lowercase. By default such labels raise an error.
    separator, decimal, encoding : str, optional
        As in `read_series`. A `.ts` file uses only `encoding`.

    Returns
    -------
    X : ndarray of shape (cases, channels, time)
        float32, with NaN for missing values and after the end of shorter cases.
    y : ndarray of shape (cases,)
        Integers if all labels are integers and none would merge, as `01` and `1` would. Otherwise strings.
    """
    options = {"label_column": label_column, "ignore_columns": ignore_columns, "has_header": has_header}
    options |= {"check_ids": check_ids, "separator": separator, "decimal": decimal}
    return read_case_files([Path(path)], case_sensitive, encoding, **options)[:2]


def read_case_files(
    paths: Sequence[Path], case_sensitive: bool | None = None, encoding: str | None = None, **options: Any
) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Return `X` and `y` of all `paths`, with one length and one label type, and each file's case count."""
    separator, decimal = options.pop("separator", None), options.pop("decimal", None)
    arrays, labels = [], []
    for path in paths:
        if ".ts" in map(str.lower, path.suffixes):
            X, file_labels = read_ts_file(path, encoding)
            case_sensitive = case_sensitive is not False  # its header declares the classes
        else:
            X, file_labels = _read_rows(DelimitedFile(path, separator, decimal, encoding), **options)
        if np.isinf(X).any():
            raise ValueError(f"{path.name} has a value that is infinite or beyond the range of float32.")
        arrays.append(X)
        labels += file_labels
    X = arrays[0] if len(arrays) == 1 else stack_padded([case for array in arrays for case in array])
    return X, _convert_labels(pd.Series(labels), case_sensitive), list(map(len, arrays))


def _read_rows(
    file: DelimitedFile,
    label_column: str | int | None = None,
    ignore_columns: Columns = (),
    check_ids: bool = True,
    has_header: bool | None = None,
) -> tuple[np.ndarray, list[str]]:
    header_line, header = _find_header(file, label_column, has_header)
    columns = header or max(file.first_rows.values(), key=len)
    ignored = file.find_columns(columns, ignore_columns, "ignore_columns")
    label = _find_label_column(header, ignored) if label_column is None else label_column
    ignored += file.find_columns(columns, label, "label_column")
    cells = file.read_cells(header_line, header, ignored).dropna(how="all")
    labels, label_name = cells[ignored[-1]].fillna("").str.strip().str.normalize("NFC"), columns[ignored[-1]]
    _check_labels(file, labels)
    if header:
        file.raise_if_any(labels[labels == label_name], "repeats the header. Remove the row.")
        indices = _select_time_steps(file, header, ignored)
    else:
        indices = [i for i in range(cells.dropna(axis=1, how="all").columns[-1] + 1) if i not in ignored]
    values = file.to_numbers(cells[indices], "For other columns, pass label_column or ignore_columns.")
    file.raise_if_any(labels[np.isnan(values).all(axis=1)], "is the label of a case without values.")
    if label_column is None and not (header and label_name.lower() in ("label", "class")):
        _check_label_column(file, labels, None if header else values)
    if check_ids and not (header and all(_STEP_NUMBER.search(header[i]) for i in indices)):
        _check_first_step(values, header[indices[0]] if header else indices[0])
        _check_first_step(values[:, ::-1], header[indices[-1]] if header else indices[-1])
    with np.errstate(over="ignore"):  # the caller rejects infinite values
        return values[:, None].astype(np.float32), labels.tolist()


def _find_header(
    file: DelimitedFile, label_column: str | int | None, has_header: bool | None
) -> tuple[int, list[str]]:
    """Return the header's line number and names. Without a header, the line above the data and no names."""
    rows = [(line, row) for line, row in file.first_rows.items() if len(row) > 1]
    if not rows:
        raise ValueError(f"{file.name} has one column; expected a label and the values. Check separator.")
    label_names = set(list_columns(label_column or ("label", "class")))
    for line, row in rows if has_header is not False else ():
        names, numbers = set(list_columns(row)), list(filter(is_number, row))
        # A class may itself be named "y" or "target", but then measurements follow it.
        if names & label_names or (names & {"y", "target"} and _is_counter(numbers)):
            return line, row
        if len(numbers) > 1:  # a case, so no header follows
            break
    # A title has fewer cells than a case, and at most one value. Above text labels, it may be a short case.
    line, row = next((n, row) for n, row in rows if len(row) >= file.width or sum(map(is_value, row)) > 1)
    is_axis = _is_time_axis(row) and sum(_is_time_axis(cells) for _, cells in rows[:3]) == 1
    may_follow_case = is_value(row[1]) and not is_number(row[0]) and (has_header is False or not is_axis)
    start, first = next((n, r) for n, r in rows if n == line or (may_follow_case and is_number(r[1])))
    if has_header is None and (is_axis or (start < line and sum(r[0] == first[0] for _, r in rows) == 1)):
        raise ValueError(f"{file.name}, line {start} may be a case, or a header or title. Pass has_header.")
    if start == line and (not any(map(is_value, row[1:])) if has_header is None else has_header):
        return line, row
    return (line if has_header else start) - 1, []


def _is_counter(cells: Sequence[str]) -> bool:
    """Return whether `cells` count upward from 0 or 1."""
    return any(cells == [str(first + step) for step in range(len(cells))] for first in (0, 1))


def _is_time_axis(row: list[str]) -> bool:
    """Return whether `row`, without its first or last cell, is 0, 1, 2 or a longer, evenly ascending axis."""
    intervals = np.diff(pd.to_numeric([cell.replace(",", ".") for cell in row], errors="coerce"))
    spans = (intervals[1:], intervals[:-1]) if len(row) > 4 or ["0", "1", "2"] in (row[:3], row[1:]) else ()
    return any(span[0] > 0 and np.allclose(span, span[0], rtol=0.01) for span in spans)


def _find_label_column(header: list[str], ignored: list[int]) -> int | str:
    """Return the name of the labels or, without a header, the position of the first column."""
    if not header:
        return min(set(range(len(ignored) + 1)) - set(ignored))
    names = [name.lower() for index, name in enumerate(header) if index not in ignored]
    label_names = [name for name in ("label", "class", "target") if name in names]
    if len(label_names) > 1:
        raise ValueError(f"Any of the columns {label_names} may be the labels. Pass label_column.")
    return next(iter(label_names), "y" if "y" in names and "x" not in names else "label")  # x, y is a point


def _select_time_steps(file: DelimitedFile, header: list[str], ignored: list[int]) -> list[int]:
    """Return the positions of the time steps. Names such as t0, t1, t2 give their order."""
    names = {i: name for i, name in enumerate(header) if not (i in ignored or _CASE_ID_NAME.search(name))}
    patterns = pd.Series({name: _STEP_NUMBER.sub("#", name) for name in names.values()}, dtype=str)
    counts, is_numbered = patterns.map(patterns.value_counts()), patterns.str.contains("#")
    is_unlike_steps = ~is_numbered | ((counts == 1) & (2 * counts.max() > len(names)))
    is_unlike_steps &= is_numbered.sum() >= 2
    is_unlike_steps |= patterns.str.lower().isin(["time", "timestamp"])  # the file has one row per step
    if is_unlike_steps.any():
        raise ValueError(
            f"{file.name} has the columns {list(patterns.index[is_unlike_steps])} among its time steps; "
            "expected one case per row. Pass them as ignore_columns, or number them if they are time steps."
        )
    prefix = next(iter(names.values()), "").rstrip("0123456789")
    steps = {index: name.removeprefix(prefix) for index, name in names.items()}
    ordered = sorted(steps, key=lambda index: steps[index].zfill(20))
    is_alphabetical = all(map(str.isdigit, steps.values())) and sorted(steps.values()) == list(steps.values())
    if re.search(r"(?i)lag|-$|\d[.,]$", prefix):  # lags count backward, and decimals are not step numbers
        return list(names)
    return ordered if is_alphabetical or _is_counter([steps[index] for index in ordered]) else list(names)


def _check_label_column(file: DelimitedFile, labels: pd.Series, values: np.ndarray | None) -> None:
    """Raise ValueError if inferred labels look like measurements or ids, or another column like labels."""
    codes, count = _parse_integers(labels), labels.nunique()
    is_continuous = (labels.str.fullmatch(r"[-+]?\d*[.,]\d+(?:[eE][-+]?\d+)?") & codes.isna()).any()
    is_implausible = 2 * count > len(labels) and (len(labels) > _MAX_UNREPEATED_LABELS or is_continuous)
    # Text labels may be ids only if they are unique, and the last column repeats a value, as labels do.
    if values is not None and (not codes.hasnans or len(set(values[:, -1])) < count == len(labels)):
        margin = -5 if np.isin(values, codes).all() else 1  # with only label values, a tie is ambiguous
        rivals = [values[:, ::-1], values] if 2 * len(set(values[:, 0])) <= count else [values[:, ::-1]]
        scores = [_score_as_labels(columns, count) for columns in (np.c_[codes, values], *rivals)]
        is_implausible |= max(scores[1:]) > max(scores[0], 0) + margin
    if is_implausible:
        raise ValueError(
            f"{file.name} would have {count} labels for {len(labels)} cases, such as {labels.iloc[0]!r}, "
            "which may be ids or continuous values. Pass label_column: 0 is the first column, -1 the last."
        )


def _score_as_labels(values: np.ndarray, class_count: int) -> float:
    """Return the log-likelihood ratio of the first column as labels, and as a sample of the next columns."""
    counts, steps = pd.Series(values[:, 0]).value_counts(), pd.Series(values[:, 1:_EDGE_WIDTH].ravel())
    step_fractions = steps.value_counts().reindex(counts.index).fillna(0.2) / max(steps.count(), 1)
    code_lengths = np.log(np.maximum(abs(counts.index), 1))  # they favor a few small integers
    ratios = counts * np.log(counts / len(values) / step_fractions) - code_lengths
    is_discrete = len(counts) > 1 and (len(counts) <= class_count or counts.index.max() <= len(counts))
    return ratios.sum() if is_discrete and (values[:, 0] % 1 == 0).all() else -np.inf


def _check_first_step(values: np.ndarray, name: str | int) -> None:
    """Raise ValueError if each value of the first column has a trait of ids that is rare in the next ones."""
    if values.shape[1] == 1:  # there is no column to compare with
        return
    values, rows = values[:, :_EDGE_WIDTH], np.arange(len(values))[:, None]
    ordered, jumps = np.sort(values, axis=0), np.abs(np.diff(values, append=np.nan))
    max_jump = np.nan_to_num(jumps[:, 1:]).max() if values.shape[1] > 2 else np.inf
    is_integer, is_far = ~(values % 1 > 0), jumps > 4 * max_jump
    is_unique, is_row_number = ordered != np.roll(ordered, 1, axis=0), np.isin(ordered - rows, (0, 1))
    is_sorted, is_counter = values == ordered, np.isin(np.diff(values, axis=0, prepend=0), (0, 1))
    traits = np.array([is_integer, is_far, is_unique, is_row_number, is_sorted, is_counter])
    rates = (traits[:, :, 1:].sum(axis=(1, 2)) + 1) / (values[:, 1:].size + 2)
    is_rare = rates < max(0.15, 1e-4 ** (1 / len(values)))  # otherwise all rows may have it by chance
    if is_integer[:, 0].all() and np.ptp(values[:, 0]) > 0 and traits[is_rare, :, 0].all(axis=1).any():
        raise ValueError(
            f"The column {name!r} resembles ids or labels, not a time step. Pass it in ignore_columns or as "
            "label_column or, if it is a time step, pass check_ids=False."
        )


def _check_labels(file: DelimitedFile, labels: pd.Series) -> None:
    file.raise_if_any(labels[labels.str.fullmatch(_MISSING_LABEL)], "is not a label; every case needs one.")
    totals = labels[labels.str.fullmatch("(?:grand )?total|sum", case=False)]
    if totals.index.equals(labels.index[-1:]):
        file.raise_if_any(totals, "looks like a row of totals, not a case. Remove it, or rename its label.")


def _parse_integers(labels: pd.Series) -> pd.Series:
    """Return the value of labels such as `2`, `2.0` or `1.2e+01`, and NaN for other labels."""
    numbers = labels[labels.str.fullmatch(r"[-+]?[0-9]{1,15}(?:[.,]0*|(?:\.[0-9]+)?[eE]\+0?[0-9])?")]
    values = numbers.str.replace(",", ".").astype(float)
    return values[values % 1 == 0].reindex(labels.index)


def _convert_labels(labels: pd.Series, case_sensitive: bool | None) -> np.ndarray:
    values, is_code = _parse_integers(labels), labels.str.isdigit()
    if values.notna().all() and labels[is_code].nunique() == values[is_code].nunique():
        return values.to_numpy(int)
    if case_sensitive:
        return labels.to_numpy(str)
    keys = labels.str.normalize("NFKC").str.lower().str.rstrip(".")
    variants = keys[~labels.duplicated()]
    if case_sensitive is None and variants.duplicated().any():
        raise ValueError(
            f"The labels {labels[variants.index[variants.duplicated(keep=False)]].tolist()} differ only in "
            "letter case or a final period. Pass case_sensitive=False to merge them, or True not to."
        )
    return (labels if case_sensitive is None else keys).to_numpy(str)
