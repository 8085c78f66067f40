"""Parsing of row labels into an index of integers, timedeltas, periods or timestamps."""

import re
import warnings
from datetime import date

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

_TEMPORAL_INDEX_TYPES = (pd.DatetimeIndex, pd.PeriodIndex, pd.TimedeltaIndex)
_UTC_OFFSET_PATTERN = r"(:\d\d(?:\.\d+)?)\s*(Z|[+-]\d\d:?\d\d)$"
_DATE_PATTERN = r"\d{1,4}[-/. ]\w+[-/. ]\d{1,4}([ T][\d:. APM]+)?"
_QUARTER_PATTERN = r"(?i)^(?:(\d{4})[-/ ]?Q([1-4])|Q([1-4])[-/ ]?(\d{4}))$"
_EXTRA_DATE_FORMATS = [  # formats that pandas does not guess
    *(f"{month}{separator}%Y" for month in ("%b", "%B", "%m") for separator in " -/"),
    *(f"%Y{separator}{month}" for month in ("%b", "%B") for separator in " -"),
    "%YM%m",
    "%m.%Y",
    *(f"{day} {time} %p" for day in ("%m/%d/%Y", "%d/%m/%Y") for time in ("%I:%M", "%I:%M:%S")),
]
_LOCAL_PREFIX = "local "  # marks a date format whose UTC offsets are dropped
_CONVERSION_HINT = "Convert the dates with pandas.to_datetime(..., format=...) first."


def contains_dates(column: pd.Series) -> bool:
    """Return whether a non-numeric column contains timestamps, parsed or as strings."""
    if column.dtype.kind in "mM":
        return True
    first = next((value for value in column if not pd.isna(value)), None)
    if isinstance(first, str):
        text = first.strip()
        is_number = re.fullmatch(r"[-+]?\d*[.,]?\d*", text)
        matches_pattern = re.fullmatch(_DATE_PATTERN, text) or re.match(_QUARTER_PATTERN, text)
        return not is_number and bool(matches_pattern or _guess_date_formats(text))
    return isinstance(first, date | pd.Period)


def parse_timestamps(labels: pd.Index, date_format: str | None = None) -> pd.Index:
    """Parse row labels, which must not contain missing values, as timestamps."""
    return parse_with_format(labels, date_format)[0]


def parse_with_format(labels: pd.Index, date_format: str | None) -> tuple[pd.Index, str | None]:
    """Return the parsed `labels` and, for strings, their format: `date_format` if it matches them all."""
    if isinstance(labels, (*_TEMPORAL_INDEX_TYPES, pd.RangeIndex)):
        return labels, None
    if labels.dtype.kind in "iuf":
        return _parse_integers(labels), None
    codes, unique_labels = pd.factorize(labels)
    unique_labels = pd.Index(unique_labels.tolist())
    if unique_labels.inferred_type == "string":
        times, date_format = _parse_strings(unique_labels.str.strip(), date_format)
        return times.take(codes), date_format
    if unique_labels.inferred_type == "date":
        unique_labels = pd.to_datetime(unique_labels)
    elif not isinstance(unique_labels, _TEMPORAL_INDEX_TYPES) and unique_labels.dtype.kind not in "iuf":
        raise ValueError(
            f"The time index contains values such as {unique_labels[0]!r} and {unique_labels[-1]!r}; "
            "expected integers, periods of one frequency or timestamps of one time zone."
        )
    return parse_timestamps(unique_labels).take(codes), None


def _parse_integers(labels: pd.Index) -> pd.Index:
    values = labels.to_numpy()
    if (fractional := np.flatnonzero(values % 1 != 0)).size:
        raise ValueError(
            f"The timestamp {values[fractional[0]]} is not an integer; expected integers, periods or "
            "timestamps. Use pandas.to_timedelta for seconds, or drop the index."
        )
    integers = pd.Index(values.astype(np.int64))
    # Read as integers, dates would skip steps at each new month or year.
    if encodes_dates(values) and np.diff(np.unique(integers)).max() > 60:
        raise ValueError(f"{integers.min()} suggests dates encoded as integers. {_CONVERSION_HINT}")
    return integers


