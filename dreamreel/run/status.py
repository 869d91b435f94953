"""`dreamreel status`: how a run stands, from its store alone."""

from dataclasses import replace
from pathlib import Path

from dreamreel.cluster.incidents import Incidents
from dreamreel.exports import damaged_files, list_exports
from dreamreel.run.calibration import calibrated_rules, uncalibrated_rules
from dreamreel.run.entries import Entry
from dreamreel.run.manifest import RunManifest, read_manifest
from dreamreel.run.record_index import Pending, RecordIndex, pending_job
from dreamreel.run.rollout import rollout
from dreamreel.run.rollout_state import RolloutState
from dreamreel.run.rules import Rules
from dreamreel.run.summary import Status, summarise
from reelkit.errors import InputError
from reelkit.serialization import from_json, parse_as, to_json
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store

REPORT = "report/index.html"


def status(run: str | Path) -> Status:
    """Return how a run last ended. While it is going on, or after it was cut off, every record is read instead."""
    store = open_store(run)
    manifest = read_manifest(store)
    if summary := read_summary(store, manifest):
        return summary
    _, states = read_rollouts(store, manifest)
    return _with_locations(store, manifest, summarise(manifest, states))


def state_of(entry: Entry, records: RecordIndex, rules: Rules) -> RolloutState:
    """Return how far an entry's records take it."""
    state = RolloutState(entry)
    pending_job(lambda: rollout(state, records, rules))
    return state


def read_rollouts(store: Store, manifest: RunManifest) -> tuple[Rules, list[RolloutState]]:
    """Return the run's rules and the state of each entry, from its records."""
    records = RecordIndex(store, manifest.rollouts, manifest.labels)
    try:
        rules = calibrated_rules(manifest, records)
    except Pending:  # there are no thresholds yet, so nothing can be judged
        return uncalibrated_rules(manifest, records), [RolloutState(entry) for entry in manifest.entries]
    states = [state_of(entry, records, rules) for entry in manifest.entries]
    failures = store.sizes(manifest.failures_folder)
    for state in states:
        key = manifest.failure_key(state.entry)
        if state.outcome == "waiting" and key in failures:
            state.fail((store.get(key) or b"").decode())
    return rules, states


def write_summary(store: Store, manifest: RunManifest, summary: Status) -> Status:
    """Store how the run has ended, with locations relative to the run. Returns it with absolute ones."""
    store.write(manifest.summary_key, to_json(summary, indent=2))
    return _with_locations(store, manifest, summary)


def read_summary(store: Store, manifest: RunManifest) -> Status | None:
    """Return how the run last ended, or None if work has been resumed since."""
    where = store.where(manifest.summary_key)
    try:
        summary = parse_as(Status, from_json(store.read(manifest.summary_key), where), where)
    except (FileNotFoundError, InputError):  # all that a damaged summary held is in the records too
        return None
    if summary.dataset:
        export = next((export for export in list_exports(store) if export.folder == summary.dataset), None)
        if export is None:
            return None
        if damaged := damaged_files(store, export):
            stopped = f"{store.where(export.folder)}/{damaged[0]} is damaged: the run's own command makes it again"
            summary = replace(summary, complete=False, dataset=None, stopped=stopped)
    return _with_locations(store, manifest, summary)


def _with_locations(store: Store, manifest: RunManifest, summary: Status) -> Status:
    incidents = Incidents(store)
    has_own_page = manifest.key.encode() in (store.get(REPORT) or b"")  # and not that of other settings
    errors = len(incidents.errors.sizes())
    return replace(
        summary,
        dataset=summary.dataset and store.where(summary.dataset),
        report=store.where(REPORT) if has_own_page else None,
        set_aside=incidents.set_aside_places(),
        worker_errors=errors,
        tracebacks=incidents.errors.location if errors else None,
        exports=[replace(export, folder=store.where(export.folder), files={}) for export in list_exports(store)],
    )
