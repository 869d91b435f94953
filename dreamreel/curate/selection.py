"""Choosing episodes of a dataset by split, number and task, and telling real episodes from all others."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from reelkit.episode import Origin
from reelkit.errors import InputError, choices
from reelkit.lerobot.layout import PROVENANCE
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.splits import TRAIN, held_out
from reelkit.progress import log

ALL_SPLITS = "all"
MAX_LISTED_RANGES = 12

Reasons = dict[int, str]  # why each episode is left out, in words that follow "it is"

_NUMBER_OR_RANGE = re.compile(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?")


def select_real(
    dataset: Dataset, split: str | None = None, episodes: str | None = None, tasks: Sequence[str] = ()
) -> Dataset:
    """Return the real episodes that may be trained on or continued, and say which others are left out.

    `split` is a split's name or "all", and "train" by default. `episodes` is like "0-99,120". `tasks` are whole
    instructions. An episode must meet all three. The result keeps the whole dataset's numbers, fingerprint and schema.
    """
    require_matching_origins(dataset)
    return leave_out(dataset, not_real(dataset) | not_selected(dataset, split or TRAIN, episodes, tasks))


def require_matching_origins(dataset: Dataset) -> None:
    """Refuse a dataset that another tool has edited, so that its synthetic episodes would pass for real ones."""
    if dataset.has_lost_origins:
        raise InputError(
            f"{dataset.store.where(PROVENANCE)} marks episodes as not real, but describes another number of episodes "
            "than there are, so the real ones cannot be told apart\n"
            "  use the dataset as it was written (`dreamreel convert --drop FILE` removes episodes and keeps the "
            "origins), or delete that file if only real episodes are left"
        )


def require_finite(dataset: Dataset) -> None:
    """Refuse episodes with NaN or infinity, which no dataset is written with."""
    spoiled = {
        number
        for number, episode in dataset.numbered.items()
        if not (np.isfinite(episode.state).all() and np.isfinite(episode.action).all())
    }
    if spoiled:
        kept = set(dataset.numbers) - spoiled
        relabel = f"give them new labels: dreamreel idm label IDM {shlex.quote(dataset.location)} --real REAL --out NEW"
        remedy = advise_keeping(dataset.location, kept) if kept else relabel
        raise InputError(
            f"episodes {format_numbers(spoiled)} of {dataset.location} have NaN or infinity in their state or action\n"
            f"  {remedy}"
        )


def advise_keeping(location: str, numbers: Iterable[int]) -> str:
    """Return the advice, with its command, to copy only these episodes."""
    listed = format_numbers(numbers, max_ranges=None)
    return f"keep only the others: dreamreel convert {shlex.quote(location)} --episodes {listed} --out NEW"


def not_real(dataset: Dataset) -> Reasons:
    """Return the episodes that are synthetic, labelled by an IDM, or repeats."""
    return {number: why for number, episode in dataset.numbered.items() if (why := why_not_real(episode.origin))}


def not_selected(dataset: Dataset, split: str, episodes: str | None = None, tasks: Sequence[str] = ()) -> Reasons:
    """Return the episodes that lie outside the split, the numbers or the tasks."""
    return _outside_tasks(dataset, tasks) | _outside_numbers(dataset, episodes) | _outside_split(dataset, split)


def leave_out(dataset: Dataset, reasons: Reasons) -> Dataset:
    """Return the dataset without those episodes, and say which they are. Raises InputError if none is left."""
    by_reason = defaultdict(list)
    for number in dataset.numbers:
        if number in reasons:
            by_reason[reasons[number]].append(number)
    if not by_reason:
        return dataset
    lines = "".join(f"\n  {reason}: {format_numbers(numbers)}" for reason, numbers in by_reason.items())
    kept = sum(number not in reasons for number in dataset.numbers)
    if not kept:
        raise InputError(
            f"no episode of {dataset.location} is left to use{lines}\n"
            "  choose another dataset or a wider selection, or correct `splits` in its meta/info.json"
        )
    log.info(f"using {kept} of the {len(dataset.numbers)} episodes of {dataset.location}; left out are those{lines}")
    return dataset.without(reasons)


def format_numbers(numbers: Iterable[int], max_ranges: int | None = MAX_LISTED_RANGES) -> str:
    """Return episode numbers in the form "0-99,120", cut short after `max_ranges` parts."""
    parts = []
    # Consecutive numbers are all the same distance from their position in the sorted list.
    for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        parts.append(f"{first}-{rest[-1]}" if rest else str(first))
    shown = parts[:max_ranges]
    return ",".join(shown) + (",..." if len(shown) < len(parts) else "")


def why_not_real(origin: Origin) -> str | None:
    """Return what an episode with this origin is, or None if it is a real one."""
    if origin.synthetic:
        return "synthetic"
    if origin.idm:
        return "labelled by an IDM"
    if origin.repeat_of is not None:
        return "repeating another episode"
    return None


def _outside_split(dataset: Dataset, split: str) -> Reasons:
    if split == ALL_SPLITS:
        return {}
    if split not in dataset.splits:
        # The nearest name is no advice here: to "val" it is "all", which takes held-out episodes too.
        raise InputError(
            f'{dataset.location} has no "{split}" split\n'
            f'  choose from {", ".join(dataset.splits)}; or "{ALL_SPLITS}" for every episode, held out or not'
        )
    if split == TRAIN:
        return held_out(dataset.splits, dataset.numbers)
    return dict.fromkeys(set(dataset.numbers) - set(dataset.splits[split]), f'outside the "{split}" split')


def _outside_numbers(dataset: Dataset, episodes: str | None) -> Reasons:
    if episodes is None:
        return {}
    existing = (dataset.whole or dataset).numbers
    chosen: set[int] = set()
    for part in episodes.split(","):
        match = _NUMBER_OR_RANGE.fullmatch(part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise InputError(f'episodes "{episodes}": "{part}" is not a number or a rising range, as in 0-99,120')
        members = [number for number in existing if number in span]
        if not members or span[-1] > existing[-1]:
            raise InputError(
                f'episodes "{episodes}": {dataset.location} has no episode {span[-1]}\n'
                f"  choose from {format_numbers(existing)}; a range includes both of its ends"
            )
        chosen.update(members)
    return dict.fromkeys(set(dataset.numbers) - chosen, "not among the chosen episodes")


def _outside_tasks(dataset: Dataset, tasks: Sequence[str]) -> Reasons:
    if not tasks:
        return {}
    wanted = {tasks} if isinstance(tasks, str) else set(tasks)
    known = sorted({task for episode in dataset.episodes for task in episode.tasks})
    if unknown := sorted(wanted.difference(known)):
        raise InputError(f'{dataset.location} has no task "{unknown[0]}": {choices(unknown[0], known)}')
    return {
        number: "of another task" for number, episode in dataset.numbered.items() if wanted.isdisjoint(episode.tasks)
    }
