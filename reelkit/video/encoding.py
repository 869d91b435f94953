"""Frames to mp4."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from reelkit.episode import Frames
from reelkit.errors import InputError

ENCODERS = {"h264": "libx264", "av1": "libsvtav1", "hevc": "libx265"}
# SVT-AV1 ignores FFmpeg's thread count. One thread gives the same bytes for a third less CPU.
_OWN_OPTIONS = {"av1": {"svtav1-params": "lp=1"}, "hevc": {"x265-params": "log-level=error:open-gop=0"}}
_BT601 = 6  # FFmpeg's number for the SMPTE 170M matrix
# FFmpeg's default conversion darkens a picture by a level or two at every pass.
EXACT_CONVERSION = (
    Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP
)

os.environ.setdefault("SVT_LOG", "1")  # errors only; otherwise twenty lines for every clip


def rate(fps: float) -> Fraction:
    return Fraction(fps).limit_denominator(1001)


@dataclass(frozen=True)
class Encoding:
    codec: str = "h264"
    crf: int = 18
    gop: int = 2  # frames between keyframes; trainers read single frames at random
    preset: str | None = None
    pixels: str = "yuv420p"


PREVIEW = Encoding(crf=22, gop=30)  # for a browser


def encode(frames: Iterable[Frames], fps: float, encoding: Encoding) -> bytes:
    """An mp4 in tagged limited-range BT.601, with no reordered frames, so that it can be cut anywhere."""
    first = next(rest := iter(frames))
    height, width = first.shape[:2]
    if encoding.pixels == "yuv420p" and (height % 2 or width % 2):
        raise InputError(f"{width}x{height} pictures cannot be stored as 4:2:0 video, which needs even sizes")
    options = {"crf": str(encoding.crf), "g": str(encoding.gop), "bf": "0"}
    options["preset"] = encoding.preset or ("12" if encoding.codec == "av1" else "veryfast")
    options |= _OWN_OPTIONS.get(encoding.codec, {})
    file, convert = io.BytesIO(), VideoReformatter()
    with av.open(file, "w", format="mp4") as container:
        stream: Any = container.add_stream(ENCODERS[encoding.codec], rate(fps), options=options)
        stream.height, stream.width, stream.pix_fmt = height, width, encoding.pixels
        stream.codec_context.colorspace, stream.codec_context.color_range = _BT601, ColorRange.MPEG
        stream.codec_context.thread_count = 1  # the same bytes on any machine; callers encode clips side by side
        for number, picture in enumerate(chain([first], rest)):
            frame = convert.reformat(
                av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(picture), format="rgb24"),
                format=encoding.pixels,
                dst_colorspace=Colorspace.ITU601,
                dst_color_range=ColorRange.MPEG,
                interpolation=EXACT_CONVERSION,
                threads=1,
            )
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()
