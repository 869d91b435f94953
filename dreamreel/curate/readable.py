"""Finding all the episodes that cannot be read, and not only the first."""

import shlex
from collections import defaultdict

from dreamreel.curate.selection import advise_keeping, format_numbers
from reelkit.episode import Episode, in_parts
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.parallel import prefetch_map
from reelkit.progress import track
from reelkit.video.clips import Clip

MAX_LISTED_CAUSES = 5

Unreadable = dict[str, list[int]]  # the numbers of the episodes that each cause affects


def find_unreadable(dataset: Dataset, decode: bool) -> Unreadable:
    """Return the episodes whose rows or frames cannot be read.

    Without `decode`, this finds missing, short and zeroed video, and not what only a decoder would notice.
    """

    def causes(numbered: tuple[int, Episode]) -> list[str]:
        number, episode = numbered
        if number in dataset.unreadable:
            return [dataset.unreadable[number]]
        # In v3.0 a repeat points at its original's frames.
        is_decoded_elsewhere = dataset.version == "v3.0" and episode.origin.repeat_of is not None
        return list(video_errors(episode, decode and not is_decoded_elsewhere).values())

    results = track(prefetch_map(causes, dataset.numbered.items()), "reading", len(dataset.numbers))
    affected = defaultdict(list)
    for number, found in zip(dataset.numbers, results, strict=True):
        for cause in found:
            affected[cause.splitlines()[0]].append(number)
    return dict(affected)


def describe(unreadable: Unreadable) -> list[str]:
    """Return a line for each cause, which begins with the episodes that it affects."""
    return [
        f"{'episodes' if len(numbers) > 1 else 'episode'} {format_numbers(numbers, max_ranges=None)}: {cause}"
        for cause, numbers in unreadable.items()
    ]


def episodes_in(unreadable: Unreadable) -> list[int]:
    """Return the numbers of the unreadable episodes, rising."""
    return sorted({number for numbers in unreadable.values() for number in numbers})


def summarise(dataset: Dataset, unreadable: Unreadable) -> list[str]:
    """Return the lines with which an error about unreadable episodes begins."""
    headline = f"episodes {format_numbers(episodes_in(unreadable))} of {dataset.location} cannot be read"
    return [headline, *describe(unreadable)[:MAX_LISTED_CAUSES]]


def require_readable(dataset: Dataset) -> None:
    """Raise InputError, which names them all, if any episodes cannot be read. No frame is decoded."""
    unreadable = find_unreadable(dataset, decode=False)
    if not unreadable:
        return
    lines = summarise(dataset, unreadable)
    if dataset.state.size and not dataset.state.any():
        lines.append(
            "its state is all zeros, so its rows may be placeholders; an IDM gives each frame a new row: "
            f"dreamreel idm label IDM {shlex.quote(dataset.location)} --real REAL --batch FILE --out NEW"
        )
    elif kept := set(dataset.numbers).difference(episodes_in(unreadable)):
        lines.append(f"list them in a file for `convert --drop`, or {advise_keeping(dataset.location, kept)}")
    raise InputError("\n  ".join(lines))


def video_errors(episode: Episode, decode: bool) -> dict[str, str]:
    """Return why each of an episode's cameras cannot be read, by key. `decode` is as for `find_unreadable`."""
    errors = {}
    for camera, video in {**episode.videos, **episode.depth}.items():
        try:
            if isinstance(video, Clip) and decode:
                video.check_frames()
            elif isinstance(video, Clip):
                video.check_packets()
            elif decode:
                for _ in in_parts({camera: video}):  # reading decodes them
                    pass
        except InputError as error:
            errors[camera] = str(error)
    return errors
