"""`dreamreel report`: writing a run's page, and the files that it loads."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dreamreel.cluster.actor import DamagedError
from dreamreel.curate.audit import Audit, audit_episodes
from dreamreel.locations import open_out
from dreamreel.report.pages import render
from dreamreel.run import page_data
from dreamreel.run.export import done_episodes
from dreamreel.run.manifest import RunManifest, read_manifest
from dreamreel.run.media import MEDIA, Arrays, load_npz
from dreamreel.run.page_data import REAL_VIDEOS, real_video_key
from dreamreel.run.record_index import READ_THREADS
from dreamreel.run.rollout_state import RolloutState
from dreamreel.run.rules import Rules
from dreamreel.run.status import REPORT, read_rollouts, read_summary
from dreamreel.run.summary import Status, summarise
from reelkit.episode import in_parts
from reelkit.errors import InputError, WorkError
from reelkit.lerobot.reader import Dataset, open_dataset
from reelkit.parallel import prefetch_map
from reelkit.progress import log, track
from reelkit.schema import Schema
from reelkit.serialization import from_json, parse_as, to_json
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store
from reelkit.video.encoding import PREVIEW, encode
from reelkit.video.images import side_by_side

ROLLOUTS_PER_FILE = 24  # of details, which the page loads only when one of those rollouts is opened
FULL_JOB = 1440, 5  # entries and chunks, for which the page estimates the cost


def report(run: str | Path, out: str | Path | None = None) -> str:
    """Write a run's page, and return where it is. With `out`, it is written there instead, with all that it shows."""
    store = open_store(run)
    manifest = read_manifest(store)
    page = open_out(out) if out else store
    if out:
        page.require_empty()
    rules, states = read_rollouts(store, manifest)
    summary = read_summary(store, manifest) or summarise(manifest, states)
    exported = open_dataset(summary.dataset) if summary.dataset else None
    try:
        real = open_dataset(manifest.dataset)
    except InputError:
        log.info(f"the real episodes are no longer at {manifest.dataset}, so the page shows only those that it has")
        real = None
    if out:
        _copy_media(store, page, [*page_data.shown_media(states), *store.sizes(REAL_VIDEOS)])
    audit = _stored_audit(store, manifest, summary, exported)
    write_report(store, page, rules, states, summary, real, audit, exported)
    return page.where(REPORT)


def write_report(
    store: Store,
    page: Store,
    rules: Rules,
    states: Sequence[RolloutState],
    summary: Status,
    real: Dataset | None,
    audit: Audit | None,
    exported: Dataset | None = None,
) -> None:
    """Read the run from `store`, and write its page to `page`. `real` is None if the real dataset has moved."""
    manifest = rules.manifest
    if real:
        started_from = {state.entry.episode for state in states if state.attempts}
        _write_real_videos(page, manifest, real.whole or real, sorted(n for n in started_from if n is not None))
    if real and not audit:
        with suppress(DamagedError):  # the next run makes those labels again
            episodes = done_episodes(store, real, manifest, states)
            audit = audit_episodes(episodes, real.schema, real, manifest.config.waive) if episodes else None
    described = real or exported
    _write_details(store, page, manifest, states, described.schema if described else manifest.schema)

    data = {
        "folder": manifest.key,
        "perFile": ROLLOUTS_PER_FILE,
        "fps": manifest.fps,
        "thresholds": rules.thresholds,
        "gates": {name: rule.sentence for name, rule in rules.gates.items()},
        "cards": [page_data.gallery_card(state) for state in states],
    }
    html = render(
        "run.html",
        page=data,
        config=manifest.config,
        status=summary,
        audit=audit,
        drift=page_data.drift(states, rules),
        seconds=page_data.model_seconds(states),
        full_job=FULL_JOB,
    )
    page.write(REPORT, html)


def _stored_audit(store: Store, manifest: RunManifest, summary: Status, exported: Dataset | None) -> Audit | None:
    """That of the export, or the one that stopped the run."""
    if exported and exported.audit:
        return parse_as(Audit, exported.audit, exported.location)
    where = store.where(manifest.audit_key)
    stored = store.get(manifest.audit_key) if summary.stopped else None
    return parse_as(Audit, from_json(stored, where), where) if stored else None


def _copy_media(run: Store, copy: Store, keys: list[str]) -> None:
    if missing := sorted(set(keys) - run.sizes(MEDIA).keys() - run.sizes(REAL_VIDEOS).keys()):
        raise WorkError(
            f"{len(missing)} of the page's videos and images are missing, such as {run.where(missing[0])}\n"
            "  nothing was copied: restore the run's media folder"
        )
    copies = prefetch_map(lambda key: copy.write(key, run.read(key)), keys, READ_THREADS)
    list(track(copies, "copying", len(keys)))


def _write_details(
    store: Store, page: Store, manifest: RunManifest, states: Sequence[RolloutState], schema: Schema | None
) -> None:
    def rows_of(state: RolloutState) -> Arrays | None:
        labels = page_data.last_labels(state)
        with suppress(DamagedError):
            return load_npz(store, labels.rows) if labels else None
        return None

    real_videos = page.sizes(REAL_VIDEOS)
    for file_number, first in enumerate(range(0, len(states), ROLLOUTS_PER_FILE)):
        in_file = states[first : first + ROLLOUTS_PER_FILE]
        with_rows = zip(in_file, prefetch_map(rows_of, in_file, READ_THREADS), strict=True)
        details = {
            number: page_data.details(manifest, state, rows, schema, real_videos)
            for number, (state, rows) in enumerate(with_rows, first)
        }
        page.write(f"report/{manifest.key}/{file_number}.js", b"received(" + to_json(details) + b")")


def _write_real_videos(page: Store, manifest: RunManifest, real: Dataset, episodes: list[int]) -> None:
    def write(episode: int) -> None:
        frames = (frame for views in in_parts(real.episode(episode).videos) for frame in side_by_side(views))
        page.write(real_video_key(manifest, episode), encode(frames, manifest.fps, PREVIEW))

    present = page.sizes(REAL_VIDEOS)
    missing = [episode for episode in episodes if real_video_key(manifest, episode) not in present]
    list(track(prefetch_map(write, missing), "copying real episodes into the report", len(missing)))
