"""The worker that copies labelled episodes' video into a dataset's files. It needs no model and no GPU."""

import hashlib

import numpy as np

from dreamreel.run.cluster import open_shared
from dreamreel.run.jobs import Job, JoinVideos
from dreamreel.run.parcels import open_videos, parcel
from dreamreel.run.records import Record, put_media
from dreamreel.run.request import REQUEST
from reelkit.lerobot.films import SharedFilms, Take
from reelkit.lerobot.layout import Template
from reelkit.lerobot.stats import Histogram, summed


class Exporter:
    def __init__(self, out: str, template: Template, device: str) -> None:
        self.store, self.template = open_shared(out, REQUEST), template

    def do(self, job: Job) -> Record:
        assert isinstance(job, JoinVideos)
        films, pointers = SharedFilms(self.store.child(job.dataset), self.template.fps, job.shard), []
        colours: dict[str, Histogram] = {}
        for number, key in enumerate(job.videos, job.first):
            take = Take.of(open_videos(self.store, key), self.template, number)
            pointers.append(films.add(take))
            colours = summed(colours, take.colours)
        films.finish()
        columns = {name: np.array([one[name] for one in pointers]) for name in pointers[0]}
        index = {"pointers": parcel(columns), "colours": parcel(colours)}
        media = {role: put_media(self.store, data, "npz") for role, data in index.items()}
        written = {key: f"{job.dataset}/{key}" for key in films.sizes}
        sha256 = {key: hashlib.sha256(self.store.read(stored)).hexdigest() for key, stored in written.items()}
        return Record(media=media | written, sha256=sha256, size=sum(films.sizes.values()))
