"""The workers that label: one for a run's rollouts, one for the episodes of an existing dataset."""

import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from dreamreel.cluster.connect import open_shared
from dreamreel.curate.retime import retime
from dreamreel.run.jobs import Job, LabelRollout, Relabel
from dreamreel.run.npz import dump_npz, dump_videos, load_npz, load_videos
from dreamreel.run.records import Record, get_media, put_media
from gen.card import Card
from idm.card import idm_fingerprint
from idm.gates import LabelGates
from reelkit.episode import Views, in_parts
from reelkit.errors import InputError
from reelkit.hardware import require_cuda
from reelkit.lerobot.layout import DatasetSpec
from reelkit.storage.locations import open_store
from reelkit.video.clips import VideoFile
from reelkit.video.encoding import PREVIEW, encode
from reelkit.video.images import encode_image, side_by_side

if TYPE_CHECKING:
    from idm.protocol import Labels


class _Labelling:
    def __init__(self, out: str, mark: str, idm: str, idm_id: str, template: DatasetSpec, device: str) -> None:
        import torch

        from idm.model import Idm

        if device == "cuda":
            require_cuda()
        self.store, self.template = open_shared(out, mark), template
        self.idm = Idm.load(open_store(idm), torch.device(device))
        if idm_fingerprint(open_store(idm)) != idm_id:
            raise InputError(
                f"the IDM at {idm} is not the one that the command began with\n"
                "  put that back, or run the command again to label with the new one"
            )
        self.turn = Lock()

    def label(self, parts: Iterable[Views], start_state: Sequence[float] | None) -> tuple["Labels", float]:
        """And the seconds that it took."""
        with self.turn:
            started = time.monotonic()
            return self.idm.label(
                parts, None if start_state is None else np.array(start_state)
            ), time.monotonic() - started

    def rows(self, labels: "Labels") -> tuple[bytes, str]:
        return dump_npz({"state": labels.state, "action": labels.action, "uncertainty": labels.uncertainty}), "npz"

    def videos(self, views: Views) -> tuple[bytes, str]:
        """Encoded as the dataset will hold them, so that the export only copies packets."""
        template = self.template
        return dump_videos(
            {key: encode(frames, template.fps, template.encoding(key)) for key, frames in views.items()}
        ), "npz"

    def record(
        self, files: Mapping[str, tuple[bytes, str]], frames: int, seconds: float, measures: dict[str, float]
    ) -> Record:
        media = {role: put_media(self.store, *file) for role, file in files.items()}
        size = sum(len(data) for data, _ in files.values())
        return Record(media=media, frames=frames, measures=measures, seconds=seconds, size=size)


class Labeller(_Labelling):
    def __init__(
        self,
        out: str,
        mark: str,
        idm: str,
        idm_id: str,
        template: DatasetSpec,
        card: Card,
        gates: LabelGates,
        device: str,
    ) -> None:
        super().__init__(out, mark, idm, idm_id, template, device)
        self.card, self.gates = card, gates

    def do(self, job: Job) -> Record:
        assert isinstance(job, LabelRollout)
        start, pace = load_npz(self.store, job.start), self.card.steps_per_frame or 1
        reels = (VideoFile(key, get_media(self.store, key)) for key in job.videos)
        chunks = [reel.decode(range(len(reel.index.stamps))) for reel in reels]
        generated = self.card.tiling.split(np.concatenate(chunks)[: job.frames], self.template.cameras)
        views = {camera: retime(np.concatenate([start[camera], frames]), pace) for camera, frames in generated.items()}
        labels, seconds = self.label([views], job.start_state)
        measures = self.gates.measure(labels)
        if not job.keep:
            return self.record({}, len(labels.state), seconds, measures)

        row = side_by_side(views)
        joins = [round(end * pace) for end in accumulate(map(len, chunks[:-1]), initial=0) if end < job.frames]
        stills = row[np.minimum([step for join in joins for step in (join, join + 1)] + [len(row) - 1], len(row) - 1)]
        files = {
            "rows": self.rows(labels),
            "videos": self.videos(views),
            "preview": (encode(row, self.template.fps, PREVIEW), "mp4"),
            "joins": (encode_image(np.concatenate(stills), ".jpg"), "jpg"),
        }
        return self.record(files, len(row), seconds, measures)


class Relabeller(_Labelling):
    def __init__(
        self, out: str, mark: str, idm: str, idm_id: str, template: DatasetSpec, steps_per_frame: float, device: str
    ) -> None:
        super().__init__(out, mark, idm, idm_id, template, device)
        self.steps_per_frame = steps_per_frame

    def do(self, job: Job) -> Record:
        assert isinstance(job, Relabel)
        videos, files = load_videos(self.store, job.videos), {}
        parts: Iterable[Views] = in_parts(videos)
        if self.steps_per_frame != 1:
            views = {key: retime(video.read(), self.steps_per_frame) for key, video in videos.items()}
            parts, files["videos"] = [views], self.videos(views)
        labels, seconds = self.label(parts, job.start_state)
        return self.record(files | {"rows": self.rows(labels)}, len(labels.state), seconds, {})
