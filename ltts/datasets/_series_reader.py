"""Read a multivariate series from a text file."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from ltts._data.series.dates import parse_timestamps
from ltts.datasets._text import ID_NAME, Columns, DelimitedFile, is_value, list_columns

_TIMESTAMP_NAMES = ("date", "datetime", "date time", "timestamp", "time", "ds", "year")
_COMPONENT_FORMATS = {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M", "second": "%S"}
_TIME_OF_DAY = r"(?i)\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?"
_DOTTED_MONTH = r"(0\d|1[012])\.(19|20)\d\d"  # 01.2024 is a date, not a number
_SERIAL_DATE_RANGE = 20_000, 80_000  # 1954 to 2119, in a spreadsheet's days since 1899-12-30


def read_series(
    path: str | Path,
    *,
    timestamp_column: Columns | None = None,
    date_format: str | None = None,
    ignore_columns: Columns = (),
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a `.csv` or `.tsv` file with a header, one row per timestamp and one column per series.

    Where a file is ambiguous, a ValueError names the parameter that settles it.

    Parameters
    ----------
    path : str or path
        The file, optionally compressed as `.gz`, `.xz` or `.bz2`.
    timestamp_column : str, int or a sequence of them, optional
        The name or position of the timestamps. Several columns are joined with spaces, and `[]` means none.
        By default the column `date`, `datetime`, `timestamp`, `time`, `ds` or `year`, or else the first
        column of text. A column of times of day is added to it, and `month`, `day` and so on to `year`.
    date_format : str, optional
        A `strptime` format, such as "%d/%m/%Y". By default the one format that parses all timestamps.
    ignore_columns : str, int or a sequence of them
        Names or positions of columns that are not series. Row numbers and ids are ignored by default.
    separator : str, optional
        By default a tab, semicolon, bar, comma or space, whichever occurs first in that list in most rows.
    decimal : {".", ","}, optional
        The decimal mark; the other one may separate thousands. By default the one that the values show.
    encoding : str, optional
        By default UTF-8, or UTF-16 with a byte order mark.

    Returns
    -------
    DataFrame of shape (time, channels)
        Indexed and sorted by timestamp, or in file order without timestamps. Missing values are NaN.
    """
    file = DelimitedFile(Path(path), separator, decimal, encoding)
    rows = [(line, row) for line, row in file.first_rows.items() if len(row) >= file.width]
    time_names = set(list_columns(timestamp_column or _TIMESTAMP_NAMES))
    header_line, header = next((item for item in rows if time_names & set(list_columns(item[1]))), rows[0])
    if header[:2] != ["", "0"] and all(re.fullmatch(r"([+-]?\d[\d .,:/eETZ+-]*)?", name) for name in header):
        raise ValueError(f"{file.name} has no header with a name for each column. Check separator.")
    ignored = file.find_columns(header, ignore_columns, "ignore_columns")
    if timestamp_column is None:
        time_columns = _infer_timestamp_columns(file, header_line, header, ignored)
    else:
        time_columns = file.find_columns(header, timestamp_column, "timestamp_column")
    cells = file.read_cells(header_line, header, time_columns + ignored)
    if time_columns:
        cells = cells.dropna(how="all")
    else:  # a row of empty cells is a time step; a blank line is one only in a single column
        cells = cells[[len(header) == 1 or bool(file.lines[line - 1]) for line in cells.index]]
    columns = [index for index in range(len(header)) if index not in time_columns + ignored]
    columns = [index for index in columns if not _is_row_id(file, header[index], cells[index].dropna())]
    if not columns:
        raise ValueError(f"{file.name} has no column of values, only {header}.")
    values = file.to_numbers(cells[columns], "For other columns, pass timestamp_column or ignore_columns.")
    frame = pd.DataFrame(values, columns=[header[index] for index in columns], copy=False)
    if not time_columns and date_format is None:
        return frame
    names = [header[index].lower() for index in time_columns]
    timestamps = _parse_timestamp_columns(file, cells[time_columns].set_axis(names, axis=1), date_format)
    if timestamp_column is None:
        _check_timestamps_identify_rows(file, timestamps, names)
    return frame.set_axis(timestamps.rename(header[time_columns[0]])).sort_index(kind="stable")


