"""An episode, and where it came from. `action[t]` leads from frame t to frame t + 1."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from reelkit.serialization import OMIT_DEFAULT

Frames = NDArray[np.uint8]  # [T, H, W, 3]
Floats = NDArray[np.floating[Any]]
Views = Mapping[str, Frames]  # by camera


class Video(Protocol):
    """One camera's frames of one episode. They are decoded only when they are read."""

    def __len__(self) -> int: ...

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        """Return the frames with these rising numbers, or all frames, as uint8 [T, H, W, 3]."""
        ...


@dataclass(frozen=True)
class Origin:
    """Where an episode came from. Every field has its default for an episode that a real robot recorded."""

    synthetic: bool = False
    source: str | None = None  # where the real dataset was
    source_id: str | None = None  # its fingerprint, which stays the same wherever it is moved
    episode: int | None = None  # the real episode that was continued
    start_frame: int = 0  # the frame of that episode where generation began
    real_frames: int = 0  # how many frames of it were stitched on in front
    seed: int | None = None
    model: str | None = None  # the id of the world model that made its video
    idm: str | None = None  # the id of the IDM that labelled it
    # The number from which a simulator builds the scene again, if it recorded this episode or the continued one.
    scene: int | None = field(default=None, metadata={"alias": "layout"})
    repeat_of: int | None = None  # an earlier episode of the same dataset, of which this is a copy
    episode_id: str | None = None  # the fingerprint of the continued episode, which a selection or a mix keeps
    entry: int | None = None  # its place among the entries of its run or batch file
    start_image: str | None = None  # its start image, as typed in the batch file
    batch: dict[str, Any] | None = field(default=None, hash=False)  # the user's own keys of its batch item
    finished: bool | None = None  # whether its task looked done at the end; None if that is not known
    verified: bool = field(default=False, metadata=OMIT_DEFAULT)  # its actions have solved its task in a simulator


@dataclass(frozen=True, eq=False)
class Episode:
    """One demonstration of T frames: its instruction, state, actions, and a video for each colour camera."""

    task: str
    state: Floats  # [T, state dimensions]
    action: Floats  # [T, action dimensions]
    videos: Mapping[str, Video]
    origin: Origin = Origin()
    frame_tasks: Sequence[str] | None = None  # only where the task changes within the episode
    extras: Mapping[str, Any] = field(default_factory=dict)  # other columns, as Arrow arrays
    depth: Mapping[str, Video] = field(default_factory=dict)  # depth cameras, which are only ever copied
    attributes: Mapping[str, Any] = field(default_factory=dict)  # its own values in the list of episodes, as JSON
    side_files: Mapping[str, Callable[[], bytes]] = field(default_factory=dict)  # a reader for each, by file name

    def __len__(self) -> int:
        return len(self.action)

    @property
    def tasks(self) -> Sequence[str]:
        """The task at each frame."""
        return self.frame_tasks or [self.task] * len(self)

    def views(self, numbers: Sequence[int] | None = None) -> Views:
        """Decode the frames with these rising numbers, or all frames, from every camera."""
        return {camera: video.read(numbers) for camera, video in self.videos.items()}


def in_parts(videos: Mapping[str, Video], max_frames: int = 64) -> Iterator[Views]:
    """Decode an episode's videos `max_frames` at a time, so that an episode of any length fits in memory."""
    length = len(next(iter(videos.values())))
    for start in range(0, length, max_frames):
        numbers = range(start, min(start + max_frames, length))
        yield {camera: video.read(numbers) for camera, video in videos.items()}
