"""From generated frames to one frame for each control step. It comes before labelling, never after."""

from fractions import Fraction

import av
import numpy as np

from reelkit.episode import Frames


def retimed_length(frames: int, steps_per_frame: float) -> int:
    return int((frames - 1) * _ratio(steps_per_frame)) + 1


def _ratio(steps_per_frame: float) -> Fraction:
    return Fraction(steps_per_frame).limit_denominator(1000)


def retime(frames: Frames, steps_per_frame: float) -> Frames:
    """Step n shows the video at frame n / steps_per_frame: that very frame, or FFmpeg's motion-compensated guess."""
    ratio = _ratio(steps_per_frame)
    if ratio == 1:
        return frames
    positions = [step / ratio for step in range(retimed_length(len(frames), steps_per_frame))]
    retimed = frames[[int(position) for position in positions]]
    between = [step for step, position in enumerate(positions) if position.denominator > 1]
    if between:
        retimed[between] = _interpolated(frames, ratio)[between]
    return retimed


def _interpolated(frames: Frames, ratio: Fraction) -> Frames:
    height, width = frames.shape[1:3]
    # The filter needs pictures of at least 32 pixels, and holds back its last two frames.
    padded = np.pad(frames, ((0, 2), (0, max(0, 32 - height)), (0, max(0, 32 - width)), (0, 0)), mode="edge")
    graph = av.filter.Graph()
    block = 8 if min(height, width) < 200 else 16
    graph.link_nodes(
        graph.add_buffer(
            width=padded.shape[2], height=padded.shape[1], format=av.VideoFormat("rgb24"), time_base=Fraction(1)
        ),
        graph.add("format", "yuv444p"),
        graph.add("minterpolate", f"fps={ratio}:mi_mode=mci:mc_mode=obmc:me_mode=bilat:mb_size={block}:scd=none"),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    for number, picture in enumerate(padded):
        frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
        frame.pts = number
        graph.vpush(frame)
    graph.vpush(None)
    steps = retimed_length(len(frames), float(ratio))
    return np.stack([graph.vpull().to_ndarray()[:height, :width] for _ in range(steps)])
