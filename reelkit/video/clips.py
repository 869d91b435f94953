"""Decoding exactly the frames that are asked for. Frames are numbered from 0, in display order."""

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
DROP_ADVICE = "leave out the episodes that `dreamreel inspect` names with `convert --drop`"
LFS_POINTER = b"version https://git-lfs"  # how the text that stands in for a large file begins


def refuse_lfs_pointer(head: bytes, where: str) -> None:
    """Raise InputError if `head`, the first bytes of a file, shows that Git LFS has not fetched the file."""
    if head.startswith(LFS_POINTER):
        raise InputError(f"{where} is a Git LFS pointer, not the file itself\n  run `git lfs pull` in that clone")


@dataclass(frozen=True, eq=False)
class PacketIndex:
    """What one pass over a video file's packets shows, without decoding them. Each packet holds one frame."""

    codec: str
    pix_fmt: str
    size: tuple[int, int]  # height, width
    extradata: bytes  # the encoder's settings, which the decoder needs
    time_base: Fraction  # seconds in one unit of `pts`
    pts: NDArray[np.int64]  # each frame's presentation timestamp, rising
    decode_order: NDArray[np.int64]  # frame numbers, in the order in which their packets are stored
    keyframes: NDArray[np.int64]  # frame numbers, rising
    zeroed: NDArray[np.int64]  # the frames whose packets were partly overwritten with zeros

    @property
    def fps(self) -> float | None:
        """The mean frame rate, or None for a file with one frame."""
        seconds = int(self.pts[-1] - self.pts[0]) * self.time_base
        return float((len(self.pts) - 1) / seconds) if seconds else None

    @cached_property
    def seconds(self) -> NDArray[np.float64]:
        """Each frame's time."""
        return self.pts.astype(np.float64) * float(self.time_base)

    def last_keyframe(self, number: int) -> int:
        """Return the last keyframe at or before frame `number`, or -1 if the file starts after that keyframe."""
        position = np.searchsorted(self.keyframes, number, side="right")
        return int(self.keyframes[position - 1]) if position else -1


def _is_zeroed(packet: bytes) -> bool:
    """Tell whether a packet has the run of zeros that a failed disk or copy leaves. Decoders often hide one."""
    return packet.startswith(bytes(4)) or bytes(MIN_ZEROED_BYTES) in packet.rstrip(b"\0")  # padding may follow


