"""One dataset from two, at a chosen ratio. lerobot samples rows evenly, so the ratio has to be in the data."""

from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import numpy as np

from dreamreel.curate.audit import audit_episodes
from dreamreel.locations import find_dataset, open_out
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.writer import require_free, write_dataset
from reelkit.progress import say, track

WITHIN = 0.005


@dataclass(frozen=True)
class Mixed:
    dataset: str
    episodes: int
    repeats: int
    frames: int
    share: float  # of the rows, from the second dataset

    def __str__(self) -> str:
        return (
            f"{self.dataset}: {self.episodes} episodes, of which {self.repeats} are repeats; "
            f"{self.share:.1%} of its {self.frames} rows come from the second dataset"
        )


def mix(real: str | Path, other: str | Path, out: str | Path, share: float = 0.5, force: bool = False) -> Mixed:
    if not 0.01 <= share <= 0.99:
        raise InputError(f"--share {share} must be from 0.01 to 0.99: half is 0.5")
    first, second = find_dataset(real), find_dataset(other)
    store = open_out(out, first, second)
    require_free(store)
    verdict = audit_episodes(second.episodes, second.schema, first).enforce(second.location, force)
    require_same_shape(second, first)

    # An annotation column holds numbers of tasks, which mean the same only under the same list.
    alike = [key for key in first.template.extras if first.template.features[key] == second.template.features.get(key)]
    extras = [key for key in alike if not key.startswith("annotation") or first.template.tasks == second.template.tasks]
    if dropped := sorted({*first.template.extras, *second.template.extras} - set(extras)):
        say(f"left out, since the two datasets do not both have them: {', '.join(dropped)}")

    offset = len(first.episodes)
    episodes = [*first.episodes, *(_repeat(e, e.origin.repeat_of, offset) for e in second.episodes)]
    again = repeats([len(e) for e in first.episodes], [len(e) for e in second.episodes], share)
    earliest = [n if episodes[n].origin.repeat_of is None else episodes[n].origin.repeat_of for n in again]
    episodes += [_repeat(episodes[n], original) for n, original in zip(again, earliest, strict=True)]
    write_dataset(store, first.template.keeping(extras), track(episodes, "mixing"), audit=verdict)

    frames = sum(map(len, episodes))
    theirs = second.frames + sum(len(episodes[n]) for n in again if n >= offset)
    return Mixed(store.location, len(episodes), len(again), frames, theirs / frames)


def _repeat(episode: Episode, of: int | None, offset: int = 0) -> Episode:
    return episode if of is None else replace(episode, origin=replace(episode.origin, repeat_of=of + offset))


def repeats(first: list[int], second: list[int], share: float) -> list[int]:
    """Which episodes to add again, numbered through both lists of lengths. Each side is gone through evenly."""
    rng = np.random.default_rng(0)
    turns = cycle(rng.permutation(len(first)).tolist()), cycle((len(first) + rng.permutation(len(second))).tolist())
    lengths, rows, again = first + second, [sum(first), sum(second)], []
    while abs(off := rows[1] / sum(rows) - share) > WITHIN:
        side = int(off < 0)
        again.append(next(turns[side]))
        rows[side] += lengths[again[-1]]
    return again


def require_same_shape(dataset: Dataset, real: Dataset) -> None:
    """What no force can join: one dataset has one rate, one set of cameras and one width for each vector."""
    shapes = [(s.fps, set(s.cameras), len(s.state), len(s.action)) for s in (dataset.schema, real.schema)]
    if shapes[0] != shapes[1]:
        found = "".join(f"\n  {d}" for d in real.schema.differences(dataset.schema, "the real data", "the other")[:4])
        raise InputError(
            f"{dataset.location} cannot share a dataset with {real.location}, even by force:{found}\n"
            "  `dreamreel idm label` gives it the real data's rate, state and action"
        )
