"""Finding each episode's pictures, and making sure that picture n belongs to row n."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq

from reelkit.episode import Frames, Video
from reelkit.errors import InputError
from reelkit.lerobot.metadata import EpisodeMeta, Span
from reelkit.storage.store import Store
from reelkit.video.clips import Clip, VideoFile
from reelkit.video.images import decode_image

LEROBOT_TOLERANCE = 1e-4  # seconds


@dataclass(frozen=True, eq=False)
class ParquetImages:
    """A camera stored inside a parquet file."""

    store: Store
    key: str
    camera: str
    rows: Sequence[int]

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        rows = np.asarray(self.rows)[slice(None) if numbers is None else list(numbers)]
        with pq.ParquetFile(self.store.path(self.key)) as file:
            starts = np.cumsum([0, *(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))])
            first, last = np.searchsorted(starts, [rows.min(), rows.max()], side="right") - 1
            cells = file.read_row_groups(range(first, last + 1), [self.camera])[0].take(rows - starts[first])
        where = f"{self.camera} in {self.store.where(self.key)}"
        pictures = [
            decode_image(cell["bytes"] or self.store.get(cell["path"]) or b"", where) for cell in cells.to_pylist()
        ]
        return np.concatenate(pictures)


class VideoLocator:
    """The video files of a dataset. Each is opened, and checked, when an episode first needs it."""

    def __init__(self, store: Store, listing: list[EpisodeMeta], faults: list[str]) -> None:
        self.store, self.faults = store, faults
        self.files: dict[str, VideoFile] = {}
        self.sizes: dict[str, tuple[int, int]] = {}  # by camera, from the first file opened
        self._refuse_overlaps(listing)

    def _refuse_overlaps(self, listing: list[EpisodeMeta]) -> None:
        """Repeats may share all their frames; neighbours may share none."""
        by_file: dict[str, dict[tuple[float, float], EpisodeMeta]] = defaultdict(dict)
        for episode in listing:
            for span in episode.videos.values():
                if span.start is not None and span.end is not None:
                    by_file[span.key][span.start, span.end] = episode
        for key, spans in by_file.items():
            for ((start, end), earlier), ((next_start, _), later) in pairwise(sorted(spans.items())):
                if end - next_start > (end - start) / (earlier.length or 1) / 2:
                    raise InputError(
                        f"episodes {earlier.number} and {later.number} overlap in {self.store.where(key)}: "
                        "a from_timestamp or to_timestamp in meta/episodes is wrong"
                    )

    def file(self, key: str) -> VideoFile:
        return self.files.setdefault(key, VideoFile(self.store.where(key), partial(self.store.path, key)))

    def video(self, episode: EpisodeMeta, camera: str, rows: int, lead: int) -> Video:
        """`lead` is how many frames the first row's timestamp says come before it."""
        span = episode.videos[camera]

        def locate(file: VideoFile) -> int:
            if (size := self.sizes.setdefault(camera, file.index.size)) != file.index.size:
                raise InputError(f"{file.name} is {file.index.size} pixels high and wide, where others are {size}")
            if span.start is None:
                return self._whole_file(file, episode.number, rows, lead)
            return self._part_of_file(file, episode.number, rows, span)

        return Clip(self.file(span.key), rows, locate)

    def _whole_file(self, file: VideoFile, episode: int, rows: int, lead: int) -> int:
        spare = len(file.index.stamps) - rows
        if spare == 0 or spare == lead:
            return spare
        if lead == 0 and 0 < spare <= 2:
            self.faults.append(f"{file.name} ends with {spare} frames that have no row")
            return 0
        raise InputError(f"{file.name} has {rows + spare} frames, but episode {episode} has {rows} rows")

    def _part_of_file(self, file: VideoFile, episode: int, rows: int, span: Span) -> int:
        assert span.start is not None and span.end is not None
        times = file.index.stamps * float(file.index.time_base)
        half = 0.5 / file.index.fps if file.index.fps else (span.end - span.start) / 2
        first, stop = np.searchsorted(times, [span.start - half, span.end - half]).tolist()
        if stop - first != rows:
            raise InputError(
                f"{file.name} has {stop - first} frames from {span.start:g} to {span.end:g} s, "
                f"but episode {episode} has {rows} rows\n  its times in meta/episodes, or its video, are wrong"
            )
        if abs(times[first] - span.start) > LEROBOT_TOLERANCE:
            self.faults.append(f"episode {episode} starts between two frames of {file.name}, which lerobot refuses")
        return int(first)
