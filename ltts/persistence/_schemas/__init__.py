"""Models to plain documents and back, through the schemas of the only classes that a model file can name."""

from typing import Any

from ltts.persistence._document import Record, iterate_records
from ltts.persistence._schemas import classifier, forecaster, series

_SCHEMA_MODULES = (classifier, forecaster, series)
SCHEMAS = {schema.type_name: schema for module in _SCHEMA_MODULES for schema in module.SCHEMAS}


def build_document(value: Any) -> Any:
    """Return `value` with a record in place of each object that has a schema."""
    if type(value) in (list, tuple):
        return type(value)(map(build_document, value))
    if isinstance(value, dict):
        return {key: build_document(item) for key, item in value.items()}
    schema = SCHEMAS.get(type(value).__name__)
    if schema is None or schema.import_class() is not type(value):
        return value
    return Record(schema.type_name, build_document(schema.get_fields(value)))


def build_model(value: Any) -> Any:
    """Invert `build_document`."""
    if isinstance(value, list | tuple):
        return type(value)(map(build_model, value))
    if not isinstance(value, dict):
        return value
    fields = {key: build_model(item) for key, item in value.items()}
    return SCHEMAS[value.type_name].build_instance(fields) if isinstance(value, Record) else fields


def migrate_v1_to_v2(document: Record) -> None:
    """Upgrade `document` in place. A record is migrated after the records that it contains."""
    for record in iterate_records(document):
        for module in _SCHEMA_MODULES:
            module.migrate_v1_to_v2(record)


MIGRATIONS = {1: migrate_v1_to_v2}  # by the version that each one reads
