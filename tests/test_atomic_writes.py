"""A failed or killed write leaves the old file unchanged, and no temporary file after the next write."""

import errno
import subprocess
import sys

import pytest

from ltts import _files
from ltts._files import write_atomically

# It runs the module by path, since importing the package takes seconds.
KILLED_WRITER = """
import os, runpy, sys
with runpy.run_path(sys.argv[1])["write_atomically"](sys.argv[2]) as file:
    file.write(b"partial")
    file.flush()
    os._exit(9)
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    return tmp_path / "model"


def write_bytes(path, content):
    with write_atomically(path) as file:
        file.write(content)


def test_full_disk_error_names_path_and_keeps_old_file(path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*model"):
        write_bytes(path, b"new")
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_next_write_deletes_temporary_file_of_killed_process(path):
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, _files.__file__, path]).returncode == 9
    assert path.read_bytes() == b"old"
    assert len(list(path.parent.iterdir())) == 2
    write_bytes(path, b"new")
    assert list(path.parent.iterdir()) == [path]


def test_concurrent_write_keeps_temporary_file_in_use(path):
    with write_atomically(path) as file:
        file.write(b"outer")
        file.flush()
        write_bytes(path, b"inner")
    assert path.read_bytes() == b"outer"


def test_write_keeps_permissions(path):
    path.chmod(0o600)
    write_bytes(path, b"new")
    assert path.stat().st_mode & 0o777 == 0o600


def test_write_accepts_longest_file_name(tmp_path):
    write_bytes(path := tmp_path / ("m" * 255), b"new")
    assert path.read_bytes() == b"new"
