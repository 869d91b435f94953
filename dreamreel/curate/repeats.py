"""Which episodes a mix repeats, and the order that keeps lerobot's evaluation split clean.

lerobot's `eval_split` takes the last ceil(n * eval_split) of each task's n episodes. A family is a real episode with
its continuations and their repeats, or all that was grown from one start image. An episode is safe to evaluate on
only if it is alone in its family, so those come last.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from reelkit.episode import Episode

MAX_SHARE_ERROR = 0.005  # between the share of rows that was asked for and the one that a mix has
EVAL_SHARE = 0.1  # of each task's episodes, that a mix tries to keep safe to evaluate on


@dataclass(frozen=True)
class Arrangement:
    """The order of a mix's episodes, and how many at the end of each task are safe to evaluate on."""

    order: list[int]  # the episodes of the mix, as positions in the two inputs; one that comes again is a repeat
    eval_shares: dict[str, float]  # for each task, the share of its episodes at the end that are alone in their family


def repeats(first: list[int], second: list[int], share: float, spared: Collection[int] = ()) -> list[int]:
    """Return the episodes to repeat so that `share` of the rows come from the second dataset.

    `first` and `second` are the episodes' lengths, and an episode is named by its position in `first + second`. Each
    dataset's episodes take turns in a shuffled order, except for those in `spared`, which are never repeated.
    """
    rng = np.random.default_rng(0)
    first_order = rng.permutation(len(first)).tolist()
    second_order = (len(first) + rng.permutation(len(second))).tolist()
    first_turns = cycle(position for position in first_order if position not in spared)
    second_turns = cycle(position for position in second_order if position not in spared)

    lengths = first + second
    total_rows = sum(lengths)
    second_rows = sum(second)
    repeated = []
    while abs(second_rows / total_rows - share) > MAX_SHARE_ERROR:
        if second_rows / total_rows < share:
            position = next(second_turns)
            second_rows += lengths[position]
        else:
            position = next(first_turns)
        total_rows += lengths[position]
        repeated.append(position)
    return repeated


def arrange(first: Sequence[Episode], second: Sequence[Episode], families: Sequence[str], share: float) -> Arrangement:
    """Choose the repeats and the order. `families` names the family of each episode of `first`, then of `second`."""
    episodes = [*first, *second]
    sizes = Counter(families)
    singles = [position for position, family in enumerate(families) if sizes[family] == 1]
    singles.sort(key=lambda position: not episodes[position].origin.synthetic)  # real ones are better to evaluate on

    first_lengths = [len(episode) for episode in first]
    second_lengths = [len(episode) for episode in second]
    spared: set[int] = set()
    while True:
        repeated_positions = repeats(first_lengths, second_lengths, share, spared)
        newly_spared = _to_spare(episodes, len(first), singles, repeated_positions, spared)
        if not newly_spared:
            break
        spared |= newly_spared

    alone = set(singles) - set(repeated_positions)
    order = [position for position in range(len(episodes)) if position not in alone]
    order += repeated_positions
    order += [position for position in singles if position in alone]
    totals = Counter(episodes[position].task for position in order)
    safe = Counter(episodes[position].task for position in alone)
    return Arrangement(order, {task: safe[task] / total for task, total in totals.items()})


def _to_spare(
    episodes: Sequence[Episode],
    first_count: int,
    singles: Sequence[int],
    repeated_positions: Sequence[int],
    spared: set[int],
) -> set[int]:
    """Return more episodes to keep from repeating, for tasks that have too few to evaluate on.

    They are chosen from `singles`, the episodes that are alone in their family.
    """

    def group(position: int) -> tuple[str, bool]:
        """Return the episode's task, and whether it is from the first dataset."""
        return episodes[position].task, position < first_count

    repeated = set(repeated_positions)
    totals = Counter(episodes[position].task for position in (*range(len(episodes)), *repeated_positions))
    missing = {task: math.ceil(EVAL_SHARE * total) for task, total in totals.items()}
    # An episode that is not repeated weighs less in training, so at least half of a side's episodes stay in turn.
    may_spare = {key: count // 2 for key, count in Counter(map(group, range(len(episodes)))).items()}
    for position in spared:
        may_spare[group(position)] -= 1
    candidates = defaultdict(list)
    for position in reversed(singles):
        if position in repeated:
            candidates[episodes[position].task].append(position)
        else:
            missing[episodes[position].task] -= 1

    newly_spared = set()
    for task, positions in candidates.items():
        for position in positions:
            if missing[task] > 0 and may_spare[group(position)] > 0:
                newly_spared.add(position)
                missing[task] -= 1
                may_spare[group(position)] -= 1
    return newly_spared


def linking_repeats(episodes: Sequence[Episode], originals: Sequence[object]) -> list[Episode]:
    """Return the episodes with `repeat_of` set anew. Those with equal `originals` are copies of the first of them."""
    first_seen: dict[object, int] = {}
    linked = []
    for position, (episode, original) in enumerate(zip(episodes, originals, strict=True)):
        earlier = first_seen.setdefault(original, position)
        origin = replace(episode.origin, repeat_of=None if earlier == position else earlier)
        linked.append(replace(episode, origin=origin))
    return linked


def original_number(number: int, episode: Episode) -> int:
    """Return the number of the episode that this one repeats, or else its own."""
    return number if episode.origin.repeat_of is None else episode.origin.repeat_of
