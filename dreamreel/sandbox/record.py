"""Recording the expert as a LeRobot dataset."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from dreamreel.sandbox import ROBOT, Look
from dreamreel.sandbox.expert import Expert
from dreamreel.sandbox.renderer import SIZE, Renderer
from dreamreel.sandbox.scene import CAMERAS, Scene
from dreamreel.sandbox.simulator import FPS, NUM_JOINTS, STATE_PADDING, Simulator
from reelkit.episode import Episode, Origin
from reelkit.errors import InputError
from reelkit.lerobot.layout import DatasetSpec
from reelkit.lerobot.writer import write_dataset
from reelkit.progress import track
from reelkit.schema import Camera
from reelkit.storage.locations import open_store
from reelkit.video.clips import Clip
from reelkit.video.encoding import Encoding, encode

MAX_SERIAL_EPISODES = 4  # so few are recorded sooner than other processes would start
ENCODING = Encoding(crf=14)
TEMPLATE = DatasetSpec.new(
    FPS,
    ROBOT,
    [Camera(f"observation.images.{name}", SIZE, SIZE) for name in CAMERAS],
    state=[*(f"joint_{n}" for n in range(NUM_JOINTS)), "gripper_qpos", *(f"pad_{n}" for n in range(STATE_PADDING))],
    action=["dx", "dy", "dz", "drx", "dry", "drz", "gripper"],
    encoding=ENCODING,
)


def demonstrate(scene_number: int, look: Look = "plain") -> Episode:
    """Return the expert's demonstration of one scene."""
    scene = Scene.numbered(scene_number)
    simulator = Simulator(scene)
    renderer = Renderer(simulator, look, scene_number)
    states = []
    images = []
    actions = []
    for action in Expert(simulator, seed=scene_number):
        states.append(simulator.state)
        images.append(renderer.render())
        actions.append(action)
        simulator.step(action)
    videos = {
        camera.key: Clip.of(encode(frames, FPS, ENCODING), len(frames))
        for camera, frames in zip(TEMPLATE.cameras, np.stack(images, axis=1), strict=True)
    }
    return Episode(scene.task, np.stack(states), np.stack(actions), videos, Origin(scene=scene_number))


def demonstrations(episodes: int, seed: int, look: Look = "plain") -> Iterator[Episode]:
    """Yield demonstrations of the scenes `seed`, `seed + 1` and so on."""
    # Processes and not threads, because ray casting holds the GIL.
    processes = Parallel(n_jobs=-1 if episodes > MAX_SERIAL_EPISODES else 1, return_as="generator")
    jobs = (delayed(demonstrate)(scene_number, look) for scene_number in range(seed, seed + episodes))
    yield from track(processes(jobs), "recording", episodes)


def record(out: str | Path, episodes: int, seed: int = 0, look: Look = "plain") -> str:
    """Write demonstrations of the scenes from `seed` on as a LeRobot dataset, and return its location."""
    if episodes < 1 or seed < 0:
        raise InputError(f"--episodes {episodes} --seed {seed}: give at least 1 episode and a seed of 0 or more")
    store = open_store(out)
    write_dataset(store, TEMPLATE, demonstrations(episodes, seed, look))
    return store.location
