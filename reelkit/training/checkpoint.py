"""The file from which a stage of training resumes."""

import io
import zipfile
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from reelkit.progress import log
from reelkit.serialization import require_format
from reelkit.storage.store import Store

CHECKPOINT_FORMAT = 1


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The state of a stage after some steps. The names of the fields are the keys in the file."""

    module: dict[str, Tensor]  # its state dict, without frozen parameters
    optimisers: list[dict[str, Any]]  # their state dicts; empty once the stage has ended
    losses: list[float]  # one for each step that is done


def write_checkpoint(out: Store, key: str, checkpoint: Checkpoint) -> None:
    """Store the checkpoint under `key`, in place of any earlier one."""
    file = io.BytesIO()
    torch.save({"format": CHECKPOINT_FORMAT, **vars(checkpoint)}, file)
    out.write(key, file.getvalue())


def read_checkpoint(out: Store, key: str) -> Checkpoint | None:
    """Return the checkpoint under `key`. Return None if there is none, or, with a warning, if it is damaged."""
    data = out.get(key)
    if data is None:
        return None
    stored = _load_if_intact(data)
    if stored is None:
        log.warning(f"{out.where(key)} is damaged, so that stage is trained again from its beginning")
        return None
    require_format(stored["format"], CHECKPOINT_FORMAT, out.where(key))
    return Checkpoint(stored["module"], stored["optimisers"], stored["losses"])


def _load_if_intact(data: bytes) -> dict[str, Any] | None:
    try:
        if zipfile.ZipFile(io.BytesIO(data)).testzip() is not None:  # torch itself does not look at the checksums
            return None
        stored: dict[str, Any] = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, EOFError, RuntimeError):
        return None
    return stored
