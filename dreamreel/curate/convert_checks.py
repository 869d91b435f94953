"""Refusing the episodes that `convert` cannot copy, all at once, with the command that copies the others."""

from collections import defaultdict

import numpy as np

from dreamreel.curate.change_cameras import dropping
from dreamreel.curate.convert_options import ConvertOptions
from dreamreel.curate.readable import (
    MAX_LISTED_CAUSES,
    Unreadable,
    describe,
    episodes_in,
    find_unreadable,
    video_errors,
)
from dreamreel.curate.repeats import original_number
from dreamreel.curate.selection import format_numbers
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.progress import log
from reelkit.robomimic.cameras import MissingVideo

NOT_FINITE = "there is NaN or infinity in the state or action"


def require_usable(dataset: Dataset, options: ConvertOptions) -> None:
    """Raise InputError if any episodes cannot be copied. Frames are decoded only once some fault has been found."""
    if unusable := _find_unusable(dataset, decode=False):
        log.info(f"{describe(unusable)[0]}\n  reading all other episodes, to name each one that cannot be converted")
        require_undamaged(dataset, options)


def require_undamaged(dataset: Dataset, options: ConvertOptions) -> None:
    """Read every frame and side file, and raise InputError if any episodes cannot be copied."""
    unusable = _find_unusable(dataset, decode=True)
    if not unusable:
        return
    originals = {number: original_number(number, episode) for number, episode in dataset.numbered.items()}
    spoiled = {originals[number] for number in episodes_in(unusable)}
    kept = [number for number, original in originals.items() if original not in spoiled]
    refused = format_numbers(originals.keys() - kept, max_ranges=None)

    causes = describe(unusable)
    if len(causes) > MAX_LISTED_CAUSES:
        causes[MAX_LISTED_CAUSES:] = [f"and {len(causes) - MAX_LISTED_CAUSES} more causes"]
    if cameras := _cameras_to_blame(dataset, unusable):
        command = options.command(cameras=dropping(cameras, options.cameras))
        causes.append(f"to keep every episode, without those cameras: {command}")
    if kept:
        command = options.command(episodes=format_numbers(kept, max_ranges=None))
        remedy = f"list them in a file for --drop, or keep only the others: {command}"
    elif NOT_FINITE in unusable:
        remedy = "no other episode is left; --state and --action can leave out dimensions"
    else:
        remedy = "no other episode is left"
    headline = f"episodes {refused} of {dataset.location} cannot be converted"
    raise InputError("\n  ".join([headline, *causes, remedy])) from None


def _cameras_to_blame(dataset: Dataset, unusable: Unreadable) -> list[str]:
    """Return the cameras without which every episode could be copied, or none if no colour camera would be left."""
    cameras: dict[str, str] = {}  # by cause
    for number in episodes_in(unusable):
        errors = video_errors(dataset.numbered[number], decode=True)
        cameras |= {cause.splitlines()[0]: camera for camera, cause in errors.items()}
    blamed = set(cameras.values())
    leaves_a_camera = any(camera.key not in blamed for camera in dataset.template.cameras)
    return sorted(blamed) if leaves_a_camera and unusable.keys() <= cameras.keys() else []


def _find_unusable(dataset: Dataset, decode: bool) -> Unreadable:
    unusable = defaultdict(list, find_unreadable(dataset, decode))
    for number, episode in dataset.numbered.items():
        if not (np.isfinite(episode.state).all() and np.isfinite(episode.action).all()):
            unusable[NOT_FINITE].append(number)
        for cause in _side_file_errors(episode) if decode else _missing_videos(episode):
            unusable[cause].append(number)
    return dict(unusable)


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
