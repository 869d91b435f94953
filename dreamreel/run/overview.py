"""A run's page: gathering from its records what `report/templates/run.html` shows."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from dreamreel.curate.audit import Audit, audit_episodes
from dreamreel.locations import open_out
from dreamreel.report.pages import render
from dreamreel.run.export import origin_of
from dreamreel.run.manifest import RunManifest, read_manifest
from dreamreel.run.npz import Arrays, load_npz
from dreamreel.run.records import READERS, DamagedError
from dreamreel.run.rollout import UNFINISHED, Narrator, RolloutState
from dreamreel.run.status import REPORT, Status, read_rollouts, read_summary, summarise
from reelkit.episode import Episode, in_parts
from reelkit.errors import InputError, WorkError
from reelkit.gates import gate_of
from reelkit.lerobot.reader import Dataset, open_dataset
from reelkit.parallel import prefetch_map
from reelkit.progress import log, track
from reelkit.schema import Schema, names_of, of_kind
from reelkit.serialization import from_json, parse_as, to_json
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store
from reelkit.video.encoding import PREVIEW, encode
from reelkit.video.images import side_by_side

PER_FILE = 24  # rollouts in each file of details, which the page loads only when one of them is opened
FULL_JOB = 1440, 5  # entries, chunks


def report(run: str | Path, out: str | Path | None = None) -> str:
    """Returns where the page is. With `out`, it is copied there with all that it shows, as a run on S3 needs."""
    store = open_store(run)
    request, copy = read_manifest(store), open_out(out) if out else None
    if copy:
        copy.require_empty()
    narrator, stories = read_rollouts(store, request)
    summary = read_summary(store, request) or summarise(request, stories)
    exported = open_dataset(summary.dataset) if summary.dataset else None
    audit = _stored_audit(store, request, summary, exported)
    try:
        real = open_dataset(request.dataset)
    except InputError:
        log.info(
            f"the real episodes are no longer at {request.dataset}, so the page shows only those that it has already"
        )
        real = None
    if copy:
        _copy_media(store, copy, [*_shown_media(stories), *store.sizes("report/real")])
    page = copy or store
    write_report(store, page, request, narrator, stories, summary, real, audit, exported)
    return page.where(REPORT)


def _stored_audit(store: Store, request: RunManifest, summary: Status, exported: Dataset | None) -> Audit | None:
    """That of the export, or the one that stopped the run."""
    if exported and exported.audit:
        return parse_as(Audit, exported.audit, exported.location)
    where = store.where(request.audit_key)
    stored = store.get(request.audit_key) if summary.stopped else None
    return parse_as(Audit, from_json(stored, where), where) if stored else None


def _shown_media(stories: Sequence[RolloutState]) -> list[str]:
    media = (attempt.record.media for story in stories for attempt in story.attempts)
    return sorted({key for one in media for role, key in one.items() if role in ("video", "preview", "joins")})


def _copy_media(run: Store, copy: Store, keys: list[str]) -> None:
    if missing := sorted(set(keys) - run.sizes("media").keys() - run.sizes("report/real").keys()):
        raise WorkError(
            f"{len(missing)} of the page's videos and pictures are missing, such as {run.where(missing[0])}\n"
            "  nothing was copied: restore the run's media folder"
        )
    for _ in track(prefetch_map(lambda key: copy.write(key, run.read(key)), keys, READERS), "copying", len(keys)):
        pass


def write_report(
    store: Store,
    page: Store,
    request: RunManifest,
    narrator: Narrator,
    stories: Sequence[RolloutState],
    summary: Status,
    real: Dataset | None,
    audit: Audit | None,
    exported: Dataset | None = None,
) -> None:
    """Read the run from `store`, and write its page to `page`. `real` is None if the real dataset has moved."""
    if real:
        sources = {s.entry.episode for s in stories if s.attempts and s.entry.episode is not None}
        _write_real(page, request, real.whole or real, sources)
    real_videos = page.sizes("report/real")
    described = real or exported
    schema = described.schema if described else request.schema
    done: list[Episode] = []
    for first in range(0, len(stories), PER_FILE):
        some = dict(enumerate(stories[first : first + PER_FILE], first))
        rows = dict(zip(some, prefetch_map(lambda story: _rows(store, story), some.values(), READERS), strict=True))
        details = {n: _details(request, story, rows[n], schema, real_videos) for n, story in some.items()}
        page.write(f"report/{request.key}/{first // PER_FILE}.js", b"received(" + to_json(details) + b")")
        for number, story in some.items():
            if real and not audit and story.outcome == "done" and (one := rows[number]):
                origin = origin_of(real, request, number, story)
                done.append(Episode(story.entry.exported_task, one["state"], one["action"], {}, origin))
    if real and done:
        audit = audit_episodes(done, real.schema, real, request.config.waive)

    attempts = [attempt for story in stories for attempt in story.attempts]
    seconds = {
        "chunks that were kept": sum(c.seconds for s in stories if s.outcome != "rejected" for c in s.chain),
        "chunks thrown away": sum(
            c.seconds for s in stories for c in s.chunks if s.outcome == "rejected" or c not in s.chain
        ),
        "labelling": sum(attempt.record.seconds for attempt in attempts if attempt.chunk is None),
    }
    data = {
        "folder": request.key,
        "perFile": PER_FILE,
        "fps": request.fps,
        "limits": narrator.limits,
        "cards": [_card(s) for s in stories],
    }
    values = {"request": request, "status": summary, "audit": audit, "seconds": seconds, "full_job": FULL_JOB}
    page.write(REPORT, render("run.html", page=data, drift=_drift(stories, narrator.limits), **values))


def _card(story: RolloutState) -> list[object]:
    notes = [f"{story.pixelated} frames pixelated"] if story.pixelated else []
    if story.outcome == "done" and story.finished is False:
        notes.append(UNFINISHED)
    return [story.entry.exported_task, story.outcome, story.reason, len(story.chain), _shown(story).get("joins"), notes]


def _shown(story: RolloutState) -> dict[str, str]:
    """The media of its last take's labels, whether or not they were accepted."""
    return story.attempts[-1].record.media if story.attempts and story.attempts[-1].chunk is None else {}


