"""The worker that copies labelled episodes' video into a dataset's files. It needs no model and no GPU."""

import hashlib

import numpy as np

from dreamreel.cluster.connect import open_shared
from dreamreel.run.jobs import Job, JoinVideos
from dreamreel.run.manifest import MANIFEST
from dreamreel.run.npz import dump_npz, load_videos
from dreamreel.run.records import Record, put_media
from reelkit.lerobot.layout import DatasetSpec
from reelkit.lerobot.stats import Histogram, summed
from reelkit.lerobot.video_writer import EncodedEpisode, V3VideoWriter


class Exporter:
    def __init__(self, out: str, template: DatasetSpec, device: str) -> None:
        self.store, self.template = open_shared(out, MANIFEST), template

    def do(self, job: Job) -> Record:
        assert isinstance(job, JoinVideos)
        films, pointers = V3VideoWriter(self.store.child(job.dataset), self.template.fps, job.shard), []
        colours: dict[str, Histogram] = {}
        for number, key in enumerate(job.videos, job.first):
            take = EncodedEpisode.of(load_videos(self.store, key), self.template, number)
            pointers.append(films.add(take))
            colours = summed(colours, take.colours)
        films.finish()
        columns = {name: np.array([one[name] for one in pointers]) for name in pointers[0]}
        index = {"pointers": dump_npz(columns), "colours": dump_npz(colours)}
        media = {role: put_media(self.store, data, "npz") for role, data in index.items()}
        written = {key: f"{job.dataset}/{key}" for key in films.sizes}
        sha256 = {key: hashlib.sha256(self.store.read(stored)).hexdigest() for key, stored in written.items()}
        return Record(media=media | written, sha256=sha256, size=sum(films.sizes.values()))
