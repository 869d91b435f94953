"""The worker that makes and measures chunks. It loads its world model once, and then takes two jobs at a time."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from threading import Lock
from typing import Any

import numpy as np

from dreamreel.run.extra_gates import chunk_gates
from dreamreel.run.identity import model_id
from dreamreel.run.jobs import CalibrateGates, Job, MakeChunk, MeasureChunk
from dreamreel.run.media import dump_npz, load_npz, load_video, load_videos, put_media
from dreamreel.run.records import CalibrationMedia, CalibrationRecord, ChunkMedia, ChunkRecord, FailedChunk, Record
from dreamreel.run.workers.base import RecordingWorker
from gen.card import Card
from gen.chain import next_chunk, reconstructed_chunks
from gen.families import family_of
from gen.gates import ChunkVideo, measure_chunk
from gen.guardrail import Guardrail
from gen.load import enough_memory
from gen.progress import HALFWAY, ProgressEstimator
from gen.stopping import DONE_PROGRESS
from gen.world_model import NotFiniteError, WorldModel
from reelkit.episode import Frames
from reelkit.errors import InputError
from reelkit.gates import Metrics, gate_of
from reelkit.heap import release_free_memory
from reelkit.storage.store import Store
from reelkit.user_code import UserCode
from reelkit.video.clips import Clip
from reelkit.video.encoding import Encoding, encode

LoadModel = Callable[[Card, str, Sequence[str], str], WorldModel]  # as gen.load.load_model
CHUNK_ENCODING = Encoding(crf=10, gop=60)  # almost lossless, and a browser plays it
CHUNK_FPS = 16  # only a label in the mp4: robot time is the card's steps_per_frame
MAX_CALIBRATION_CHUNKS = 16  # of one real episode
PROGRESS_DECIMALS = 3


@dataclass(frozen=True, kw_only=True)
class GeneratorSettings:
    card: Card
    sampler: str
    context: int
    prompts: Sequence[str]  # those that the guardrail has allowed
    extra_gates: UserCode | None
    model_id: str  # the fingerprint that the weights must have
    measured_by: str
    load: LoadModel


class Generator(RecordingWorker):
    def __init__(self, store: Store, device: str, settings: GeneratorSettings) -> None:
        super().__init__(store, device)
        self.settings = settings
        self.card = settings.card
        self.gates = chunk_gates(settings.extra_gates)
        self.guardrail = Guardrail(settings.prompts, device) if family_of(self.card).has_guardrail else None
        self.model = settings.load(self.card, settings.sampler, settings.prompts, device)
        if model_id(self.card) != settings.model_id:
            raise InputError(
                "the model's weights are not those that the run began with\n"
                "  put those back, or run the command again to start afresh with the new ones"
            )
        self._model_lock = Lock()
        self._estimator = cache(lambda references: ProgressEstimator(load_npz(store, references)))

    def do(self, job: Job[Any]) -> Record:
        with enough_memory(self.card):
            if isinstance(job, MakeChunk):
                return self._make_chunk(job)
            if isinstance(job, MeasureChunk):
                return self._measure_again(job)
            assert isinstance(job, CalibrateGates)
            return self._calibrate(job)

    @contextmanager
    def _using_model(self) -> Iterator[None]:
        """One job has the model while the other encodes and uploads."""
        with self._model_lock:
            if family_of(self.card).needs_gpu:  # beside a small model's chunks, this would take long
                release_free_memory()
            yield

    def _make_chunk(self, job: MakeChunk) -> ChunkRecord | FailedChunk:
        before = load_npz(self.store, job.tail)
        self._estimator(job.references)  # if they are damaged, that is found before the GPU works
        with self._using_model():
            started = time.monotonic()
            try:
                chunk = next_chunk(
                    self.model, before["context"], job.prompt, job.seed, self.settings.context, self.guardrail
                )
            except NotFiniteError:
                return FailedChunk(problem="not finite", seconds=time.monotonic() - started)
            seconds = time.monotonic() - started
        mp4 = encode(chunk.frames, CHUNK_FPS, CHUNK_ENCODING)
        tail = dump_npz({"context": chunk.tail, "first": before["first"]})
        record = ChunkRecord(
            media=ChunkMedia(video=put_media(self.store, mp4, "mp4"), tail=put_media(self.store, tail, "npz")),
            frames=len(chunk.frames),
            seed=job.seed,
            pixelated_frames=chunk.pixelated_frames,
            seconds=seconds,
            size_bytes=len(mp4) + len(tail),
        )
        return self._with_metrics(record, job, self._video(chunk.seam, Clip.of(mp4, record.frames), before["first"]))

    def _measure_again(self, job: MeasureChunk) -> ChunkRecord:
        before = load_npz(self.store, job.tail)
        clip = load_video(self.store, job.record.media.video)
        seam = self._reconstruct(before["context"])[-1:]  # the VAE is causal, so the chunk began with this frame
        return self._with_metrics(job.record, job, self._video(seam, clip, before["first"]))

    def _reconstruct(self, frames: Frames) -> Frames:
        with self._using_model():
            return self.model.reconstruct(frames)

    def _video(self, seam: Frames, clip: Clip, start: Frames) -> ChunkVideo:
        """A chunk is measured from its mp4, so that measuring it again later gives the same values."""
        tiles = self.card.tiling.tiles
        return ChunkVideo(tiles(np.concatenate([seam, clip.read()])), tiles(start))

    def _with_metrics(self, record: ChunkRecord, job: MakeChunk | MeasureChunk, video: ChunkVideo) -> ChunkRecord:
        last_frame = {camera: frames[-1:] for camera, frames in video.views.items()}
        progress = partial(self._estimator(job.references).progress, job.task, last_frame)
        return replace(
            record,
            metrics=measure_chunk(video, self.gates),
            motion=video.motion_of_each_frame(),
            progress=round(progress(), PROGRESS_DECIMALS),
            late_progress=round(progress(since=HALFWAY), PROGRESS_DECIMALS),
            measured_by=self.settings.measured_by,
        )

    def _calibrate(self, job: CalibrateGates) -> CalibrationRecord:
        started = time.monotonic()
        videos = load_videos(self.store, job.videos)
        numbers = self._frame_numbers(job.start_frame, length=len(next(iter(videos.values()))))
        start = {camera: video.read([job.start_frame]) for camera, video in videos.items()}
        tiled_start = self.card.tiling.join(start)

        def real_frames(wanted: list[int]) -> Frames:
            return self.card.tiling.join({camera: video.read(wanted) for camera, video in videos.items()})

        new_frames = []
        metrics = []
        motion = []
        for chunk in reconstructed_chunks(self._reconstruct, real_frames, numbers, self.card.frames):
            clip = Clip.of(encode(chunk[1:], CHUNK_FPS, CHUNK_ENCODING), len(chunk) - 1)
            video = self._video(chunk[:1], clip, tiled_start)
            new_frames.append(chunk[1:])
            metrics.append(measure_chunk(video, self.gates))
            motion += video.motion_of_each_frame()

        frames = max(1, len(numbers) - 1)  # the last chunk was filled up with copies
        mp4 = encode(np.concatenate(new_frames)[:frames], CHUNK_FPS, CHUNK_ENCODING)
        return CalibrationRecord(
            media=CalibrationMedia(put_media(self.store, mp4, "mp4"), put_media(self.store, dump_npz(start), "npz")),
            frames=frames,
            metrics=self._worst(metrics, motion[:frames]),
            motion=motion[:frames],
            measured_by=self.settings.measured_by,
            seconds=time.monotonic() - started,
        )

    def _frame_numbers(self, start_frame: int, length: int) -> list[int]:
        """The frames of a real episode that the model would generate, at its time base."""
        assert self.card.steps_per_frame
        steps = np.arange(start_frame, length - 0.5, self.card.steps_per_frame)
        numbers: list[int] = steps.round().astype(int).tolist()
        return numbers[: 1 + MAX_CALIBRATION_CHUNKS * (self.card.frames - 1)]

    def _worst(self, chunks: Sequence[Metrics], motion: list[float]) -> dict[str, float]:
        """Each metric's worst value. A chunk that begins when the movement is nearly over does not count for all."""
        excused = {gate.name for gate in self.gates if gate.rule.may_fail_when_done}
        moved_before_chunk = np.cumsum([0, *motion])[: -1 : self.card.frames - 1]
        worst: dict[str, float] = {}
        for metrics, moved in zip(chunks, moved_before_chunk, strict=True):
            is_done = moved > DONE_PROGRESS * sum(motion)
            for name, value in metrics.items():
                if not (is_done and gate_of(name) in excused):
                    worst[name] = max(value, worst.get(name, value))
        return worst
