"""The hashes that name a run's results. Each covers the content that made the result, wherever that content lies."""

from importlib.util import find_spec
from pathlib import Path

from gen.card import Card
from gen.sources import fingerprint
from reelkit.hashing import digest
from reelkit.lerobot.reader import Dataset
from reelkit.storage.file_hashes import file_hashes

# The modules whose code decides the metrics.
CHUNK_METRICS = "gen.gates", "gen.progress", "reelkit.video.thumbnails"
LABEL_METRICS = "idm.gates", "reelkit.motion"


def code_id(modules: tuple[str, ...]) -> str:
    """Return a hash of the text of these modules."""
    specs = [find_spec(name) for name in modules]
    return digest([Path(spec.origin).read_text("utf-8") for spec in specs if spec and spec.origin])


def video_id(dataset: Dataset) -> str:
    """Return a hash of each camera's files under their own names, and of the tables that locate episodes in them."""
    cameras = [camera.key for camera in dataset.schema.cameras]
    keys = [key for key in dataset.files if key.startswith("meta/episodes/") or any(name in key for name in cameras)]
    if not all(any(name in key for key in keys) for name in cameras):  # its images are inside the rows
        keys += [key for key in dataset.files if key.startswith("data/")]
    return digest(file_hashes(dataset.store, keys))


def model_id(card: Card) -> str:
    """Return the name by which runs and origins know a world model."""
    return f"{card.family}-{fingerprint(card)}"
