"""Joining clips into one mp4 by copying their packets. That is fast, and the frames stay exactly as they were."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from reelkit.episode import Video
from reelkit.errors import WorkError
from reelkit.video.clips import Clip, Joined
from reelkit.video.encoding import Encoding, encode, encode_losslessly, rational_fps

SECOND_PASS_CRF = 14  # for video that has been compressed once already
MIN_REORDER_DELAY = 2  # frames; clips with B-frames get at least this, so that more of them can share a file


class Packet(NamedTuple):
    """One compressed frame."""

    data: bytes
    number: int  # in display order, from the start of its episode
    is_keyframe: bool


@dataclass(frozen=True)
class Packed:
    """One episode's video from one camera, as compressed packets."""

    clips: list[Clip]  # where the packets came from
    packets: list[Packet]  # in decode order
    delay: int  # frames by which decoding must run ahead of display
    stream_signature: tuple[object, ...]  # videos may share a file only if this is equal, or they decode to garbage


def pack(video: Video, fps: float, encoding: Encoding) -> Packed:
    """Return a video's packets in the codec of `encoding`. They are copied where possible, and otherwise encoded."""
    if isinstance(video, Joined):
        parts = (video.first, video.cut), (video.second, len(video.second))
        clips = [_copyable_clip(part, length, fps, encoding, joining=True) for part, length in parts if length]
    else:
        clips = [_copyable_clip(video, len(video), fps, encoding, joining=False)]
    if not _can_share_a_stream(clips):
        finer = replace(encoding, crf=min(encoding.crf, SECOND_PASS_CRF))
        return pack(Clip.of(encode(video.read(), fps, finer), len(video)), fps, encoding)
    return _packed(clips)


def pack_losslessly(clip: Clip, fps: float, codec: str) -> Packed:
    """Return packets in `codec` that decode to exactly the clip's values. They are copied where possible."""
    if clip.file.index.codec != codec or not _decodes_alone(clip, allow_reordering=True):
        encoded = Clip.of(encode_losslessly(clip.file.raw_frames(clip.in_file), fps, codec), len(clip))
        _require_same_values(clip, encoded)
        clip = encoded
    return _packed([clip])


def _require_same_values(original: Clip, encoded: Clip) -> None:
    """Check an encoder's work. x265 has settings and sizes at which its lossless mode changes values."""
    for frames in zip(*(clip.file.raw_frames(clip.in_file) for clip in (original, encoded)), strict=True):
        if not np.array_equal(*(frame.to_ndarray(format="gray16le") for frame in frames)):
            raise WorkError(
                f"this FFmpeg cannot encode {original.file.name} again without changing its values\n"
                "  leave that camera out with `convert --camera NAME=`"
            )


def _packed(clips: list[Clip]) -> Packed:
    packets: list[Packet] = []
    for clip in clips:
        packets.extend(_read_packets(clip, first_number=len(packets)))
    delay = max(position - packet.number for position, packet in enumerate(packets))
    if delay:
        delay = max(delay, MIN_REORDER_DELAY)
    index = clips[0].file.index
    stream_signature = index.codec, index.pix_fmt, index.size, index.extradata, delay
    return Packed(clips, packets, delay, stream_signature)


def _can_share_a_stream(clips: list[Clip]) -> bool:
    """Tell whether clips of one codec can follow each other in one episode."""
    indexes = [clip.file.index for clip in clips]
    if len({index.pix_fmt for index in indexes}) > 1:
        return False
    # Each AV1 keyframe carries its encoder's settings. Other codecs keep one set for a whole file, and a decoder
    # that seeks would apply it to the wrong clip.
    return indexes[0].codec == "av1" or len({index.extradata for index in indexes}) == 1


def _copyable_clip(video: Video, length: int, fps: float, encoding: Encoding, joining: bool) -> Clip:
    """Return the first `length` frames as a clip whose packets can be copied. They are encoded if need be."""
    if isinstance(video, Clip) and video.file.index.codec == encoding.codec:
        head = video.head(length)
        if _decodes_alone(head, allow_reordering=not joining):
            return head
    return Clip.of(encode(video.read(range(length)), fps, encoding), length)


def _decodes_alone(clip: Clip, allow_reordering: bool) -> bool:
    """Tell whether the clip's packets would decode in a new mp4, without the rest of their file."""
    index = clip.file.index
    numbers = _decode_order(clip)
    if allow_reordering:
        numbers = np.sort(numbers)
    has_only_own_frames = np.array_equal(numbers, np.arange(len(clip)))
    has_mp4_framing = index.codec == "av1" or index.extradata[:1] == b"\x01"  # MPEG-TS frames its packets differently
    starts_at_keyframe = index.last_keyframe(clip.first) == clip.first
    return clip.is_consecutive and has_only_own_frames and has_mp4_framing and starts_at_keyframe


def _decode_order(clip: Clip) -> NDArray[np.int64]:
    """Return the frame numbers, counted from the clip's start, of the `len(clip)` packets that are stored there."""
    decode_order = clip.file.index.decode_order
    start = int(np.argmax(decode_order == clip.first))
    return decode_order[start : start + len(clip)] - clip.first


def _read_packets(clip: Clip, first_number: int) -> Iterator[Packet]:
    """Yield the clip's packets in decode order, with its frames numbered from `first_number`."""
    first_pts = int(clip.file.index.pts[clip.first])
    with clip.file.open() as (container, stream):
        if clip.first:
            container.seek(first_pts, stream=stream)
        from_first = dropwhile(lambda packet: packet.pts != first_pts, container.demux(stream))
        for packet, number in zip(islice(from_first, len(clip)), _decode_order(clip).tolist(), strict=True):
            yield Packet(bytes(packet), first_number + number, packet.is_keyframe)


class Mp4Muxer:
    """An mp4 in memory, to which videos with the stream signature of `like` are appended. Frame n is at n / fps."""

    def __init__(self, like: Packed, fps: float) -> None:
        self.stream_signature = like.stream_signature
        self.num_frames = 0
        self.num_bytes = 0
        self._time_base = 1 / rational_fps(fps)
        self._buffer = io.BytesIO()
        self._container = av.open(self._buffer, "w", format="mp4")
        with like.clips[0].file.open() as (_, template):
            self._stream = self._container.add_stream_from_template(template, opaque=True)
        self._stream.time_base = self._time_base

    def append(self, video: Packed) -> None:
        """Copy a video's packets to the end of the file."""
        assert video.stream_signature == self.stream_signature
        for position, (data, number, is_keyframe) in enumerate(video.packets):
            packet = av.Packet(data)
            packet.pts = self.num_frames + number
            packet.dts = self.num_frames + position - video.delay
            packet.duration = 1
            packet.time_base = self._time_base
            packet.is_keyframe = is_keyframe
            packet.stream = self._stream
            self._container.mux_one(packet)
            self.num_bytes += len(data)
        self.num_frames += len(video.packets)

    def finish(self) -> bytes:
        """Close the file, and return its bytes."""
        self._container.close()
        return self._buffer.getvalue()


def to_mp4(video: Packed, fps: float) -> bytes:
    """Return an mp4 that holds only this video."""
    muxer = Mp4Muxer(video, fps)
    muxer.append(video)
    return muxer.finish()
