"""Get a dataset's files from the cache, the publisher, or a local directory."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import pooch
import rarfile

from ltts.datasets._sources import SOURCES

OptionalDirectory = str | Path | None

_ARCHIVE_CLASSES = {".zip": zipfile.ZipFile, ".rar": rarfile.RarFile}


def get_dataset_directory(
    dataset: str, directory: OptionalDirectory, names: Iterable[str] | None = None
) -> Path:
    """Return `directory`, or if it is None, download `names` (default: all) and return the cache."""
    if directory is not None:
        if not Path(directory).expanduser().is_dir():
            raise FileNotFoundError(
                f"{directory} is not a directory. Pass folder=None to download {dataset}."
            )
        return Path(directory).expanduser()
    source = SOURCES[dataset]
    cache_directory = pooch.create(pooch.os_cache("ltts"), base_url="", env="LTTS_DATA").abspath / dataset
    for name in names or source.urls:
        try:
            pooch.retrieve(
                source.urls[name], source.sha256.get(name), name, cache_directory, downloader=_download_file
            )
        except (OSError, ValueError) as error:
            pages = " and ".join(source.download_pages)
            remedy = (
                f"The files may have moved. Download them from {pages}, and pass their directory as `folder`."
                if pages
                else f"Retry, or save it with a browser as {cache_directory / name}."
            )
            raise OSError(f"Could not download {source.urls[name]}: {error}\n{remedy}") from error
    return cache_directory


def _download_file(url: str, output_file: str, registry: pooch.Pooch | None) -> None:
    """Download with pooch, and raise ValueError if the response is an HTML page."""
    pooch.HTTPDownloader(timeout=60)(url, output_file, registry)
    with Path(output_file).open("rb") as file:
        if file.read(256).lstrip().startswith(b"<"):
            raise ValueError("the response is an HTML page instead of the file.")


def read_files(directory: Path, pattern: str) -> dict[str, bytes]:
    """Read the files under `directory`, including archive members, whose name matches regex `pattern`."""
    contents: dict[str, bytes] = {}
    for path in filter(Path.is_file, sorted(directory.rglob("*"))):
        with path.open("rb") as file:
            for name, content in _iterate_matching_files(path.name, file, re.compile(pattern, re.IGNORECASE)):
                if contents.setdefault(name, content) != content:
                    raise ValueError(
                        f"{directory} contains different files named {name}; expected one version."
                    )
    if not contents:
        raise FileNotFoundError(f"{directory} and its archives contain no file that matches {pattern}.")
    return dict(sorted(contents.items()))


def read_file(directory: Path, name: str) -> io.BytesIO:
    """Read the file `name` under `directory`, including archive members."""
    return io.BytesIO(read_files(directory, name.replace(".", "[.]")).popitem()[1])


def _iterate_matching_files(
    name: str, file: IO[bytes], pattern: re.Pattern[str]
) -> Iterator[tuple[str, bytes]]:
    if pattern.fullmatch(name):
        yield name, file.read()
    elif _is_archive(name):
        try:
            with _ARCHIVE_CLASSES[Path(name).suffix.lower()](file) as archive:
                for member in archive.namelist():
                    if pattern.fullmatch(member_name := Path(member).name) or _is_archive(member_name):
                        yield from _iterate_matching_files(
                            member_name, io.BytesIO(archive.read(member)), pattern
                        )
        except zipfile.BadZipFile as error:
            raise OSError(f"The archive {name} cannot be read: {error}") from error
        except rarfile.Error as error:
            # rarfile calls bsdtar as `-f -- ARCHIVE`, so bsdtar takes `--` for the archive's name.
            raise OSError(
                f"The archive {name} cannot be read: {error}. Compressed RAR files require unrar or unar on "
                "the PATH; bsdtar does not work. Install one of them, or extract the archive and delete it."
            ) from error


def _is_archive(name: str) -> bool:
    return Path(name).suffix.lower() in _ARCHIVE_CLASSES and not name.startswith("._")  # AppleDouble metadata
