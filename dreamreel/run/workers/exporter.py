"""The worker that copies labelled episodes' video into a dataset's files. It needs no model and no GPU."""

import hashlib
from typing import Any

import numpy as np

from dreamreel.run.jobs import Job, JoinVideos
from dreamreel.run.media import dump_npz, load_videos, put_media
from dreamreel.run.records import ShardMedia, ShardRecord
from dreamreel.run.workers.base import RecordingWorker
from reelkit.lerobot.layout import DatasetSpec
from reelkit.lerobot.stats import Histogram, summed
from reelkit.lerobot.video_writer import EncodedEpisode, V3VideoWriter
from reelkit.storage.store import Store


class Exporter(RecordingWorker):
    def __init__(self, store: Store, device: str, template: DatasetSpec) -> None:
        super().__init__(store, device)
        self.template = template

    def do(self, job: Job[Any]) -> ShardRecord:
        assert isinstance(job, JoinVideos)
        dataset = self.store.child(job.dataset)
        writer = V3VideoWriter(dataset, self.template.fps, job.shard)
        pointers = []
        colours: dict[str, Histogram] = {}
        for number, key in enumerate(job.videos, job.first_episode):
            episode = EncodedEpisode.of(load_videos(self.store, key), self.template, number)
            pointers.append(writer.add(episode))
            colours = summed(colours, episode.colours)
        writer.finish()

        columns = {name: np.array([row[name] for row in pointers]) for name in pointers[0]}
        return ShardRecord(
            media=ShardMedia(
                pointers=put_media(self.store, dump_npz(columns), "npz"),
                colours=put_media(self.store, dump_npz(colours), "npz"),
            ),
            sha256={key: hashlib.sha256(dataset.read(key)).hexdigest() for key in writer.sizes},
            size_bytes=sum(writer.sizes.values()),
        )
