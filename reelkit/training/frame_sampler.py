"""Random frames for training, from more video than fits in memory.

A shuffle buffer holds frames drawn from all episodes. While it is trained on, threads decode the next one.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reelkit.episode import Episode, Frames, Views
from reelkit.parallel import prefetch_map

MAX_BUFFER_BYTES = 1_500_000_000  # two buffers are in memory at a time
USES_PER_FRAME = 6  # how often a decoded frame is trained on, on average, before its buffer is replaced
DECODE_BATCH = 64  # frames


@dataclass(frozen=True, eq=False)
class ShuffleBuffer:
    """Decoded frames from all the episodes, in their order."""

    images: Frames  # [N, ...], as `prepare` gave them
    rows: NDArray[np.int64]  # [N], rising: each frame's number, counted through all the episodes


class FrameSampler:
    """Gives the shuffle buffer for each of `steps` training steps of `batch` frames.

    `prepare` turns some of an episode's frames into the uint8 images that the network takes.
    """

    def __init__(
        self, episodes: Sequence[Episode], prepare: Callable[[Views], Frames], steps: int, batch: int, seed: int
    ) -> None:
        self.starts = np.cumsum([0, *map(len, episodes)])  # each episode's first row, and then the number of rows
        self._episodes = episodes
        self._prepare = prepare
        self._steps = steps
        self._seed = seed

        image = prepare(episodes[0].views([0]))[0]
        self._image_shape = image.shape
        self._num_rows = int(self.starts[-1])
        frames_needed = steps * batch
        self._buffer_frames = min(self._num_rows, MAX_BUFFER_BYTES // image.nbytes, frames_needed)
        if self._buffer_frames == self._num_rows:
            self._num_buffers = 1
        else:
            self._num_buffers = math.ceil(frames_needed / (USES_PER_FRAME * self._buffer_frames))
        self._buffers: dict[int, Future[ShuffleBuffer]] = {}
        self._loader = ThreadPoolExecutor(1)

    def buffer(self, step: int) -> ShuffleBuffer:
        """Return the buffer for this step. It depends only on the step, so resumed training sees the same frames."""
        current = step * self._num_buffers // self._steps
        current_and_next = range(current, min(current + 2, self._num_buffers))
        self._buffers = {
            number: self._buffers.get(number) or self._loader.submit(self._load, number) for number in current_and_next
        }
        return self._buffers[current].result()

    def _load(self, number: int) -> ShuffleBuffer:
        rng = np.random.default_rng([self._seed, number])
        rows = np.sort(rng.choice(self._num_rows, self._buffer_frames, replace=False))
        images = np.empty((self._buffer_frames, *self._image_shape), np.uint8)
        bounds = np.searchsorted(rows, self.starts)  # episode n fills the buffer from bounds[n] to bounds[n + 1]

        def decode(episode: int) -> None:
            end = bounds[episode + 1]
            for start in range(bounds[episode], end, DECODE_BATCH):
                batch = slice(start, min(start + DECODE_BATCH, end))
                frame_numbers = rows[batch] - self.starts[episode]
                images[batch] = self._prepare(self._episodes[episode].views(frame_numbers.tolist()))

        list(prefetch_map(decode, range(len(self._episodes))))
        return ShuffleBuffer(images, rows)
