"""The flow of the training episodes. Each is computed once, by one of the processes, and kept until training ends."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from idm.flow import video_flow
from idm.model import Idm
from reelkit.episode import Episode, in_parts
from reelkit.parallel import prefetch_map
from reelkit.progress import track
from reelkit.storage.store import Store
from reelkit.training.distributed import barrier, rank, world_size

FOLDER = "checkpoints/flow"


def stored_flow(idm: Idm, episodes: Mapping[str, Episode], out: Store) -> dict[str, Path]:
    """Return a local .npy file of flow grids for each episode, by its name. Every training process must call this."""
    keys = {name: f"{FOLDER}/{name}.npy" for name in episodes}

    def write(name: str) -> None:
        batches = video_flow(idm.pixel_batches(in_parts(episodes[name].videos)), idm.schema.fps)
        file = io.BytesIO()
        np.save(file, torch.cat(list(batches)).cpu().numpy())
        out.write(keys[name], file.getvalue())

    stored = out.sizes(FOLDER)
    missing = [name for name in list(episodes)[rank() :: world_size()] if keys[name] not in stored]
    list(track(prefetch_map(write, missing), "computing optical flow", len(missing)))
    barrier()
    return dict(zip(keys, prefetch_map(out.path, keys.values()), strict=True))


def remove_flow(out: Store) -> None:
    """Delete the files that `stored_flow` made."""
    for key in out.sizes(FOLDER):
        out.delete(key)
