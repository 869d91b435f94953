"""What a simulator needs to build a demo's scene again, as the files of RoboCasa's `extras/` folder."""

import gzip
import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from reelkit.robomimic.demos import STATES, Demo, Recording, read_attributes
from reelkit.robomimic.hdf5 import plain
from reelkit.serialization import to_json

DATASET_META = "dataset_meta.json"
XML_COMPRESSION_LEVEL = 6  # gzip's own default; Python's 9 is several times slower
COUNTS = "total", "num_demos", "num_samples"  # attributes that a selection would make untrue


def scene_files(demo: Demo, file_name: str) -> dict[str, Callable[[], bytes]]:
    """Return a function that reads each file of an episode's folder. `file_name` names the demo's HDF5 file.

    Beside RoboCasa's three files, each episode has its own `dataset_meta.json`, since the files of one dataset may have
    different environments, and a `source.json`.
    """
    files: dict[str, Callable[[], bytes]] = {
        DATASET_META: partial(_dataset_meta, [demo.recording]),
        "source.json": partial(_source, demo, file_name),
    }
    if "model_file" in demo.attributes:
        files["model.xml.gz"] = partial(_model, demo)
    if any(is_in_scene(path) and 0 not in array.shape for path, array in demo.arrays.items()):
        files["states.npz"] = partial(_states, demo)
    if "ep_meta" in demo.attributes or "model_file" in demo.attributes:
        files["ep_meta.json"] = partial(_ep_meta, demo)
    return files


def shared_files(recordings: Sequence[Recording]) -> dict[str, bytes]:
    """Return `extras/dataset_meta.json`, by its key. It has `env_args` only if those are true of every episode."""
    return {f"extras/{DATASET_META}": _dataset_meta(recordings)}


def is_in_scene(path: str) -> bool:
    """Tell whether a demo's array is kept in `states.npz`."""
    return path.partition("/")[0] == STATES


def _dataset_meta(recordings: Sequence[Recording]) -> bytes:
    """Return the attributes on which all these files agree."""
    shared = {
        name: value
        for name, value in recordings[0].attributes.items()
        if name not in COUNTS and all(other.attributes.get(name) == value for other in recordings[1:])
    }
    return to_json(shared, indent=2)


def _source(demo: Demo, file_name: str) -> bytes:
    with demo.recording.file.open(demo.member) as group:
        others = read_attributes(group, str(demo), leave_out=("model_file", "ep_meta", "env_args", *COUNTS))
    return to_json({"file": file_name, "demo": demo.name, "masks": demo.masks, "attributes": others}, indent=2)


def _model(demo: Demo) -> bytes:
    with demo.recording.file.open(demo.member) as group:
        xml = plain(group.attrs["model_file"])
    return gzip.compress(xml.encode(), XML_COMPRESSION_LEVEL, mtime=0)


def _states(demo: Demo) -> bytes:
    with demo.recording.file.open(demo.member) as group:
        arrays: dict[str, Any] = {path: group[path][()] for path in demo.arrays if is_in_scene(path)}
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def _ep_meta(demo: Demo) -> bytes:
    """Return the scene's description. RoboCasa's scripts expect the file, so one with no description is empty."""
    with demo.recording.file.open(demo.member) as group:
        return str(plain(group.attrs.get("ep_meta", "{}"))).encode()
