"""The plain document: what a model file holds once it is decoded, and before any model is built.

A document is a tree of plain values (see `_codec`) and records. Migrations edit it in place.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any


class Record(dict[str, Any]):
    """The stored fields of one object. `type_name` selects its schema."""

    def __init__(self, type_name: str, fields: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        super().__init__(fields or {}, **more)
        self.type_name = type_name


def iterate_records(value: Any) -> Iterator[Record]:
    """Yield each record in `value`, after the records that it contains."""
    if isinstance(value, dict | list | tuple):
        for item in list(value.values() if isinstance(value, dict) else value):
            yield from iterate_records(item)
    if isinstance(value, Record):
        yield value


def rename_keys(fields: dict[str, Any], new_names: Mapping[str, str]) -> None:
    """Rename fields, or whole components of the dotted keys of a state dict, in the order of `new_names`.

    Examples
    --------
    >>> state_dict = {"dense.head.bias": 0, "body.head.bias": 1, "body.header": 2}
    >>> rename_keys(state_dict, {"dense": "mlp", "body.head": "body.output"})
    >>> sorted(state_dict)
    ['body.header', 'body.output.bias', 'mlp.head.bias']
    """
    for old_name, new_name in new_names.items():
        pattern = re.compile(rf"(?<![^.]){re.escape(old_name)}(?![^.])")
        renamed = {pattern.sub(new_name, key): value for key, value in fields.items()}
        fields.clear()
        fields.update(renamed)
