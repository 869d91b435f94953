"""Whole episodes from rollouts that began in the middle: real frames [0, k), then the synthetic ones."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dreamreel.curate.audit import audit_episodes
from dreamreel.curate.batch import source_of, with_origins
from dreamreel.curate.mix import require_same_shape
from dreamreel.locations import find_dataset, open_out
from gen.gates import distance, thumbnails
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.writer import require_free, write_dataset
from reelkit.parallel import ahead
from reelkit.progress import track
from reelkit.schema import of_kind
from reelkit.video import Joined


@dataclass(frozen=True)
class Stitched:
    dataset: str
    episodes: int
    real_frames: int
    synthetic_frames: int
    state_jump: float  # the largest at any seam, beyond the real step there, in standard deviations of the real state
    picture_jump: float  # the same in grey levels, over a sample of the seams

    def __str__(self) -> str:
        return (
            f"{self.dataset}: {self.episodes} episodes, {self.real_frames} real frames and {self.synthetic_frames} "
            f"synthetic\nlargest jump at a seam: {self.state_jump:.3f} standard deviations in state, "
            f"{self.picture_jump:.1f} grey levels in the picture"
        )


def stitch(
    dataset: str | Path, real: str | Path, out: str | Path, batch: str | Path | None = None, force: bool = False
) -> Stitched:
    found, reference = find_dataset(dataset), find_dataset(real)
    store = open_out(out, found, reference)
    require_free(store)
    rollouts = with_origins(found, reference, batch)
    _require_origins(rollouts, found, reference)
    verdict = audit_episodes(rollouts, found.schema, reference).enforce(found.location, force)
    require_same_shape(found, reference)

    pairs = [(rollout, source_of(rollout, reference)) for rollout in rollouts]
    episodes = [_joined(source, rollout) if source else rollout for rollout, source in pairs]
    template = reference.template.keeping(extras=())
    write_dataset(store, template, track(episodes, "stitching"), audit=verdict)

    seams = [(rollout, source) for rollout, source in pairs if source and rollout.origin.start_frame]
    live = of_kind(reference.schema.state, "continuous")
    spread = reference.state[:, live].std(axis=0)
    states = [np.abs((r.state[0] - s.state[r.origin.start_frame])[live] / spread).max() for r, s in seams]
    pictures = ahead(_picture_jump, seams[:: max(1, len(seams) // 32)])
    prefixes = sum(episode.origin.real_frames for episode in episodes)
    jumps = float(max(states, default=0)), max(pictures, default=0.0)
    return Stitched(store.location, len(episodes), prefixes, sum(map(len, episodes)) - prefixes, *jumps)


def _require_origins(rollouts: list[Episode], found: Dataset, real: Dataset) -> None:
    for number, rollout in zip(found.numbers, rollouts, strict=True):
        origin, which = rollout.origin, f"episode {number} of {found.location}"
        if not origin.synthetic:
            raise InputError(f"nothing says where {which} began\n  give its batch file with --batch")
        if origin.real_frames:
            raise InputError(f"{which} is stitched already")
        if origin.episode is not None and origin.source_id != real.fingerprint:
            raise InputError(
                f"{which} continues other episodes than those in {real.location}: it came from {origin.source}"
            )


def _joined(source: Episode, rollout: Episode) -> Episode:
    """A rollout's frame 0 is the real frame k, so the prefix stops just before it."""
    k = rollout.origin.start_frame
    return Episode(
        task=source.task,
        state=np.concatenate([source.state[:k], rollout.state]),
        action=np.concatenate([source.action[:k], rollout.action]),
        videos={camera: Joined(video, k, rollout.videos[camera]) for camera, video in source.videos.items()},
        origin=replace(rollout.origin, real_frames=k),
        frame_tasks=source.frame_tasks and [*source.tasks[:k], *[source.tasks[k]] * len(rollout)],
    )


def _picture_jump(seam: tuple[Episode, Episode]) -> float:
    rollout, source = seam
    return float(distance(thumbnails(rollout.views([0])), thumbnails(source.views([rollout.origin.start_frame]))).max())
