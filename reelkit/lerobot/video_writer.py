"""Writing a dataset's video files."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from reelkit.episode import Video
from reelkit.lerobot.claim import Destination
from reelkit.lerobot.depth import DepthHistogram
from reelkit.lerobot.layout import (
    FILES_PER_FOLDER,
    V21_VIDEO,
    V30_VIDEO,
    VIDEO_FILE_MB,
    DatasetSpec,
    file_indices,
    holds_codes,
)
from reelkit.lerobot.stats import Histogram, histogram
from reelkit.video.clips import Clip
from reelkit.video.muxer import Mp4Muxer, Packed, pack, pack_losslessly, to_mp4

VIDEO_FILE_SECONDS = 1000  # lerobot adds times in float32, which past 1,024 s is coarser than its tolerance
# The colour statistics sample many frames of a dataset's first episodes, and fewer of each later one.
MAX_SAMPLED_FRAMES = 16
MIN_SAMPLED_FRAMES = 2

Pointers = dict[str, float]  # the columns of meta/episodes that say where an episode's frames are


@dataclass(frozen=True)
class EncodedEpisode:
    """One episode's packets and histograms, by camera, ready to be copied into video files."""

    packed: dict[str, Packed]
    colours: dict[str, Histogram]
    depths: dict[str, DepthHistogram] = field(default_factory=dict)

    @classmethod
    def of(cls, videos: Mapping[str, Video], template: DatasetSpec, number: int) -> "EncodedEpisode":
        """Copy or encode the colour videos of a dataset's episode `number`. Raises InputError for damaged packets."""
        keys = [camera.key for camera in template.cameras]
        packed = {key: pack(videos[key], template.fps, template.encoding(key)) for key in keys}
        for video in packed.values():
            for clip in video.clips:
                clip.check_packets()  # copying decodes nothing, and would pass damage on
        # Frames that were just encoded are cheaper to read than their source, and are what a trainer sees.
        sampled = {key: video.clips[0] if len(video.clips) == 1 else videos[key] for key, video in packed.items()}
        return cls(packed, {key: histogram(video, _num_samples(number)) for key, video in sampled.items()})

    def with_depth(self, depth: Mapping[str, Video], template: DatasetSpec, number: int) -> "EncodedEpisode":
        """Return this with the template's depth cameras too. Those that are images in the rows have no packets."""
        packed = dict(self.packed)
        colours = dict(self.colours)
        depths = {}
        for key in template.depth:
            video = depth[key]
            feature = template.features[key]
            if isinstance(video, Clip):
                video.check_packets()
                packed[key] = pack_losslessly(video, template.fps, feature["info"]["video.codec"])
            if holds_codes(feature):
                colours[key] = histogram(video, _num_samples(number))
            else:
                depths[key] = DepthHistogram.of(video, feature, _num_samples(number))
        return replace(self, packed=packed, colours=colours, depths=depths)


def _num_samples(episode_number: int) -> int:
    return max(MIN_SAMPLED_FRAMES, MAX_SAMPLED_FRAMES // (episode_number + 1))


class V3VideoWriter:
    """Writes many episodes to each file, as in v3.0. Writers that start in different folders can work side by side."""

    def __init__(self, out: Destination, fps: float, folder: int = 0) -> None:
        self.out = out
        self.fps = fps
        self.sizes: dict[str, int] = {}  # in bytes, of the files written so far
        self._first_file = folder * FILES_PER_FOLDER
        self._muxers: dict[str, Mp4Muxer] = {}  # each camera's open file
        self._files_written = Counter[str]()  # by camera

    def add(self, episode: EncodedEpisode) -> Pointers:
        """Append an episode to each camera's file, and return where its frames are."""
        pointers: Pointers = {}
        for camera, video in episode.packed.items():
            for name, value in self._append(camera, video).items():
                pointers[f"videos/{camera}/{name}"] = value
        return pointers

    def finish(self) -> None:
        """Write the files that are still open."""
        for camera in list(self._muxers):
            self._close(camera)

    def _append(self, camera: str, video: Packed) -> dict[str, float]:
        if camera in self._muxers and not self._can_append(self._muxers[camera], video):
            self._close(camera)
        if camera not in self._muxers:
            self._muxers[camera] = Mp4Muxer(video, self.fps)
        muxer = self._muxers[camera]
        start = muxer.num_frames / self.fps
        muxer.append(video)
        end = muxer.num_frames / self.fps
        return {**self._open_file_indices(camera), "from_timestamp": start, "to_timestamp": end}

    def _can_append(self, muxer: Mp4Muxer, video: Packed) -> bool:
        num_bytes = muxer.num_bytes + sum(len(packet.data) for packet in video.packets)
        num_frames = muxer.num_frames + len(video.packets)
        return (
            muxer.stream_signature == video.stream_signature
            and num_bytes <= VIDEO_FILE_MB * 2**20
            and num_frames <= VIDEO_FILE_SECONDS * self.fps
        )

    def _open_file_indices(self, camera: str) -> dict[str, int]:
        return file_indices(self._first_file + self._files_written[camera])

    def _close(self, camera: str) -> None:
        key = V30_VIDEO.format(video_key=camera, **self._open_file_indices(camera))
        data = self._muxers.pop(camera).finish()
        self.out.write(key, data)
        self.sizes[key] = len(data)
        self._files_written[camera] += 1


class V2VideoWriter:
    """Writes one episode to each file, as in v2.1."""

    def __init__(self, out: Destination, fps: float) -> None:
        self.out = out
        self.fps = fps
        self._num_episodes = 0

    def add(self, episode: EncodedEpisode) -> Pointers:
        """Write an episode's files. It has no pointers, because their names follow from its number."""
        number = self._num_episodes
        for camera, video in episode.packed.items():
            key = V21_VIDEO.format(video_key=camera, episode_chunk=number // FILES_PER_FOLDER, episode_index=number)
            self.out.write(key, to_mp4(video, self.fps))
        self._num_episodes += 1
        return {}

    def finish(self) -> None:
        """Do nothing, since `add` leaves no file open."""
