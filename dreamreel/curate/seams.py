"""How far state and image jump where a real prefix meets a rollout.

A rollout's frame 0 stands for the real frame at which it began, and is often a copy of it. So the steps just after
that frame are measured too, each against the step that the real episode took there.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dreamreel.curate.importance import state_weights
from dreamreel.curate.selection import format_numbers
from dreamreel.curate.verdict import Finding
from reelkit.episode import Episode, Floats
from reelkit.lerobot.reader import Dataset
from reelkit.parallel import prefetch_map
from reelkit.progress import track
from reelkit.rotations import centred, difference, nearest, steps
from reelkit.schema import of_kind
from reelkit.video.thumbnails import distance, thumbnails

SEAM_SECONDS = 0.1  # retiming can spread a tear over more than one frame
MAX_STATE_JUMP = 2.0  # standard deviations of the real state
MAX_IMAGE_JUMP = 20.0  # grey levels
MAX_STEP_RATIO = 2.0  # a generated step may also be the opposite of a real one, and so differ by twice as much


@dataclass(frozen=True)
class Seam:
    """The largest jumps where one rollout meets its real prefix, beyond the real episode's own steps there."""

    state_jump: float  # in standard deviations of the real state
    picture_jump: float  # in grey levels
    is_torn: bool


def measure_seams(pairs: Mapping[int, tuple[Episode, Episode]], real: Dataset) -> dict[int, Seam]:
    """Return the seam of each (rollout, the real episode that it continues), under the same keys."""
    num_steps = max(1, round(SEAM_SECONDS * real.schema.fps))
    weights = state_weights(real)
    dimensions = real.schema.state
    state = centred(real.state, dimensions)
    dims = [dim for dim in of_kind(dimensions, "continuous") if weights[dim] and np.ptp(state[:, dim])]
    std = state[:, dims].std(axis=0)
    real_steps = np.concatenate([steps(episode.state, dimensions)[:, dims] for episode in real.episodes])
    largest_real_steps = np.abs(real_steps).max(axis=0, initial=0)
    state_thresholds = np.maximum(MAX_STATE_JUMP, MAX_STEP_RATIO * largest_real_steps / std)

    def measure(pair: tuple[Episode, Episode]) -> Seam:
        rollout, source = pair
        frames = np.arange(min(num_steps + 1, len(rollout)))
        real_frames = np.minimum(rollout.origin.start_frame + frames, len(source) - 1)
        real_state = source.state[real_frames]
        real_state = nearest(real_state, real_state[0], dimensions)
        state_gaps = difference(rollout.state[frames], real_state, dimensions)
        state_jumps = np.abs(_extra_steps(state_gaps)[:, dims]) / std

        synthetic_images = thumbnails(rollout.views(frames.tolist()))
        real_images = thumbnails(source.views(real_frames.tolist()))
        image_jumps = distance(_extra_steps(synthetic_images - real_images), np.zeros(1))  # [steps, cameras]
        image_thresholds = np.full_like(image_jumps, MAX_IMAGE_JUMP)
        image_thresholds[1:] += MAX_STEP_RATIO * distance(real_images[1:], real_images[:-1])

        is_torn = (state_jumps > state_thresholds).any() or (image_jumps > image_thresholds).any()
        return Seam(float(state_jumps.max(initial=0)), float(image_jumps.max()), bool(is_torn))

    seams = track(prefetch_map(measure, pairs.values()), "measuring seams", len(pairs))
    return dict(zip(pairs, seams, strict=True))


def seam_finding(seams: Mapping[int, Seam]) -> Finding:
    """Return the audit's finding for seams that are keyed by episode number."""
    torn = {number: seam for number, seam in seams.items() if seam.is_torn}
    if not torn:
        return Finding("seam", "ok", "")
    state_jump = max(seam.state_jump for seam in torn.values())
    picture_jump = max(seam.picture_jump for seam in torn.values())
    numbers = format_numbers(torn, max_ranges=None)  # all of them, for a drop file
    return Finding(
        "seam",
        "FAIL",
        f"{len(torn)} of {len(seams)} episodes ({numbers}) tear away from their real prefix, by up to "
        f"{state_jump:.1f} standard deviations in state and {picture_jump:.0f} grey levels in the image; "
        "check the real dataset, or leave them out with `convert --drop`",
    )


def _extra_steps(gaps: Floats) -> Floats:
    """Return each step into and along a rollout minus the real one, from each of its frames minus the real one."""
    return np.diff(gaps, axis=0, prepend=0)
