"""How a run stands, from its store alone."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dreamreel.run.records import Ledger
from dreamreel.run.request import Request, read_request
from dreamreel.run.story import Narrator, Story
from reelkit.limits import gate_of
from reelkit.plain import build, from_json, to_json
from reelkit.progress import duration
from reelkit.store import Store, open_store
from reelkit.text import cell, text_table

REPORT = "report/index.html"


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
        places = {"stopped": self.stopped, "dataset": self.dataset, "report": self.report}
        return "\n".join(lines + [f"{what}: {where}" for what, where in places.items() if where])


def _counted(causes: Iterable[str]) -> dict[str, int]:
    return dict(Counter(causes).most_common())


def summarise(request: Request, stories: Sequence[Story]) -> Status:
    outcomes = Counter(story.outcome for story in stories)
    rejected = [story for story in stories if story.outcome == "rejected"]
    chunks = [chunk for story in stories for chunk in story.chunks]
    lately = sorted(chunk.finished for chunk in chunks)[-200:]
    rate = (len(lately) - 1) / (lately[-1] - lately[0]) if lately and lately[-1] > lately[0] else None
    ended = [len(story.chunks) for story in stories if story.outcome != "waiting"]
    typical = float(np.mean(ended)) if ended else request.config.chunks
    left = sum(max(typical - len(story.chunks), 0) for story in stories if story.outcome == "waiting")
    # Each labelled video is stored twice: by its worker, and in the dataset.
    size = sum(a.record.size * (2 if a.chunk is None else 1) for story in stories for a in story.attempts)
    return Status(
        entries=Entries(len(request.entries), outcomes["done"], outcomes["rejected"], outcomes["failed"]),
        chunks=len(chunks),
        rejections=_counted(gate_of(story.reason or "") for story in rejected),
        rejections_by_task=_counted(story.entry.task for story in rejected),
        retries=_counted(gate_of(a.faults[0]) for story in stories for a in story.attempts if a.faults),
        failures=_counted((story.reason or "")[:200] for story in stories if story.outcome == "failed"),
        model=request.model,
        sampler=request.config.sampler,
        device=chunks[0].device if chunks else None,
        seconds_per_chunk=float(np.median([chunk.seconds for chunk in chunks])) if chunks else None,
        bytes_per_chunk=size / max(1, len(chunks)),
        chunks_per_hour=rate and 3600 * rate,
        seconds_left=left / rate if rate and left else None,
        last_activity=lately[-1] if lately else None,
    )


def read_stories(store: Store, request: Request) -> tuple[Narrator, list[Story]]:
    narrator = Narrator(request, Ledger(store, request.rollouts, request.labels))
    if not narrator.calibrate():  # there are no limits yet, so nothing can be judged
        return narrator, [Story(entry) for entry in request.entries]
    stories, failed = [narrator.tell(entry) for entry in request.entries], store.sizes(f"{request.labels}/failures")
    for story in stories:
        if story.outcome == "waiting" and (key := request.failure_key(story.entry)) in failed:
            story.outcome, story.reason = "failed", (store.get(key) or b"").decode()
    return narrator, stories


def write_summary(store: Store, request: Request, summary: Status) -> Status:
    """Its locations are kept relative to the run, which can then be moved."""
    store.write(request.summary, to_json(summary, indent=2))
    return _located(store, summary)


def read_summary(store: Store, request: Request) -> Status | None:
    """How the run last ended, unless work has been resumed since."""
    data, where = store.get(request.summary), store.where(request.summary)
    summary = None if data is None else build(Status, from_json(data, where), where)
    if summary and summary.dataset and not store.exists(f"{summary.dataset}/meta/info.json"):
        return None
    return summary and _located(store, summary)


def _located(store: Store, summary: Status) -> Status:
    report = store.where(REPORT) if store.exists(REPORT) else None
    return replace(summary, dataset=summary.dataset and store.where(summary.dataset), report=report)


def status(run: str | Path) -> Status:
    store = open_store(run)
    request = read_request(store)
    return read_summary(store, request) or _located(store, summarise(request, read_stories(store, request)[1]))
