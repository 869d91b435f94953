"""Opening the video that `idm label` is given: a dataset, or a folder of mp4 files."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from dreamreel.curate.verdict import some_of
from dreamreel.locations import find_dataset
from reelkit.episode import Episode, Video
from reelkit.errors import InputError
from reelkit.lerobot.features import FPS_TOLERANCE
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.video_reader import MAX_TRAILING_FRAMES
from reelkit.parallel import prefetch_map
from reelkit.progress import log, track
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store
from reelkit.video.clips import Clip, VideoFile

WHOLE_FRAME = "video"  # the key of a clip that is one file, with all its cameras in it
CAMERA_FOLDER = "observation.images."  # how the name of a folder with one camera's files begins
DREAMGEN_ROBOTS = "dream", "lapa"  # the `robot_type` of the datasets that GR00T-Dreams writes


@dataclass(frozen=True, eq=False)
class Footage:
    """Clips whose labels are to be made. Each is an episode, whose state and action are 0 wide if it has no rows."""

    location: str
    store: Store
    fps: float  # of the video
    clips: Sequence[Episode]
    names: Sequence[str]  # each clip's file, by which messages and a batch file name it
    dataset: Dataset | None  # None for a folder of mp4 files
    # How often GR00T-Dreams has sorted the clips' names as text, and numbered them anew. None if they have no numbers.
    text_sorts: int | None
    # By name: the robot's state in a clip's start image, where its batch entry gives it.
    start_states: Mapping[str, tuple[float, ...] | None] = field(default_factory=dict)
    files: Mapping[str, Sequence[str]] = field(default_factory=dict)  # in a folder: each clip's keys, by its name


def open_footage(name: str | Path) -> Footage:
    """Open a folder of mp4 files, or else the dataset that the name stands for."""
    if name != "sandbox" and not str(name).startswith("hf://"):
        store = open_store(name)
        if not store.exists("run.json") and (files := _video_files(store)):
            return _from_folder(store, files)
    return _from_dataset(find_dataset(name))


def true_rows(episodes: Sequence[Episode]) -> list[int]:
    """Return how many of each episode's first rows are real. If no episode is marked as synthetic, none is."""
    if not any(episode.origin.synthetic for episode in episodes):
        return [0] * len(episodes)
    return [e.origin.real_frames if e.origin.synthetic or e.origin.idm else len(e) for e in episodes]


def text_of_file_name(name: str) -> str:
    """Return the instruction that GR00T-Dreams reads from a file name such as `12_open_the_drawer.mp4`."""
    return re.sub(r"^\d+_", "", PurePosixPath(name).stem).replace("_", " ")


def _unlabelled(task: str, videos: Mapping[str, Video], where: str) -> Episode:
    """Return an episode that is as long as its videos, with a state and an action that are 0 wide."""
    lengths = {len(video) for video in videos.values()}
    if len(lengths) > 1:
        counts = ", ".join(f"{len(video)} in {camera}" for camera, video in videos.items())
        raise InputError(
            f"the cameras of {where} have different numbers of frames: {counts}\n  restore the shorter files"
        )
    no_values = np.empty((lengths.pop(), 0), np.float32)
    return Episode(task, no_values, no_values, videos)


def _rows_cover_video(episode: Episode, whole: Mapping[str, Clip]) -> bool:
    """Tell whether the rows show all of the video, frame after frame. Recorders often write a frame or two more."""
    spare_frames = MAX_TRAILING_FRAMES if episode.state.any() else 0
    try:
        is_consecutive = all(video.is_consecutive for video in episode.videos.values() if isinstance(video, Clip))
    except InputError:  # some rows have no frame
        return False
    return is_consecutive and all(len(video) <= len(episode) + spare_frames for video in whole.values())


def _from_dataset(dataset: Dataset) -> Footage:
    """An episode whose rows are all replaced is as long as its video, however many rows it has now."""

    def clip(number: int, episode: Episode, real_rows: int) -> Episode:
        if real_rows or episode.frame_tasks:  # its rows hold what an IDM cannot give back
            return episode
        whole = dataset.whole_videos(number)
        if _rows_cover_video(episode, whole):
            return episode
        unlabelled = _unlabelled(episode.task, {**episode.videos, **whole}, f"episode {number} of {dataset.location}")
        return replace(unlabelled, origin=episode.origin, attributes=episode.attributes)

    arguments = zip(dataset.numbers, dataset.episodes, true_rows(dataset.episodes), strict=True)
    clips = list(track(prefetch_map(lambda row: clip(*row), arguments), "opening", len(dataset.episodes)))
    if changed := sum(len(new) != len(old) for new, old in zip(clips, dataset.episodes, strict=True)):
        log.info(f"{changed} episodes have another number of frames than of rows: each frame gets a row")
    return Footage(
        location=dataset.location,
        store=dataset.store,
        fps=dataset.schema.fps,
        clips=clips,
        names=[f"episode_{number:06d}.mp4" for number in dataset.numbers],
        dataset=dataset,
        text_sorts=2 if dataset.schema.robot in DREAMGEN_ROBOTS else 0,
    )