def encodes_dates(numbers: np.ndarray) -> bool:
    """Return whether `numbers` are several dates such as 20240131 or 202401."""
    for date_format, scale in (("%Y%m%d%H%M", 10**8), ("%Y%m%d%H", 10**6), ("%Y%m%d", 10**4), ("%Y%m", 100)):
        if 1900 * scale < numbers.min() < numbers.max() < 2100 * scale and (numbers % 1 == 0).all():
            texts = np.unique(numbers).astype(np.int64).astype(str)
            return not pd.to_datetime(texts, format=date_format, errors="coerce").hasnans
    return False


def _guess_date_formats(text: str) -> set[str]:
    """Return the date formats that match `text`."""
    with warnings.catch_warnings(action="ignore"):  # pandas warns when it overrules dayfirst
        guesses = {guess_datetime_format(text, dayfirst=dayfirst) for dayfirst in (False, True)}
    guesses |= {
        extra
        for extra in _EXTRA_DATE_FORMATS
        if pd.notna(pd.to_datetime(text, format=extra, errors="coerce"))
    }
    return {guess for guess in guesses if guess and not re.match("%Y.?%d", guess)}


def _parse_strings(texts: pd.Index, preferred_format: str | None) -> tuple[pd.Index, str]:
    """Parse the unique strings `texts`, including quarters and UTC offsets, and return their format."""
    if re.match(_QUARTER_PATTERN, texts[0]) and texts.str.match(_QUARTER_PATTERN).all():
        quarters = texts.str.replace(re.compile(_QUARTER_PATTERN), r"\1\4Q\2\3", regex=True)
        return pd.PeriodIndex(quarters, freq="Q").to_timestamp(), "ISO8601"
    has_offsets = bool(re.search(_UTC_OFFSET_PATTERN, texts[0]))
    is_local = preferred_format is not None and preferred_format.startswith(_LOCAL_PREFIX)
    if not is_local and not (has_offsets and texts.str.extract(_UTC_OFFSET_PATTERN)[1].nunique() > 1):
        return _parse_in_one_format(texts, preferred_format, utc=False)
    local_texts = texts.str.replace(_UTC_OFFSET_PATTERN, r"\1", regex=True)
    local_times, local_format = _parse_in_one_format(
        local_texts, preferred_format and preferred_format.removeprefix(_LOCAL_PREFIX), utc=False
    )
    if not is_local:
        utc_times, utc_format = _parse_in_one_format(texts, preferred_format, utc=True)
        # Across a daylight saving change, daily rows are evenly spaced only in local time.
        if preferred_format or _compute_common_interval(local_times) <= _compute_common_interval(utc_times):
            return utc_times, utc_format
    return local_times, _LOCAL_PREFIX + local_format


def _compute_common_interval(times: pd.DatetimeIndex) -> int:
    return np.gcd.reduce(np.diff(times.as_unit("us").asi8))


def _parse_in_one_format(texts: pd.Index, preferred_format: str | None, utc: bool) -> tuple[pd.Index, str]:
    """Parse `texts` with `preferred_format` or else with the one date format that matches all of them."""
    if preferred_format is not None:
        times = pd.to_datetime(texts, format=preferred_format, errors="coerce", utc=utc)
        if not times.hasnans:
            return times, preferred_format
    is_iso = re.match(r"\d{4}-\d\d", texts[0])
    date_formats = {"ISO8601"} if is_iso else _guess_date_formats(texts[0]) | _guess_date_formats(texts[-1])
    candidates = {
        date_format: pd.to_datetime(texts, format=date_format, errors="coerce", utc=utc)
        for date_format in sorted(date_formats)
    }
    complete = [date_format for date_format, times in candidates.items() if not times.hasnans]
    if not complete:
        unparsed = min((texts[times.isna()] for times in candidates.values()), key=len, default=texts)
        raise ValueError(
            f"Cannot parse {unparsed[0]!r} as a date; expected one date format, with a four-digit year. "
            f"{_CONVERSION_HINT}"
        )
    if (ambiguous := texts[candidates[complete[0]] != candidates[complete[-1]]]).size:
        raise ValueError(
            f"The date {ambiguous[0]!r} is ambiguous: the day or the month may be first. {_CONVERSION_HINT}"
        )
    return candidates[complete[0]], complete[0]
