"""The file from which a stage of training resumes."""

import io
import zipfile
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from reelkit.progress import log
from reelkit.serialization import require_format
from reelkit.storage.store import Store

CHECKPOINT_FORMAT = 2  # format 1 lacks the fields that have a default

Curves = dict[str, dict[int, float]]  # for each name, the value after some numbers of steps


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The state of a stage after some steps. The names of the fields are the keys in the file."""

    module: dict[str, Tensor]  # its state dict, without frozen parameters
    optimisers: list[dict[str, Any]]  # their state dicts; empty once the stage has ended
    losses: list[float]  # one for each step that is done
    curves: Curves = field(default_factory=dict)  # the learning rate, and the held-out scores
    planned_steps: int | None = None  # the step at which its learning rate was to reach 0
    warmup_start: int = 0  # the step at which its learning rate last began to rise


def checkpoint_key(stage_name: str) -> str:
    """Return the key of a stage's checkpoint in its `out`."""
    return f"checkpoints/{stage_name}.pt"


def write_checkpoint(out: Store, stage_name: str, checkpoint: Checkpoint) -> None:
    """Store a stage's checkpoint, in place of any earlier one."""
    file = io.BytesIO()
    torch.save({"format": CHECKPOINT_FORMAT, **vars(checkpoint)}, file)
    out.write(checkpoint_key(stage_name), file.getvalue())


def read_checkpoint(out: Store, stage_name: str) -> Checkpoint | None:
    """Return a stage's checkpoint. Return None if there is none, or, with a warning, if it is damaged."""
    key = checkpoint_key(stage_name)
    data = out.get(key)
    if data is None:
        return None
    stored = _load_if_intact(data)
    if stored is None:
        log.warning(f"{out.where(key)} is damaged, so that stage is trained again from its beginning")
        return None
    require_format(stored.pop("format"), CHECKPOINT_FORMAT, out.where(key))
    return Checkpoint(**stored)


def _load_if_intact(data: bytes) -> dict[str, Any] | None:
    try:
        if zipfile.ZipFile(io.BytesIO(data)).testzip() is not None:  # torch itself does not look at the checksums
            return None
        stored: dict[str, Any] = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, EOFError, RuntimeError):
        return None
    return stored
