"""Plain documents as JSON and tensors, and back.

JSON's own scalars and lists stand for themselves. Every other value is an object `{tag: content}`.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ltts.persistence._values import serialize_value

MAX_INLINE_ITEMS = 1000  # longer lists go to a tensor, since safetensors limits the header to 100 MB
_TENSOR_DTYPES = [np.dtype(code) for code in "?bhiqBHIQefd"]  # bool, the integers, and float16 to float64


class DocumentEncoder:
    """Convert values to JSON, and collect their `tensors` by name."""

    def __init__(self) -> None:
        self.tensors: dict[str, np.ndarray] = {}

    def encode_value(self, value: Any) -> Any:
        # json writes a subclass, such as a StrEnum's member, as its plain value.
        if value is None or (isinstance(value, int | float | str) and not isinstance(value, np.generic)):
            return value
        if isinstance(value, list):
            items = [self.encode_value(item) for item in value]
            return items if len(items) <= MAX_INLINE_ITEMS else self._store_json(items)
        if type(value) is dict and all(type(key) is str for key in value) and len(value) <= MAX_INLINE_ITEMS:
            return {"object": {key: self.encode_value(item) for key, item in value.items()}}
        if isinstance(value, np.ndarray) and value.dtype in _TENSOR_DTYPES:
            return {"tensor": self._store_tensor(value)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            stored_items = self._store_json([self.encode_value(item) for item in value.ravel().tolist()])
            return {"object_array": [stored_items, value.dtype.kind, list(value.shape)]}
        tag, arguments = serialize_value(value)
        return {tag: self.encode_value(arguments)}

    def _store_tensor(self, array: np.ndarray) -> str:
        name = str(len(self.tensors))
        self.tensors[name] = np.asarray(array, order="C")
        return name

    def _store_json(self, items: list[Any]) -> dict[str, str]:
        return {"json": self._store_tensor(np.frombuffer(json.dumps(items).encode(), np.uint8))}


class DocumentDecoder:
    """Rebuild values from their JSON and the file's `tensors`, with a function in `builders` for each tag."""

    def __init__(self, tensors: Mapping[str, np.ndarray], builders: Mapping[str, Callable[..., Any]]) -> None:
        self.tensors, self.builders = tensors, builders

    def decode_value(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode_value(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        match tag:
            case "tensor":
                return self.tensors[content]
            case "json":
                return self.decode_value(json.loads(self.tensors[content].tobytes()))
            case "object":
                return {key: self.decode_value(item) for key, item in content.items()}
        return self.builders[tag](*self.decode_value(content))
