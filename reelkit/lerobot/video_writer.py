"""A dataset's video files."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from reelkit.episode import Video
from reelkit.lerobot.claim import Destination
from reelkit.lerobot.layout import FILES_PER_FOLDER, V21_VIDEO, V30_VIDEO, VIDEO_FILE_MB, DatasetSpec, place
from reelkit.lerobot.stats import Histogram, histogram
from reelkit.video.muxer import Mp4Muxer, Packed, pack, to_mp4

VIDEO_FILE_SECONDS = 1000  # lerobot adds times in float32, which past 1,024 s is coarser than its tolerance

Pointers = dict[str, float]  # to an episode's frames: its columns in meta/episodes


@dataclass(frozen=True)
class EncodedEpisode:
    """One episode's cameras, ready to be copied into a file."""

    packed: dict[str, Packed]
    colours: dict[str, Histogram]

    @classmethod
    def of(cls, videos: Mapping[str, Video], template: DatasetSpec, number: int) -> "EncodedEpisode":
        keys = [camera.key for camera in template.cameras]
        packed = {key: pack(videos[key], template.fps, template.encoding(key)) for key in keys}
        for video in packed.values():
            for clip in video.clips:
                clip.check_packets()  # copying decodes nothing, and would pass damage on
        return cls(packed, {key: histogram(videos[key], max(2, 16 // (number + 1))) for key in keys})


class V3VideoWriter:
    """Many episodes to a file, as in v3.0. Writers that start in different folders can work side by side."""

    def __init__(self, out: Destination, fps: float, folder: int = 0) -> None:
        self.out, self.fps, self.first = out, fps, folder * FILES_PER_FOLDER
        self.sizes: dict[str, int] = {}  # of the files written so far
        self._open: dict[str, Mp4Muxer] = {}
        self._closed = Counter[str]()

    def add(self, encoded: EncodedEpisode) -> Pointers:
        placed = {camera: self._append(camera, video) for camera, video in encoded.packed.items()}
        return {f"videos/{camera}/{name}": value for camera, one in placed.items() for name, value in one.items()}

    def finish(self) -> None:
        for camera in list(self._open):
            self._close(camera)

    def _place(self, camera: str) -> dict[str, int]:
        return place(self.first + self._closed[camera])

    def _append(self, camera: str, video: Packed) -> dict[str, float]:
        if (file := self._open.get(camera)) and (
            file.stream_signature != video.stream_signature
            or file.size + sum(len(data) for data, _, _ in video.packets) > VIDEO_FILE_MB * 2**20
            or file.frames + len(video.packets) > VIDEO_FILE_SECONDS * self.fps
        ):
            self._close(camera)
        if camera not in self._open:
            self._open[camera] = Mp4Muxer(video, self.fps)
        file = self._open[camera]
        start = file.frames
        file.append(video)
        return {**self._place(camera), "from_timestamp": start / self.fps, "to_timestamp": file.frames / self.fps}

    def _close(self, camera: str) -> None:
        key, data = V30_VIDEO.format(video_key=camera, **self._place(camera)), self._open.pop(camera).finish()
        self.out.write(key, data)
        self.sizes[key] = len(data)
        self._closed[camera] += 1


class V2VideoWriter:
    """One episode to a file, as in v2.1."""

    def __init__(self, out: Destination, fps: float) -> None:
        self.out, self.fps, self.count = out, fps, 0

    def add(self, encoded: EncodedEpisode) -> Pointers:
        folder = self.count // FILES_PER_FOLDER
        for camera, video in encoded.packed.items():
            key = V21_VIDEO.format(video_key=camera, episode_chunk=folder, episode_index=self.count)
            self.out.write(key, to_mp4(video, self.fps))
        self.count += 1
        return {}

    def finish(self) -> None:
        """Every file is whole already."""
