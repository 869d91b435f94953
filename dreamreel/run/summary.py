"""A run's figures, from the states of its rollouts."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from dreamreel.exports import Export, exports_table
from dreamreel.run.manifest import RunManifest
from dreamreel.run.records import BaseRecord
from dreamreel.run.rollout_state import RAISE_CHUNKS, UNFINISHED, LabelAttempt, RolloutState
from reelkit.gates import gate_of
from reelkit.progress import duration
from reelkit.text import cell, text_table

SECONDS_PER_HOUR = 3600
MAX_CAUSES_IN_LINE = 3
MAX_FAILURE_CHARACTERS = 200
RECENT_CHUNKS = 200  # from which the rate is taken
MIN_PAUSE_SECONDS = 5.0
PAUSE_IN_CHUNKS = 3  # a gap of this many chunks' time means that no command was running


@dataclass(frozen=True)
class Entries:
    total: int
    done: int
    rejected: int
    failed: int


@dataclass(frozen=True, kw_only=True)
class Status:
    complete: bool = False  # every entry is done or rejected, and the dataset is exported
    entries: Entries
    chunks: int  # made, including those that were thrown away
    dataset: str | None = None
    report: str | None = None
    stopped: str | None = None  # why the run ended without a dataset
    rejections: dict[str, int]  # entries, by cause
    rejections_by_task: dict[str, int]
    retries: dict[str, int]  # attempts thrown away, by gate
    failures: dict[str, int]
    model: str
    sampler: str
    device: str | None
    seconds_per_chunk: float | None  # of the model's time
    bytes_per_chunk: float
    chunks_per_hour: float | None  # lately, over all workers
    seconds_left: float | None
    last_activity: float | None  # Unix time
    unfinished: int = 0  # episodes that are exported although their task does not look done, as stop=never asks
    verified: int = 0  # episodes whose actions solve their task in the simulator
    pixelated_frames: int = 0  # by the guardrail, in the rollouts that were not rejected
    pixelated_rollouts: int = 0
    set_aside: list[str] = field(default_factory=list)  # GPUs and machines, each with its cause
    worker_errors: int = 0
    tracebacks: str | None = None  # the folder that holds those errors
    exports: list[Export] = field(default_factory=list)  # every dataset of the run, oldest first, without its files

    def line(self) -> str:
        """Return the counts in one line, for a progress bar."""
        parts = [f"{self.entries.done} done", f"{self.entries.rejected} rejected", f"{self.entries.failed} failed"]
        rate = [f"{self.chunks_per_hour:,.0f} an hour"] if self.chunks_per_hour else []
        causes = [f"{count} {cause}" for cause, count in (self.rejections | self.failures).items()][:MAX_CAUSES_IN_LINE]
        return ", ".join([*parts, f"{self.chunks} chunks", *rate]) + (f" ({cell('; '.join(causes))})" if causes else "")

    def __str__(self) -> str:
        lines = [f"{'complete' if self.complete else 'not complete'}: of {self.entries.total} entries, {self.line()}"]
        if self.seconds_left and self.last_activity and not self.stopped:
            idle = duration(max(0.0, time.time() - self.last_activity))
            lines.append(f"about {duration(self.seconds_left)} left; the last work was stored {idle} ago")
        tables = {
            "rejected by": self.rejections,
            "rejected in the task": self.rejections_by_task,
            "attempts thrown away by": self.retries,
            "failed with": self.failures,
        }
        lines += [f"\n{text_table((what, ''), counts.items())}\n" for what, counts in tables.items() if counts]
        if UNFINISHED in self.rejections:
            lines.append(f"{self.rejections[UNFINISHED]} entries were rejected as {UNFINISHED}\n  {RAISE_CHUNKS}")
        if self.unfinished:
            lines.append(
                f"{self.unfinished} of the episodes are {UNFINISHED}, and stop=never keeps them\n  {RAISE_CHUNKS}"
            )
        if self.verified:
            lines.append(f"{self.verified} episodes are verified: their actions solve their task in the simulator")
        if self.pixelated_frames:
            lines.append(
                f"the guardrail pixelated {self.pixelated_frames} frames, in {self.pixelated_rollouts} rollouts"
            )
        lines += [f"set aside: {cell(place)}" for place in self.set_aside]
        if self.tracebacks:
            lines.append(f"workers failed {self.worker_errors} times; their tracebacks are in {self.tracebacks}")
        if [export.folder for export in self.exports] not in ([], [self.dataset]):
            lines.append(f"\n{exports_table(self.exports)}\n")
        places = {"stopped": self.stopped, "dataset": self.dataset, "report": self.report}
        return "\n".join(lines + [f"{what}: {where}" for what, where in places.items() if where])


def summarise(manifest: RunManifest, states: Sequence[RolloutState]) -> Status:
    """Return the figures that follow from the rollouts alone. The locations are left for the caller."""
    outcomes = Counter(state.outcome for state in states)
    rejected = [state for state in states if state.outcome == "rejected"]
    kept = [state for state in states if state.outcome != "rejected"]
    failures = [state.reason or "" for state in states if state.outcome == "failed"]
    attempts = [attempt for state in states for attempt in state.attempts]
    chunks = [chunk for state in states for chunk in state.chunks]
    chunks_per_second = _chunks_per_second(chunks)
    chunks_left = _chunks_left(states, manifest.config.chunks)
    # Labelled video is stored twice: by its worker, and in the dataset.
    size_bytes = sum(one.record.size_bytes * (2 if isinstance(one, LabelAttempt) else 1) for one in attempts)
    return Status(
        entries=Entries(len(manifest.entries), outcomes["done"], outcomes["rejected"], outcomes["failed"]),
        chunks=len(chunks),
        rejections=_counted(gate_of(state.reason or "") for state in rejected),
        rejections_by_task=_counted(state.entry.exported_task for state in rejected),
        retries=_counted(gate_of(attempt.failed_gates[0]) for attempt in attempts if attempt.failed_gates),
        failures=_counted(reason[:MAX_FAILURE_CHARACTERS] for reason in failures),
        model=manifest.model,
        sampler=manifest.config.sampler,
        device=chunks[0].device if chunks else None,
        seconds_per_chunk=float(np.median([chunk.seconds for chunk in chunks])) if chunks else None,
        bytes_per_chunk=size_bytes / max(1, len(chunks)),
        chunks_per_hour=SECONDS_PER_HOUR * chunks_per_second if chunks_per_second else None,
        seconds_left=chunks_left / chunks_per_second if chunks_per_second and chunks_left else None,
        last_activity=max((chunk.stored_at for chunk in chunks), default=None),
        unfinished=sum(state.outcome == "done" and state.finished is False for state in states),
        verified=sum(state.verified for state in states),
        pixelated_frames=sum(state.pixelated_frames for state in kept),
        pixelated_rollouts=sum(state.pixelated_frames > 0 for state in kept),
    )


def _counted(causes: Iterable[str]) -> dict[str, int]:
    return dict(Counter(causes).most_common())


def _chunks_left(states: Sequence[RolloutState], max_chunks: int) -> float:
    """An estimate: each waiting entry will need as many chunks as those that have ended did."""
    ended = [len(state.chunks) for state in states if state.outcome != "waiting"]
    typical = float(np.mean(ended)) if ended else max_chunks
    return sum(max(typical - len(state.chunks), 0) for state in states if state.outcome == "waiting")


def _chunks_per_second(chunks: Sequence[BaseRecord]) -> float | None:
    """Of late, over all workers, and without the pauses between commands."""
    recent = sorted(chunks, key=lambda chunk: chunk.stored_at)[-RECENT_CHUNKS:]
    gaps = np.diff([chunk.stored_at for chunk in recent])
    slowest = max((chunk.seconds for chunk in recent), default=0)
    working = gaps[gaps <= max(MIN_PAUSE_SECONDS, PAUSE_IN_CHUNKS * slowest)]
    return len(working) / float(working.sum()) if working.sum() else None
