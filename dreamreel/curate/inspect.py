"""What a dataset holds and what is wrong with it, including what lerobot would load without a word."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dreamreel.curate.selection import format_numbers
from dreamreel.locations import find_dataset
from reelkit.episode import Episode, in_parts
from reelkit.errors import InputError
from reelkit.lerobot.layout import ACTION, LEROBOT_TOLERANCE_SECONDS, STATE
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.tables import read_bytes, to_numpy
from reelkit.parallel import prefetch_map
from reelkit.progress import track
from reelkit.schema import Schema, names_of, of_kind
from reelkit.serialization import from_json
from reelkit.text import cell, text_table
from reelkit.video.clips import Clip


@dataclass(frozen=True)
class Inspection:
    dataset: str
    version: str
    episodes: int
    frames: int
    synthetic_frames: int
    unfinished_episodes: int  # that end before their task looks done
    splits: dict[str, int]  # the number of episodes in each
    tasks: dict[str, int]
    schema: Schema
    audit_passed: bool | None
    faults: list[str]  # that dreamreel reads past
    unreadable: list[str]  # that it does not

    def __str__(self) -> str:
        schema = self.schema
        verdict = {None: "", True: ", audit passed", False: ", audit FAILED"}[self.audit_passed]
        unfinished = f", {self.unfinished_episodes} episodes unfinished" if self.unfinished_episodes else ""
        rows = [
            (name, f"{index} {label}", d.kind, d.low, d.high)
            for name, vector in (("state", schema.state), ("action", schema.action))
            for index, (label, d) in enumerate(zip(names_of(vector), vector, strict=True))
        ]
        problems = [f"unreadable: {text}" for text in self.unreadable] + [f"fault: {text}" for text in self.faults]
        more = [f"and {len(problems) - 40} more: see --json"] if len(problems) > 40 else []
        parts = [
            f"{self.dataset}\nLeRobot {self.version}, robot {cell(schema.robot)}, {schema.fps:g} fps, {self.episodes} "
            f"episodes, {self.frames} frames ({self.synthetic_frames} marked synthetic){verdict}{unfinished}",
            text_table(("split", "episodes"), self.splits.items()),
            text_table(("camera", "size"), ((c.key, f"{c.width}x{c.height}") for c in schema.cameras)),
            text_table(("", "dimension", "kind", "lowest", "highest"), rows),
            text_table(("episodes", "task"), ((count, task) for task, count in list(self.tasks.items())[:40])),
            "\n".join([*map(cell, problems[:40]), *more]) or "No faults found.",
        ]
        return "\n\n".join(parts)


def inspect(dataset: str | Path) -> Inspection:
    found = find_dataset(dataset)
    unreadable = _unreadable(found)  # before the faults are listed, since opening video finds more
    return Inspection(
        dataset=found.location,
        version=found.version,
        episodes=len(found.episodes),
        frames=found.frames,
        synthetic_frames=sum(len(e) - e.origin.real_frames for e in found.episodes if e.origin.synthetic),
        unfinished_episodes=sum(episode.origin.finished is False for episode in found.episodes),
        splits={name: len(members) for name, members in found.splits.items()},
        tasks=dict(Counter(episode.task for episode in found.episodes).most_common()),
        schema=found.schema,
        audit_passed=found.audit["passed"] if found.audit else None,
        faults=list(dict.fromkeys([*found.faults, *_row_faults(found), *_stats_faults(found)])),
        unreadable=unreadable,
    )


def _unreadable(dataset: Dataset) -> list[str]:
    """Decode every frame, and return each error once, with the episodes that it affects."""
    has_shared_video = dataset.version == "v3.0"  # there a repeat points at its original's frames
    checked = {n: e for n, e in dataset.numbered.items() if not has_shared_video or e.origin.repeat_of is None}
    affected = defaultdict(list)
    for number, errors in zip(
        checked, track(prefetch_map(_video_errors, checked.values()), "reading", len(checked)), strict=True
    ):
        for error in errors:
            affected[error].append(number)
    return [
        f"episode{'s' * (len(numbers) > 1)} {format_numbers(numbers, max_ranges=None)}: {error}"
        for error, numbers in affected.items()
    ]


def _video_errors(episode: Episode) -> list[str]:
    errors = []
    for camera, video in episode.videos.items():
        try:
            if isinstance(video, Clip):
                video.check_frames()
            else:
                deque(in_parts({camera: video}), maxlen=0)
        except InputError as error:
            errors.append(str(error))
    return errors


def _row_faults(dataset: Dataset) -> Iterator[str]:
    for name in "state", "action":
        if not of_kind(getattr(dataset.schema, name), "continuous", "binary"):
            yield f"the {name} is missing or never varies"
        for number, episode in zip(dataset.numbers, dataset.episodes, strict=True):
            if not np.isfinite(getattr(episode, name)).all():
                yield f"episode {number} has NaN or infinity in its {name}"
    first_rows = np.cumsum([0, *map(len, dataset.episodes)])
    wrong: dict[str, list[int]] = {}
    for number, episode, first in zip(dataset.numbers, dataset.episodes, first_rows, strict=False):
        steps = np.arange(len(episode))
        right = {
            "timestamp": steps / dataset.template.fps,
            "frame_index": steps,
            "index": first + steps,
            "episode_index": number,
        }
        for key in right.keys() & episode.extras.keys():
            if np.abs(to_numpy(episode.extras[key]).ravel() - right[key]).max() > LEROBOT_TOLERANCE_SECONDS:
                wrong.setdefault(key, []).append(number)
    for key, numbers in sorted(wrong.items()):
        yield f"{key} does not follow from the row's place in {len(numbers)} episodes, the first being {numbers[0]}"


def _stats_faults(dataset: Dataset) -> Iterator[str]:
    key = "meta/stats.json"
    if key not in dataset.files:
        if dataset.version != "v2.1" or "meta/episodes_stats.jsonl" not in dataset.files:
            yield f"{key} is missing, so lerobot normalises nothing"
        return
    stats = from_json(read_bytes(dataset.store, key), dataset.store.where(key))
    for camera in dataset.template.cameras:
        if camera.key not in stats:
            yield f"{key} has nothing for {camera.key}"
    for name, values in (STATE, dataset.state), (ACTION, dataset.action):
        if not values.size or not np.isfinite(values).all():
            continue
        if name not in stats:
            yield f"{key} has nothing for {name}, so lerobot does not normalise it"
        elif not {"q01", "q99"} <= stats[name].keys():
            yield f"{key} has no quantiles for {name}, and pi0.5 needs them"
        else:
            true, said = np.quantile(values, [0.01, 0.99], axis=0), np.array([stats[name]["q01"], stats[name]["q99"]])
            if said.shape != true.shape or (np.abs(said - true) > 0.1 * (true[1] - true[0]) + 1e-6).any():
                yield f"the quantiles of {name} in {key} are not those of its rows"
