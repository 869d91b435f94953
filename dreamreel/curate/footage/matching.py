"""From footage as another tool left it to clips with the real cameras, their origins and their instructions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dreamreel.curate.batch import (
    BATCH_FILE,
    Item,
    find_camera_images,
    find_scene,
    find_start_image,
    item_origin,
    read_batch,
    read_start_image,
    source_number,
)
from dreamreel.curate.cameras import MAX_START_GREY_LEVELS
from dreamreel.curate.footage.camera_matching import Tiles, match_cameras
from dreamreel.curate.footage.cuts import Cut, Window, tile_windows
from dreamreel.curate.footage.entry_matching import compare_starts, match_entries
from dreamreel.curate.footage.source import WHOLE_FRAME, Footage, text_of_file_name
from dreamreel.curate.footage.starts import RealFrames, Start, cut_thumbnails, distances, real_frames
from dreamreel.curate.footage.wording import Words, by_words, without_prefixes, words
from dreamreel.curate.verdict import some_of
from dreamreel.simulators.scene import as_side_files, read_scene
from gen.tiling import arrange
from reelkit.episode import Episode, Floats
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.parallel import prefetch_map
from reelkit.progress import log, track
from reelkit.schema import Camera
from reelkit.storage.locations import read_file
from reelkit.video.thumbnails import thumbnails

NO_EPISODE = -1  # stands for the real episode of a start image


@dataclass(frozen=True, eq=False)
class Matched:
    """Footage whose clips have their origins and instructions, and where each camera is in their videos."""

    footage: Footage
    cuts: tuple[Cut, ...]

    @property
    def is_uncut(self) -> bool:
        """Whether each camera is a whole video of a dataset at the right size, so that at most its key changes."""
        cameras = self.footage.dataset.schema.cameras if self.footage.dataset else ()
        return all(cut.window == Window() and replace(cut.camera, key=cut.video) in cameras for cut in self.cuts)


def match_footage(
    footage: Footage,
    cameras: Sequence[Camera],
    real: Dataset | None,
    batch: str | Path | None = None,
    renames: Sequence[str] = (),
    tiles: Tiles | None = None,
    trust_names: bool = True,
) -> Matched:
    """Find `cameras` in the clips, and each clip's entry in `batch`. A folder's clips are put in the entries' order.

    Unless `trust_names`, a camera must look like the real one, even if it has the same name.
    """
    if not batch and not footage.dataset and footage.store.exists(BATCH_FILE):
        batch = footage.store.where(BATCH_FILE)
        log.info(f"using the batch file {batch}")
    items = read_batch(batch, real) if batch and real else []
    has_same_cameras = footage.dataset is not None and set(footage.dataset.schema.cameras) == set(cameras)
    if has_same_cameras and trust_names and not (items or renames or tiles):
        return Matched(_with_instructions(footage, real), tuple(Cut(camera, camera.key) for camera in cameras))

    frames = real_frames(real, _known_starts(footage, items, real)) if real else {}
    images = _camera_images_by_entry(items, str(batch), real) if real else {}
    known_frames = {**frames, **{(NO_EPISODE, entry): image for entry, image in images.items()}}
    cuts = match_cameras(footage, cameras, known_frames, renames, tiles, trust_names)
    if real and items:
        return Matched(_with_entries(footage, cuts, real, frames, images, items, str(batch)), cuts)
    return Matched(_with_instructions(footage, real), cuts)


def _known_starts(footage: Footage, items: Sequence[Item], real: Dataset) -> list[Start]:
    if items:
        return [item.start for item in items if item.start]
    origins = [clip.origin for clip in footage.clips]
    return [(number, one.start_frame) for one in origins if (number := source_number(one, real)) is not None]


def _with_entries(
    footage: Footage,
    cuts: Sequence[Cut],
    real: Dataset,
    frames: RealFrames,
    images: Mapping[int, Floats],
    items: Sequence[Item],
    batch: str,
) -> Footage:
    def first_frame(clip: Episode) -> Floats:
        keys = {cut.video for cut in cuts}
        return cut_thumbnails({key: clip.videos[key].read([clip.origin.real_frames]) for key in keys}, cuts)

    first_frames = np.stack(list(track(prefetch_map(first_frame, footage.clips), "matching", len(footage.clips))))

    def start(entry: int) -> Floats | None:
        item = items[entry]
        if item.start:
            return frames[item.start]
        return (
            images.get(entry) if isinstance(item.input_video, dict) else _start_image(item, batch, cuts, first_frames)
        )

    starts = list(prefetch_map(start, range(len(items))))
    likeness = compare_starts(first_frames, starts, np.stack(list(frames.values())))
    real_tasks = by_words(real.template.tasks)
    instructions = [_entry_instruction(item, real, real_tasks) for item in items]
    matches = match_entries(footage, items, instructions, likeness, batch)

    clips = []
    for clip, entries in zip(footage.clips, matches, strict=True):
        entry = entries[0]
        origin = item_origin(items[entry], entry, real, clip.origin)
        if len(entries) > 1:
            origin = replace(origin, entry=None, seed=None, batch=None)
        # A dataset's own instruction stands, unless GR00T-Dreams has made it from a file's name.
        is_stored = footage.dataset and not footage.text_sorts and not _is_file_name(clip.task, items[entry], entry)
        task = _stored_instruction(clip, footage, real_tasks) if is_stored else instructions[entry]
        scene = find_scene(items[entry], batch)
        side_files = as_side_files(read_scene(scene)) if scene else clip.side_files
        clips.append(replace(clip, origin=origin, task=task, side_files=side_files))
    order = range(len(clips)) if footage.dataset else sorted(range(len(clips)), key=matches.__getitem__)
    return replace(
        footage,
        clips=[clips[n] for n in order],
        names=[footage.names[n] for n in order],
        start_states={
            name: items[entries[0]].start_state for name, entries in zip(footage.names, matches, strict=True)
        },
    )


def _is_file_name(task: str, item: Item, entry: int) -> bool:
    return words(task) == words(text_of_file_name(item.output_name(entry)))


def _camera_images_by_entry(items: Sequence[Item], batch: str, real: Dataset) -> dict[int, Floats]:
    """Return the thumbnails of the entries that give an image for each camera. Those show which camera is which."""
    given = {entry: item.input_video for entry, item in enumerate(items) if isinstance(item.input_video, dict)}
    found = prefetch_map(lambda images: _camera_images(images, batch, real), given.values())
    return {entry: image for entry, image in zip(given, found, strict=True) if image is not None}


def _camera_images(images: dict[str, str], batch: str, real: Dataset) -> Floats | None:
    """Return the thumbnails of an entry's image for each camera, or None if they are not there."""
    try:
        locations = find_camera_images(images, batch, real)
        views = {camera: read_start_image(location, read_file(location)) for camera, location in locations.items()}
    except InputError:
        return None
    return np.asarray(thumbnails(views)[0])


