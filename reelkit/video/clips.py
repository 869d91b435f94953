"""Encoding frames, and decoding exactly the ones asked for. A frame's number is its rank in display order."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from reelkit.episode import Frames, Video
from reelkit.errors import InputError
from reelkit.video.encoding import ENCODERS, EXACT_CONVERSION

MIN_ZEROED_BYTES = 12  # in a row inside a packet; our encoders write at most 5


def refuse_lfs_pointer(head: bytes, where: str) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{where} is a Git LFS pointer, not the file itself\n  run `git lfs pull` in that clone")


@dataclass(frozen=True, eq=False)
class Index:
    """What one pass over a file's packets tells, without decoding any."""

    codec: str
    pixels: str
    size: tuple[int, int]  # height, width
    extradata: bytes
    time_base: Fraction  # seconds
    stamps: NDArray[np.int64]  # each frame's time, in ticks
    stored: NDArray[np.int64]  # frame numbers in the order that their packets are stored
    keyframes: NDArray[np.int64]
    zeroed: NDArray[np.int64]  # frames whose packets were partly overwritten with zeros

    @property
    def fps(self) -> float | None:
        span = int(self.stamps[-1] - self.stamps[0]) * self.time_base
        return float((len(self.stamps) - 1) / span) if span else None

    def keyframe_before(self, number: int) -> int:
        """Or at it; -1 if the file starts between keyframes."""
        position = np.searchsorted(self.keyframes, number, side="right")
        return int(self.keyframes[position - 1]) if position else -1


def _is_zeroed(packet: bytes) -> bool:
    """Tell whether a packet has the run of zeros that a failed disk or copy leaves. Decoders often hide one."""
    return packet.startswith(bytes(4)) or bytes(MIN_ZEROED_BYTES) in packet.rstrip(b"\0")  # padding may follow


class VideoFile:
    """One video file, which may hold many episodes. It is not touched until it is needed."""

    def __init__(self, name: str, source: bytes | Callable[[], Path]) -> None:
        self.name, self.source = name, source

    @contextmanager
    def open(self) -> Iterator[tuple[Any, Any]]:
        """The container and its video stream."""
        source = io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source()
        try:
            with av.open(source if isinstance(source, io.BytesIO) else str(source)) as container:
                if not container.streams.video:
                    raise InputError(f"{self.name} holds no video")
                stream = container.streams.video[0]
                stream.codec_context.thread_count = 1
                yield container, stream
        except av.FFmpegError as error:
            if isinstance(source, Path) and source.is_file():
                with source.open("rb") as file:
                    refuse_lfs_pointer(file.read(64), self.name)
            raise InputError(f"{self.name} cannot be read as video: {error.strerror}") from None

    @cached_property
    def index(self) -> Index:
        with self.open() as (container, stream):
            codec = stream.codec_context
            is_dense = codec.codec.canonical_name in ENCODERS  # other codecs may store a black picture as zeros
            packets = [
                (packet.pts, packet.is_keyframe, is_dense and _is_zeroed(bytes(packet)))
                for packet in container.demux(stream)
                if packet.size and not packet.is_discard
            ]
            if not packets or any(pts is None for pts, _, _ in packets):
                raise InputError(f"{self.name} holds no timed frames")
            times, keys, zeroed = np.array(packets, np.int64).T
            stamps = np.unique(times)
            if len(stamps) < len(times):
                raise InputError(f"{self.name} has several frames with the same timestamp")
            stored = np.searchsorted(stamps, times)
            return Index(
                codec=codec.codec.canonical_name,
                pixels=codec.pix_fmt,
                size=(codec.height, codec.width),
                extradata=codec.extradata or b"",
                time_base=stream.time_base,
                stamps=stamps,
                stored=stored,
                keyframes=np.sort(stored[keys == 1]),
                zeroed=np.sort(stored[zeroed == 1]),
            )

    def decode(self, numbers: Sequence[int]) -> Frames:
        convert = VideoReformatter()
        frames = np.empty((len(numbers), *self.index.size, 3), np.uint8)
        for position, frame in enumerate(self.raw_frames(numbers)):
            frames[position] = convert.reformat(
                frame, format="rgb24", interpolation=EXACT_CONVERSION, threads=1
            ).to_ndarray()
        return frames

    def raw_frames(self, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        """Yield these frames in the decoder's own pixel format. Raises InputError at one that is damaged."""
        index = self.index
        with self.open() as (container, stream):
            decoded = container.decode(stream)
            last = -1
            for number in numbers:
                if number != last:
                    keyframe = index.keyframe_before(number)
                    self.check_packets(keyframe, number)
                    if keyframe > last + 1 or number < last:
                        container.seek(int(index.stamps[max(keyframe, 0)]), stream=stream)
                        decoded = container.decode(stream)
                    frame = self._advance(decoded, number)
                    last = number
                yield frame

    def check_packets(self, first: int, last: int) -> None:
        """Raise InputError if the packet of a frame from `first` to `last` holds zeroed bytes. Nothing is decoded."""
        for number in self.index.zeroed:
            if first <= number <= last:
                raise self._damaged(f"frame {number} holds zeroed bytes")

    def _advance(self, decoded: Iterator[Any], number: int) -> Any:
        pts = self.index.stamps[number]
        frame = next((frame for frame in decoded if frame.pts >= pts), None)
        if frame is None or frame.pts != pts or frame.is_corrupt:
            raise self._damaged(f"frame {number} cannot be decoded")
        return frame

    def _damaged(self, how: str) -> InputError:
        return InputError(
            f"{self.name} is damaged: {how}\n"
            "  restore the file, or leave out the episodes that `dreamreel inspect` names with `convert --drop`"
        )


@dataclass(frozen=True)
class Clip:
    """Consecutive frames of a reel."""

    file: VideoFile
    length: int
    locate: Callable[[VideoFile], int] = lambda file: 0  # finds the first frame, and checks that the rest are there

    @classmethod
    def of(cls, mp4: bytes, length: int) -> "Clip":
        return cls(VideoFile("a stored clip", mp4), length)

    @cached_property
    def first(self) -> int:
        return self.locate(self.file)

    def __len__(self) -> int:
        return self.length

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        wanted = range(self.length) if numbers is None else numbers
        assert all(0 <= number < self.length for number in wanted)
        return self.file.decode([self.first + number for number in wanted])

    def check_packets(self) -> None:
        """Raise InputError if any of its packets holds zeroed bytes. Nothing is decoded."""
        self.file.check_packets(self.first, self.first + self.length - 1)

    def check_frames(self) -> None:
        """Raise InputError unless every frame decodes. None is converted or kept."""
        for _ in self.file.raw_frames(range(self.first, self.first + self.length)):
            pass

    def head(self, length: int) -> "Clip":
        return replace(self, length=length)


@dataclass(frozen=True, eq=False)
class Decoded:
    """Frames already in memory, as a video."""

    frames: Frames

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        return self.frames if numbers is None else self.frames[list(numbers)]


@dataclass(frozen=True)
class Joined:
    """The first `cut` frames of one video, then all of another."""

    first: Video
    cut: int
    second: Video

    def __len__(self) -> int:
        return self.cut + len(self.second)

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        wanted = range(len(self)) if numbers is None else numbers
        before, after = [n for n in wanted if n < self.cut], [n - self.cut for n in wanted if n >= self.cut]
        return np.concatenate(
            [video.read(some) for video, some in ((self.first, before), (self.second, after)) if some]
        )
