"""Reading demos as a dataset. The state and the action are read at once; pictures and scenes when they are written."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from reelkit.columns import Part, join, joined_names, unused
from reelkit.episode import Episode, Frames, Video
from reelkit.errors import InputError
from reelkit.lerobot.layout import DatasetSpec
from reelkit.lerobot.reader import Dataset
from reelkit.robomimic.columns import (
    OUTCOMES,
    camera_keys,
    column_widths,
    dimension_groups,
    modality_entries,
    picture_sizes,
)
from reelkit.robomimic.demos import ACTIONS, Demo, Recording
from reelkit.robomimic.hdf5 import Hdf5Video
from reelkit.robomimic.masks import splits_of
from reelkit.robomimic.scenes import is_in_scene, scene_files, shared_files
from reelkit.schema import Camera
from reelkit.serialization import to_json
from reelkit.storage.memory import MemoryStore
from reelkit.video.encoding import Encoding


@dataclass(frozen=True)
class MissingVideo:
    """A `Video` that a demo lacks. Reading it fails, so the demo can be used only without that camera."""

    length: int
    cause: str

    def __len__(self) -> int:
        return self.length

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        """Raise InputError with the cause."""
        raise InputError(self.cause)


@dataclass(frozen=True, eq=False)
class DemoReader:
    """Makes one episode of each demo. The demos must be in the order of their splits."""

    demos: Sequence[Demo]
    state: Sequence[Part]
    action: Sequence[Part]
    fps: float
    size: tuple[int, int] | None = None  # the height and width of all cameras, if not their own
    instruction: str | None = None  # of all demos, if not their own

    def dataset(self, location: str) -> tuple[Dataset, dict[int, str]]:
        """Return the dataset, and why each of its episodes that has no rows could not be read."""
        episodes = []
        unreadable = {}
        for number, demo in enumerate(self.demos):
            try:
                episodes.append(self._episode(demo))
            except InputError as error:
                unreadable[number] = str(error)
                episodes.append(self._empty_episode(demo))
        dataset = Dataset(
            location=location,
            version="robomimic",
            template=self._template(),
            episodes=episodes,
            numbers=list(range(len(episodes))),
            audit=None,
            faults=[],
            store=MemoryStore(),
            files={},
            splits=splits_of(self.demos),
        )
        return dataset, unreadable

    def left_out(self) -> list[str]:
        """Return the arrays, and the slices of arrays, that the dataset does not hold."""
        paths = dict.fromkeys(path for demo in self.demos for path in demo.arrays)
        kept = {*self._cameras, *self._outcomes}
        others = [path for path in paths if path not in kept and not is_in_scene(path)]
        return [name for path in others for name in unused(self._parts, path, self._widths.get(path, 0))]

    @cached_property
    def recordings(self) -> list[Recording]:
        """The files that the demos are in."""
        return list(dict.fromkeys(demo.recording for demo in self.demos))

    @property
    def _parts(self) -> list[Part]:
        return [*self.state, *self.action]

    @cached_property
    def _widths(self) -> dict[str, int]:
        return column_widths(self.demos)

    @cached_property
    def _cameras(self) -> dict[str, Camera]:
        """The cameras, by the path of their pictures."""
        sizes = picture_sizes(self.demos)
        return {path: Camera(key, *(self.size or sizes[path])) for path, key in camera_keys(sizes).items()}

    @cached_property
    def _outcomes(self) -> list[str]:
        """The arrays of `OUTCOMES` that have one number for each step of every demo."""

        def has(demo: Demo, path: str) -> bool:
            array = demo.arrays.get(path)
            return array is not None and array.is_column and array.shape in ((demo.length,), (demo.length, 1))

        return [path for path in OUTCOMES if all(has(demo, path) for demo in self.demos if demo.length)]

    @cached_property
    def _file_names(self) -> dict[Recording, str]:
        """Each file's path below the folder that holds them all. No other part of a local path may be published."""
        paths = {recording: os.path.abspath(recording.file.location) for recording in self.recordings}
        folder = os.path.commonpath([os.path.dirname(path) for path in paths.values()])
        return {recording: os.path.relpath(path, folder) for recording, path in paths.items()}

    def _template(self) -> DatasetSpec:
        environments = [recording.environment for recording in self.recordings]
        robots = sorted({environment.robot for environment in environments if environment.robot})
        groups = dimension_groups(self._widths, environments[0])
        names = {path: [name for group in named.values() for name in group] for path, named in groups.items()}
        cameras = list(self._cameras.values())
        spec = DatasetSpec.new(
            fps=self.fps,
            robot=", ".join(robots) or None,
            cameras=cameras,
            state=joined_names(self.state, names),
            action=joined_names(self.action, names),
            encoding=Encoding(),
        )
        features = dict(spec.features)
        for path in self._outcomes:
            key, dtype = OUTCOMES[path]
            features[key] = {"dtype": dtype, "shape": [1], "names": None}
        if not self.state:
            del features[spec.state_key]
        modality = {
            "state": modality_entries(self.state, groups),
            "action": modality_entries(self.action, groups),
            "video": {camera.name: {"original_key": camera.key} for camera in cameras},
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
            videos={camera.key: self._video(demo, path) for path, camera in self._cameras.items()},
            extras=extras,
            side_files=scene_files(demo, self._file_names[demo.recording]),
        )

    def _empty_episode(self, demo: Demo) -> Episode:
        no_rows = np.zeros((0, 0), np.float32)
        return Episode(self._task(demo), no_rows, no_rows, videos={}, frame_tasks=[self._task(demo)])

    def _require_rows(self, demo: Demo) -> None:
        if demo.damage:
            raise InputError(f"{demo} is damaged: {demo.damage}")
        if not demo.length:
            raise InputError(f"{demo} has no {ACTIONS}")
        for part in self._parts:
            if part.column is None:
                continue
            array = demo.arrays.get(part.column)
            if array is None or not array.is_column:
                raise InputError(f"{demo} has no {part.column}")
            if array.shape[0] != demo.length:
                raise InputError(f"{demo} has {array.shape[0]} rows of {part.column}, and {demo.length} actions")
            if not part.fits(array.width):
                raise InputError(f"{demo} has {part.column} {array.width} wide, and others {self._widths[part.column]}")

    def _video(self, demo: Demo, path: str) -> Video:
        camera = self._cameras[path]
        size = camera.height, camera.width
        if path not in demo.pictures:
            return MissingVideo(demo.length, f"{demo} has no {path}; --camera {camera.name}= leaves that camera out")
        array = demo.arrays[path]
        if array.shape[0] != demo.length:
            return MissingVideo(demo.length, f"{demo} has {array.shape[0]} frames of {path}, and {demo.length} actions")
        if array.image_size != size and not self.size:
            own, usual = ("{}x{}".format(*pixels) for pixels in (array.image_size, size))
            return MissingVideo(demo.length, f"{demo} has {path} at {own}, unlike others; --size {usual} resizes it")
        file = demo.recording.file
        member = f"{demo.member}/{path}"
        return Hdf5Video(file, member, demo.length, size, array.has_channels_first, demo.recording.is_upside_down)

    def _task(self, demo: Demo) -> str:
        return self.instruction or demo.instruction or stand_in_instruction(demo.recording)


def stand_in_instruction(recording: Recording) -> str:
    """Return the instruction of a demo that has none: the name of its environment, or else that of its file."""
    from_file = PurePosixPath(recording.file.location).stem.removesuffix("_demo").replace("_", " ")
    return recording.environment.name or from_file