def _rows(store: Store, story: RolloutState) -> Arrays | None:
    try:
        return load_npz(store, _shown(story)["rows"]) if _shown(story) else None
    except DamagedError:
        return None


def _real_key(request: RunManifest, episode: int) -> str:
    return f"report/real/{request.rollouts.rpartition('/')[2]}-{episode}.mp4"


def _write_real(store: Store, request: RunManifest, real: Dataset, episodes: set[int]) -> None:
    def write(episode: int) -> None:
        frames = (frame for views in in_parts(real.episode(episode).videos) for frame in side_by_side(views))
        store.write(_real_key(request, episode), encode(frames, request.fps, PREVIEW))

    present = store.sizes("report/real")
    missing = [episode for episode in sorted(episodes) if _real_key(request, episode) not in present]
    for _ in track(prefetch_map(write, missing), "copying real episodes into the report", len(missing)):
        pass


def _details(
    request: RunManifest, story: RolloutState, rows: Arrays | None, schema: Schema | None, real_videos: Collection[str]
) -> dict[str, Any]:
    entry, curves = story.entry, []
    for vector in ("state", "action") if rows else ():
        assert rows
        dimensions = getattr(schema, vector) if schema else ()
        names = names_of(dimensions) or list(map(str, range(rows[vector].shape[1])))
        for d in of_kind(dimensions, "continuous", "binary") or range(len(names)):
            curves.append({"name": f"{vector} {names[d]}", "values": rows[vector][:, d].round(4)})
    ends = accumulate((chunk.frames for chunk in story.chain[:-1]), initial=0)
    real = None if entry.episode is None else _real_key(request, entry.episode)
    return {
        "entry": entry,
        "preview": _shown(story).get("preview"),
        "real": real if real in real_videos else None,
        "joins": [round(end * request.steps_per_frame) for end in ends],
        "frames": len(rows["state"]) if rows else 0,
        "curves": curves,
        "attempts": [
            {"take": a.take, "chunk": a.chunk, "faults": a.faults, "measures": a.record.measures}
            | {"video": a.record.media.get("video") or a.record.media.get("preview")}
            for a in story.attempts
        ],
    }


def _drift(stories: Sequence[RolloutState], limits: dict[str, float]) -> dict[str, dict[str, Any]]:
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
