"""Checkpoint files. A missing or damaged one means that training starts from its first step."""

import hashlib
import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ltts._files import write_atomically

_DIGEST_SIZE = hashlib.sha256().digest_size


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Write the SHA-256 of the serialized `state`, and then the serialized `state`."""
    torch.save(state, buffer := io.BytesIO())
    # An identical fit in another process shares the directory, and may delete it at any moment.
    with suppress(FileNotFoundError, FileExistsError):
        path.parent.mkdir(exist_ok=True)
        with write_atomically(path) as file:
            file.write(hashlib.sha256(buffer.getbuffer()).digest())
            file.write(buffer.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    """Return the state in `path` on the CPU, or None if the file is missing or fails its checksum."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    digest, payload = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    if hashlib.sha256(payload).digest() != digest:
        return None
    return torch.load(io.BytesIO(payload), "cpu", weights_only=True)
