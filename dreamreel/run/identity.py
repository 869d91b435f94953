"""The hashes that name a run's results. Each covers the content that made the result, wherever that content lies."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from gen.card import Card
from gen.sources import fingerprint
from reelkit.hashing import digest
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.tables import to_numpy
from reelkit.storage.file_hashes import file_hashes

# The modules whose code decides the metrics.
CHUNK_METRICS = "gen.gates", "gen.progress", "reelkit.video.thumbnails"
LABEL_METRICS = "idm.gates", "reelkit.motion", "reelkit.rotations"


def code_id(modules: tuple[str, ...]) -> str:
    """Return a hash of the text of these modules."""
    specs = [find_spec(name) for name in modules]
    return digest([Path(spec.origin).read_text("utf-8") for spec in specs if spec and spec.origin])


def video_id(dataset: Dataset) -> str:
    """Return a hash of each camera's files under their own names, and of all that locates rows in them."""
    cameras = [camera.key for camera in dataset.schema.cameras]
    keys = [key for key in dataset.files if key.startswith("meta/episodes/") or any(name in key for name in cameras)]
    if not all(any(name in key for key in keys) for name in cameras):  # its images are inside the rows
        keys += [key for key in dataset.files if key.startswith("data/")]
    return digest(file_hashes(dataset.store, keys), *_irregular_timestamps(dataset.whole or dataset))


def _irregular_timestamps(dataset: Dataset) -> Iterator[object]:
    """Yield the number and the timestamps of each episode whose row n is not at frame n."""
    for number, episode in dataset.numbered.items():
        if "timestamp" in episode.extras:
            timestamps = to_numpy(episode.extras["timestamp"]).ravel()
            if not np.array_equal(np.rint(timestamps * dataset.template.fps), np.arange(len(episode))):
                yield number, timestamps


def model_id(card: Card) -> str:
    """Return the name by which runs and origins know a world model."""
    return f"{card.family}-{fingerprint(card)}"
