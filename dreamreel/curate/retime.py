"""Resampling generated video to one frame for each control step. It comes before labelling, never after."""

from fractions import Fraction

import av
import numpy as np

from reelkit.episode import Frames

MAX_DENOMINATOR = 1000  # of `steps_per_frame`, as a fraction

# What FFmpeg's `minterpolate` filter needs, and the blocks whose motion it follows.
MIN_FILTER_PIXELS = 32  # on each side
HELD_BACK_FRAMES = 2  # at the end of its input
SMALL_IMAGE_PIXELS = 200  # an image with a shorter side gets small blocks
SMALL_BLOCK_PIXELS = 8
LARGE_BLOCK_PIXELS = 16


def retimed_length(frames: int, steps_per_frame: float) -> int:
    """Return how many frames `retime` makes from so many."""
    return int((frames - 1) * _as_fraction(steps_per_frame)) + 1


def retime(frames: Frames, steps_per_frame: float) -> Frames:
    """Resample uint8 [T, H, W, 3], so that frame n of the result shows the moment of frame n / steps_per_frame.

    Where that is a whole number the frame is copied. The others are interpolated with motion compensation.
    """
    ratio = _as_fraction(steps_per_frame)
    if ratio == 1:
        return frames
    num_steps = retimed_length(len(frames), steps_per_frame)
    positions = [step / ratio for step in range(num_steps)]
    retimed = frames[[int(position) for position in positions]]
    between_frames = [step for step, position in enumerate(positions) if position.denominator > 1]
    if between_frames:
        retimed[between_frames] = _interpolate(frames, ratio, num_steps)[between_frames]
    return retimed


def _as_fraction(steps_per_frame: float) -> Fraction:
    return Fraction(steps_per_frame).limit_denominator(MAX_DENOMINATOR)


def _interpolate(frames: Frames, ratio: Fraction, num_steps: int) -> Frames:
    """Return `num_steps` frames at `ratio` times the rate, all made by FFmpeg's filter."""
    height, width = frames.shape[1:3]
    padded_height = max(height, MIN_FILTER_PIXELS)
    padded_width = max(width, MIN_FILTER_PIXELS)
    padding = (0, HELD_BACK_FRAMES), (0, padded_height - height), (0, padded_width - width), (0, 0)
    block = SMALL_BLOCK_PIXELS if min(height, width) < SMALL_IMAGE_PIXELS else LARGE_BLOCK_PIXELS

    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(
            width=padded_width, height=padded_height, format=av.VideoFormat("rgb24"), time_base=Fraction(1)
        ),
        graph.add("format", "yuv444p"),
        graph.add("minterpolate", f"fps={ratio}:mi_mode=mci:mc_mode=obmc:me_mode=bilat:mb_size={block}:scd=none"),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    for number, image in enumerate(np.pad(frames, padding, mode="edge")):
        frame = av.VideoFrame.from_ndarray(image, format="rgb24")
        frame.pts = number
        graph.vpush(frame)
    graph.vpush(None)  # the end of the input
    return np.stack([graph.vpull().to_ndarray()[:height, :width] for _ in range(num_steps)])
