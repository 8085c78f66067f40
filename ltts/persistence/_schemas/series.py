"""The stored form of a forecaster's schema, steps and stored rows."""

from ltts.persistence._document import Record, rename_keys
from ltts.persistence._schemas._kinds import DataclassSchema

SCHEMAS = [
    DataclassSchema(
        "Schema",
        "ltts._data.series.schema",
        ["columns", "frequency", "key_format", "has_zero_rows", "holidays"],
    ),
    DataclassSchema(
        "KeyFormat", "ltts._data.series.key_columns", ["id_columns", "timestamp_column", "date_format"]
    ),
    DataclassSchema(
        "HolidayCalendar",
        "ltts._data.series.holiday_calendar",
        ["code", "days", "named_days", "offsets", "named_offsets"],
    ),
    DataclassSchema("ForecastSteps", "ltts._data.series.steps", ["horizon", "gap", "spare"]),
    DataclassSchema("Backend", "ltts._data.series.backends", ["name", "has_date_dtype"]),
    DataclassSchema(
        "Columns", "ltts._data.series.columns", ["names", "by_name", "targets", "past", "future", "static"]
    ),
    DataclassSchema(
        "Covariate",
        "ltts._data.series.columns",
        ["name", "mean", "scale", "categories", "encoded_count", "ignores_case"],
    ),
    DataclassSchema(
        "Frequency",
        "ltts._data.series.frequency",
        ["calendar", "step", "zone", "slots", "offset", "closed_days", "is_sparse"],
    ),
    DataclassSchema(
        "LongFormatSeries",
        "ltts._data.series.long_format",
        ["input_format", "frequency", "keys", "series", "times", "data", "static"],
    ),
    DataclassSchema(
        "InputFormat",
        "ltts._data.series.containers",
        ["item", "panel", "columns", "times", "key_columns", "names", "backend"],
    ),
]


def migrate_v1_to_v2(record: Record) -> None:
    """Upgrade `record` in place, if it has one of this module's types."""
    match record.type_name:
        case "Schema":
            rename_keys(record, {"clock": "frequency"})
            key_format = Record("KeyFormat", id_columns=(), timestamp_column=None, date_format=None)
            record.update(key_format=key_format, has_zero_rows=False, holidays=None)
        case "Covariate":  # format 1 stores at most 64 categories, and encodes them all
            record.update(encoded_count=64, ignores_case=False)
        case "Clock":
            record.type_name = "Frequency"
            record.update(slots=None, offset=None, closed_days=None, is_sparse=False)
        case "Table":
            record.type_name = "LongFormatSeries"
            rename_keys(record, {"container": "input_format", "clock": "frequency"})
        case "Container":
            record.type_name = "InputFormat"
            record.update(backend=None)
