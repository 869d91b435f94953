"""Recording the expert as a LeRobot dataset."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from dreamreel.sandbox import ROBOT
from dreamreel.sandbox.expert import Expert
from dreamreel.sandbox.scene import CAMERAS, Scene
from dreamreel.sandbox.simulator import FPS, SIZE, Simulator
from reelkit.episode import Episode, Origin
from reelkit.errors import InputError
from reelkit.lerobot.layout import DatasetSpec
from reelkit.lerobot.writer import write_dataset
from reelkit.progress import track
from reelkit.schema import Camera
from reelkit.storage.locations import open_store
from reelkit.video.clips import Clip
from reelkit.video.encoding import Encoding, encode

ENCODING = Encoding(crf=14)
TEMPLATE = DatasetSpec.new(
    FPS,
    ROBOT,
    [Camera(f"observation.images.{name}", SIZE, SIZE) for name in CAMERAS],
    state=[*(f"joint_{n}" for n in range(7)), "gripper_qpos", *(f"pad_{n}" for n in range(8))],
    action=["dx", "dy", "dz", "drx", "dry", "drz", "gripper"],
    encoding=ENCODING,
)


def demonstrate(layout: int) -> Episode:
    simulator = Simulator(Scene.numbered(layout))
    states, actions, pictures = [], [], []
    for action in Expert(simulator, layout):
        states.append(simulator.state)
        pictures.append(simulator.pictures())
        actions.append(action)
        simulator.step(action)
    videos = {
        camera.key: Clip.of(encode(frames, FPS, ENCODING), len(frames))
        for camera, frames in zip(TEMPLATE.cameras, np.stack(pictures, axis=1), strict=True)
    }
    return Episode(simulator.layout.task, np.stack(states), np.stack(actions), videos, Origin(scene=layout))


def demonstrations(episodes: int, seed: int) -> Iterator[Episode]:
    """Layouts `seed`, `seed + 1` and so on. Even ones close the drawer and odd ones open it."""
    processes = Parallel(n_jobs=-1 if episodes > 4 else 1, return_as="generator")  # ray casting holds the GIL
    yield from track(processes(delayed(demonstrate)(seed + n) for n in range(episodes)), "recording", episodes)


def record(out: str | Path, episodes: int, seed: int = 0) -> str:
    if episodes < 1 or seed < 0:
        raise InputError(f"--episodes {episodes} --seed {seed}: give at least 1 episode and a seed of 0 or more")
    store = open_store(out)
    write_dataset(store, TEMPLATE, demonstrations(episodes, seed))
    return store.location
