"""The worker that makes chunks. A plain class: it loads its model once, then takes jobs, two at a time."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from threading import Lock

import numpy as np

from dreamreel.run.cluster import open_shared
from dreamreel.run.jobs import Job, MakeChunk, Survey
from dreamreel.run.parcels import open_parcel, open_videos, parcel
from dreamreel.run.records import Record, put_media
from dreamreel.run.request import REQUEST
from gen.card import Card
from gen.chain import BlockedError, NotFiniteError, WorldModel, next_chunk
from gen.ending import NEARLY_THERE, Milestones
from gen.gates import look_at
from gen.load import enough_memory
from reelkit.episode import Frames
from reelkit.video import Encoding, encode

LoadModel = Callable[[Card, str, Sequence[str], str], WorldModel]
CHUNK = Encoding(crf=10, gop=60)  # all but lossless, and a browser plays it
MOST_SURVEYED_CHUNKS = 16


class Generator:
    def __init__(
        self,
        out: str,
        card: Card,
        sampler: str,
        context: int,
        prompts: Sequence[str],
        milestones: str,
        load: LoadModel,
        device: str,
    ) -> None:
        self.store, self.card, self.context, self.milestones_key = open_shared(out, REQUEST), card, context, milestones
        self.model = load(card, sampler, prompts, device)
        self.turn = Lock()  # one job has the model while the other encodes and uploads

    @cached_property
    def milestones(self) -> Milestones:
        return Milestones(open_parcel(self.store, self.milestones_key))

    def do(self, job: Job) -> Record:
        assert isinstance(job, MakeChunk | Survey)
        with enough_memory(self.card):
            return self._chunk(job) if isinstance(job, MakeChunk) else self._survey(job)

    def _chunk(self, job: MakeChunk) -> Record:
        before, milestones = open_parcel(self.store, job.tail), self.milestones
        with self.turn:
            started = time.monotonic()
            try:
                chunk = next_chunk(self.model, before["context"], job.prompt, job.seed, self.context)
            except BlockedError as error:
                return Record(problem=str(error), blocked=True, seed=job.seed)
            except NotFiniteError:
                return Record(problem="not finite", seed=job.seed, seconds=time.monotonic() - started)
            seconds = time.monotonic() - started
        look = look_at(chunk.drawn, before["first"], self.card.tiling)
        video, tail = self._mp4(chunk.frames), parcel({"context": chunk.tail, "first": before["first"]})
        return Record(
            media={"video": put_media(self.store, video, "mp4"), "tail": put_media(self.store, tail, "npz")},
            frames=len(chunk.frames),
            measures=look.measures,
            motion=look.motion,
            along=round(milestones.progress(job.task, self.card.tiling.tiles(chunk.frames[-1:])), 3),
            seed=job.seed,
            seconds=seconds,
            size=len(video) + len(tail),
        )

    def _survey(self, job: Survey) -> Record:
        videos, stride = open_videos(self.store, job.real), self.card.frames - 1
        length = len(next(iter(videos.values())))
        numbers = np.arange(job.start_frame, length - 0.5, self.card.steps_per_frame).round().astype(int)
        numbers = numbers[: 1 + MOST_SURVEYED_CHUNKS * stride]
        start = {camera: video.read([job.start_frame]) for camera, video in videos.items()}
        first = tail = self.card.tiling.join(start)
        drawn, looks, started = [], [], time.monotonic()
        for at in range(0, max(1, len(numbers) - 1), stride):
            wanted = numbers[np.minimum(at + 1 + np.arange(stride), len(numbers) - 1)].tolist()
            real = self.card.tiling.join({camera: video.read(wanted) for camera, video in videos.items()})
            with self.turn:
                chunk = self.model.reconstruct(np.concatenate([tail, real]))  # from its own last frame, as a chain goes
            looks.append(look_at(chunk, first, self.card.tiling))
            drawn.append(chunk[1:])
            tail = chunk[-1:]

        frames = max(1, len(numbers) - 1)
        motion = [value for look in looks for value in look.motion][:frames]
        measures = {name: max(look.measures[name] for look in looks) for name in looks[0].measures}
        # A chunk that begins when the movement is nearly over may rightly stand still.
        moved = np.cumsum([0, *motion])[:-1:stride]
        busy = [look for look, before in zip(looks, moved, strict=True) if before <= NEARLY_THERE * sum(motion)]
        measures["frozen"] = max(look.measures["frozen"] for look in busy)
        video = put_media(self.store, self._mp4(np.concatenate(drawn)[:frames]), "mp4")
        media = {"video": video, "start": put_media(self.store, parcel(start), "npz")}
        return Record(media=media, frames=frames, measures=measures, motion=motion, seconds=time.monotonic() - started)

    def _mp4(self, frames: Frames) -> bytes:
        return encode(frames, 16, CHUNK)  # the rate is only a label: robot time is in the card
