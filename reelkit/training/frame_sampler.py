"""Random frames for training, from more video than fits in memory.

A pool holds frames drawn from all episodes. While it is trained on, threads decode the next one.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reelkit.episode import Episode, Frames, Views
from reelkit.parallel import prefetch_map

MAX_BUFFER_BYTES = 1_500_000_000  # two pools are alive at a time
USES_PER_FRAME = 6  # of each decoded frame, before its pool is replaced


@dataclass(frozen=True, eq=False)
class ShuffleBuffer:
    pictures: Frames
    rows: NDArray[np.int64]  # rising: each picture's row, counting through all the episodes


class FrameSampler:
    def __init__(
        self, episodes: Sequence[Episode], prepare: Callable[[Views], Frames], steps: int, batch: int, seed: int
    ) -> None:
        """`prepare` turns some of an episode's frames into training pictures."""
        self.episodes, self.prepare, self.steps, self.seed = episodes, prepare, steps, seed
        self.starts = np.cumsum([0, *map(len, episodes)])
        self.example = prepare(episodes[0].views([0]))[0]
        self.size = int(min(self.starts[-1], MAX_BUFFER_BYTES // self.example.nbytes, steps * batch))
        self.pools = 1 if self.size == self.starts[-1] else -(-steps * batch // (USES_PER_FRAME * self.size))
        self._loading: dict[int, Future[ShuffleBuffer]] = {}
        self._thread = ThreadPoolExecutor(1)

    def pool(self, step: int) -> ShuffleBuffer:
        """Depends on the step alone, so that resumed training sees what it would have seen."""
        current = step * self.pools // self.steps
        self._loading = {
            number: self._loading.get(number) or self._thread.submit(self._load, number)
            for number in range(current, min(current + 2, self.pools))
        }
        return self._loading[current].result()

    def _load(self, number: int) -> ShuffleBuffer:
        rows = np.sort(np.random.default_rng([self.seed, number]).choice(self.starts[-1], self.size, replace=False))
        pictures = np.empty((self.size, *self.example.shape), np.uint8)
        cuts = np.searchsorted(rows, self.starts)

        def decode(index: int) -> None:
            for start in range(cuts[index], cuts[index + 1], 64):
                place = slice(start, min(start + 64, cuts[index + 1]))
                views = self.episodes[index].views((rows[place] - self.starts[index]).tolist())
                pictures[place] = self.prepare(views)

        for _ in prefetch_map(decode, range(len(self.episodes))):
            pass
        return ShuffleBuffer(pictures, rows)
