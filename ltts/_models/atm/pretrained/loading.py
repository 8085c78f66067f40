"""Chronos-2's weights, from the Hugging Face Hub or a directory. Only JSON and safetensors files are read."""

import hashlib
import json
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from ltts._training.seeds import fork_seeded_rng

_FILE_NAMES = ["config.json", "model.safetensors"]
_CHECKSUM_PREFIX = "sha256:"  # marks the revision of a directory


def resolve_revision(name: str) -> str:
    """Return the checksum of the directory `name`, or else the latest commit of that model on the Hub."""
    _check_extra(name)
    return _compute_checksum(name) if Path(name).is_dir() else _download_snapshot(name, None).name


@lru_cache(maxsize=2)
def load_chronos(name: str, revision: str, device: torch.device) -> Any:
    """Return the `Chronos2Model`, which all forecasters of this process share."""
    _check_extra(name)
    from chronos import Chronos2Model

    if not revision.startswith(_CHECKSUM_PREFIX):
        directory = _download_snapshot(name, revision)
    elif _compute_checksum(name) == revision:
        directory = Path(name)
    else:
        raise ValueError(
            f"The files in pretrained={name!r} have changed since the fit. Restore them, or fit again."
        )
    if json.loads((directory / "config.json").read_bytes()).get("architectures") != ["Chronos2Model"]:
        raise ValueError(f"pretrained={name!r} is not a Chronos-2 model, such as 'amazon/chronos-2'.")
    with fork_seeded_rng(0):
        model = Chronos2Model.from_pretrained(directory, use_safetensors=True, attn_implementation="sdpa")
    return model.to(device, torch.float32).requires_grad_(False)


def _check_extra(name: str) -> None:
    if find_spec("chronos") is None:
        raise ImportError(f"pretrained={name!r} needs chronos-forecasting: pip install 'ltts[pretrained]'.")


def _compute_checksum(directory: str) -> str:
    digest = hashlib.sha256()
    for path in (Path(directory, file_name) for file_name in _FILE_NAMES):
        if not path.is_file():
            raise FileNotFoundError(
                f"pretrained={directory!r} has no {path.name}. Copy the model's files to "
                f"{path.parent.absolute()}."
            )
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return _CHECKSUM_PREFIX + digest.hexdigest()


def _download_snapshot(name: str, revision: str | None) -> Path:
    """Return the model's directory in the Hub's cache, which is named after its commit."""
    from huggingface_hub import hf_hub_download

    try:
        for file_name in _FILE_NAMES:
            directory = Path(hf_hub_download(name, file_name, revision=revision)).parent
            revision = directory.name
    except (OSError, ValueError) as error:
        raise OSError(
            f"pretrained={name!r} is not a directory, and could not be read from the Hugging Face Hub or its "
            f"cache at revision {revision or 'main'}. Check the name and the connection; for a machine "
            "without one, copy the cache (HF_HOME) to it, or fit with the model's directory."
        ) from error
    return directory
