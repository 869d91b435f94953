"""Which episodes a mix repeats, and the order that keeps lerobot's evaluation split clean.

lerobot's `eval_split` takes the last ceil(n * eval_split) of each task's n episodes. A family is a real episode with
its continuations and their repeats, or all that was grown from one start picture. An episode is safe to evaluate on
only if it is alone in its family, so those come last.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from reelkit.episode import Episode

MAX_SHARE_ERROR = 0.005
EVAL_SHARE = 0.1  # of each task's episodes, that a mix tries to keep safe to evaluate on


@dataclass(frozen=True)
class Arrangement:
    order: list[int]  # the episodes of the mix, as positions in the two inputs; one that comes again is a repeat
    eval_shares: dict[str, float]  # for each task, the share of its episodes at the end that are alone in their family


def repeats(first: list[int], second: list[int], share: float, spared: Collection[int] = ()) -> list[int]:
    """Return the episodes to add again, numbered through both lists of lengths. Each side is gone through evenly."""
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(len(first)), len(first) + rng.permutation(len(second))
    turns = [cycle([number for number in side.tolist() if number not in spared]) for side in shuffled]
    lengths = first + second
    rows = [sum(first), sum(second)]
    again = []
    while abs(off := rows[1] / sum(rows) - share) > MAX_SHARE_ERROR:
        side = int(off < 0)
        again.append(next(turns[side]))
        rows[side] += lengths[again[-1]]
    return again


def arrange(first: Sequence[Episode], second: Sequence[Episode], families: Sequence[str], share: float) -> Arrangement:
    """Choose the repeats and the order. `families` names the family of each episode of `first`, then of `second`."""
    episodes = [*first, *second]
    sizes = Counter(families)
    singles = [position for position, family in enumerate(families) if sizes[family] == 1]
    singles.sort(key=lambda position: not episodes[position].origin.synthetic)  # real ones are better to evaluate on

    spared: set[int] = set()
    while True:
        again = repeats([len(e) for e in first], [len(e) for e in second], share, spared)
        more = _to_spare(episodes, len(first), singles, again, spared)
        if not more:
            break
        spared |= more

    alone = set(singles) - set(again)
    order = [position for position in range(len(episodes)) if position not in alone]
    order += again
    order += [position for position in singles if position in alone]
    totals = Counter(episodes[position].task for position in order)
    safe = Counter(episodes[position].task for position in alone)
    return Arrangement(order, {task: safe[task] / total for task, total in totals.items()})


def _to_spare(
    episodes: Sequence[Episode], first_count: int, singles: Sequence[int], again: Sequence[int], spared: set[int]
) -> set[int]:
    """Return more singles to keep from repeating, for tasks that have too few to evaluate on."""

    def group(position: int) -> tuple[str, bool]:
        return episodes[position].task, position < first_count

    repeated = set(again)
    totals = Counter(episodes[position].task for position in (*range(len(episodes)), *again))
    wanted = {task: math.ceil(EVAL_SHARE * total) for task, total in totals.items()}
    # An episode that is not repeated weighs less in training, so at least half of a side's episodes stay in turn.
    room = {key: count // 2 for key, count in Counter(map(group, range(len(episodes)))).items()}
    for position in spared:
        room[group(position)] -= 1
    candidates = defaultdict(list)
    for position in reversed(singles):
        if position in repeated:
            candidates[episodes[position].task].append(position)
        else:
            wanted[episodes[position].task] -= 1

    more = set()
    for task, positions in candidates.items():
        for position in positions:
            if wanted[task] > 0 and room[group(position)] > 0:
                more.add(position)
                wanted[task] -= 1
                room[group(position)] -= 1
    return more


def linking_repeats(episodes: Sequence[Episode], originals: Sequence[object]) -> list[Episode]:
    """Return the episodes with `repeat_of` set anew. Those with equal `originals` are copies of the first of them."""
    first_seen: dict[object, int] = {}
    linked = []
    for position, (episode, original) in enumerate(zip(episodes, originals, strict=True)):
        earlier = first_seen.setdefault(original, position)
        linked.append(
            replace(episode, origin=replace(episode.origin, repeat_of=None if earlier == position else earlier))
        )
    return linked


def original_number(number: int, episode: Episode) -> int:
    """Return the number of the episode that this one repeats, or else its own."""
    return number if episode.origin.repeat_of is None else episode.origin.repeat_of