def _video_files(store: Store) -> list[PurePosixPath]:
    """Return the mp4 files of a folder with no dataset in it, in the order of the numbers in their names."""
    paths = [PurePosixPath(key) for key in store.sizes()]
    if any(path.parent.name == "meta" for path in paths):
        return []
    visible = [path for path in paths if not any(part.startswith(".") for part in path.parts)]
    return sorted((path for path in visible if path.suffix.lower() == ".mp4"), key=_natural_order)


def _natural_order(path: PurePosixPath) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def _from_folder(store: Store, files: Sequence[PurePosixPath]) -> Footage:
    keys_by_clip: dict[PurePosixPath, dict[str, str]] = defaultdict(dict)  # and by camera
    for path in files:
        if path.parent.name.startswith(CAMERA_FOLDER):
            keys_by_clip[path.parent.parent / path.name][path.parent.name] = str(path)
        else:
            keys_by_clip[path][WHOLE_FRAME] = str(path)
    videos = {key: VideoFile(store.where(key), partial(store.path, key)) for key in map(str, files)}
    paths = list(keys_by_clip)
    cameras = set().union(*keys_by_clip.values())
    if partial_clips := [str(path) for path in paths if keys_by_clip[path].keys() != cameras]:
        raise InputError(
            f"these clips in {store.location} lack some of the cameras {', '.join(sorted(cameras))}: "
            f"{some_of(partial_clips)}\n  restore their files, or move them out of the folder"
        )

    def clip(path: PurePosixPath) -> Episode | str:
        try:
            whole = {camera: Clip(videos[key], videos[key].num_frames) for camera, key in keys_by_clip[path].items()}
            for video in whole.values():
                video.check_packets()
            return _unlabelled(_stored_text(store, path), whole, str(path))
        except InputError as error:
            return str(error).partition("\n")[0]

    opened = list(track(prefetch_map(clip, paths), "opening", len(paths)))
    if problems := [result for result in opened if isinstance(result, str)]:
        raise InputError("\n  ".join([*problems, "restore those files, or move them out of the folder"]))
    text_sorts = None
    if all(re.search(r"\d", path.stem) for path in paths) and len({path.parent for path in paths}) == 1:
        text_sorts = 1 if store.exists(_label_file(paths[0])) else 0
    return Footage(
        location=store.location,
        store=store,
        fps=_common_fps(list(videos.values())),
        clips=[result for result in opened if isinstance(result, Episode)],
        names=[str(path) for path in paths],
        dataset=None,
        text_sorts=text_sorts,
        files={str(path): list(keys.values()) for path, keys in keys_by_clip.items()},
    )


def _label_file(clip: PurePosixPath) -> str:
    """GR00T-Dreams keeps the instruction of `videos/1.mp4` in `labels/1.txt`."""
    return str(clip.parent.parent / "labels" / f"{clip.stem}.txt")


def _stored_text(store: Store, clip: PurePosixPath) -> str:
    """Return what may be a clip's instruction: its label file, its name, or the folder's name in `NAME/0.mp4`."""
    if label := store.get(_label_file(clip)):
        return label.decode("utf-8-sig", "replace").strip()
    if clip.stem.isdecimal():
        return clip.parent.name.replace("_", " ")
    return text_of_file_name(clip.name)


def _common_fps(files: Sequence[VideoFile]) -> float:
    rates = {file.name: file.index.fps or 0.0 for file in files}
    if still := [name for name, rate in rates.items() if not rate]:
        raise InputError(
            f"these files have one frame, and so no motion: {some_of(still)}\n  move them out of the folder"
        )
    fps = sorted(rates.values())[len(rates) // 2]
    if others := [f"{name} ({rate:g})" for name, rate in rates.items() if abs(rate / fps - 1) > FPS_TOLERANCE]:
        raise InputError(
            f"most clips are at {fps:g} fps, and these are not: {some_of(others)}\n"
            "  move them to a folder of their own, and label each folder"
        )
    return round(fps, 2)
