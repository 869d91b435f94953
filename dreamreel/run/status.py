"""How a run stands, from its store alone."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dreamreel.cluster.incidents import Incidents
from dreamreel.exports import Export, damaged_files, exports_table, list_exports
from dreamreel.run.manifest import RunManifest, read_manifest
from dreamreel.run.records import Record, RecordIndex
from dreamreel.run.rollout import RAISE_CHUNKS, UNFINISHED, Narrator, RolloutState
from reelkit.errors import InputError
from reelkit.gates import gate_of
from reelkit.progress import duration
from reelkit.serialization import from_json, parse_as, to_json
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store
from reelkit.text import cell, text_table

REPORT = "report/index.html"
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
    pixelated_frames: int = 0  # by the guardrail, in the rollouts that were not rejected
    pixelated_rollouts: int = 0
    set_aside: list[str] = field(default_factory=list)  # GPUs and machines, each with its cause
    worker_errors: int = 0
    tracebacks: str | None = None  # the folder that holds those errors
    exports: list[Export] = field(default_factory=list)  # every dataset of the run, oldest first, without its files

    def line(self) -> str:
        parts = [f"{self.entries.done} done", f"{self.entries.rejected} rejected", f"{self.entries.failed} failed"]
        rate = [f"{self.chunks_per_hour:,.0f} an hour"] if self.chunks_per_hour else []
        causes = [f"{count} {cause}" for cause, count in (self.rejections | self.failures).items()][:3]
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
            lines.append(f"{self.rejections[UNFINISHED]} entries were rejected as {UNFINISHED}: {RAISE_CHUNKS}")
        if self.unfinished:
            lines.append(
                f"{self.unfinished} of the episodes are {UNFINISHED}, and stop=never keeps them: {RAISE_CHUNKS}"
            )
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


def _counted(causes: Iterable[str]) -> dict[str, int]:
    return dict(Counter(causes).most_common())


def summarise(request: RunManifest, stories: Sequence[RolloutState]) -> Status:
    outcomes = Counter(story.outcome for story in stories)
    rejected = [story for story in stories if story.outcome == "rejected"]
    chunks = [chunk for story in stories for chunk in story.chunks]
    rate = _chunks_per_second(chunks)
    kept = [story for story in stories if story.outcome != "rejected"]
    ended = [len(story.chunks) for story in stories if story.outcome != "waiting"]
    typical = float(np.mean(ended)) if ended else request.config.chunks
    left = sum(max(typical - len(story.chunks), 0) for story in stories if story.outcome == "waiting")
    # Each labelled video is stored twice: by its worker, and in the dataset.
    size = sum(a.record.size * (2 if a.chunk is None else 1) for story in stories for a in story.attempts)
    return Status(
        entries=Entries(len(request.entries), outcomes["done"], outcomes["rejected"], outcomes["failed"]),
        chunks=len(chunks),
        rejections=_counted(gate_of(story.reason or "") for story in rejected),
        rejections_by_task=_counted(story.entry.exported_task for story in rejected),
        retries=_counted(gate_of(a.faults[0]) for story in stories for a in story.attempts if a.faults),
        failures=_counted((story.reason or "")[:200] for story in stories if story.outcome == "failed"),
        model=request.model,
        sampler=request.config.sampler,
        device=chunks[0].device if chunks else None,
        seconds_per_chunk=float(np.median([chunk.seconds for chunk in chunks])) if chunks else None,
        bytes_per_chunk=size / max(1, len(chunks)),
        chunks_per_hour=rate and 3600 * rate,
        seconds_left=left / rate if rate and left else None,
        last_activity=max((chunk.finished for chunk in chunks), default=None),
        unfinished=sum(story.outcome == "done" and story.finished is False for story in stories),
        pixelated_frames=sum(story.pixelated for story in kept),
        pixelated_rollouts=sum(story.pixelated > 0 for story in kept),
    )


def _chunks_per_second(chunks: Sequence[Record]) -> float | None:
    """Of late, over all workers, and without the pauses between commands."""
    recent = sorted(chunks, key=lambda chunk: chunk.finished)[-RECENT_CHUNKS:]
    gaps = np.diff([chunk.finished for chunk in recent])
    slowest = max((chunk.seconds for chunk in recent), default=0)
    working = gaps[gaps <= max(MIN_PAUSE_SECONDS, PAUSE_IN_CHUNKS * slowest)]
    return len(working) / float(working.sum()) if working.sum() else None


def read_rollouts(store: Store, request: RunManifest) -> tuple[Narrator, list[RolloutState]]:
    narrator = Narrator(request, RecordIndex(store, request.rollouts, request.labels))
    if not narrator.calibrate():  # there are no limits yet, so nothing can be judged
        return narrator, [RolloutState(entry) for entry in request.entries]
    stories, failed = [narrator.tell(entry) for entry in request.entries], store.sizes(f"{request.labels}/failures")
    for story in stories:
        if story.outcome == "waiting" and (key := request.failure_key(story.entry)) in failed:
            story.outcome, story.reason = "failed", (store.get(key) or b"").decode()
    return narrator, stories


def write_summary(store: Store, request: RunManifest, summary: Status) -> Status:
    """Its locations are kept relative to the run, which can then be moved."""
    store.write(request.summary, to_json(summary, indent=2))
    return _located(store, summary)


def read_summary(store: Store, request: RunManifest) -> Status | None:
    """How the run last ended, unless work has been resumed since."""
    where = store.where(request.summary)
    try:
        summary = parse_as(Status, from_json(store.read(request.summary), where), where)
    except (FileNotFoundError, InputError):  # all that a damaged summary held is in the records too
        return None
    if summary.dataset:
        export = next((export for export in list_exports(store) if export.folder == summary.dataset), None)
        if export is None:
            return None
        if damaged := damaged_files(store, export):
            stopped = f"{store.where(export.folder)}/{damaged[0]} is damaged: the run's own command makes it again"
            summary = replace(summary, complete=False, dataset=None, stopped=stopped)
    return _located(store, summary)


def _located(store: Store, summary: Status) -> Status:
    incidents = Incidents(store)
    errors = len(incidents.errors.sizes())
    return replace(
        summary,
        dataset=summary.dataset and store.where(summary.dataset),
        report=store.where(REPORT) if store.exists(REPORT) else None,
        set_aside=incidents.set_aside_places(),
        worker_errors=errors,
        tracebacks=incidents.errors.location if errors else None,
        exports=[replace(export, folder=store.where(export.folder), files={}) for export in list_exports(store)],
    )


def status(run: str | Path) -> Status:
    store = open_store(run)
    request = read_manifest(store)
    return read_summary(store, request) or _located(store, summarise(request, read_rollouts(store, request)[1]))
