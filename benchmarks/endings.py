"""How often a real episode that the progress estimator has not seen counts as finished: at its true end, and before it.

Each episode is judged as a rollout is when its chunks run out. For "ends in motion", every episode, seen or not, is cut
a quarter before the end of its movement. Choose settings with --tuning, never without.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import numpy as np

from benchmarks import PUBLIC_DATA
from benchmarks.replays import layouts, rate
from dreamreel import sandbox
from gen.progress import HALFWAY, ProgressEstimator, reference_frames
from gen.stopping import StopRule
from gen.tiling import Tiling, arrange
from reelkit.episode import Episode
from reelkit.lerobot.reader import Dataset, open_dataset
from reelkit.text import text_table
from tests.support.decoded import Decoded

SHARES = 1.0, 0.6, 0.3  # of an episode's frames, after which it is judged
FRAMES_PER_CHUNK = {"sandbox": 32, "G1": 92}
CUT_IN_MOTION = 0.75
TILE_PIXELS = 64
SEEN_EPISODES = 24
FOLDS = 10


def in_motion(episode: Episode) -> Episode:
    travelled = np.abs(np.diff(episode.state, axis=0)).sum(axis=1).cumsum()
    length = int(np.searchsorted(travelled, CUT_IN_MOTION * travelled[-1])) + 1
    videos = {camera: Decoded(frames) for camera, frames in episode.views(range(length)).items()}
    return replace(episode, state=episode.state[:length], action=episode.action[:length], videos=videos)


def verdicts(seen: Sequence[Episode], unseen: Sequence[Episode], tiling: Tiling, chunk: int) -> Iterator[list[bool]]:
    """For each unseen episode, whether it counts as finished after each of SHARES."""
    estimator = ProgressEstimator(reference_frames(seen, tiling))

    def measured(episode: Episode, first: int, last: int) -> SimpleNamespace:
        frame = tiling.tiles(tiling.join(episode.views([last])))
        progress = partial(estimator.progress, episode.task, frame)
        return SimpleNamespace(motion=[0.0] * (last - first), progress=progress(), late_progress=progress(HALFWAY))

    def is_finished(episode: Episode, share: float) -> bool:
        lengths = [len(one) for one in seen if one.task == episode.task]
        rule = StopRule(
            start_step=0,
            steps_per_frame=1,
            shortest_steps=min(lengths),
            longest_steps=max(lengths),
            is_known_task=True,
            rest=None,
        )
        last = round(share * (len(episode) - 1))
        seams = [*range(0, last, chunk), last]
        return bool(rule.is_finished([measured(episode, *ends) for ends in pairwise(seams)]))

    for episode in unseen:
        yield [is_finished(episode, share) for share in SHARES]


def row_tiling(dataset: Dataset) -> Tiling:
    cameras = dataset.schema.cameras
    return Tiling(arrange(cameras, "row"), TILE_PIXELS, TILE_PIXELS * len(cameras))


def main() -> None:
    options, test = layouts(__doc__)
    seen = open_dataset(sandbox.recorded(SEEN_EPISODES, sandbox.BUILT_IN_LAYOUTS)).episodes
    g1 = open_dataset(PUBLIC_DATA / "g1-real-v21-small")
    rows = []
    for ending, cut in ("as recorded", lambda episode: episode), ("ends in motion", in_motion):
        unseen = list(map(cut, test.episodes[: options.layouts]))
        found = {"sandbox": list(verdicts(list(map(cut, seen)), unseen, row_tiling(test), FRAMES_PER_CHUNK["sandbox"]))}
        episodes = list(map(cut, g1.episodes))
        found["G1"] = []
        for fold in range(FOLDS):
            others = [episode for number, episode in enumerate(episodes) if number % FOLDS != fold]
            found["G1"] += verdicts(others, episodes[fold::FOLDS], row_tiling(g1), FRAMES_PER_CHUNK["G1"])
        rows += [(f"{name}, {ending}", *map(rate, zip(*some, strict=True))) for name, some in found.items()]
    print(text_table(("finished after", *(f"{share:.0%} of the frames" for share in SHARES)), rows))


if __name__ == "__main__":
    main()
