"""Atomic file writes: after any failure, the path holds either the old content or all of the new."""

import os
import re
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_LOCK_TIMEOUT_SECONDS = 60  # between the creation of a temporary file and its lock


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path`, with the same permissions, once it is flushed to disk.

    The temporary files of earlier writes to `path` whose process was killed are deleted.
    """
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: the directory {path.parent} does not exist.")
    prefix = f".{path.name[:50]}."  # a file name has at most 255 bytes
    _delete_orphaned_files(path.parent, prefix)
    temporary_path = path.with_name(prefix + uuid.uuid4().hex)
    try:
        with temporary_path.open("xb") as file:
            with suppress(OSError):  # without lock support, no other process can lock or delete it either
                _lock_file(file)
            if path.exists():
                temporary_path.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # it cannot rename an open file
                file.close()
            temporary_path.replace(path)
    except OSError as error:
        if error.errno and error.filename is None:  # such as a full disk
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def _lock_file(file: BinaryIO) -> None:
    """Lock `file` until it is closed, or raise OSError. Windows protects an open file without a lock."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _delete_orphaned_files(directory: Path, prefix: str) -> None:
    """Delete the temporary files with `prefix` that no running process has locked."""
    pattern = re.compile(re.escape(prefix) + "[0-9a-f]{32}")
    for name in filter(pattern.fullmatch, os.listdir(directory)):  # noqa: PTH208 (names are faster than paths)
        with suppress(OSError):
            status = (directory / name).stat()
            if status.st_size or time.time() - status.st_mtime > _LOCK_TIMEOUT_SECONDS:
                with (directory / name).open("r+b") as file:
                    _lock_file(file)
                (directory / name).unlink()
