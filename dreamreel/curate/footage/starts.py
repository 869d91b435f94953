"""Thumbnails of the real frames with which clips may begin, and how far first frames are from them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from dreamreel.curate.footage.cuts import Cut
from reelkit.episode import Floats, Views
from reelkit.lerobot.reader import Dataset
from reelkit.parallel import prefetch_map
from reelkit.progress import track
from reelkit.video.thumbnails import thumbnails

SAMPLED_EPISODES = 16  # whose first frames are always compared, to show how much real frames differ
NEIGHBOUR_SECONDS = 0.5  # the frames this far from a start are compared too, so that a wrong `init_frame` is noticed

Start = tuple[int, int]  # a real episode, and a frame of it
RealFrames = Mapping[Start, Floats]  # thumbnails, each [cameras, 16, 16, 3] with the cameras sorted by key


def real_frames(real: Dataset, starts: Iterable[Start]) -> RealFrames:
    """Return the thumbnails of these starts, of their neighbours, and of some episodes' first frames."""
    offset = max(1, round(NEIGHBOUR_SECONDS * real.schema.fps))
    wanted: dict[int, set[int]] = defaultdict(set)
    for number in real.numbers[:: max(1, len(real.numbers) // SAMPLED_EPISODES)]:
        wanted[number].add(0)
    for number, frame in starts:
        wanted[number] |= {max(frame - offset, 0), frame, min(frame + offset, len(real.episode(number)) - 1)}

    def read(number: int) -> dict[Start, Floats]:
        frames = sorted(wanted[number])
        images = thumbnails(real.episode(number).views(frames))
        return {(number, frame): image for frame, image in zip(frames, images, strict=True)}

    by_episode = track(prefetch_map(read, wanted), "reading start frames", len(wanted))
    return {start: image for images in by_episode for start, image in images.items()}


def cut_thumbnails(frames: Views, cuts: Sequence[Cut]) -> Floats:
    """Return the cameras in one frame of a clip's videos, as [cameras, 16, 16, 3] with the cameras sorted by key."""
    return np.asarray(thumbnails({cut.camera.key: cut.window.crop(frames[cut.video]) for cut in cuts})[0])


def distances(first: Floats, second: Floats) -> Floats:
    """Return the RMS difference in grey levels between each of [N, ...] and each of [M, ...], as [N, M]."""
    a = first.reshape(len(first), -1).astype(np.float64)
    b = second.reshape(len(second), -1).astype(np.float64)
    # A matrix product is many times as fast as subtracting each pair.
    squares = np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T
    return np.asarray(np.sqrt(squares.clip(min=0) / a.shape[1]))
