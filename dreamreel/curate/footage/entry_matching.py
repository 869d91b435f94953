"""Which entry of a batch file each clip was generated from.

A wrong entry would give a clip another's start state, instruction and real prefix, and nothing later would show it. So
file names and the order of the clips are believed only as far as the clips' first frames agree with them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from dreamreel.curate.batch import MAX_DISTANCE_RATIO, NOISE_GREY_LEVELS, OUTPUT_VIDEO, Item
from dreamreel.curate.cameras import MAX_START_GREY_LEVELS
from dreamreel.curate.footage.source import Footage, text_of_file_name
from dreamreel.curate.footage.starts import distances
from dreamreel.curate.footage.wording import Words, words
from dreamreel.curate.verdict import some_of
from reelkit.episode import Floats
from reelkit.errors import InputError
from reelkit.progress import log

# A first frame may differ from its start by this share of its usual distance from real frames, or by this much.
MAX_SHARE_OF_USUAL_DISTANCE = 0.4
ALWAYS_ALLOWED_GREY_LEVELS = 6.0
MAX_ERROR_RATIO = 4.0  # an autoencoder's error on its worst frames, over its median error
# Between two similar starts, a first frame counts for one of them if it lies within this share of the way from it.
MAX_SHARE_OF_THE_WAY = 0.25

Mask = NDArray[np.bool_]  # [clips, entries]


@dataclass(frozen=True, eq=False)
class Likeness:
    """Which starts each clip may begin with. An entry whose start cannot be seen fits every clip."""

    is_seen: NDArray[np.bool_]  # [entries]
    is_possible: Mask  # nothing speaks clearly against it
    is_likely: Mask  # and no other start fits better


def compare_starts(first_frames: Floats, starts: Sequence[Floats | None], real_frames: Floats) -> Likeness:
    """Compare the clips' first frames with each entry's start, and with other real frames. All are thumbnails."""
    is_seen = np.array([start is not None for start in starts])
    is_possible = np.ones((len(first_frames), len(starts)), bool)
    is_likely = is_possible.copy()
    if is_seen.any():
        seen = np.stack([start for start in starts if start is not None])
        to_starts = distances(first_frames, seen)
        to_any = np.hstack([to_starts, distances(first_frames, real_frames)])
        is_possible[:, is_seen] = to_starts <= _allowed_distances(to_any)[:, None]

        # Projecting onto the line between two starts removes most of the noise, which points in other directions.
        apart = distances(seen[to_starts.argmin(axis=1)], seen)
        excess = to_starts**2 - to_starts.min(axis=1, keepdims=True) ** 2
        is_ruled_out = (apart > NOISE_GREY_LEVELS) & (excess > (1 - 2 * MAX_SHARE_OF_THE_WAY) * apart**2)
        is_likely[:, is_seen] = is_possible[:, is_seen] & ~is_ruled_out
    return Likeness(is_seen, is_possible, is_likely)


def _allowed_distances(to_real_frames: Floats) -> Floats:
    """Return how far each first frame may be from its start, given its distances [clips, frames] in grey levels."""
    nearest = to_real_frames.min(axis=1)
    allowed = np.maximum(MAX_SHARE_OF_USUAL_DISTANCE * np.median(to_real_frames, axis=1), ALWAYS_ALLOWED_GREY_LEVELS)
    if np.median(nearest) <= np.median(allowed):  # most clips are recognised, so they show the world model's error
        allowed = np.maximum(allowed, MAX_ERROR_RATIO * np.median(nearest))
    allowed = np.minimum(allowed, MAX_DISTANCE_RATIO * nearest + NOISE_GREY_LEVELS)
    return np.asarray(np.minimum(allowed, MAX_START_GREY_LEVELS))


def match_entries(
    footage: Footage, items: Sequence[Item], instructions: Sequence[str], likeness: Likeness, batch: str
) -> list[list[int]]:
    """Return each clip's entry. Several entries are returned where they have one start and one instruction.

    `instructions` has each entry's. Raises InputError if a clip fits no entry, or entries that differ in more.
    """
    files = [item.output_name(entry) for entry, item in enumerate(items)]
    named = _believed_names(footage, items, files, likeness, batch)
    fits = likeness.is_likely.copy()
    _narrow_by_text(fits, footage, instructions, files)
    for clip, entry in named.items():
        fits[clip] = False
        fits[:, entry] = False
        fits[clip, entry] = True

    clips = range(len(footage.clips))
    if order := next((order for order in _orders(footage, files) if fits[clips, order].all()), None):
        matches = [[entry] for entry in order]
    else:
        seen = fits & likeness.is_seen
        matches = [np.flatnonzero(seen[clip] if seen[clip].any() else fits[clip]).tolist() for clip in clips]
        _require_clear(matches, footage, items, instructions, batch)
    _log_matches(matches, likeness, batch)
    return matches


def _believed_names(
    footage: Footage, items: Sequence[Item], files: Sequence[str], likeness: Likeness, batch: str
) -> dict[int, int]:
    """Return the entries that name their clips. Files that were numbered anew may have such names by chance."""
    named = _by_name(footage.names, files)
    wrong = {clip: entry for clip, entry in named.items() if not likeness.is_possible[clip, entry]}
    was_renumbered = footage.dataset or footage.text_sorts
    if not was_renumbered and any(OUTPUT_VIDEO in items[entry].extra for entry in wrong.values()):
        listed = some_of([f"{footage.names[clip]} (entry {entry})" for clip, entry in wrong.items()])
        raise InputError(
            f"{len(wrong)} clips do not begin with the frames that their entries in {batch} name: {listed}\n"
            "  correct heldout_ep_idx, init_frame or output_video there. Episodes have their numbers in --real"
        )
    return {} if wrong else named


def _by_name(names: Sequence[str], files: Sequence[str]) -> dict[int, int]:
    """Return the entry of each clip whose path ends as only that entry's `output_video` does."""
    entries_by_ending = defaultdict(list)
    for entry, file in enumerate(files):
        for ending in _endings(file):
            entries_by_ending[ending].append(entry)
    named = {}
    for clip, name in enumerate(names):
        entries = next((entries_by_ending[ending] for ending in _endings(name) if ending in entries_by_ending), [])
        if len(entries) == 1:
            named[clip] = entries[0]
    uses = Counter(named.values())
    return {clip: entry for clip, entry in named.items() if uses[entry] == 1}


