"""Whether generated episodes move at the real speed. Video at the wrong pace gives actions of the wrong size."""

from collections.abc import Sequence

import numpy as np

from dreamreel.curate.batch import source_of
from dreamreel.curate.magnitude import Ratio
from dreamreel.curate.sampling import evenly_spaced
from reelkit.episode import Episode, Floats
from reelkit.lerobot.reader import Dataset
from reelkit.parallel import prefetch_map
from reelkit.rotations import centred, steps
from reelkit.schema import of_kind
from reelkit.video.thumbnails import thumbnails

STRIDE = 4  # frames between the points of a path; over fewer, jitter would count as travel
MIN_PATH_POINTS = 4
COMPARED_SHARE = 0.7  # of the shorter of two paths
MOTIONLESS_PACE = 0.01  # stands for 0, which has no logarithm
SAMPLED_EPISODES_BY_STATE = 500
SAMPLED_EPISODES_BY_VIDEO = 32
MARGIN_STANDARD_ERRORS = 2.5  # about 95% for a median
# Two people do one task at different speeds, so a few episodes never give a narrow interval.
MIN_LOG_PACE_STD = 0.25


def pace_ratio(episodes: Sequence[Episode], real: Dataset, by_state: bool) -> Ratio | None:
    """Return how fast the episodes move, over how fast real ones do. It is None if they are too short to tell.

    Each is compared with the real segment that it continues, or with some real episode where that is not known. Motion
    is measured in the state, or in the video if `by_state` is false.
    """
    dimensions = real.schema.state
    varying_dims = of_kind(dimensions, "continuous")
    scale = centred(real.state, dimensions)[:, varying_dims].std(axis=0)
    if varying_dims:
        scale = np.maximum(scale, np.median(scale))  # so that a joint that only trembles adds little

    def path_lengths(episode: Episode, start: int) -> Floats:
        """Return the distance travelled since frame `start`, at every `STRIDE` frames."""
        frames = range(start, len(episode), STRIDE)
        if by_state:
            moves = steps(episode.state[frames], dimensions)[:, varying_dims] / scale
        else:
            moves = np.diff(thumbnails(episode.views(frames)).reshape(len(frames), -1), axis=0)
        return np.append(0, np.linalg.norm(moves, axis=1).cumsum())

    def episode_pace(numbered: tuple[int, Episode]) -> float:
        position, episode = numbered
        synthetic_path = path_lengths(episode, episode.origin.real_frames)
        if source := source_of(episode, real):
            real_path = path_lengths(source, episode.origin.start_frame)
        else:
            real_path = path_lengths(real.episodes[position % len(real.episodes)], 0)
        return _relative_speed(synthetic_path, real_path)

    sample = evenly_spaced(episodes, SAMPLED_EPISODES_BY_STATE if by_state else SAMPLED_EPISODES_BY_VIDEO)
    log_paces = np.log([pace for pace in prefetch_map(episode_pace, enumerate(sample)) if pace > 0])
    if not len(log_paces):
        return None
    median = np.median(log_paces)
    std = max(float(log_paces.std()), MIN_LOG_PACE_STD)
    margin = MARGIN_STANDARD_ERRORS * std / len(log_paces) ** 0.5
    return Ratio(*np.exp([median, median - margin, median + margin]).tolist())


def _relative_speed(synthetic_path: Floats, real_path: Floats) -> float:
    """Return the real time over the synthetic time to cover the same distance, or NaN if they cannot be compared.

    Since the distance is the same, an idle end or a short clip does not matter.
    """
    if min(len(synthetic_path), len(real_path)) < MIN_PATH_POINTS or real_path[-1] == 0:
        return np.nan
    distance = COMPARED_SHARE * min(synthetic_path[-1], real_path[-1])
    if distance == 0:
        return MOTIONLESS_PACE
    real_time = np.interp(distance, real_path, range(len(real_path)))
    synthetic_time = np.interp(distance, synthetic_path, range(len(synthetic_path)))
    return float(real_time / synthetic_time)
