"""Refusing the episodes that `convert` cannot copy, all at once, with the command that copies the others."""

from collections.abc import Collection
from typing import NoReturn

import numpy as np

from dreamreel.curate.convert_options import ConvertOptions
from dreamreel.curate.readable import MAX_LISTED_CAUSES, Unreadable, describe, episodes_in, find_unreadable
from dreamreel.curate.selection import format_numbers
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.robomimic.cameras import MissingVideo


def require_readable(dataset: Dataset, options: ConvertOptions, decode: bool = False) -> None:
    """Raise InputError if any episodes cannot be read. With `decode`, every frame and side file is tried."""
    unreadable: Unreadable = find_unreadable(dataset, decode)
    for number, episode in dataset.numbered.items():
        for cause in _side_file_errors(episode) if decode else _missing_videos(episode):
            unreadable.setdefault(cause, []).append(number)
    if not unreadable:
        return
    numbers = episodes_in(unreadable)
    causes = describe(unreadable)
    if len(causes) > MAX_LISTED_CAUSES:
        causes[MAX_LISTED_CAUSES:] = [f"and {len(causes) - MAX_LISTED_CAUSES} more causes"]
    problem = "\n  ".join(["cannot be read", *causes])
    _refuse(dataset, numbers, problem, options, if_all="no other episode is left to convert")


def require_finite(dataset: Dataset, options: ConvertOptions) -> None:
    """Raise InputError if any episodes have NaN or infinity, which no dataset is written with."""
    if spoiled := [number for number, episode in dataset.numbered.items() if not _is_finite(episode)]:
        problem = "have NaN or infinity in their state or action"
        _refuse(dataset, spoiled, problem, options, if_all="choose other dimensions with --state and --action")


def _refuse(dataset: Dataset, numbers: Collection[int], problem: str, options: ConvertOptions, if_all: str) -> NoReturn:
    """Raise InputError about these episodes. `if_all` is its last line if there are no others."""
    kept = [number for number, episode in dataset.numbered.items() if number not in numbers and _is_finite(episode)]
    command = options.command(episodes=format_numbers(kept, max_ranges=None))
    remedy = f"list them in a file for --drop, or keep only the others: {command}" if kept else if_all
    listed = format_numbers(numbers, max_ranges=None)
    raise InputError(f"episodes {listed} of {dataset.location} {problem}\n  {remedy}") from None


def _is_finite(episode: Episode) -> bool:
    return bool(np.isfinite(episode.state).all() and np.isfinite(episode.action).all())


def _missing_videos(episode: Episode) -> list[str]:
    videos = *episode.videos.values(), *episode.depth.values()
    return [video.cause for video in videos if isinstance(video, MissingVideo)]


def _side_file_errors(episode: Episode) -> list[str]:
    errors = []
    for read in episode.side_files.values():
        try:
            read()
        except InputError as error:
            errors.append(str(error).splitlines()[0])
    return errors