def _endings(path: str) -> list[tuple[str, ...]]:
    """Return the whole path, and then ever fewer of its last parts."""
    parts = PurePosixPath(path).parts
    return [parts[start:] for start in range(len(parts))]


def _narrow_by_text(fits: Mask, footage: Footage, instructions: Sequence[str], files: Sequence[str]) -> None:
    """Keep only the entries that a clip's stored instruction points to, if any. It may come from its old file name."""
    entries_by_text: dict[Words, list[int]] = defaultdict(list)
    for entry, (instruction, file) in enumerate(zip(instructions, files, strict=True)):
        for text in {words(instruction), words(text_of_file_name(file))} - {()}:
            entries_by_text[text].append(entry)
    for row, clip in zip(fits, footage.clips, strict=True):
        if pointed_to := [entry for entry in entries_by_text[words(clip.task)] if row[entry]]:
            row[:] = False
            row[pointed_to] = True


def _orders(footage: Footage, files: Sequence[str]) -> Iterator[list[int]]:
    """Yield the orders that a complete set of numbered clips may be in, as each clip's entry. The first is expected."""
    if footage.text_sorts is None or len(files) != len(footage.clips):
        return
    listed = list(range(len(files)))
    sorted_once = sorted(listed, key=lambda entry: PurePosixPath(files[entry]).name)
    sorted_twice = [sorted_once[position] for position in sorted(listed, key=lambda position: str(position + 1))]
    yield (listed, sorted_once, sorted_twice)[footage.text_sorts]
    yield listed


def _require_clear(
    matches: Sequence[list[int]], footage: Footage, items: Sequence[Item], instructions: Sequence[str], batch: str
) -> None:
    """Refuse unless the first frames alone give each clip one start and one instruction."""
    names = footage.names
    other_remedy = "" if footage.dataset else ", or move those clips out of the folder"
    if unknown := [names[clip] for clip, entries in enumerate(matches) if not entries]:
        raise InputError(
            f"{len(unknown)} clips begin with no frame that a free entry of {batch} names: {some_of(unknown)}\n"
            f"  correct or add their entries{other_remedy}. Episodes have their numbers in --real"
        )

    def meaning(entry: int) -> tuple[object, ...]:
        item = items[entry]
        return item.start or (item.start_image, item.start_state), words(instructions[entry])

    unclear = {clip: entries for clip, entries in enumerate(matches) if len(set(map(meaning, entries))) > 1}
    if unclear:
        listed = [f"{names[clip]} (entries {some_of(list(map(str, entries)))})" for clip, entries in unclear.items()]
        raise InputError(
            f"{len(unclear)} clips fit several entries of {batch}: {some_of(listed)}\n"
            f'  name each clip in its entry, as in "output_video": "{names[next(iter(unclear))]}"'
        )
    uses = Counter(tuple(entries) for entries in matches)
    if surplus := [names[clip] for clip, entries in enumerate(matches) if uses[tuple(entries)] > len(entries)]:
        raise InputError(
            f"{batch} has too few entries for these clips, some of which begin alike: {some_of(surplus)}\n"
            f"  give each clip an entry{other_remedy}"
        )


def _log_matches(matches: Sequence[list[int]], likeness: Likeness, batch: str) -> None:
    if missing := len(likeness.is_seen) - len(matches):
        log.info(f"{missing} entries of {batch} have no clip")
    if shared := sum(len(entries) > 1 for entries in matches):
        log.info(f"{shared} clips fit several entries with one start and instruction, so their seeds are not recorded")
    if unseen := sum(not likeness.is_seen[entries[0]] for entries in matches):
        log.warning(
            f"{unseen} clips could not be compared with their entries' start images, so only their names, "
            "instructions and order say which entry is theirs"
        )
