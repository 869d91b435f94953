"""The result of each kind of job. A job is done when its record is in the store.

Every `media` field holds keys of files that are named by their hash.
"""

from dataclasses import dataclass, field
from typing import Literal

from dreamreel.simulators.verdicts import Verdict


@dataclass(frozen=True)
class NoMedia:
    pass


@dataclass(frozen=True, kw_only=True)
class BaseRecord:
    seconds: float = 0.0  # that the model worked
    size_bytes: int = 0  # of its media
    device: str = ""
    stored_at: float = 0.0  # Unix time


@dataclass(frozen=True, kw_only=True)
class PromptVerdict(BaseRecord):
    kind: Literal["prompts"] = "prompts"
    media: NoMedia = NoMedia()
    blocked_prompts: list[str]


@dataclass(frozen=True)
class ChunkMedia:
    video: str  # an mp4 of the new frames, tiled
    tail: str  # an npz with the next chunk's `context`, and the rollout's real `first` frame


@dataclass(frozen=True, kw_only=True)
class ChunkRecord(BaseRecord):
    """One attempt at a chunk. It holds metrics and not verdicts, so other thresholds cost no GPU time."""

    kind: Literal["chunk"] = "chunk"
    media: ChunkMedia
    frames: int
    seed: int
    pixelated_frames: int = 0
    measured_by: str = ""  # the hash of the code that measured it, and of the real episodes that it was compared with
    metrics: dict[str, float] = field(default_factory=dict)
    motion: list[float] = field(default_factory=list)  # see gen.stopping.MeasuredChunk for these three
    progress: float = 0.0
    late_progress: float = 0.0


@dataclass(frozen=True, kw_only=True)
class FailedChunk(BaseRecord):
    """One attempt at a chunk that gave no video."""

    kind: Literal["failed chunk"] = "failed chunk"
    media: NoMedia = NoMedia()
    problem: str
    is_blocked: bool = False  # by the guardrail, so that no other seed may be tried


@dataclass(frozen=True)
class CalibrationMedia:
    video: str
    start: str  # an npz with each camera's start frame


@dataclass(frozen=True, kw_only=True)
class CalibrationRecord(BaseRecord):
    """One real episode, passed through the model's autoencoder and measured as if it had been generated."""

    kind: Literal["calibration"] = "calibration"
    media: CalibrationMedia
    frames: int
    measured_by: str = ""
    metrics: dict[str, float]  # the worst of its chunks'
    motion: list[float]


@dataclass(frozen=True, kw_only=True)
class LabelMetrics(BaseRecord):
    """The metrics of the labels of one such real episode."""

    kind: Literal["label metrics"] = "label metrics"
    media: NoMedia = NoMedia()
    metrics: dict[str, float]


@dataclass(frozen=True)
class LabelMedia:
    rows: str  # an npz with `state` and `action`
    videos: str  # an npz with each camera's mp4, encoded as the dataset will hold it
    preview: str  # an mp4 for the report
    joins: str  # a jpg for the report, with the frames on both sides of each seam


@dataclass(frozen=True, kw_only=True)
class LabelRecord(BaseRecord):
    """One rollout, labelled."""

    kind: Literal["labels"] = "labels"
    media: LabelMedia
    frames: int
    metrics: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class ReplayRecord(BaseRecord):
    """One real episode's true actions, played in the simulator."""

    kind: Literal["replay"] = "replay"
    media: NoMedia = NoMedia()
    first_solved_frame: int | None  # None if its task is not solved at the end
    problem: str | None = None  # of the simulator, if that could not play it


@dataclass(frozen=True, kw_only=True)
class VerdictRecord(BaseRecord):
    """One rollout's labelled actions, played in the simulator."""

    kind: Literal["verdict"] = "verdict"
    media: NoMedia = NoMedia()
    verdict: Verdict


@dataclass(frozen=True)
class RelabelMedia:
    rows: str
    videos: str | None  # only if the video was retimed


@dataclass(frozen=True, kw_only=True)
class RelabelRecord(BaseRecord):
    """One episode of an existing dataset, labelled."""

    kind: Literal["relabel"] = "relabel"
    media: RelabelMedia


@dataclass(frozen=True)
class ShardMedia:
    pointers: str  # an npz with the columns that say where each episode is in the video files
    colours: str  # an npz with each camera's histogram


@dataclass(frozen=True, kw_only=True)
class ShardRecord(BaseRecord):
    """The video files of some consecutive episodes of an export."""

    kind: Literal["shard"] = "shard"
    media: ShardMedia
    sha256: dict[str, str]  # of each file, by its key in the dataset


Record = (
    PromptVerdict
    | ChunkRecord
    | FailedChunk
    | CalibrationRecord
    | LabelMetrics
    | LabelRecord
    | ReplayRecord
    | VerdictRecord
    | RelabelRecord
    | ShardRecord
)
