"""Joining clips into one mp4 by copying their packets: fast, and the pictures stay exactly as they were."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from typing import Any

import av
import numpy as np

from reelkit.episode import Video
from reelkit.video.clips import Clip, Joined
from reelkit.video.encoding import Encoding, encode, rate

SECOND_PASS_CRF = 14  # for video that has been compressed once already


@dataclass(frozen=True)
class Packed:
    """One episode's video as compressed packets."""

    clips: list[Clip]
    packets: list[tuple[bytes, int, bool]]  # in stored order: data, frame number, whether a keyframe
    delay: int  # frames by which decoding must run ahead of display
    stream_signature: tuple[
        object, ...
    ]  # videos may share a file only if this is equal; otherwise they decode to garbage


def pack(video: Video, fps: float, encoding: Encoding) -> Packed:
    """Copies what can be copied, and encodes the rest."""
    if isinstance(video, Joined):
        halves = (video.first, video.cut), (video.second, len(video.second))
        clips = [_copyable(half, length, fps, encoding, joining=True) for half, length in halves if length]
    else:
        clips = [_copyable(video, len(video), fps, encoding, joining=False)]
    index = clips[0].file.index
    # Each AV1 keyframe carries its encoder's settings. Other codecs keep one set for a whole file, and a decoder
    # that seeks would apply it to the wrong half.
    settings = {(c.file.index.pixels, index.codec == "av1" or c.file.index.extradata) for c in clips}
    if len(settings) > 1:
        finer = replace(encoding, crf=min(encoding.crf, SECOND_PASS_CRF))
        return pack(Clip.of(encode(video.read(), fps, finer), len(video)), fps, encoding)

    packets: list[tuple[bytes, int, bool]] = []
    for clip in clips:
        offset = len(packets)
        packets += [(data, offset + number, key) for data, number, key in _packets(clip)]
    delay = max(position - number for position, (_, number, _) in enumerate(packets))
    delay = max(delay, 2) if delay else 0
    return Packed(clips, packets, delay, (index.codec, index.pixels, index.size, index.extradata, delay))


def _copyable(video: Video, length: int, fps: float, encoding: Encoding, joining: bool) -> Clip:
    """The first `length` frames as a clip whose packets stand alone."""
    if isinstance(video, Clip) and (index := video.file.index).codec == encoding.codec:
        numbers = _stored_order(video.head(length))
        alone = np.array_equal(numbers if joining else np.sort(numbers), np.arange(length))
        framed = index.codec == "av1" or index.extradata[:1] == b"\x01"  # as mp4 frames packets, not as MPEG-TS
        if alone and framed and index.keyframe_before(video.first) == video.first:
            return video.head(length)
    return Clip.of(encode(video.read(range(length)), fps, encoding), length)


def _stored_order(clip: Clip) -> Any:
    stored = clip.file.index.stored
    start = int(np.argmax(stored == clip.first))
    return stored[start : start + len(clip)] - clip.first


def _packets(clip: Clip) -> Iterator[tuple[bytes, int, bool]]:
    pts = int(clip.file.index.stamps[clip.first])
    with clip.file.open() as (container, stream):
        if clip.first:
            container.seek(pts, stream=stream)
        packets = islice(dropwhile(lambda packet: packet.pts != pts, container.demux(stream)), len(clip))
        for packet, number in zip(packets, _stored_order(clip).tolist(), strict=True):
            yield bytes(packet), number, packet.is_keyframe


class Mp4Muxer:
    """A growing mp4 at a constant rate: frame n is shown at exactly n / fps."""

    def __init__(self, like: Packed, fps: float) -> None:
        self.stream_signature, self.frames, self.size = like.stream_signature, 0, 0
        self._file, self._time_base = io.BytesIO(), 1 / rate(fps)
        self._container = av.open(self._file, "w", format="mp4")
        with like.clips[0].file.open() as (_, template):
            self._stream = self._container.add_stream_from_template(template, opaque=True)
        self._stream.time_base = self._time_base

    def append(self, video: Packed) -> None:
        assert video.stream_signature == self.stream_signature
        for position, (data, number, keyframe) in enumerate(video.packets):
            packet = av.Packet(data)
            packet.pts, packet.dts = self.frames + number, self.frames + position - video.delay
            packet.duration, packet.time_base, packet.is_keyframe = 1, self._time_base, keyframe
            packet.stream = self._stream
            self._container.mux_one(packet)
            self.size += len(data)
        self.frames += len(video.packets)

    def finish(self) -> bytes:
        self._container.close()
        return self._file.getvalue()


def to_mp4(video: Packed, fps: float) -> bytes:
    muxer = Mp4Muxer(video, fps)
    muxer.append(video)
    return muxer.finish()
