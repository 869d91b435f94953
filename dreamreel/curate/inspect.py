"""What a dataset holds and what is wrong with it, including faults that lerobot does not report."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dreamreel.curate.dimension_table import action_modes, dimensions_table
from dreamreel.curate.faults import bookkeeping_faults, each_kind_first
from dreamreel.curate.outliers import outlier_faults
from dreamreel.curate.readable import describe, episodes_in, find_unreadable
from dreamreel.locations import find_dataset
from reelkit.episode import Floats
from reelkit.errors import InputError
from reelkit.lerobot.labels import unclear_columns
from reelkit.lerobot.layout import ACTION, STATE, STATS
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.stats import Stats
from reelkit.lerobot.tables import read_bytes
from reelkit.schema import Camera, Mode, Schema, of_kind
from reelkit.serialization import from_json
from reelkit.text import cell, text_table

MAX_LISTED = 40  # tasks, and problems
MAX_QUANTILE_ERROR = 0.1  # of the distance from the true q01 to the true q99


@dataclass(frozen=True)
class Inspection:
    """What `dreamreel inspect` reports about a dataset."""

    dataset: str
    version: str
    episodes: int
    frames: int
    synthetic_frames: int
    unfinished_episodes: int  # that end before their task looks done
    splits: dict[str, int]  # the number of episodes in each
    tasks: dict[str, int]  # the number of episodes of each, the most common first
    schema: Schema
    audit_passed: bool | None
    faults: list[str]  # that dreamreel reads past
    unreadable: list[str]  # that it does not
    unreadable_episodes: list[int]  # their numbers, as a file for `convert --drop` holds them
    columns: dict[str, str]  # the column that is taken as the "state", and as the "action", where there is one
    depth_cameras: list[Camera]  # which are copied, and never given to a model
    action_modes: list[Mode | None]  # whether each action dimension is a delta or a target

    def __str__(self) -> str:
        cameras = [(camera.key, f"{camera.width}x{camera.height}") for camera in self.schema.cameras]
        cameras += [(camera.key, f"{camera.width}x{camera.height}, depth") for camera in self.depth_cameras]
        tasks = [(count, task) for task, count in self.tasks.items()]
        sections = [
            self._headline(),
            text_table(("split", "episodes"), self.splits.items()),
            text_table(("camera", "size"), cameras),
            dimensions_table(self.schema, self.action_modes),
            text_table(("episodes", "task"), tasks[:MAX_LISTED]),
            self._problems(),
        ]
        return "\n\n".join(sections)

    def _headline(self) -> str:
        text = (
            f"{self.dataset}\nLeRobot {self.version}, robot {cell(self.schema.robot)}, {self.schema.fps:g} fps, "
            f"{self.episodes} episodes, {self.frames} frames ({self.synthetic_frames} marked synthetic)"
        )
        if self.audit_passed is not None:
            text += ", audit passed" if self.audit_passed else ", audit FAILED"
        if self.unfinished_episodes:
            text += f", {self.unfinished_episodes} episodes unfinished"
        for vector, key in self.columns.items():
            if key not in (STATE, ACTION):
                text += f"\nthe {vector} is the column {cell(key)}"
        return text

    def _problems(self) -> str:
        problems = [f"unreadable: {text}" for text in self.unreadable] + [f"fault: {text}" for text in self.faults]
        lines = [cell(problem) for problem in problems[:MAX_LISTED]]
        if len(problems) > MAX_LISTED:
            lines.append(f"and {len(problems) - MAX_LISTED} more: see --json")
        if 0 < len(self.unreadable_episodes) < self.episodes:
            lines.append(
                f"to copy the other episodes, write {self.unreadable_episodes} in FILE: "
                f"dreamreel convert {shlex.quote(self.dataset)} --drop FILE --out NEW"
            )
        return "\n".join(lines) or "No faults found."


def inspect(dataset: str | Path) -> Inspection:
    """Describe a dataset, and list its faults. Every frame is decoded."""
    opened = find_dataset(dataset, allow_unreadable=True)
    spec = opened.template
    episodes = opened.episodes
    faults = [*opened.faults, *_label_faults(opened), *bookkeeping_faults(opened), *_stats_faults(opened)]
    faults += outlier_faults(opened)
    unreadable = find_unreadable(opened, decode=True)
    faults += sorted(opened.faults)  # reading the video has added some, in no fixed order
    columns = {"state": spec.state_key, "action": spec.action_key}
    synthetic = [episode for episode in episodes if episode.origin.synthetic]
    return Inspection(
        dataset=opened.location,
        version=opened.version,
        episodes=len(episodes),
        frames=opened.frames,
        synthetic_frames=sum(len(episode) - episode.origin.real_frames for episode in synthetic),
        unfinished_episodes=sum(episode.origin.finished is False for episode in episodes),
        splits={name: len(members) for name, members in opened.splits.items()},
        tasks=dict(Counter(episode.task for episode in episodes).most_common()),
        schema=opened.schema,
        audit_passed=opened.audit["passed"] if opened.audit else None,
        faults=each_kind_first(faults),
        unreadable=describe(unreadable),
        unreadable_episodes=episodes_in(unreadable),
        columns={vector: key for vector, key in columns.items() if key in spec.features},
        depth_cameras=[camera for camera in spec.all_cameras if camera.key in spec.depth],
        action_modes=action_modes(opened),
    )


def _label_faults(dataset: Dataset) -> Iterator[str]:
    if question := unclear_columns(dataset):
        yield question.replace("\n  ", "; ")
    for vector in "state", "action":
        if not question and not of_kind(getattr(dataset.schema, vector), "continuous", "binary"):
            yield f"the {vector} is missing or never varies"
        for number, episode in dataset.numbered.items():
            if not np.isfinite(getattr(episode, vector)).all():
                yield f"episode {number} has NaN or infinity in its {vector}"


def _stats_faults(dataset: Dataset) -> Iterator[str]:
    if STATS not in dataset.files:
        has_episode_stats = dataset.version == "v2.1" and "meta/episodes_stats.jsonl" in dataset.files
        if not has_episode_stats:
            yield f"{STATS} is missing, so lerobot normalises nothing"
        return
    try:
        stored = from_json(read_bytes(dataset.store, STATS), STATS)
    except InputError as error:
        yield str(error).splitlines()[0]
        return
    by_feature = stored if isinstance(stored, dict) else {}
    stats = {key: values for key, values in by_feature.items() if isinstance(values, dict)}
    for camera in dataset.template.all_cameras:
        if camera.key not in stats:
            yield f"{STATS} has nothing for {camera.key}"
    spec = dataset.template
    for column, values in (spec.state_key, dataset.state), (spec.action_key, dataset.action):
        if not values.size or not np.isfinite(values).all():
            continue
        if column not in stats:
            yield f"{STATS} has nothing for {column}, so lerobot does not normalise it"
        elif "q01" not in stats[column] or "q99" not in stats[column]:
            yield f"{STATS} has no quantiles for {column}, and pi0.5 needs them"
        elif not dataset.unreadable and not _quantiles_match(stats[column], values):
            yield f"the quantiles of {column} in {STATS} are not those of its rows"


def _quantiles_match(stats: Stats, values: Floats) -> bool:
    """Tell whether a column's stored q01 and q99 are close to those of its `values`, [rows, dimensions]."""
    try:
        stored = np.array([stats["q01"], stats["q99"]], np.float64).reshape(2, -1)
    except (TypeError, ValueError):
        return False
    measured = np.quantile(values, [0.01, 0.99], axis=0)
    tolerance = MAX_QUANTILE_ERROR * (measured[1] - measured[0]) + 1e-6
    return stored.shape == measured.shape and not (np.abs(stored - measured) > tolerance).any()
