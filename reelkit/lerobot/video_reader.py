"""Finding each row's frame in a dataset's video files. As in lerobot, it is the frame at the row's timestamp."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reelkit.errors import InputError
from reelkit.lerobot.layout import LEROBOT_TOLERANCE_SECONDS
from reelkit.lerobot.listing import EpisodeMeta, Span
from reelkit.storage.folder import Folder
from reelkit.storage.store import Store
from reelkit.video.clips import DROP_ADVICE, Clip, PacketIndex, VideoFile

MAX_TRAILING_FRAMES = 2  # that a file of one episode may have, if the timestamps are of no use
MAX_JITTER_FRAMES = 0.25  # how far a timestamp may be from a frame, and still mean that frame

Seconds = NDArray[np.float64]


def cameras_with_video(store: Store, listing: list[EpisodeMeta], keys: dict[str, int], faults: list[str]) -> list[str]:
    """Return the cameras that have any files among `keys`, even if not under the names that are listed."""
    declared = listing[0].videos
    cameras = []
    for camera in declared:
        files = dict.fromkeys(meta.videos[camera].key for meta in listing)
        missing = [key for key in files if key not in keys]
        if missing and (link := _broken_link(store, missing[0])):
            raise InputError(
                f"{link} is a link to {link.readlink()}, which is not there\n  mount or restore it, or correct the link"
            )
        if len(missing) < len(files) or any(camera in key.split("/") for key in keys):
            cameras.append(camera)
        else:
            faults.append(f"the camera {camera} is declared but has no files, so it is left out")
    if declared and not cameras:
        first_span = next(iter(declared.values()))
        raise InputError(f"{store.where(first_span.key)} is missing, as is all other video")
    return cameras


def _broken_link(store: Store, key: str) -> Path | None:
    """Return the symbolic link on the way to a missing file whose target is gone, as on a disk that is not mounted."""
    if not isinstance(store, Folder):
        return None
    path = store.root / key
    return next((part for part in (path, *path.parents) if part.is_symlink() and not part.exists()), None)


class VideoLocator:
    """Finds episodes in a dataset's video files. Each file is opened, and checked, when an episode first needs it."""

    def __init__(
        self, store: Store, listing: list[EpisodeMeta], keys: Collection[str], fps: float, faults: list[str]
    ) -> None:
        self.store = store
        self.faults = faults
        self.sizes: dict[str, tuple[int, int]] = {}  # the height and width that each camera's files must have
        self._keys = keys
        self._fps = fps
        self._listing = {meta.number: meta for meta in listing}
        self._files: dict[str, VideoFile] = {}
        self._limits: dict[Span, float] = {}  # seconds; from there on, the frames are only another episode's
        self._find_limits(listing)

    def video(self, number: int, camera: str, timestamps: Seconds) -> Clip:
        """Return one camera's video of an episode, with a frame for each of its rows' timestamps."""
        span = self._listing[number].videos[camera]
        return Clip(self._file(span.key), len(timestamps), partial(self._locate, number, camera, timestamps))

    def whole_video(self, number: int, camera: str) -> Clip:
        """Return all the frames that one camera has of an episode, whatever its rows say."""
        span = self._listing[number].videos[camera]
        file = self._file(span.key)
        self._check_file(file, camera, span)
        frames = self._own_frames(file.index, span)
        if not frames:
            raise InputError(f"{file.name} has no frames of episode {number}\n  {DROP_ADVICE}")
        return Clip(file, len(frames), lambda _: frames)

    def _file(self, key: str) -> VideoFile:
        if key not in self._files:
            self._files[key] = VideoFile(self.store.where(key), partial(self._path, key))
        return self._files[key]

    def _path(self, key: str) -> Path:
        if key not in self._keys:
            raise InputError(f"{self.store.where(key)} is missing")
        return self.store.path(key)

    def _find_limits(self, listing: list[EpisodeMeta]) -> None:
        """Limit each span to the start of the next in its file, unless it is listed as reaching further."""
        by_file: dict[str, dict[float, dict[Span, EpisodeMeta]]] = defaultdict(lambda: defaultdict(dict))
        for meta in listing:
            for span in meta.videos.values():
                if span.start is not None:
                    by_file[span.key][span.start].setdefault(span, meta)  # a repeat has its original's span
        for key, by_start in by_file.items():
            for start, next_start in pairwise(sorted(by_start)):
                successor = next(iter(by_start[next_start].values()))
                for span, meta in by_start[start].items():
                    end = self._listed_end(span, meta)
                    overlaps = end is not None and end - next_start > 0.5 / self._fps
                    self._limits[span] = end if end and overlaps else next_start
                    if overlaps:
                        self.faults.append(
                            f"episodes {meta.number} and {successor.number} overlap in {self.store.where(key)}; "
                            "if they should not share frames, a from_timestamp in meta/episodes is wrong"
                        )

    def _listed_end(self, span: Span, meta: EpisodeMeta) -> float | None:
        """Return the time up to which both its to_timestamp and its length say that an episode reaches."""
        end_of_rows = (span.start or 0) + meta.length / self._fps if meta.length else None
        return min((end for end in (span.end, end_of_rows) if end is not None), default=None)

    def _check_file(self, file: VideoFile, camera: str, span: Span) -> None:
        size = self.sizes.get(camera, file.index.size)
        if file.index.size != size:
            raise InputError(f"{file.name} is {file.index.size} pixels high and wide, where others are {size}")
        if span.file_frames not in (None, file.num_frames):
            raise InputError(
                f"{file.name} has {file.num_frames} frames for {span.file_frames} rows, and meta/episodes does not say "
                "where each episode starts\n  give each episode its from_timestamp"
            )

    def _own_frames(self, index: PacketIndex, span: Span) -> range:
        """Return the frames from a span's start to its end, or to its limit if that comes first."""
        if span.start is None:
            return range(len(index.pts))
        end = min(math.inf if span.end is None else span.end, self._limits.get(span, math.inf))
        return range(*self._nearest_frames(index, np.array([span.start, end])))

    def _nearest_frames(self, index: PacketIndex, times: Seconds) -> NDArray[np.intp]:
        """Return the frame that is nearest to each time, or the number of frames for a time after the last."""
        midpoints = (index.seconds[:-1] + index.seconds[1:]) / 2
        end = index.seconds[-1] + 0.5 / (index.fps or self._fps)
        return np.searchsorted(np.append(midpoints, end), times)

    def _locate(self, number: int, camera: str, timestamps: Seconds, file: VideoFile) -> Sequence[int]:
        """Return the frame of each row. If the timestamps do not say, but there is a frame for each row, those."""
        span = self._listing[number].videos[camera]
        self._check_file(file, camera, span)
        own = self._own_frames(file.index, span)
        num_rows = len(timestamps)
        which = f"episode {number} in {file.name}"

        frames = self._frames_at(file.index, span, timestamps, which)
        if frames is None:
            max_trailing = MAX_TRAILING_FRAMES if span.start is None else 0
            if not 0 <= len(own) - num_rows <= max_trailing:
                times = "" if span.start is None else f" from {span.start:g} s"
                raise InputError(
                    f"{file.name} has {len(own)} frames{times}, but episode {number} has {num_rows} rows, and not each "
                    f"of their timestamps has a frame\n  {DROP_ADVICE}"
                )
            self.faults.append(f"the timestamps of {which} are not those of its frames, which are taken in their order")
            frames = own[:num_rows]
        if max(frames) >= own.stop:
            self.faults.append(f"the to_timestamp of {which} comes before the end of its last row")
        if num_unused := len(set(own).difference(frames)):
            self.faults.append(f"{num_unused} frames of {which} have no row")
        return frames

    def _frames_at(self, index: PacketIndex, span: Span, timestamps: Seconds, which: str) -> Sequence[int] | None:
        """Return the frame at each timestamp, or None if any has none that belongs to this episode."""
        is_clock = np.isfinite(timestamps).all() and (len(timestamps) == 1 or timestamps[-1] > timestamps[0])
        if not is_clock:
            return None
        times = (span.start or 0) + timestamps
        frames = self._nearest_frames(index, times)
        first, stop = self._nearest_frames(index, np.array([span.start or 0, self._limits.get(span, math.inf)]))
        if frames.min() < first or frames.max() >= stop:
            return None
        error = np.abs(index.seconds[frames] - times).max()  # seconds
        if error > LEROBOT_TOLERANCE_SECONDS:
            if error * (index.fps or self._fps) > MAX_JITTER_FRAMES or (np.diff(frames) < 1).any():
                return None
            self.faults.append(f"rows of {which} fall between two frames, which lerobot refuses")
        if (np.diff(frames) == 1).all():
            return range(frames[0], frames[-1] + 1)  # far smaller than a list
        return [int(frame) for frame in frames]
