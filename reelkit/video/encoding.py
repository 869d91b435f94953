"""Encoding frames as mp4, with the same bytes on every machine."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import chain
from typing import Any

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from reelkit.episode import Frames

ENCODERS = {"h264": "libx264", "av1": "libsvtav1", "hevc": "libx265"}  # FFmpeg's encoder for each codec
# SVT-AV1 ignores FFmpeg's thread count. One thread gives the same bytes for a third less CPU.
_CODEC_OPTIONS = {"av1": {"svtav1-params": "lp=1"}, "hevc": {"x265-params": "log-level=error:open-gop=0"}}
# x265 has the same presets.
_X264_PRESETS = "ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow"
_PRESETS = {"h264": _X264_PRESETS, "hevc": _X264_PRESETS, "av1": tuple(map(str, range(14)))}
_LOSSLESS_ENCODERS = {
    "h264": ("libx264", {"qp": "0", "preset": "veryfast"}),
    "hevc": ("libx265", {"x265-params": "lossless=1:log-level=error:open-gop=0:pools=none", "preset": "veryfast"}),
    "ffv1": ("ffv1", {"level": "3"}),
}
_BT601 = 6  # FFmpeg's number for the SMPTE 170M matrix
# FFmpeg's default conversion darkens an image by a level or two at every pass.
EXACT_CONVERSION = (
    Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP
)

os.environ.setdefault("SVT_LOG", "1")  # errors only; otherwise twenty lines for every clip


def rational_fps(fps: float) -> Fraction:
    """Return a frame rate as the fraction that FFmpeg takes, such as 30000/1001."""
    return Fraction(fps).limit_denominator(1001)


@dataclass(frozen=True)
class Encoding:
    """The settings of a video encoder."""

    codec: str = "h264"  # a key of `ENCODERS`
    crf: int = 18  # the constant rate factor: lower is closer to the original, and larger
    gop: int = 2  # frames between keyframes; trainers read single frames at random
    preset: str | None = None  # the encoder's speed; None is a fast one
    pix_fmt: str = field(default="yuv420p", metadata={"alias": "pixels"})  # FFmpeg's pixel format

    def for_size(self, height: int, width: int) -> "Encoding":
        """Return these settings, or H.264 in 4:4:4 for an odd size, which subsampled colour cannot hold."""
        is_odd = height % 2 or width % 2
        if is_odd and "444" not in self.pix_fmt:
            return replace(self, codec="h264", pix_fmt="yuv444p")
        return self


PREVIEW = Encoding(crf=22, gop=30)  # for a browser


def encode(frames: Iterable[Frames], fps: float, encoding: Encoding) -> bytes:
    """Encode RGB frames, each uint8 [H, W, 3], as an mp4 in tagged limited-range BT.601.

    It has no B-frames, so it can be cut after any frame without encoding it again.
    """
    remaining = iter(frames)
    first = next(remaining)
    height, width = first.shape[:2]
    encoding = encoding.for_size(height, width)

    buffer = io.BytesIO()
    reformatter = VideoReformatter()
    with av.open(buffer, "w", format="mp4") as container:
        stream: Any = container.add_stream(ENCODERS[encoding.codec], rational_fps(fps), options=_options(encoding))
        stream.height = height
        stream.width = width
        stream.pix_fmt = encoding.pix_fmt
        stream.codec_context.colorspace = _BT601
        stream.codec_context.color_range = ColorRange.MPEG
        stream.codec_context.thread_count = 1  # the same bytes on any machine; callers encode clips side by side
        for number, image in enumerate(chain([first], remaining)):
            frame = reformatter.reformat(
                av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), format="rgb24"),
                format=encoding.pix_fmt,
                dst_colorspace=Colorspace.ITU601,
                dst_color_range=ColorRange.MPEG,
                interpolation=EXACT_CONVERSION,
                threads=1,
            )
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())  # flushes the encoder
    return buffer.getvalue()


def _options(encoding: Encoding) -> dict[str, str]:
    preset = encoding.preset
    if preset not in _PRESETS[encoding.codec]:  # a transcoded dataset may still declare its old codec's
        preset = "12" if encoding.codec == "av1" else "veryfast"
    options = {"crf": str(encoding.crf), "g": str(encoding.gop), "bf": "0", "preset": preset}
    return options | _CODEC_OPTIONS.get(encoding.codec, {})


def can_encode(codec: str, pix_fmt: str) -> bool:
    """Tell whether one of `ENCODERS` writes this codec in this pixel format."""
    formats = av.Codec(ENCODERS[codec], "w").video_formats if codec in ENCODERS else None
    return any(known.name == pix_fmt for known in formats or ())


def lossless_codec(codec: str, pix_fmt: str) -> str:
    """Return the codec in which `encode_losslessly` can hold such video: its own, if possible."""
    usable = (name for name in (codec, "hevc") if name in _LOSSLESS_ENCODERS and can_encode(name, pix_fmt))
    return next(usable, "ffv1")


def encode_losslessly(frames: Iterable[av.VideoFrame], fps: float, codec: str) -> bytes:
    """Encode decoded frames as an mp4 that decodes to the same values, in the same pixel format."""
    remaining = iter(frames)
    first = next(remaining)
    encoder, options = _LOSSLESS_ENCODERS[codec]
    rate = rational_fps(fps)
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream: Any = container.add_stream(encoder, rate, options=options | {"g": str(Encoding.gop), "bf": "0"})
        stream.height = first.height
        stream.width = first.width
        stream.pix_fmt = first.format.name
        stream.codec_context.colorspace = first.colorspace
        stream.codec_context.color_range = first.color_range
        stream.codec_context.thread_count = 1
        for number, frame in enumerate(chain([first], remaining)):
            frame.pts = number
            frame.time_base = 1 / rate
            frame.pict_type = PictureType.NONE  # or the encoder would repeat the source's keyframes
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return buffer.getvalue()
