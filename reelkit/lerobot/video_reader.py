"""Finding each episode's frames, and making sure that frame n belongs to row n."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from reelkit.episode import Frames, Video
from reelkit.errors import InputError
from reelkit.lerobot.layout import LEROBOT_TOLERANCE_SECONDS
from reelkit.lerobot.metadata import EpisodeMeta, Span
from reelkit.storage.folder import Folder
from reelkit.storage.store import Store
from reelkit.video.clips import Clip, VideoFile
from reelkit.video.images import decode_image

MAX_TRAILING_FRAMES = 2  # that a file of one episode may have after its last row


@dataclass(frozen=True, eq=False)
class ParquetImages:
    """A `Video` whose frames are images in the column `camera` of the parquet file `key`."""

    store: Store
    key: str
    camera: str
    rows: Sequence[int]  # each frame's row number in the file

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        """Decode the frames with these numbers, or all frames. Only the row groups around them are read."""
        rows = np.asarray(self.rows)
        if numbers is not None:
            rows = rows[list(numbers)]
        with pq.ParquetFile(self.store.path(self.key)) as file:
            group_sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            group_starts = np.cumsum([0, *group_sizes])
            first_group, last_group = np.searchsorted(group_starts, [rows.min(), rows.max()], side="right") - 1
            column = file.read_row_groups(range(first_group, last_group + 1), [self.camera])[0]
        cells = column.take(rows - group_starts[first_group]).to_pylist()
        where = f"{self.camera} in {self.store.where(self.key)}"
        encoded = (cell["bytes"] or self.store.get(cell["path"]) or b"" for cell in cells)
        return np.concatenate([decode_image(data, where) for data in encoded])


def cameras_with_video(store: Store, listing: list[EpisodeMeta], keys: dict[str, int], faults: list[str]) -> list[str]:
    """Return the cameras that have all their video files among `keys`. One that has only some of them is refused."""
    declared = listing[0].videos
    cameras = []
    for camera in declared:
        files = dict.fromkeys(meta.videos[camera].key for meta in listing)
        missing = [key for key in files if key not in keys]
        if not missing:
            cameras.append(camera)
        elif link := _broken_link(store, missing[0]):
            raise InputError(
                f"{link} is a link to {link.readlink()}, which is not there\n  mount or restore it, or correct the link"
            )
        elif len(missing) == len(files) and not any(camera in key.split("/") for key in keys):
            faults.append(f"the camera {camera} is declared but has no files, so it is left out")
        else:
            raise InputError(f"{store.where(missing[0])} is missing ({len(missing)} of that camera's files are)")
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

    def __init__(self, store: Store, listing: list[EpisodeMeta], faults: list[str]) -> None:
        self.store = store
        self.faults = faults
        self._files: dict[str, VideoFile] = {}
        self._sizes: dict[str, tuple[int, int]] = {}  # by camera, from the first file that was opened
        self._refuse_overlaps(listing)

    def video(self, meta: EpisodeMeta, camera: str, num_rows: int, leading_frames: int) -> Video:
        """Return one camera's video of an episode. Its timestamps say that `leading_frames` precede its first row."""
        span = meta.videos[camera]

        def locate(file: VideoFile) -> int:
            size = self._sizes.setdefault(camera, file.index.size)
            if file.index.size != size:
                raise InputError(f"{file.name} is {file.index.size} pixels high and wide, where others are {size}")
            if span.start is None:
                return self._start_in_own_file(file, meta.number, num_rows, leading_frames)
            return self._start_in_shared_file(file, meta.number, num_rows, span)

        if span.key not in self._files:
            self._files[span.key] = VideoFile(self.store.where(span.key), partial(self.store.path, span.key))
        return Clip(self._files[span.key], num_rows, locate)

    def _refuse_overlaps(self, listing: list[EpisodeMeta]) -> None:
        """Refuse episodes that share some of their frames. A repeat, which shares all of them, is allowed."""
        by_file: dict[str, dict[tuple[float, float], EpisodeMeta]] = defaultdict(dict)
        for meta in listing:
            for span in meta.videos.values():
                if span.start is not None and span.end is not None:
                    by_file[span.key][span.start, span.end] = meta
        for key, by_times in by_file.items():
            for (start, end), (next_start, next_end) in pairwise(sorted(by_times)):
                earlier = by_times[start, end]
                later = by_times[next_start, next_end]
                frame_seconds = (end - start) / (earlier.length or 1)
                if end - next_start > frame_seconds / 2:
                    raise InputError(
                        f"episodes {earlier.number} and {later.number} overlap in {self.store.where(key)}: "
                        "a from_timestamp or to_timestamp in meta/episodes is wrong"
                    )

    def _start_in_own_file(self, file: VideoFile, episode: int, num_rows: int, leading_frames: int) -> int:
        """Return the frame of the episode's first row in a v2 file."""
        extra_frames = file.num_frames - num_rows
        if extra_frames in (0, leading_frames):
            return extra_frames
        if leading_frames == 0 and 0 < extra_frames <= MAX_TRAILING_FRAMES:
            self.faults.append(f"{file.name} ends with {extra_frames} frames that have no row")
            return 0
        raise InputError(f"{file.name} has {file.num_frames} frames, but episode {episode} has {num_rows} rows")

    def _start_in_shared_file(self, file: VideoFile, episode: int, num_rows: int, span: Span) -> int:
        """Return the frame of the episode's first row in a v3 file."""
        assert span.start is not None and span.end is not None
        index = file.index
        times = index.pts * float(index.time_base)
        half_frame = 0.5 / index.fps if index.fps else (span.end - span.start) / 2  # seconds
        first, stop = np.searchsorted(times, [span.start - half_frame, span.end - half_frame]).tolist()
        if stop - first != num_rows:
            raise InputError(
                f"{file.name} has {stop - first} frames from {span.start:g} to {span.end:g} s, "
                f"but episode {episode} has {num_rows} rows\n  its times in meta/episodes, or its video, are wrong"
            )
        if abs(times[first] - span.start) > LEROBOT_TOLERANCE_SECONDS:
            self.faults.append(f"episode {episode} starts between two frames of {file.name}, which lerobot refuses")
        return int(first)
