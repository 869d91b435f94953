"""Putting each episode together from its rows, video and side files. One that cannot be read hides no other."""

from collections import Counter
from dataclasses import replace

import numpy as np

from reelkit.episode import Episode, Video
from reelkit.errors import InputError
from reelkit.lerobot.features import checked_features, sample_videos, uniform_columns
from reelkit.lerobot.language import with_language_on_row_times
from reelkit.lerobot.layout import INFO, DatasetSpec, is_depth
from reelkit.lerobot.listing import EpisodeMeta
from reelkit.lerobot.metadata import Info
from reelkit.lerobot.parquet_images import ParquetImages
from reelkit.lerobot.side_files import episode_files
from reelkit.lerobot.table_reader import RowFinder
from reelkit.lerobot.vectors import find_key
from reelkit.lerobot.video_reader import VideoLocator, cameras_with_video
from reelkit.storage.store import Store


class EpisodeReader:
    """Reads the listed episodes of one dataset. `keys` are its files."""

    def __init__(
        self, store: Store, info: Info, listing: list[EpisodeMeta], keys: dict[str, int], faults: list[str]
    ) -> None:
        self.locator = VideoLocator(store, listing, keys, info.fps, faults)
        self.unreadable: dict[int, str] = {}  # the cause, by episode number
        self.video_errors: list[str] = []  # of missing files, and of cameras of which no file opens
        self._store = store
        self._info = info
        self._listing = listing
        self._keys = keys
        self._faults = faults
        self._video_cameras = cameras_with_video(store, listing, keys, faults)
        self._row_finder = RowFinder(store, info, listing, keys, faults)
        self._side_files = episode_files(store, keys)
        self._state_key = find_key(info.features, "state")
        self._action_key = find_key(info.features, "action")

    def read(self, tasks: dict[int, str]) -> tuple[DatasetSpec, list[Episode]]:
        """Return the rate and features that the episodes really have, and the episodes, without their origins.

        An unreadable episode has no rows. Raises InputError if all of them are unreadable.
        """
        readable = {}
        for meta in self._listing:
            try:
                readable[meta.number] = self._episode(meta, tasks)
            except InputError as error:
                self.unreadable[meta.number] = str(error)
        if not readable:
            raise InputError(next(iter(self.unreadable.values())))
        readable = self._of_usual_width(readable)

        vectors = self._state_key, self._action_key
        episodes = uniform_columns(list(readable.values()), self._info, self._faults)
        samples = sample_videos(self._info, episodes, self.video_errors)
        fps, features = checked_features(self._info, episodes, samples, vectors, self._store.where(INFO), self._faults)
        spec = DatasetSpec(fps, self._info.robot_type, features, state_key=vectors[0], action_key=vectors[1])
        self.locator.sizes.update({camera.key: (camera.height, camera.width) for camera in spec.all_cameras})

        episodes = [with_language_on_row_times(episode, spec) for episode in episodes]
        by_number = {number: _with_depth_apart(one, spec) for number, one in zip(readable, episodes, strict=True)}
        return spec, [by_number.get(meta.number) or _without_rows(meta, episodes[0]) for meta in self._listing]

    def _episode(self, meta: EpisodeMeta, tasks: dict[int, str]) -> Episode:
        rows = self._row_finder.rows(meta)
        timestamps = rows.timestamps(self._info.fps)
        videos: dict[str, Video] = {}
        for camera in self._video_cameras:
            if meta.videos[camera].key not in self._keys:
                self.video_errors.append(f"{self._store.where(meta.videos[camera].key)} is missing")
            videos[camera] = self.locator.video(meta.number, camera, timestamps)
        for camera in self._info.cameras("image"):
            videos[camera] = ParquetImages(self._store, rows.key, camera, rows.positions.tolist(), self.locator.sizes)
        instructions = rows.instructions(meta, tasks)
        return Episode(
            task=instructions[0],
            state=rows.vector(self._state_key),
            action=rows.vector(self._action_key),
            videos=videos,
            frame_tasks=instructions if len(set(instructions)) > 1 else None,
            extras=dict(zip(rows.table.column_names, rows.table.columns, strict=True)),
            attributes=meta.attributes,
            side_files=self._side_files.get(meta.number, {}),
        )

    def _of_usual_width(self, episodes: dict[int, Episode]) -> dict[int, Episode]:
        """Return the episodes whose state and action are as wide as in most others. The rest are unreadable."""
        widths = {number: (episode.state.shape[1], episode.action.shape[1]) for number, episode in episodes.items()}
        ((usual, _),) = Counter(widths.values()).most_common(1)
        for meta in self._listing:
            if widths.get(meta.number, usual) != usual:
                where = self._store.where(meta.data)
                self.unreadable[meta.number] = f"the state or action in {where} is not as wide as in other episodes"
        return {number: episode for number, episode in episodes.items() if widths[number] == usual}


def _with_depth_apart(episode: Episode, spec: DatasetSpec) -> Episode:
    depth = {key: video for key, video in episode.videos.items() if is_depth(spec.features[key])}
    colour = {key: video for key, video in episode.videos.items() if key not in depth}
    return replace(episode, videos=colour, depth=depth)


def _without_rows(meta: EpisodeMeta, like: Episode) -> Episode:
    """Return what stands for an unreadable episode. It has its listed tasks, by which it can be selected."""
    tasks = meta.tasks or [""]
    state = np.empty_like(like.state[:0])
    action = np.empty_like(like.action[:0])
    return Episode(tasks[0], state, action, videos={}, frame_tasks=tasks)