class VideoFile:
    """One video file, which may hold many episodes. It is not opened until it is needed.

    `name` is for error messages. `source` is the file's bytes, or a function that fetches it and returns its path.
    """

    def __init__(self, name: str, source: bytes | Callable[[], Path]) -> None:
        self.name = name
        self.source = source

    @contextmanager
    def open(self) -> Iterator[tuple[Any, Any]]:
        """Yield PyAV's container and its video stream. FFmpeg's errors inside the block become InputError."""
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
                    refuse_lfs_pointer(file.read(len(LFS_POINTER)), self.name)
            raise InputError(f"{self.name} cannot be read as video: {error.strerror}") from None

    @property
    def num_frames(self) -> int:
        """The number of frames, counted from the packets and not taken from the file's header."""
        return len(self.index.pts)

    @cached_property
    def index(self) -> PacketIndex:
        """The file's format, timestamps and keyframes. Its packets are read once, on first use."""
        with self.open() as (container, stream):
            context = stream.codec_context
            codec = context.codec.canonical_name
            zeros_mean_damage = codec in ENCODERS  # other codecs may store a black image as zeros
            packets = [
                (packet.pts, packet.is_keyframe, zeros_mean_damage and _is_zeroed(bytes(packet)))
                for packet in container.demux(stream)
                if packet.size and not packet.is_discard
            ]
            if not packets or any(pts is None for pts, _, _ in packets):
                raise InputError(f"{self.name} holds no timed frames")
            packet_pts, is_keyframe, is_zeroed = np.array(packets, np.int64).T
            frame_pts = np.unique(packet_pts)
            if len(frame_pts) < len(packet_pts):
                raise InputError(f"{self.name} has several frames with the same timestamp")
            decode_order = np.searchsorted(frame_pts, packet_pts)
            return PacketIndex(
                codec=codec,
                pix_fmt=context.pix_fmt,
                size=(context.height, context.width),
                extradata=context.extradata or b"",
                time_base=stream.time_base,
                pts=frame_pts,
                decode_order=decode_order,
                keyframes=np.sort(decode_order[is_keyframe == 1]),
                zeroed=np.sort(decode_order[is_zeroed == 1]),
            )

    def decode(self, numbers: Sequence[int]) -> Frames:
        """Return the frames with these numbers as RGB, uint8 [len(numbers), H, W, 3]."""
        reformatter = VideoReformatter()
        frames = np.empty((len(numbers), *self.index.size, 3), np.uint8)
        for position, frame in enumerate(self.raw_frames(numbers)):
            rgb = reformatter.reformat(frame, format="rgb24", interpolation=EXACT_CONVERSION, threads=1)
            frames[position] = rgb.to_ndarray()
        return frames

    def raw_frames(self, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        """Yield these frames in the decoder's own pixel format. Raises InputError at one that is damaged."""
        index = self.index
        with self.open() as (container, stream):
            decoded = container.decode(stream)
            previous = -1
            for number in numbers:
                if number != previous:
                    keyframe = index.last_keyframe(number)
                    self.check_packets(keyframe, number)
                    # Seek only where that saves decoding, or to go back.
                    if keyframe > previous + 1 or number < previous:
                        container.seek(int(index.pts[max(keyframe, 0)]), stream=stream)
                        decoded = container.decode(stream)
                    frame = self._decode_up_to(decoded, number)
                    previous = number
                yield frame

    def check_packets(self, first: int, last: int) -> None:
        """Raise InputError if the packet of a frame from `first` to `last` holds zeroed bytes. Nothing is decoded."""
        damaged = [number for number in self.index.zeroed if first <= number <= last]
        if damaged:
            raise self._damage_error(f"frame {damaged[0]} holds zeroed bytes")

    def _decode_up_to(self, decoded: Iterator[Any], number: int) -> Any:
        pts = self.index.pts[number]
        frame = next((frame for frame in decoded if frame.pts >= pts), None)
        if frame is None or frame.pts != pts or frame.is_corrupt:
            raise self._damage_error(f"frame {number} cannot be decoded")
        return frame

    def _damage_error(self, cause: str) -> InputError:
        return InputError(f"{self.name} is damaged: {cause}\n  restore the file, or {DROP_ADVICE}")


@dataclass(frozen=True)
class Clip:
    """A `Video` made of `length` frames of a video file. They are the file's first, unless `locate` finds others."""

    file: VideoFile
    length: int
    locate: Callable[[VideoFile], Sequence[int]] | None = None  # raises InputError if the frames are not all there

    @classmethod
    def of(cls, mp4: bytes, length: int) -> "Clip":
        """Return the first `length` frames of an mp4 that is in memory."""
        return cls(VideoFile("a stored clip", mp4), length)

    @cached_property
    def in_file(self) -> Sequence[int]:
        """The number that each of the clip's frames has in the file."""
        return self.locate(self.file)[: self.length] if self.locate else range(self.length)

    @property
    def first(self) -> int:
        """The number that the clip's first frame has in the file."""
        return self.in_file[0]

    @property
    def is_consecutive(self) -> bool:
        """Whether the clip neither skips nor repeats a frame of the file."""
        return bool((np.diff(self.in_file) == 1).all())

    def __len__(self) -> int:
        return self.length

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        """Decode the frames with these numbers, counted from the clip's start, or all of its frames."""
        if numbers is None:
            numbers = range(self.length)
        assert all(0 <= number < self.length for number in numbers)
        return self.file.decode([self.in_file[number] for number in numbers])

    def check_packets(self) -> None:
        """Raise InputError if any of the clip's packets holds zeroed bytes. Nothing is decoded."""
        self.file.check_packets(min(self.in_file), max(self.in_file))

    def check_frames(self) -> None:
        """Raise InputError unless every frame decodes. None is converted or kept."""
        for _ in self.file.raw_frames(self.in_file):
            pass

    def head(self, length: int) -> "Clip":
        """Return the clip's first `length` frames as a clip."""
        return replace(self, length=length)


@dataclass(frozen=True)
class Joined:
    """A `Video` made of the first `cut` frames of one video, then all frames of another."""

    first: Video
    cut: int
    second: Video

    def __len__(self) -> int:
        return self.cut + len(self.second)

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        """Return the frames with these rising numbers, or all frames."""
        if numbers is None:
            numbers = range(len(self))
        in_first = [number for number in numbers if number < self.cut]
        in_second = [number - self.cut for number in numbers if number >= self.cut]
        parts = []
        if in_first:
            parts.append(self.first.read(in_first))
        if in_second:
            parts.append(self.second.read(in_second))
        return np.concatenate(parts)
