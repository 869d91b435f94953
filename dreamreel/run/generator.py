"""The worker that makes chunks. A plain class: it loads its model once, then takes jobs, two at a time."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Lock

import numpy as np

from dreamreel.run.cluster import open_shared
from dreamreel.run.identity import model_id
from dreamreel.run.jobs import Job, MakeChunk, MeasureChunk, Survey
from dreamreel.run.parcels import open_parcel, open_videos, parcel
from dreamreel.run.records import Record, get_media, put_media
from dreamreel.run.request import REQUEST
from gen.card import Card
from gen.chain import NotFiniteError, WorldModel, next_chunk, reconstructed_chunks
from gen.ending import HALFWAY, NEARLY_THERE, Milestones
from gen.gates import look_at
from gen.guardrail import Guardrail
from gen.load import enough_memory
from reelkit.episode import Frames
from reelkit.errors import InputError
from reelkit.hardware import require_cuda
from reelkit.heap import release_free_memory
from reelkit.video import Clip, Encoding, encode

LoadModel = Callable[[Card, str, Sequence[str], str], WorldModel]
CHUNK = Encoding(crf=10, gop=60)  # all but lossless, and a browser plays it
MOST_SURVEYED_CHUNKS = 16


@dataclass(frozen=True)
class GeneratorSettings:
    sampler: str
    context: int
    model: str  # the fingerprint that the weights must have
    measured_by: str
    milestones_key: str


class Generator:
    def __init__(
        self, out: str, card: Card, settings: GeneratorSettings, prompts: Sequence[str], load: LoadModel, device: str
    ) -> None:
        """`prompts` are those that the guardrail has allowed. What is quick to fail comes before any download."""
        if device == "cuda":
            require_cuda()
        self.store = open_shared(out, REQUEST)
        self.card = card
        self.settings = settings
        self.guardrail = Guardrail(prompts, device) if card.is_cosmos else None
        self.model = load(card, settings.sampler, prompts, device)
        if model_id(card) != settings.model:
            raise InputError(
                "the model's weights are not those that the run began with\n"
                "  put those back, or run the command again to start afresh with the new ones"
            )
        self._model_lock = Lock()

    @contextmanager
    def _using_model(self) -> Iterator[None]:
        """One job has the model while the other encodes and uploads."""
        with self._model_lock:
            if self.card.is_cosmos:  # beside the miniature's chunks, this would take long
                release_free_memory()
            yield

    @cached_property
    def milestones(self) -> Milestones:
        return Milestones(open_parcel(self.store, self.settings.milestones_key))

    def do(self, job: Job) -> Record:
        with enough_memory(self.card):
            if isinstance(job, MakeChunk):
                return self._make_chunk(job)
            if isinstance(job, MeasureChunk):
                return self._measure_again(job)
            assert isinstance(job, Survey)
            return self._survey(job)

    def _make_chunk(self, job: MakeChunk) -> Record:
        before = open_parcel(self.store, job.tail)
        milestones = self.milestones  # if they are damaged, that is found before the GPU works
        with self._using_model():
            started = time.monotonic()
            try:
                chunk = next_chunk(
                    self.model, before["context"], job.prompt, job.seed, self.settings.context, self.guardrail
                )
            except NotFiniteError:
                return Record(problem="not finite", seed=job.seed, seconds=time.monotonic() - started)
            seconds = time.monotonic() - started
        video = _mp4(chunk.frames)
        tail = parcel({"context": chunk.tail, "first": before["first"]})
        record = Record(
            media={"video": put_media(self.store, video, "mp4"), "tail": put_media(self.store, tail, "npz")},
            frames=len(chunk.frames),
            pixelated=chunk.pixelated,
            seed=job.seed,
            seconds=seconds,
            size=len(video) + len(tail),
        )
        return self._measured(
            record, _as_stored(chunk.drawn[:1], video, record.frames), before["first"], job.task, milestones
        )

    def _measure_again(self, job: MeasureChunk) -> Record:
        before = open_parcel(self.store, job.tail)
        video = get_media(self.store, job.record.media["video"])
        with self._using_model():
            redrawn = self.model.reconstruct(before["context"])[-1:]  # the VAE is causal, so the chunk began with this
        drawn = _as_stored(redrawn, video, job.record.frames)
        return self._measured(job.record, drawn, before["first"], job.task, self.milestones)

    def _measured(self, record: Record, drawn: Frames, first: Frames, task: str, milestones: Milestones) -> Record:
        look = look_at(drawn, first, self.card.tiling)
        last = self.card.tiling.tiles(drawn[-1:])
        return replace(
            record,
            measures=look.measures,
            motion=look.motion,
            along=round(milestones.progress(task, last), 3),
            along_second_half=round(milestones.progress(task, last, since=HALFWAY), 3),
            measured_by=self.settings.measured_by,
        )

    def _survey(self, job: Survey) -> Record:
        videos = open_videos(self.store, job.real)
        stride = self.card.frames - 1
        length = len(next(iter(videos.values())))
        numbers = np.arange(job.start_frame, length - 0.5, self.card.steps_per_frame).round().astype(int).tolist()
        numbers = numbers[: 1 + MOST_SURVEYED_CHUNKS * stride]
        start = {camera: video.read([job.start_frame]) for camera, video in videos.items()}
        first = self.card.tiling.join(start)

        def real(wanted: list[int]) -> Frames:
            return self.card.tiling.join({camera: video.read(wanted) for camera, video in videos.items()})

        def autoencode(frames: Frames) -> Frames:
            with self._using_model():
                return self.model.reconstruct(frames)

        drawn, looks, started = [], [], time.monotonic()
        for chunk in reconstructed_chunks(autoencode, real, numbers, self.card.frames):
            looks.append(look_at(_as_stored(chunk[:1], _mp4(chunk[1:]), stride), first, self.card.tiling))
            drawn.append(chunk[1:])

        frames = max(1, len(numbers) - 1)
        motion = [value for look in looks for value in look.motion][:frames]
        measures = {name: max(look.measures[name] for look in looks) for name in looks[0].measures}
        # A chunk that begins when the movement is nearly over may rightly stand still.
        moved = np.cumsum([0, *motion])[:-1:stride]
        busy = [look for look, before in zip(looks, moved, strict=True) if before <= NEARLY_THERE * sum(motion)]
        measures["frozen"] = max(look.measures["frozen"] for look in busy)
        video = put_media(self.store, _mp4(np.concatenate(drawn)[:frames]), "mp4")
        return Record(
            media={"video": video, "start": put_media(self.store, parcel(start), "npz")},
            frames=frames,
            measures=measures,
            motion=motion,
            measured_by=self.settings.measured_by,
            seconds=time.monotonic() - started,
        )


def _mp4(frames: Frames) -> bytes:
    return encode(frames, 16, CHUNK)  # the rate is only a label: robot time is in the card


def _as_stored(context_frame: Frames, video: bytes, frames: int) -> Frames:
    """A chunk is measured as the store holds it, so that measuring it again later gives the same values."""
    return np.concatenate([context_frame, Clip.of(video, frames).read()])