def _infer_timestamp_columns(
    file: DelimitedFile, header_line: int, header: list[str], ignored: list[int]
) -> list[int]:
    """Return the positions of the dates and of the times of day, or of the year and its subdivisions."""
    rows = [row for line, row in file.first_rows.items() if line > header_line]
    names = ["" if index in ignored else name.lower() for index, name in enumerate(header)]
    samples = [[row[index] if index < len(row) else "" for row in rows] for index in range(len(header))]
    candidates = [index for index, name in enumerate(header) if not (name and ID_NAME.search(name))]
    texts = [index for index in candidates if index not in ignored and _is_text(samples[index])]
    times = [index for index in texts if re.fullmatch(_TIME_OF_DAY, rows[0][index])][:1]
    dates = [names.index(name) for name in _TIMESTAMP_NAMES if name in names and name != "year"]
    if not dates and "year" in names and ("month" in names or "quarter" in names):
        components = _COMPONENT_FORMATS if "month" in names else ("year", "quarter")
        return [names.index(name) for name in components if name in names]
    dates += [*texts, *(index for index, name in enumerate(names) if name == "year")]
    return [index for index in dates if index not in times][:1] + times


def _is_text(cells: list[str]) -> bool:
    """Return whether a column that starts with `cells` holds text rather than numbers."""
    is_dotted_month = all(re.fullmatch(_DOTTED_MONTH, cell) for cell in cells)
    return bool(cells) and (is_dotted_month or not is_value(cells[0]))


def _is_row_id(file: DelimitedFile, name: str, column: pd.Series) -> bool:
    """Return whether a column identifies the rows or the file's one series, instead of holding values."""
    if name.lower() == "index":  # also the name of a price index
        return column.dtype.kind in "if" and bool((np.diff(np.sort(column)) == 1).all())
    is_id = bool(ID_NAME.search(name)) and not (column.dtype.kind == "f" and (column % 1).any())
    if is_id and 1 < column.nunique() < len(column):
        raise ValueError(
            f"The column {name!r} of {file.name} has repeated ids; expected one column per series. Read a "
            "long-format file with pandas.read_csv, or pass ignore_columns."
        )
    return is_id


def _parse_timestamp_columns(file: DelimitedFile, cells: pd.DataFrame, date_format: str | None) -> pd.Index:
    """Return the timestamps, or numbers if a single column holds step counts or seconds."""
    if cells.columns.empty:
        raise ValueError(f"date_format is set, but {file.name} has no timestamps. Pass timestamp_column.")
    columns = [column.fillna("").str.strip() for _, column in cells.items()]
    if cells.columns.tolist() == ["year", "quarter"]:
        columns[1] = "Q" + columns[1].str.lstrip("Qq")
    strings = columns[0].str.cat(columns[1:], sep=" ") if columns[1:] else columns[0]
    file.raise_if_any(strings[cells.isna().any(axis=1)], "is not a timestamp; every row needs one.")
    if date_format is None and len(columns) == 1 and not _is_text(strings.tolist()):
        numbers = pd.to_numeric(strings.str.replace(",", "."), errors="coerce")
        file.raise_if_any(strings[numbers.isna()], "is not a number, unlike the first timestamp.")
        if "date" in cells.columns[0] and numbers.between(*_SERIAL_DATE_RANGE).all():
            return pd.DatetimeIndex(pd.to_datetime(numbers, unit="D", origin="1899-12-30")).round("s")
        if not numbers.between(19000101, 21001231).all():  # 20240131 is a date
            return pd.Index(numbers)
    try:
        if date_format is not None:
            return pd.to_datetime(pd.Index(strings), format=date_format, utc="%z" in date_format)
        component_format = " ".join(_COMPONENT_FORMATS.get(name, "") for name in cells.columns)
        return parse_timestamps(pd.Index(strings), component_format.strip() or None)
    except ValueError as error:
        raise ValueError(f"{file.name}: {error} Or pass timestamp_column or date_format.") from error


def _check_timestamps_identify_rows(file: DelimitedFile, timestamps: pd.Index, names: list[str]) -> None:
    """Raise ValueError if inferred timestamps look like a series, or like only a part of the timestamps."""
    is_ordered = timestamps.is_monotonic_increasing or timestamps.is_monotonic_decreasing
    # Unordered fractions may be a series, and unordered integers may be dates such as 31012024.
    needs_order = timestamps.dtype.kind == "f" or (timestamps.dtype.kind == "i" and "date" in names[0])
    if 2 * timestamps.nunique() <= len(timestamps) or (needs_order and not is_ordered):
        raise ValueError(
            f"The timestamps in {names} of {file.name} mostly repeat, or are unordered numbers. Pass "
            "date_format, or timestamp_column: these columns, all that make up a timestamp, or [] for none."
        )
