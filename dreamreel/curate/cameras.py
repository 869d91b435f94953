"""Whether each camera shows the view that the real camera of its name shows."""

from collections.abc import Sequence

import numpy as np

from dreamreel.curate.batch import source_of
from dreamreel.curate.sampling import evenly_spaced
from dreamreel.curate.verdict import Finding, some_of
from reelkit.episode import Episode, Floats
from reelkit.lerobot.reader import Dataset
from reelkit.parallel import prefetch_map
from reelkit.video.thumbnails import distance, thumbnails

SAMPLED_EPISODES = 16  # of the synthetic ones, and of the real ones
MAX_DISTANCE_RATIO = 1.5  # a camera's distance from its real namesake, over that from another real camera
NOISE_GREY_LEVELS = 2.0
MAX_START_GREY_LEVELS = 20.0  # between a first frame and the real frame that it was generated from


def camera_finding(episodes: Sequence[Episode], real: Dataset) -> Finding:
    """Compare first frames with the real frames that they continue, or else with the nearest real first frames."""
    sample = evenly_spaced(episodes, SAMPLED_EPISODES)
    sources = [source_of(episode, real) for episode in sample]
    real_starts = []
    if not all(sources):
        real_starts = [_thumbnail(episode, 0) for episode in evenly_spaced(real.episodes, SAMPLED_EPISODES)]

    def camera_distances(pair: tuple[Episode, Episode | None]) -> Floats:
        """Return [synthetic camera, real camera], in grey levels."""
        episode, source = pair
        first_frame = _thumbnail(episode, episode.origin.real_frames)
        real_frames = [_thumbnail(source, episode.origin.start_frame)] if source else real_starts
        return np.asarray(np.min([distance(first_frame[:, None], frame[None]) for frame in real_frames], axis=0))

    distances = np.median(list(prefetch_map(camera_distances, zip(sample, sources, strict=True))), axis=0)
    keys = sorted(sample[0].videos)
    swapped = [
        f"{key} looks like the real {keys[distances[camera].argmin()]}"
        for camera, key in enumerate(keys)
        if distances[camera, camera] > MAX_DISTANCE_RATIO * distances[camera].min() + NOISE_GREY_LEVELS
    ]
    if swapped:
        return Finding("cameras", "FAIL", f"the cameras are swapped on one side: {some_of(swapped)}")
    changed = [key for camera, key in enumerate(keys) if distances[camera, camera] > MAX_START_GREY_LEVELS]
    if all(sources) and changed:
        return Finding("cameras", "FAIL", f"the real video is not the one that was continued: {some_of(changed)}")
    return Finding("cameras", "ok", "")


def _thumbnail(episode: Episode, frame: int) -> Floats:
    """Return one frame's thumbnails, [cameras, 16, 16, 3]."""
    return np.asarray(thumbnails(episode.views([frame]))[0])
