"""`dreamreel scenes`: new scenes from a simulator, as a batch file that a run starts from and verifies in."""

import shlex
from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import count as count_from
from itertools import islice
from pathlib import Path
from typing import Any

from dreamreel.config import MAX_ENTRIES
from dreamreel.curate.batch import BATCH_FILE
from dreamreel.curate.sampling import evenly_spaced
from dreamreel.curate.selection import select_real
from dreamreel.locations import find_dataset, open_out
from dreamreel.simulators.observations import ObservationMap
from dreamreel.simulators.process import Observations, SimulatorError, SimulatorProcess, Simulators
from dreamreel.simulators.scene import Scene, scene_of, write_scene
from dreamreel.simulators.source import find_simulator
from reelkit.errors import InputError, WorkError
from reelkit.hashing import digest
from reelkit.lerobot.reader import Dataset
from reelkit.progress import log, track
from reelkit.serialization import to_json
from reelkit.storage.store import Store
from reelkit.video.images import encode_image

UNFINISHED = "unfinished"  # a file in `out` until the folder is whole
COMPARED_EPISODES = 4  # real ones, in which the dataset's cameras and state are found
MAX_UNUSABLE_IN_A_ROW = 20
MAX_SEED = 2**31  # numpy's old generator takes 32 bits


@dataclass(frozen=True)
class _NewScene:
    seed: int
    files: Scene
    instruction: str
    observations: Observations


def make_scenes(
    real: str | Path,
    simulator: str | Path,
    count: int,
    out: str | Path,
    python: str | Path | None = None,
    seed: int = 0,
) -> str:
    """Write `count` new scenes for the tasks of the real dataset's train split, and return their batch file.

    They have the seeds from `seed` on, without those whose task is solved at the start.
    """
    if not 1 <= count <= MAX_ENTRIES or not 0 <= seed < MAX_SEED:
        raise InputError(f"--count must be from 1 to {MAX_ENTRIES:,}, and --seed from 0 to {MAX_SEED - 1:,}")
    dataset = select_real(find_dataset(real), None, None, ())
    source = find_simulator(simulator, python, dataset)
    folder = open_out(out, dataset)
    folder.require_unused(UNFINISHED, "unfinished scenes")

    with Simulators(source, with_pictures=True) as simulators:
        maker = _SceneMaker(dataset, simulators)
        for key in folder.sizes():  # of an interrupted command, whose scenes may be other ones
            if key != UNFINISHED:
                folder.delete(key)
        folder.write(UNFINISHED, b"dreamreel was making scenes here. Run the same command again.\n")
        with closing(maker.scenes(seed)) as scenes:  # which waits for those that are being made ahead
            wanted = track(islice(scenes, count), "making scenes", count)
            items = [_write(scene, maker.observation_map, folder) for scene in wanted]
    folder.write(BATCH_FILE, to_json(items, indent=2))
    folder.delete(UNFINISHED)

    batch = folder.where(BATCH_FILE)
    settings = {"dataset": real, "entries": batch, "simulator": simulator, "simulator_python": python}
    words = shlex.join(f"{key}={value}" for key, value in settings.items() if value)
    log.info(f"to generate from them: dreamreel run full {words} model=MODEL idm=IDM out=NEW")
    return batch


class _SceneMaker:
    def __init__(self, dataset: Dataset, simulators: Simulators) -> None:
        self.dataset = dataset
        self.simulators = simulators
        self.height = max(camera.height for camera in dataset.schema.cameras)
        self.width = max(camera.width for camera in dataset.schema.cameras)
        by_task = defaultdict(list)
        for number, episode in dataset.numbered.items():
            by_task[episode.task].append(number)
        self.numbers_by_task = [numbers for _, numbers in sorted(by_task.items())]

        compared = evenly_spaced(dataset.numbers, COMPARED_EPISODES)
        observed = list(simulators.map(self._observe_real, compared))
        self.observation_map = ObservationMap.fit(observed, list(map(dataset.episode, compared)), dataset.schema)

    def scenes(self, first_seed: int) -> Generator[_NewScene, None, None]:
        """Yield usable scenes without end. Raises WorkError if many in a row are not."""
        seen = set()
        unusable = 0
        for made in self.simulators.map(self._make, count_from(first_seed)):
            if isinstance(made, _NewScene):
                views = self.observation_map.views(made.observations)
                look = digest(made.instruction, *(view.tobytes() for view in views.values()))
                if look not in seen:
                    seen.add(look)
                    unusable = 0
                    yield made
                    continue
            cause = made if isinstance(made, str) else "it is the same as an earlier one"
            log.info(f"a scene is left out: {cause}")
            unusable += 1
            if unusable == MAX_UNUSABLE_IN_A_ROW:
                raise WorkError(f"{unusable} new scenes in a row could not be used; of the last one, {cause}")

    def _real_scene(self, number: int) -> Scene:
        return scene_of(number, self.dataset.episode(number), self.dataset)

    def _observe_real(self, simulator: SimulatorProcess, number: int) -> Observations:
        return simulator.observe(self._real_scene(number), self.height, self.width)[0]

    def _make(self, simulator: SimulatorProcess, seed: int) -> _NewScene | str:
        """Return a scene, or why this seed gives none. Seeds take the tasks in turn, and then their episodes."""
        turn, task = divmod(seed, len(self.numbers_by_task))
        numbers = self.numbers_by_task[task]
        like = numbers[turn % len(numbers)]
        try:
            files, instruction = simulator.new_scene(self._real_scene(like), seed)
            observations, is_solved = simulator.observe(files, self.height, self.width)
        except SimulatorError as error:
            return str(error)
        if is_solved:
            return "its task is solved at its start"
        return _NewScene(seed, files, instruction or self.dataset.episode(like).task, observations)


def _write(scene: _NewScene, observation_map: ObservationMap, folder: Store) -> dict[str, Any]:
    """Write a scene's files and pictures, and return its item of the batch file."""
    name = f"{scene.seed:06d}"
    write_scene(scene.files, folder.child(f"{name}/scene"))
    pictures = {}
    for number, (camera, (picture,)) in enumerate(observation_map.views(scene.observations).items()):
        pictures[camera] = f"{name}/camera-{number}.png"
        folder.write(pictures[camera], encode_image(picture))
    return {
        "prompt": scene.instruction,
        "input_video": pictures,
        "start_state": observation_map.state_of(scene.observations) or None,
        "dreamreel": {"scene": f"{name}/scene"},
    }
