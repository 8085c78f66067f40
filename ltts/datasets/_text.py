"""Read a delimited text file with pandas, with errors that name the line and the value."""

import bz2
import csv
import gzip
import io
import json
import lzma
import math
import re
import statistics
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from ltts._data.memory import check_available_memory

Columns = str | int | Sequence[str | int]  # names or positions

DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".xz": lzma.decompress,
    ".bz2": bz2.decompress,
}
MISSING_VALUES = ["", "?", "NaN", "nan", "NAN", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None"]
ID_NAME = re.compile(r"(?i:(^|[\W_])id$|^id[\W_]|^(#|unnamed: [\d.]+)?$)|[a-z]I[Dd]$")  # or no name
_BOOLEANS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_NUMBER = re.compile(r"[-+]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_TO_ENGLISH_NOTATION = {
    decimal: str.maketrans(f"{decimal}\u2212{thousands} '\u2019\u00a0\u202f", ".-,,,,,,")
    for decimal, thousands in (".,", ",.")
}
_SAMPLE_ROW_COUNT = 50
_MEMORY_REMEDY = "Save the data as .npz instead."


def read_lines(path: Path, encoding: str | None) -> list[str]:
    """Return the lines of a text file, which may be compressed."""
    check_available_memory(10 * path.stat().st_size, f"Reading {path.name}", _MEMORY_REMEDY)
    content = path.read_bytes()
    try:
        content = DECOMPRESSORS.get(path.suffix.lower(), bytes)(content)
    except (EOFError, OSError, ValueError, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{path.name} cannot be decompressed: {error}") from error
    try:
        text = content.decode(encoding or json.detect_encoding(content))
    except (UnicodeDecodeError, LookupError) as error:
        raise ValueError(f"{path.name}: {error}. Pass the file's encoding, such as 'cp1252'.") from error
    if "\0" in text or not text.strip():
        raise ValueError(f"{path.name} is empty or contains NUL characters; expected a text file.")
    return re.sub("\r(\r*\n)?", "\n", text.removeprefix("\ufeff")).split("\n")


def parse_number(text: str, decimal: str) -> float:
    """Return the value of a number or a boolean, or else NaN. Unlike pandas, validate thousands groups."""
    text = text.translate(_TO_ENGLISH_NOTATION[decimal])
    return float(text.replace(",", "")) if _NUMBER.fullmatch(text) else _BOOLEANS.get(text.lower(), math.nan)


def is_number(text: str) -> bool:
    """Return whether `text` is a boolean, or a number under either decimal mark."""
    return any(not math.isnan(parse_number(text, decimal)) for decimal in ".,")


def is_value(text: str) -> bool:
    """Return whether `text` is a number or marks a missing one."""
    return text in MISSING_VALUES or is_number(text)


class DelimitedFile:
    """A delimited text file. Rows are indexed by line number from 1, and columns by position from 0."""

    def __init__(self, path: Path, separator: str | None, decimal: str | None, encoding: str | None) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.', ',' or None, but is {decimal!r}.")
        if separator is not None and len(separator) != 1:
            raise ValueError(f"separator must be one character or None, but is {separator!r}.")
        raw_lines = read_lines(path, encoding)
        self.name, self.decimal = path.name, decimal
        self.lines = ["" if re.match(r"#[ #]|#$|sep=.$", line) else line.strip(" ") for line in raw_lines]
        self.separator = separator or self._infer_separator()
        self._uncomment_header(raw_lines)
        self.first_rows = dict(islice(self._iterate_rows(), _SAMPLE_ROW_COUNT))
        if not (widths := [len(row) for row in self.first_rows.values()]):
            raise ValueError(f"{self.name} has no rows of data.")
        self.width = statistics.median_low(widths[len(widths) // 2 :])  # a title has fewer cells

    def find_columns(self, header: list[str], columns: Columns, parameter_name: str) -> list[int]:
        """Return the positions of `columns`, which are case-insensitive names or positions."""
        names, positions = list_columns(header), []
        for column in list_columns(columns):
            matches = [
                index for index, name in enumerate(names) if column in (name, index, index - len(names))
            ]
            if len(matches) != 1:
                raise ValueError(
                    f"{parameter_name}={column!r} must match one of the {len(header)} columns of "
                    f"{self.name}, which start with {header[:10]}."
                )
            positions += matches
        return positions

    def read_cells(self, header_line: int, header: list[str], text_columns: Collection[int]) -> pd.DataFrame:
        """Return the rows after `header_line`, up to the last nonempty one, and set `decimal` if it is None.

        Cells in `text_columns` are strings, and other columns are numeric if pandas can parse them.
        """
        lines = self.lines[header_line:]
        while lines and not lines[-1].strip(f'{self.separator}"\t '):
            lines.pop()
        if not lines:
            raise ValueError(f"{self.name} has no rows of data.")
        columns = range(1 + max(line.count(self.separator) for line in self.lines))
        check_available_memory(16 * len(columns) * len(self.lines), f"Reading {self.name}", _MEMORY_REMEDY)
        self.decimal = self.decimal or self._infer_decimal_mark(header_line, text_columns)
        try:
            cells = pd.read_csv(
                io.StringIO("\n".join(lines)),
                sep=self.separator,
                names=columns,
                dtype=dict.fromkeys(text_columns, str),
                decimal=self.decimal,
                na_values={column: [""] if column in text_columns else MISSING_VALUES for column in columns},
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            raise ValueError(f"{self.name}: {error}") from error
        cells.index += header_line + 1
        for column in columns[len(header) :] if header else ():
            message = f"is beyond the header's {len(header)} columns. Check separator and decimal."
            self.raise_if_any(cells[column].dropna(), message)
        return cells

    def to_numbers(self, cells: pd.DataFrame, hint: str) -> np.ndarray:
        """Convert columns from `read_cells` to floats, with NaN for missing values."""
        cells, message = cells.copy(), f"is not a number with decimal={self.decimal!r}. {hint}"
        for column, texts in cells.select_dtypes(exclude="number").items():
            texts = texts.fillna("").astype(str).str.strip()
            cells[column] = texts.map({text: parse_number(text, self.decimal or ".") for text in set(texts)})
            self.raise_if_any(texts[cells[column].isna() & ~texts.isin(MISSING_VALUES)], message)
        values = cells.to_numpy(float)
        self.raise_if_any(pd.Series("inf", cells.index[np.isinf(values).any(axis=1)]), "is not finite.")
        return values

    def raise_if_any(self, invalid_cells: pd.Series, message: str) -> None:
        """Raise ValueError with the line and the value of the first of `invalid_cells`, if there is one."""
        if len(invalid_cells):
            line_number, value = invalid_cells.index[0], str(invalid_cells.iloc[0])
            raise ValueError(f"{self.name}, line {line_number}: {value!r} {message}")

    def _iterate_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the stripped cells of each nonempty row, without its last empty cells."""
        reader = csv.reader(self.lines, delimiter=self.separator, skipinitialspace=True)
        try:
            for row in reader:
                while row and not row[-1].strip():
                    row.pop()
                if row:
                    yield reader.line_num, list(map(str.strip, row))
        except csv.Error as error:
            raise ValueError(f"{self.name}, line {reader.line_num}: {error}. Is a quote unclosed?") from error

    def _infer_separator(self) -> str:
        """Return the first separator that occurs outside quotes in most of the last rows."""
        last_lines = islice(filter(None, reversed(self.lines)), _SAMPLE_ROW_COUNT)
        lines = [re.sub('"[^"]*"', "", line) for line in last_lines]
        # A comma may be a decimal mark and a space may be part of a date, so they come last.
        return next((mark for mark in "\t;|, " if 2 * sum(mark in line for line in lines) >= len(lines)), ",")

    def _infer_decimal_mark(self, header_line: int, text_columns: Collection[int]) -> str:
        """Return the decimal mark of the first value that is a number under only one mark."""
        ambiguous_cells = {}
        for line_number, row in self._iterate_rows():
            for index, cell in enumerate(row if line_number > header_line else ()):
                if ("." in cell or "," in cell) and index not in text_columns:
                    marks = [mark for mark in ".," if not math.isnan(parse_number(cell, mark))]
                    # Only locales that separate cells by semicolons or tabs write 1010 as 1.010.
                    if len(marks) == 1 or (marks and "." in cell and self.separator not in ";\t"):
                        return marks[0]
                    if marks:
                        ambiguous_cells[line_number] = cell
        message = "is ambiguous: its mark may separate thousands. Pass decimal='.' or decimal=','."
        self.raise_if_any(pd.Series(ambiguous_cells), message)
        return "."

    def _uncomment_header(self, raw_lines: list[str]) -> None:
        """Uncomment a header that `numpy.savetxt` wrote: a comment as wide as the row of numbers below it."""
        index = next((index for index, line in enumerate(self.lines) if line), 0)
        if index and raw_lines[index - 1].startswith("#"):
            comment, pattern = raw_lines[index - 1].lstrip("# "), f"{re.escape(self.separator)} *"
            row = re.split(pattern, self.lines[index])
            if len(re.split(pattern, comment)) == len(row) and any(map(is_number, row)):
                self.lines[index - 1] = comment


def list_columns(columns: Columns) -> list[str | int]:
    """Return `columns` as a list of positions and lowercase names."""
    items = [columns] if isinstance(columns, str | int) else columns
    return [item.strip().lower() if isinstance(item, str) else item for item in items]
