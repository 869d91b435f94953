"""The workers that label: one for a run's rollouts, and one for the episodes of an existing dataset."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from threading import Lock
from typing import Any

import numpy as np

from dreamreel.curate.footage.cuts import cut_in_parts
from dreamreel.curate.retime import retime
from dreamreel.run.extra_gates import label_gates
from dreamreel.run.jobs import Job, LabelVideo, MeasureLabels, Relabel
from dreamreel.run.media import dump_npz, dump_videos, load_npz, load_video, load_videos, put_media
from dreamreel.run.records import LabelMedia, LabelMetrics, LabelRecord, RelabelMedia, RelabelRecord
from dreamreel.run.workers.base import RecordingWorker
from gen.tiling import Tiling
from idm.gates import RealStatistics, measure_labels
from idm.protocol import Labels
from idm.source import IdmSource
from reelkit.episode import Frames, Views
from reelkit.errors import InputError
from reelkit.lerobot.layout import DatasetSpec
from reelkit.schema import Schema
from reelkit.storage.store import Store
from reelkit.user_code import UserCode
from reelkit.video.encoding import PREVIEW, encode
from reelkit.video.images import encode_image, side_by_side


@dataclass(frozen=True, kw_only=True)
class LabelSettings:
    idm: IdmSource
    idm_id: str  # the fingerprint that it must have
    schema: Schema  # of the labels
    template: DatasetSpec  # of the dataset that is written
    steps_per_frame: float


class _IdmWorker(RecordingWorker):
    def __init__(self, store: Store, device: str, settings: LabelSettings) -> None:
        super().__init__(store, device)
        self.settings = settings
        self.idm = settings.idm.load(settings.schema, device)
        if settings.idm.fingerprint() != settings.idm_id:
            raise InputError(
                f"the IDM at {settings.idm.location} is not the one that the command began with\n"
                "  put that back, or run the command again to label with the new one"
            )
        self._model_lock = Lock()

    def _label(self, parts: Iterable[Views], start_state: Sequence[float] | None) -> tuple[Labels, float]:
        """Return the labels, and the seconds that the model worked."""
        with self._model_lock:
            started = time.monotonic()
            labels = self.idm.label(parts, None if start_state is None else np.array(start_state))
            return labels, time.monotonic() - started

    def _dump_videos(self, views: Views) -> bytes:
        """Encoded as the dataset will hold them, so that the export only copies packets."""
        template = self.settings.template
        return dump_videos({key: encode(frames, template.fps, template.encoding(key)) for key, frames in views.items()})


class Labeller(_IdmWorker):
    def __init__(
        self,
        store: Store,
        device: str,
        settings: LabelSettings,
        tiling: Tiling,
        real: RealStatistics,
        extra_gates: UserCode | None,
    ) -> None:
        super().__init__(store, device, settings)
        self.tiling = tiling
        self.real = real
        self.gates = label_gates(extra_gates)

    def do(self, job: Job[Any]) -> LabelRecord | LabelMetrics:
        assert isinstance(job, LabelVideo)
        chunks = [load_video(self.store, key).read() for key in job.videos]
        views = self._episode_views(load_npz(self.store, job.start), np.concatenate(chunks)[: job.frames])
        labels, seconds = self._label([views], job.start_state)
        metrics = measure_labels(labels, self.real, self.gates)
        if isinstance(job, MeasureLabels):
            return LabelMetrics(metrics=metrics, seconds=seconds)

        row_of_cameras = side_by_side(views)
        rows = _dump_rows(labels)
        videos = self._dump_videos(views)
        preview = encode(row_of_cameras, self.settings.template.fps, PREVIEW)
        joins = self._joins_image(row_of_cameras, [len(chunk) for chunk in chunks], job.frames)
        return LabelRecord(
            media=LabelMedia(
                rows=put_media(self.store, rows, "npz"),
                videos=put_media(self.store, videos, "npz"),
                preview=put_media(self.store, preview, "mp4"),
                joins=put_media(self.store, joins, "jpg"),
            ),
            frames=len(row_of_cameras),
            metrics=metrics,
            seconds=seconds,
            size_bytes=sum(map(len, (rows, videos, preview, joins))),
        )

    def _episode_views(self, start: Views, generated: Frames) -> Views:
        """Each camera's real start frame and then its generated frames, with one frame for each control step."""
        views = self.tiling.split(generated, self.settings.template.cameras)
        return {
            camera: retime(np.concatenate([start[camera], frames]), self.settings.steps_per_frame)
            for camera, frames in views.items()
        }

    def _joins_image(self, episode: Frames, chunk_lengths: Sequence[int], kept_frames: int) -> bytes:
        """One tall image, with the frames on both sides of each seam and then the last frame."""
        chunk_starts = accumulate(chunk_lengths[:-1], initial=0)
        seams = [round(start * self.settings.steps_per_frame) for start in chunk_starts if start < kept_frames]
        last = len(episode) - 1
        shown = [min(step, last) for seam in seams for step in (seam, seam + 1)]
        return encode_image(np.concatenate(episode[[*shown, last]]), ".jpg")


class Relabeller(_IdmWorker):
    def do(self, job: Job[Any]) -> RelabelRecord:
        assert isinstance(job, Relabel)
        parts = cut_in_parts(load_videos(self.store, job.videos), job.cuts)
        if job.keeps_video:
            labels, seconds = self._label(parts, job.start_state)
            videos = None
        else:
            views = self._retimed(list(parts))
            labels, seconds = self._label([views], job.start_state)
            videos = put_media(self.store, self._dump_videos(views), "npz")
        rows = put_media(self.store, _dump_rows(labels), "npz")
        return RelabelRecord(media=RelabelMedia(rows, videos), seconds=seconds)

    def _retimed(self, parts: Sequence[Views]) -> Views:
        return {
            camera: retime(np.concatenate([part[camera] for part in parts]), self.settings.steps_per_frame)
            for camera in parts[0]
        }


def _dump_rows(labels: Labels) -> bytes:
    return dump_npz({"state": labels.state, "action": labels.action})
