"""Reading demos as a dataset. The state and the action are read at once; pictures and scenes when they are written."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from reelkit.columns import Part, join, short_name, unused
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.layout import STATE, DatasetSpec, is_depth
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.video_reader import VideoLocator
from reelkit.robomimic.cameras import Cameras
from reelkit.robomimic.columns import Columns
from reelkit.robomimic.demos import ACTIONS, Demo, Recording
from reelkit.robomimic.masks import splits_of
from reelkit.robomimic.scenes import is_in_scene, scene_files, shared_files
from reelkit.serialization import to_json
from reelkit.storage.memory import MemoryStore
from reelkit.video.encoding import Encoding

# The arrays that have a usual column in LeRobot, with its key and type.
OUTCOMES = {"rewards": ("next.reward", "float32"), "dones": ("next.done", "bool")}


class DemoReader:
    """Makes one episode of each demo. The demos must be in the order of their splits.

    `size` is the height and width of all colour cameras, and `instruction` that of all demos, in place of their own.
    """

    def __init__(
        self,
        demos: Sequence[Demo],
        state: Sequence[Part],
        action: Sequence[Part],
        fps: float,
        size: tuple[int, int] | None = None,
        instruction: str | None = None,
    ) -> None:
        self.demos = demos
        self.state = state
        self.action = action
        self.fps = fps
        self.instruction = instruction
        self.recordings = list(dict.fromkeys(demo.recording for demo in demos))
        self._columns = Columns(demos)
        self._cameras = Cameras(demos, size)
        self._outcomes = [path for path in OUTCOMES if all(_has_scalars(demo, path) for demo in demos if demo.length)]
        self._file_names = _file_names(self.recordings)

    def dataset(self, location: str) -> Dataset:
        """Return the dataset. A demo whose rows cannot be read is there without rows, and in `unreadable`."""
        episodes = []
        unreadable = {}
        for number, demo in enumerate(self.demos):
            try:
                episodes.append(self._episode(demo))
            except InputError as error:
                unreadable[number] = str(error)
                episodes.append(self._without_rows(demo))
        store = MemoryStore()
        return Dataset(
            location=location,
            version="robomimic",
            template=self._template(),
            episodes=episodes,
            numbers=list(range(len(episodes))),
            audit=None,
            faults=[],
            store=store,
            files={},
            splits=splits_of(self.demos),
            locator=VideoLocator(store, listing=[], keys=(), fps=self.fps, faults=[]),
            other_files=[],
            other_info={},
            unreadable=unreadable,
        )

    def left_out(self) -> list[str]:
        """Return the arrays, and the slices of arrays, that the dataset does not hold."""
        paths = dict.fromkeys(path for demo in self.demos for path in demo.arrays)
        kept = {*self._cameras.keys, *self._outcomes}
        others = [path for path in paths if path not in kept and not is_in_scene(path)]
        parts = [*self.state, *self.action]
        return [name for path in others for name in unused(parts, path, self._columns.widths.get(path, 0))]

    def _template(self) -> DatasetSpec:
        robots = sorted({robot for recording in self.recordings if (robot := recording.environment.robot)})
        state_names = self._columns.names(self.state)
        action_names = self._columns.names(self.action)
        spec = DatasetSpec.new(self.fps, ", ".join(robots) or None, [], state_names, action_names, Encoding())
        cameras = self._cameras.features(self.fps)
        features = cameras | spec.features
        if not self.state:
            del features[STATE]
        for path in self._outcomes:
            key, dtype = OUTCOMES[path]
            features[key] = {"dtype": dtype, "shape": [1], "names": None}
        modality = {
            "state": self._columns.modality(self.state),
            "action": self._columns.modality(self.action),
            "video": {short_name(key): {"original_key": key} for key in cameras if not is_depth(cameras[key])},
            "annotation": {"human.task_description": {"original_key": "task_index"}},
        }
        modality_text = to_json(modality, indent=2).decode()
        return replace(spec, features=features, modality=modality_text, side_files=shared_files(self.recordings))

    def _episode(self, demo: Demo) -> Episode:
        self._require_rows(demo)
        with demo.recording.file.open(demo.member) as group:
            state = join(self.state, lambda path: group[path][()], demo.length)
            action = join(self.action, lambda path: group[path][()], demo.length)
            extras = {}
            for path in self._outcomes:
                key, dtype = OUTCOMES[path]
                extras[key] = pa.array(group[path][()].ravel().astype(dtype))
        return Episode(
            task=self._task(demo),
            state=state,
            action=action,
            videos=self._cameras.colour(demo),
            extras=extras,
            depth=self._cameras.depth(demo),
            side_files=scene_files(demo, self._file_names[demo.recording]),
        )

    def _without_rows(self, demo: Demo) -> Episode:
        no_rows = np.zeros((0, 0), np.float32)
        return Episode(self._task(demo), no_rows, no_rows, videos={}, frame_tasks=[self._task(demo)])

    def _require_rows(self, demo: Demo) -> None:
        if demo.damage:
            raise InputError(f"{demo} is damaged: {demo.damage}")
        if not demo.length:
            raise InputError(f"{demo} has no {ACTIONS}")
        for part in *self.state, *self.action:
            if part.column is None:
                continue
            array = demo.arrays.get(part.column)
            if array is None or not array.is_column:
                raise InputError(f"{demo} has no {part.column}")
            if array.shape[0] != demo.length:
                raise InputError(f"{demo} has {array.shape[0]} rows in {part.column}, and {demo.length} actions")
            if not part.fits(array.width):
                usual = self._columns.widths[part.column]
                raise InputError(f"{demo} has {part.column} {array.width} wide, where others have {usual}")

    def _task(self, demo: Demo) -> str:
        return self.instruction or demo.instruction or stand_in_instruction(demo.recording)


def stand_in_instruction(recording: Recording) -> str:
    """Return the instruction of a demo that has none: the name of its environment, or else that of its file."""
    from_file = PurePosixPath(recording.file.location).stem.removesuffix("_demo").replace("_", " ")
    return recording.environment.name or from_file


def _has_scalars(demo: Demo, path: str) -> bool:
    """Tell whether a demo has one number for each step in this array."""
    array = demo.arrays.get(path)
    return array is not None and array.is_column and (array.shape[0], array.width) == (demo.length, 1)


def _file_names(recordings: Sequence[Recording]) -> dict[Recording, str]:
    """Return each file's path below the folder that holds them all. The rest of a local path is never published."""
    paths = {recording: os.path.abspath(recording.file.location) for recording in recordings}
    folder = os.path.commonpath([os.path.dirname(path) for path in paths.values()])
    return {recording: os.path.relpath(path, folder) for recording, path in paths.items()}
