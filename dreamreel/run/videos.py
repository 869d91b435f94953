"""`dreamreel videos`: a run's rollouts as tiled mp4 files with a batch file, for an IDM that lives elsewhere."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dreamreel.cluster.actor import DamagedError
from dreamreel.curate.batch import BATCH_FILE, OUTPUT_VIDEO, OurKeys
from dreamreel.curate.retime import retime
from dreamreel.locations import open_out
from dreamreel.run.manifest import RunManifest, read_manifest
from dreamreel.run.media import load_npz, load_video
from dreamreel.run.rollout import frames_to_label
from dreamreel.run.rollout_state import ChunkAttempt, RolloutState
from dreamreel.run.status import read_rollouts
from reelkit.errors import InputError, WorkError
from reelkit.parallel import prefetch_map
from reelkit.progress import log, track
from reelkit.serialization import to_json
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store
from reelkit.video.encoding import Encoding, encode
from reelkit.video.muxer import SECOND_PASS_CRF

UNFINISHED = "unfinished"  # a file in `out` until the folder is whole. It holds the key of the run's manifest
ENCODING = Encoding(crf=SECOND_PASS_CRF, gop=30)  # these files are read from start to end
THREADS = 2  # each holds one whole rollout in memory


def write_videos(run: str | Path, out: str | Path) -> str:
    """Write each accepted rollout to the folder `out`, and return its location. The same call resumes.

    A file begins with the real start frame, and has one frame for each control step, at the real dataset's rate.
    """
    store = open_store(run)
    manifest = read_manifest(store)
    rules, states = read_rollouts(store, manifest)
    accepted = {number: state for number, state in enumerate(states) if state.outcome in ("generated", "done")}
    others = Counter(state.outcome for number, state in enumerate(states) if number not in accepted)
    left_out = ", ".join(f"{count} {outcome}" for outcome, count in sorted(others.items()))
    if not accepted:
        raise InputError(
            f"{store.location} has no accepted rollout ({left_out})\n"
            f"  see why: dreamreel status {shlex.quote(store.location)}"
        )
    folder = _begin(out, manifest)

    def write(number: int) -> None:
        if not folder.exists(_file_name(number)):
            frames, _ = frames_to_label(accepted[number], rules)
            folder.write(_file_name(number), _joined(store, manifest, accepted[number], frames))

    try:
        for _ in track(prefetch_map(write, accepted, THREADS), "joining", len(accepted)):
            pass
    except DamagedError as error:
        raise WorkError(_damage_message(error.key, store, manifest, states)) from None
    items = [_batch_item(number, state, manifest) for number, state in accepted.items()]
    folder.write(BATCH_FILE, to_json(items, indent=2))
    folder.delete(UNFINISHED)

    if others:
        log.info(f"entries that are left out: {left_out}")
    words = shlex.join([folder.location, "--real", manifest.dataset])
    log.info(f"wrote {len(accepted)} clips. To label them here: dreamreel idm label IDM {words} --out NEW")
    return folder.location


def _begin(out: str | Path, manifest: RunManifest) -> Store:
    """Return an empty folder, or one that was being written from the same rollouts."""
    folder = open_out(out)
    if folder.get(UNFINISHED) != manifest.key.encode():
        folder.require_empty()
        folder.write(UNFINISHED, manifest.key.encode())
    return folder


def _damage_message(key: str, store: Store, manifest: RunManifest, states: Sequence[RolloutState]) -> str:
    """A run that does not label never reads its video again, so it makes a chunk anew only if its record is gone."""
    attempts = [attempt for state in states for attempt in state.attempts if isinstance(attempt, ChunkAttempt)]
    jobs = tuple(f"{attempt.job.id}." for attempt in attempts if key in (attempt.video, attempt.job.tail))
    records = [record for record in store.sizes(manifest.rollouts) if record.startswith(jobs)]
    files = shlex.join(map(store.where, [key, *records]))
    return f"{store.where(key)} is damaged\n  run the run's own command again, after deleting these files: {files}"


def _file_name(entry: int) -> str:
    """Leading zeros keep the order of the entries for tools that sort names as text."""
    return f"{entry:06d}.mp4"


def _joined(store: Store, manifest: RunManifest, state: RolloutState, frames: int) -> bytes:
    """Return an mp4 of the rollout's start frame and its first `frames` generated frames."""
    start = load_npz(store, manifest.start_key(state.entry))["context"][-1:]
    chunks = [load_video(store, chunk.media.video).read() for chunk in state.chain]
    rollout = np.concatenate([start, *chunks])[: 1 + frames]
    return encode(retime(rollout, manifest.steps_per_frame), manifest.fps, ENCODING)


def _batch_item(number: int, state: RolloutState, manifest: RunManifest) -> dict[str, Any]:
    entry = state.entry
    item = {
        OUTPUT_VIDEO: _file_name(number),
        "prompt": entry.exported_task,
        "heldout_ep_idx": entry.episode,
        "init_frame": None if entry.episode is None else entry.start_frame,
        "input_video": entry.camera_images or entry.input_video or entry.start_image,
        "start_state": entry.start_state,
        "seed": entry.seed,
        "dreamreel": asdict(OurKeys(manifest.model, state.finished, entry.scene)),
    }
    return (entry.user_keys or {}) | {key: value for key, value in item.items() if value is not None}