def _start_image(item: Item, batch: str, cuts: Sequence[Cut], first_frames: Floats) -> Floats | None:
    """Return the thumbnails of an entry's start image, or None if it is not there or is tiled in an unknown way."""
    assert item.start_image
    try:
        location = find_start_image(item.start_image, batch)
        image = read_start_image(location, read_file(location))
    except InputError:
        return None
    if len({cut.video for cut in cuts}) > 1:  # the clips have been split already
        grid = arrange([cut.camera for cut in cuts], "grid")
        windows = dict(zip((key for row in grid for key in row), tile_windows(len(grid), len(grid[0])), strict=True))
        cuts = [Cut(cut.camera, WHOLE_FRAME, windows[cut.camera.key]) for cut in cuts]
    start = cut_thumbnails({cuts[0].video: image}, cuts)
    return start if distances(start[None], first_frames).min() <= MAX_START_GREY_LEVELS else None


def _entry_instruction(item: Item, real: Dataset, real_tasks: Mapping[Words, str]) -> str:
    """Return the entry's prompt, or else the instruction of the real frame at which it starts."""
    if item.start:
        episode, frame = item.start
        task = real.episode(episode).tasks[frame]
        if words(item.prompt or "") in ((), words(task)):
            return task
    return _spelled_as_real(item.prompt or "", real_tasks)


def _spelled_as_real(text: str, real_tasks: Mapping[Words, str]) -> str:
    return text if text in real_tasks.values() else real_tasks.get(words(text)) or without_prefixes(text)


def _stored_instruction(clip: Episode, footage: Footage, real_tasks: Mapping[Words, str]) -> str:
    """Return a clip's own instruction, without what a file's name or GR00T-Dreams has done to it."""
    is_intact = footage.dataset and not footage.text_sorts and without_prefixes(clip.task) == clip.task.strip()
    return clip.task if is_intact else _spelled_as_real(clip.task, real_tasks)


def _with_instructions(footage: Footage, real: Dataset | None) -> Footage:
    """Without a batch file, a file's name counts as its instruction only if the real dataset has that instruction."""
    real_tasks = by_words(real.template.tasks if real else ())
    if not footage.dataset:
        named = zip(footage.names, footage.clips, strict=True)
        if unknown := [name for name, clip in named if words(clip.task) not in real_tasks]:
            raise InputError(
                f"nothing says what these clips in {footage.location} show: {some_of(unknown)}\n"
                "  give the batch file that they were generated from, with --batch FILE"
            )
    clips = [replace(clip, task=_stored_instruction(clip, footage, real_tasks)) for clip in footage.clips]
    return replace(footage, clips=clips)
