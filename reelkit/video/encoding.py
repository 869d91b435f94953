"""Encoding frames as mp4, with the same bytes on every machine."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from reelkit.episode import Frames
from reelkit.errors import InputError

ENCODERS = {"h264": "libx264", "av1": "libsvtav1", "hevc": "libx265"}  # FFmpeg's encoder for each codec
# SVT-AV1 ignores FFmpeg's thread count. One thread gives the same bytes for a third less CPU.
_CODEC_OPTIONS = {"av1": {"svtav1-params": "lp=1"}, "hevc": {"x265-params": "log-level=error:open-gop=0"}}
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


PREVIEW = Encoding(crf=22, gop=30)  # for a browser


def encode(frames: Iterable[Frames], fps: float, encoding: Encoding) -> bytes:
    """Encode RGB frames, each uint8 [H, W, 3], as an mp4 in tagged limited-range BT.601.

    It has no B-frames, so it can be cut after any frame without encoding it again.
    """
    remaining = iter(frames)
    first = next(remaining)
    height, width = first.shape[:2]
    if encoding.pix_fmt == "yuv420p" and (height % 2 or width % 2):
        raise InputError(f"{width}x{height} images cannot be stored as 4:2:0 video, which needs even sizes")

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
    fast_preset = "12" if encoding.codec == "av1" else "veryfast"
    options = {"crf": str(encoding.crf), "g": str(encoding.gop), "bf": "0", "preset": encoding.preset or fast_preset}
    return options | _CODEC_OPTIONS.get(encoding.codec, {})
