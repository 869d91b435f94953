"""The pieces of work that the driver hands out. They hold keys into the store, and never frames."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from dreamreel.curate.footage.cuts import Cut
from dreamreel.run.records import (
    CalibrationRecord,
    ChunkRecord,
    FailedChunk,
    LabelMetrics,
    LabelRecord,
    PromptVerdict,
    RelabelRecord,
    ReplayRecord,
    ShardRecord,
    VerdictRecord,
)

R_co = TypeVar("R_co", covariant=True)


@dataclass(frozen=True)
class Job(Generic[R_co]):
    """The type in brackets is that of the job's record."""

    id: str  # names the work and what it is built on. The key of its record begins with this

    @property
    def inputs(self) -> tuple[str, ...]:
        """The keys that the job reads."""
        return ()


@dataclass(frozen=True)
class CheckPrompts(Job[PromptVerdict]):
    """Show each of a run's prompts to the guardrail."""

    prompts: tuple[str, ...]


@dataclass(frozen=True)
class MakeChunk(Job[ChunkRecord | FailedChunk]):
    tail: str  # the previous chunk's, or the entry's start
    references: str  # the real frames against which progress is estimated
    task: str
    prompt: str
    seed: int

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.tail, self.references


@dataclass(frozen=True)
class MeasureChunk(Job[ChunkRecord]):
    """Measure a stored chunk again, because other code or other real episodes measured it."""

    tail: str
    references: str
    task: str
    record: ChunkRecord

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.tail, self.references, self.record.media.video


@dataclass(frozen=True)
class CalibrateGates(Job[CalibrationRecord]):
    """Pass a real episode through the autoencoder, and measure it as if it had been generated."""

    videos: str
    start_frame: int

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.videos,)


@dataclass(frozen=True)
class LabelVideo(Job[R_co]):
    start: str  # each camera's real start frame
    videos: tuple[str, ...]  # the chunks
    frames: int  # how many of their frames to keep
    real_start: tuple[int, int] | None  # the real episode and frame that it starts from
    start_state: tuple[float, ...] | None = None  # the driver looks it up in that episode, unless the entry states it

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.start, *self.videos


@dataclass(frozen=True)
class LabelRollout(LabelVideo[LabelRecord]):
    """Label a chain of chunks, and encode its video for the dataset."""


@dataclass(frozen=True)
class MeasureLabels(LabelVideo[LabelMetrics]):
    """Label a real episode that has been through the autoencoder, and keep only the metrics."""


@dataclass(frozen=True)
class ReplayReal(Job[ReplayRecord]):
    """Play a real episode's true actions in the simulator."""

    scene: str  # its files, and those actions

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.scene,)


@dataclass(frozen=True)
class VerifyRollout(Job[VerdictRecord]):
    """Play the true actions up to the start frame in the simulator, and then a rollout's."""

    scene: str
    start_frame: int
    rows: str

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.scene, self.rows


@dataclass(frozen=True)
class Relabel(Job[RelabelRecord]):
    """Label one clip for `idm label`."""

    videos: str
    start_state: tuple[float, ...] | None
    cuts: tuple[Cut, ...]  # where each camera is in those videos
    keeps_video: bool  # the dataset can hold them as they are, so only the labels are stored

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.videos,)


@dataclass(frozen=True)
class JoinVideos(Job[ShardRecord]):
    """Write one shard of an export."""

    dataset: str  # its folder
    shard: int
    first_episode: int
    videos: tuple[str, ...]  # for each episode

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.videos
