"""A run's page: gathering from its records what `report/templates/run.html` shows."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from dreamreel.curate.audit import Audit, audit_episodes
from dreamreel.curate.batch import origin_in
from dreamreel.locations import open_out
from dreamreel.report.pages import render
from dreamreel.run.parcels import Arrays, open_parcel
from dreamreel.run.records import READERS, DamagedError
from dreamreel.run.request import Request, read_request
from dreamreel.run.status import REPORT, Status, read_stories, read_summary, summarise
from dreamreel.run.story import Narrator, Story
from reelkit.episode import Episode, in_parts
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset, open_dataset
from reelkit.limits import gate_of
from reelkit.parallel import ahead
from reelkit.pictures import side_by_side
from reelkit.plain import to_json
from reelkit.progress import say, track
from reelkit.schema import names_of, of_kind
from reelkit.store import Store, open_store
from reelkit.video import PREVIEW, encode

PER_FILE = 24  # rollouts in each file of details, which the page loads only when one of them is opened
FULL_JOB = 1440, 5  # entries, chunks


def report(run: str | Path, out: str | Path | None = None) -> str:
    """Returns where the page is. With `out`, it is copied there with all that it shows, as a run on S3 needs."""
    store = open_store(run)
    request, copy = read_request(store), open_out(out) if out else None
    if copy:
        copy.require_empty()
    narrator, stories = read_stories(store, request)
    try:
        real = open_dataset(request.dataset)
    except InputError:
        say(f"the real episodes are no longer at {request.dataset}, so the page goes without them")
        real = None
    summary = read_summary(store, request) or summarise(request, stories)
    shown = write_report(store, request, narrator, stories, summary, real, None)
    if copy is None:
        return store.where(REPORT)
    keys = [*shown, *store.sizes("report")]
    for _ in track(ahead(lambda key: copy.write(key, store.get(key) or b""), keys, READERS), "copying", len(keys)):
        pass
    return copy.where(REPORT)


def write_report(
    store: Store,
    request: Request,
    narrator: Narrator,
    stories: Sequence[Story],
    summary: Status,
    real: Dataset | None,
    audit: Audit | None,
) -> list[str]:
    """Returns the keys of the media that the page uses."""
    folder, done = f"report/{request.key}", list[Episode]()
    for first in range(0, len(stories), PER_FILE):
        some = stories[first : first + PER_FILE]
        rows = list(ahead(lambda story: _rows(store, story), some, READERS))
        details = {first + n: _details(request, story, rows[n], real) for n, story in enumerate(some)}
        store.write(f"{folder}/{first // PER_FILE}.js", b"received(" + to_json(details) + b")")
        for story, one in zip(some, rows, strict=True):
            if real and one and not audit and story.outcome == "done":
                origin = origin_in(real, story.entry.episode, story.entry.start_frame, story.entry.seed)
                done.append(Episode(story.entry.task, one["state"], one["action"], {}, origin))
    if real:
        _write_real(
            store, request, real, {s.entry.episode for s in stories if s.attempts and s.entry.episode is not None}
        )
        audit = audit or (audit_episodes(done, real.schema, real) if done else None)

    attempts = [attempt for story in stories for attempt in story.attempts]
    seconds = {
        "chunks that were kept": sum(c.seconds for s in stories if s.outcome != "rejected" for c in s.chain),
        "chunks thrown away": sum(
            c.seconds for s in stories for c in s.chunks if s.outcome == "rejected" or c not in s.chain
        ),
        "labelling": sum(attempt.record.seconds for attempt in attempts if attempt.chunk is None),
    }
    page = {
        "folder": request.key,
        "perFile": PER_FILE,
        "fps": request.fps,
        "limits": narrator.limits,
        "cards": [[s.entry.task, s.outcome, s.reason, len(s.chain), _shown(s).get("joins")] for s in stories],
    }
    values = {"request": request, "status": summary, "audit": audit, "seconds": seconds, "full_job": FULL_JOB}
    store.write(REPORT, render("run.html", page=page, drift=_drift(stories, narrator.limits), **values))
    return sorted(
        {key for a in attempts for role, key in a.record.media.items() if role in ("video", "preview", "joins")}
    )


def _shown(story: Story) -> dict[str, str]:
    """The media of its last take's labels, whether or not they were accepted."""
    return story.attempts[-1].record.media if story.attempts and story.attempts[-1].chunk is None else {}


def _rows(store: Store, story: Story) -> Arrays | None:
    try:
        return open_parcel(store, _shown(story)["rows"]) if _shown(story) else None
    except DamagedError:
        return None


def _real_key(request: Request, episode: int) -> str:
    return f"report/real/{request.rollouts.rpartition('/')[2]}-{episode}.mp4"


def _write_real(store: Store, request: Request, real: Dataset, episodes: set[int]) -> None:
    def write(episode: int) -> None:
        frames = (frame for views in in_parts(real.episode(episode).videos) for frame in side_by_side(views))
        store.write(_real_key(request, episode), encode(frames, request.fps, PREVIEW))

    present = store.sizes("report/real")
    missing = [episode for episode in sorted(episodes) if _real_key(request, episode) not in present]
    for _ in track(ahead(write, missing), "copying real episodes into the report", len(missing)):
        pass


def _details(request: Request, story: Story, rows: Arrays | None, real: Dataset | None) -> dict[str, Any]:
    entry, curves = story.entry, []
    for vector in ("state", "action") if rows else ():
        assert rows
        dimensions = getattr(real.schema, vector) if real else ()
        names = names_of(dimensions) or list(map(str, range(rows[vector].shape[1])))
        for d in of_kind(dimensions, "continuous", "binary") or range(len(names)):
            curves.append({"name": f"{vector} {names[d]}", "values": rows[vector][:, d].round(4)})
    ends = accumulate((chunk.frames for chunk in story.chain[:-1]), initial=0)
    return {
        "entry": entry,
        "preview": _shown(story).get("preview"),
        "real": _real_key(request, entry.episode) if real and story.attempts and entry.episode is not None else None,
        "joins": [round(end * request.steps_per_frame) for end in ends],
        "frames": len(rows["state"]) if rows else 0,
        "curves": curves,
        "attempts": [
            {"take": a.take, "chunk": a.chunk, "faults": a.faults, "measures": a.record.measures}
            | {"video": a.record.media.get("video") or a.record.media.get("preview")}
            for a in story.attempts
        ],
    }


def _drift(stories: Sequence[Story], limits: dict[str, float]) -> dict[str, dict[str, Any]]:
    """For each gate: its median over the kept chunks at each place in the chain."""
    values: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for story in stories:
        for number, chunk in enumerate(story.chain):
            for name, value in chunk.measures.items():
                values[name][number].append(value)
    return {
        name: {"limit": limits.get(name), "medians": [float(np.median(some)) for some in by_chunk.values()]}
        for name, by_chunk in sorted(values.items())
        if gate_of(name) != "frozen"
    }
