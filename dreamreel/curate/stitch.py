"""Whole episodes from rollouts that began in the middle: real frames [0, k), then the synthetic ones."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dreamreel.curate import lineage
from dreamreel.curate.audit import audit_episodes
from dreamreel.curate.batch import source_of, with_origins
from dreamreel.curate.carry import log_faults, log_left_out, log_not_generated
from dreamreel.curate.instructions import InstructionColumns
from dreamreel.curate.mix import has_same_shape, require_same_shape
from dreamreel.curate.readable import require_readable
from dreamreel.curate.seams import measure_seams, seam_finding
from dreamreel.curate.selection import require_finite
from dreamreel.locations import find_dataset, open_out
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.declarations import inherit_declarations
from reelkit.lerobot.splits import renumber_splits
from reelkit.lerobot.writer import require_free, write_dataset
from reelkit.progress import log, track
from reelkit.video.clips import Joined


@dataclass(frozen=True)
class Stitched:
    """What `stitch` wrote."""

    dataset: str
    episodes: int
    real_frames: int
    synthetic_frames: int
    state_jump: float  # the largest at any seam, beyond the real step there, in standard deviations of the real state
    picture_jump: float  # the same in grey levels

    def __str__(self) -> str:
        return (
            f"{self.dataset}: {self.episodes} episodes, {self.real_frames} real frames and {self.synthetic_frames} "
            f"synthetic\nlargest jump at a seam: {self.state_jump:.3f} standard deviations in state, "
            f"{self.picture_jump:.1f} grey levels in the image"
        )


def stitch(
    dataset: str | Path,
    real: str | Path,
    out: str | Path,
    batch: str | Path | None = None,
    force: bool = False,
    waive: Sequence[str] = (),
) -> Stitched:
    """Write each rollout behind the real frames that led up to it. A tear at a seam fails the audit."""
    synthetic = find_dataset(dataset)
    real_dataset = find_dataset(real)
    store = open_out(out, synthetic, real_dataset)
    require_free(store)
    require_readable(synthetic)
    require_finite(synthetic)
    rollouts = dict(zip(synthetic.numbers, with_origins(synthetic, real_dataset, batch), strict=True))
    _require_origins(rollouts, synthetic.location)
    lineage.require_known_sources(rollouts, synthetic.location, [real_dataset])
    lineage.require_training_sources(rollouts, synthetic.location, [real_dataset])

    audit = audit_episodes(list(rollouts.values()), synthetic.schema, real_dataset, waive)
    pairs = {
        number: (rollout, source)
        for number, rollout in rollouts.items()
        if rollout.origin.start_frame and (source := source_of(rollout, real_dataset))
    }
    seams = {}
    if has_same_shape(synthetic, real_dataset):
        seams = measure_seams(pairs, real_dataset)
        audit = audit.adding([seam_finding(seams)])
    audit = audit.inheriting(synthetic.audit, "the rollouts").inheriting(real_dataset.audit, "the real dataset")
    require_same_shape(synthetic, real_dataset, audit)
    verdict = audit.enforce(synthetic.location, force)
    audit.log_unfinished()

    episodes = [_joined(source_of(rollout, real_dataset), rollout) for rollout in rollouts.values()]
    if changed := sum(_has_new_instruction(*pair) for pair in pairs.values()):
        log.info(f"{changed} rollouts follow a new instruction; the real frames before each keep their own")
    instructions = InstructionColumns(real_dataset)
    template = inherit_declarations(instructions.template, synthetic.template)
    log_not_generated(real_dataset, template, "stitched")
    log_left_out(synthetic, template)
    if any(rollout.side_files for rollout, _ in pairs.values()):
        log.info(f"the side files of the episodes of {synthetic.location} are left out: they describe another start")
    splits = renumber_splits(synthetic.splits, synthetic.numbers)
    write_dataset(store, template, map(instructions.fill, track(episodes, "stitching")), audit=verdict, splits=splits)
    log_faults(synthetic)
    log_faults(real_dataset)

    real_frames = sum(episode.origin.real_frames for episode in episodes)
    return Stitched(
        dataset=store.location,
        episodes=len(episodes),
        real_frames=real_frames,
        synthetic_frames=sum(map(len, episodes)) - real_frames,
        state_jump=max((seam.state_jump for seam in seams.values()), default=0.0),
        picture_jump=max((seam.picture_jump for seam in seams.values()), default=0.0),
    )


def _require_origins(rollouts: Mapping[int, Episode], location: str) -> None:
    for number, rollout in rollouts.items():
        which = f"episode {number} of {location}"
        if not rollout.origin.synthetic:
            raise InputError(f"nothing says where {which} began\n  give its batch file with --batch")
        if rollout.origin.real_frames:
            raise InputError(f"{which} is stitched already")


def _joined(source: Episode | None, rollout: Episode) -> Episode:
    """Return the whole episode. A rollout's frame 0 is the real start frame, so the prefix stops just before it."""
    if source is None:
        return rollout
    start = rollout.origin.start_frame
    task = rollout.task if _has_new_instruction(rollout, source) else source.tasks[start]
    tasks = list(source.tasks[:start]) + [task] * len(rollout)
    return Episode(
        task=tasks[0],
        state=np.concatenate([source.state[:start], rollout.state]),
        action=np.concatenate([source.action[:start], rollout.action]),
        videos={camera: Joined(video, start, rollout.videos[camera]) for camera, video in source.videos.items()},
        origin=replace(rollout.origin, real_frames=start),
        frame_tasks=tasks if len(set(tasks)) > 1 else None,
        attributes=rollout.attributes,
        side_files={} if start else rollout.side_files,
    )


def _has_new_instruction(rollout: Episode, source: Episode) -> bool:
    """Tell a new instruction from the real one with other punctuation or a model's prompt prefix."""
    words = _words(rollout.task)
    real_words = _words(source.tasks[rollout.origin.start_frame])
    if rollout.origin.model:  # a run exports the instruction itself
        return words != real_words
    # Another tool may have put a prefix before the instruction.
    return words[-len(real_words) :] != real_words


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())
