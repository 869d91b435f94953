"""How far one entry has come: every attempt that was made for it, and its outcome."""

from dataclasses import dataclass, field
from typing import Literal

from dreamreel.run.entries import Entry
from dreamreel.run.jobs import LabelRollout, MakeChunk
from dreamreel.run.records import ChunkRecord, FailedChunk, LabelRecord

UNFINISHED = "unfinished"  # the reason for rejecting a rollout whose chunks ran out
RAISE_CHUNKS = "the chunks ran out before the task looked done: raise chunks=, which keeps the chunks that exist"


@dataclass(frozen=True)
class ChunkAttempt:
    restart: int  # how often the rollout had been begun again before
    position: int  # in its chain
    job: MakeChunk
    record: ChunkRecord | FailedChunk
    failed_gates: list[str]

    @property
    def is_blocked(self) -> bool:
        return isinstance(self.record, FailedChunk) and self.record.is_blocked

    @property
    def metrics(self) -> dict[str, float]:
        return self.record.metrics if isinstance(self.record, ChunkRecord) else {}

    @property
    def video(self) -> str | None:
        return self.record.media.video if isinstance(self.record, ChunkRecord) else None


@dataclass(frozen=True)
class LabelAttempt:
    restart: int
    job: LabelRollout
    record: LabelRecord
    failed_gates: list[str]
    is_blocked = False

    @property
    def metrics(self) -> dict[str, float]:
        return self.record.metrics

    @property
    def video(self) -> str:
        return self.record.media.preview


@dataclass
class RolloutState:
    entry: Entry
    outcome: Literal["waiting", "generated", "done", "rejected", "failed"] = "waiting"
    reason: str | None = None  # why it was rejected, or failed
    attempts: list[ChunkAttempt | LabelAttempt] = field(default_factory=list)
    chain: list[ChunkRecord] = field(default_factory=list)  # the good chunks since its last restart
    finished: bool | None = None  # whether that chain's task looks done; None if that is not known
    labels: LabelRecord | None = None  # once it is done
    verified: bool = False  # whether those labels have solved its task in a simulator

    @property
    def chunks(self) -> list[ChunkRecord | FailedChunk]:
        """All chunks that were generated for it, kept or not."""
        return [one.record for one in self.attempts if isinstance(one, ChunkAttempt) and not one.is_blocked]

    @property
    def pixelated_frames(self) -> int:
        """The frames of its chain that the guardrail changed."""
        return sum(chunk.pixelated_frames for chunk in self.chain)

    def begin_chain(self) -> None:
        self.chain = []
        self.finished = None

    def accept(self, labels: LabelRecord, verified: bool) -> None:
        self.outcome = "done"
        self.labels = labels
        self.verified = verified
        if verified:
            self.finished = True

    def accept_unlabelled(self) -> None:
        self.outcome = "generated"

    def reject(self, reason: str) -> None:
        self.outcome = "rejected"
        self.reason = reason

    def fail(self, error: str) -> None:
        self.outcome = "failed"
        self.reason = error
