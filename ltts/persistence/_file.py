"""The model file: safetensors, with the format version, the document's JSON and a checksum in its header."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ltts._files import write_atomically
from ltts._training.distributed import is_rank_zero
from ltts._training.torch_state import use_torch_defaults
from ltts._version import __version__
from ltts.persistence._codec import DocumentDecoder, DocumentEncoder
from ltts.persistence._format1 import FORMAT_1_BUILDERS
from ltts.persistence._schemas import MIGRATIONS, build_document, build_model
from ltts.persistence._values import BUILDERS

FORMAT_VERSION = 2
_CONTENT_ERRORS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class Saveable:
    """Gives an estimator its `save` method. The estimator needs a schema in `ltts.persistence._schemas`."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the parameters and all that was fitted to one file, which `ltts.load` reads.

        If this fails, an existing file at `path` is unchanged. Under torchrun, only the first rank writes.
        """
        encoder = DocumentEncoder()
        header = {"ltts_format": str(FORMAT_VERSION), "ltts_version": __version__}
        header["model"] = json.dumps(encoder.encode_value(build_document(self)))
        header["checksum"] = compute_checksum(header, encoder.tensors)
        try:
            _decode_model(header, encoder.tensors)
        except _CONTENT_ERRORS as error:
            raise ValueError(
                f"{path} was not written, because load would reject it: {error!r}. Use joblib.dump for this "
                "model."
            ) from error
        if is_rank_zero():
            with write_atomically(path) as file:
                file.write(safetensors.numpy.save(encoder.tensors, header))


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator or pipeline that its `save` method wrote. No code from the file is run.

    The model goes to its `device` where this machine has that, and to the CPU otherwise.
    """
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            _check_version(header, path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(f"{path} is truncated, or not a model saved by ltts ({error}).") from error
    has_checksum = header["ltts_format"] != "1" or "checksum" in header
    if has_checksum and header.get("checksum") != compute_checksum(header, tensors):
        raise ValueError(f"{path} is damaged: its content does not match its checksum.")
    try:
        return _decode_model(header, tensors)
    except _CONTENT_ERRORS as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error


def compute_checksum(header: Mapping[str, str], tensors: Mapping[str, np.ndarray]) -> str:
    """Return the SHA-256 of the other header entries, and of each tensor's name, dtype, shape and bytes."""
    entries = {key: value for key, value in header.items() if key != "checksum"}
    layouts = {name: [tensor.dtype.name, tensor.shape] for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([entries, layouts], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].data)
    return digest.hexdigest()


def _check_version(header: Mapping[str, str], path: str | os.PathLike[str]) -> None:
    if "ltts_format" not in header:
        raise ValueError(f"{path} is a safetensors file, but not a model saved by ltts.")
    if header["ltts_format"] not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(
            f"{path} has format {header['ltts_format']}, from ltts {header.get('ltts_version')}, but ltts "
            f"{__version__} reads formats 1 to {FORMAT_VERSION}. Upgrade ltts to open it."
        )


def _decode_model(header: Mapping[str, str], tensors: Mapping[str, np.ndarray]) -> Any:
    file_version = int(header["ltts_format"])
    decoder = DocumentDecoder(tensors, FORMAT_1_BUILDERS if file_version == 1 else BUILDERS)
    document = decoder.decode_value(json.loads(header["model"]))
    for version in range(file_version, FORMAT_VERSION):
        MIGRATIONS[version](document)
    with use_torch_defaults():
        model = build_model(document)
    if not isinstance(model, Saveable):
        raise TypeError(f"The document describes a {type(model).__name__}; expected an estimator.")
    return model
