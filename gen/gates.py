"""The gates on a chunk's video. Each is declared once, below, with the sentence that a user sees when it fails."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reelkit.episode import Floats, Frames, Views
from reelkit.gates import Gate, GateRule, Margin, Metric, measure_all
from reelkit.video.thumbnails import distance, thumbnails

MOTION_SPAN_FRAMES = 4
SHARPNESS_STRIDE_FRAMES = 4
FRAMES_AFTER_SEAM = 3  # whose steps the step at the seam is compared with
GREEN = 1  # the channel that stands for brightness
METRIC_DECIMALS = 4
# In grey levels. They keep a logarithm finite where nothing moves, or where an image is flat.
MOTION_FLOOR = 0.01
STEP_FLOOR = 0.5
CONTRAST_FLOOR = 0.1


@dataclass(frozen=True, eq=False)
class ChunkVideo:
    """What a chunk gate is given. Each camera's frames are uint8 [T, H, W, 3], at the size of its tile."""

    views: Views  # the last frame of the chunk's context as the model drew it, and then the new frames
    start: Views  # the rollout's real start frame, with T = 1

    @cached_property
    def thumbnails(self) -> Floats:
        """[T, cameras, 16, 16, 3], with the cameras in the order of their keys."""
        return thumbnails(self.views)

    @cached_property
    def motion(self) -> Floats:
        """The change over each few frames, in grey levels, in the camera that changes most."""
        changes = distance(self.thumbnails[MOTION_SPAN_FRAMES:], self.thumbnails[:-MOTION_SPAN_FRAMES])
        return np.asarray(changes.max(axis=1))

    @cached_property
    def contrast_gain(self) -> dict[str, Floats]:
        """For each camera and some of the new frames: the logarithm of its fine contrast over that of the start."""
        return {
            camera: _log_contrast(frames[::-SHARPNESS_STRIDE_FRAMES][:-1]) - _log_contrast(self.start[camera])
            for camera, frames in sorted(self.views.items())
        }

    def motion_of_each_frame(self) -> list[float]:
        """Return `motion` with one value for each new frame."""
        padded = np.pad(self.motion, (MOTION_SPAN_FRAMES - 1, 0), mode="edge")
        return list(padded.astype(float).round(2).tolist())

    def by_camera(self, values: Floats) -> dict[str, float]:
        """Name values that are in the order of `thumbnails`."""
        return dict(zip(sorted(self.views), values, strict=True))


class ChunkGate(Gate[ChunkVideo]):
    """A gate that every attempt at a chunk must pass."""


def chunk_gate(
    sentence: str, margin: Margin | None = None, may_fail_when_done: bool = False
) -> Callable[[Callable[[ChunkVideo], Metric]], ChunkGate]:
    """Declare a function as a gate, under its own name. `sentence` says what is wrong when the gate fails."""
    rule = GateRule(sentence, margin or Margin(), may_fail_when_done)
    return lambda measure: ChunkGate(measure.__name__, measure, rule)


@chunk_gate("Nothing moves, although the task does not look done.", Margin(0.5), may_fail_when_done=True)
def frozen(chunk: ChunkVideo) -> Metric:
    return float(-np.log(chunk.motion.max() + MOTION_FLOOR))


@chunk_gate("The step at the seam is much larger than the next ones.", Margin(minimum=0.2))
def jump(chunk: ChunkVideo) -> Metric:
    steps = distance(chunk.thumbnails[1:], chunk.thumbnails[:-1])
    after_seam = steps[1 : 1 + FRAMES_AFTER_SEAM].max(axis=0)
    return chunk.by_camera(np.log((steps[0] + STEP_FLOOR) / (after_seam + STEP_FLOOR)))


@chunk_gate("The colours have drifted from those of the start frame, or a tile is black.", Margin(minimum=5))
def colour(chunk: ChunkVideo) -> Metric:
    change = chunk.thumbnails[1::2] - thumbnails(chunk.start)
    shift = np.median(change, axis=(2, 3))  # over the image, so that it follows the light and not the arm
    return chunk.by_camera(np.abs(shift).max(axis=(0, 2)))


@chunk_gate("Fine contrast has been lost since the start frame.", Margin(0.5, minimum=0.15))
def blur(chunk: ChunkVideo) -> Metric:
    return {camera: -gain.min() for camera, gain in chunk.contrast_gain.items()}


@chunk_gate("There is more fine contrast than in the start frame.", Margin(minimum=0.25))
def noise(chunk: ChunkVideo) -> Metric:
    return {camera: gain.max() for camera, gain in chunk.contrast_gain.items()}


CHUNK_GATES = [value for value in list(globals().values()) if isinstance(value, ChunkGate)]


def measure_chunk(chunk: ChunkVideo, gates: Iterable[ChunkGate] = CHUNK_GATES) -> dict[str, float]:
    """Return the gates' metrics for one chunk."""
    return measure_all(gates, chunk, METRIC_DECIMALS)


def _log_contrast(frames: Frames) -> Floats:
    """For each frame, the logarithm of its Laplacian's size, which blur lowers and noise raises."""
    grey = frames[..., GREEN].astype(np.float32)
    laplacian = (
        4 * grey[:, 1:-1, 1:-1] - grey[:, :-2, 1:-1] - grey[:, 2:, 1:-1] - grey[:, 1:-1, :-2] - grey[:, 1:-1, 2:]
    )
    root_mean_square = np.sqrt(np.square(laplacian).mean(axis=(1, 2)))
    return np.asarray(np.log(root_mean_square + CONTRAST_FLOOR))
