"""A scene: the files from which a simulator builds the start of an episode again."""

from collections.abc import Callable, Mapping
from functools import partial

from dreamreel import sandbox
from reelkit.episode import Episode
from reelkit.hashing import digest
from reelkit.lerobot.layout import EXTRAS
from reelkit.lerobot.reader import Dataset
from reelkit.serialization import to_json
from reelkit.storage.store import Store

Scene = Mapping[str, bytes]  # by file name
EPISODE = "episode.json"


def scene_of(number: int, episode: Episode, dataset: Dataset) -> Scene:
    """Return a recorded episode's scene: its side files, those of all episodes, and what the dataset says of it."""
    described = {
        "episode_index": number,
        "task": episode.task,
        "state": episode.state[0].tolist(),
        "scene": episode.origin.scene,
    }
    shared = {
        key.removeprefix(f"{EXTRAS}/"): data
        for key, data in dataset.template.side_files.items()
        if key.startswith(f"{EXTRAS}/")
    }
    return {EPISODE: to_json(described)} | shared | own_scene(episode)


def own_scene(episode: Episode) -> dict[str, bytes]:
    """Return an episode's side files. One that was generated from a new scene has that whole scene there."""
    return {name: read() for name, read in episode.side_files.items()}


def as_side_files(scene: Scene) -> dict[str, Callable[[], bytes]]:
    """Return a scene as an episode carries it."""
    return {name: partial(bytes, data) for name, data in scene.items()}


def fitting_simulator(dataset: Dataset) -> str | None:
    """Return the name of the shipped simulator whose scenes a dataset carries, if it carries any."""
    if any("model.xml.gz" in episode.side_files for episode in dataset.episodes):
        return "robosuite"
    return "sandbox" if dataset.template.robot == sandbox.ROBOT else None


def scene_id(scene: Scene) -> str:
    """Return a hash of every byte of a scene."""
    return digest({name: digest(data) for name, data in sorted(scene.items())})


def read_scene(folder: Store) -> Scene:
    """Return all files in a folder, but for the hidden ones that file managers leave."""
    return {name: folder.read(name) for name in folder.sizes() if not name.rpartition("/")[2].startswith(".")}


def write_scene(scene: Scene, folder: Store) -> None:
    for name, data in scene.items():
        folder.write(name, data)
