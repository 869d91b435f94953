"""What a run's page shows of each rollout, as values for JSON."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from dreamreel.run.manifest import RunManifest
from dreamreel.run.media import Arrays
from dreamreel.run.records import LabelMedia
from dreamreel.run.rollout_state import UNFINISHED, ChunkAttempt, LabelAttempt, RolloutState
from dreamreel.run.rules import Rules
from reelkit.gates import gate_of
from reelkit.schema import Schema, names_of, of_kind

REAL_VIDEOS = "report/real"
CURVE_DECIMALS = 4


def real_video_key(manifest: RunManifest, episode: int) -> str:
    return f"{REAL_VIDEOS}/{manifest.rollouts.rpartition('/')[2]}-{episode}.mp4"


def last_labels(state: RolloutState) -> LabelMedia | None:
    """Return the media of the labels of its last chain, whether or not they were accepted."""
    last = state.attempts[-1] if state.attempts else None
    return last.record.media if isinstance(last, LabelAttempt) else None


def shown_media(states: Sequence[RolloutState]) -> list[str]:
    """Return the keys of all videos and images that the page shows."""
    attempts = [attempt for state in states for attempt in state.attempts]
    videos = {attempt.video for attempt in attempts if attempt.video}
    joins = {attempt.record.media.joins for attempt in attempts if isinstance(attempt, LabelAttempt)}
    return sorted(videos | joins)


def gallery_card(state: RolloutState) -> list[object]:
    """Return a rollout's task, outcome, reason, chunks, image and notes. A list is shorter than a dict in JSON."""
    notes = [f"{state.pixelated_frames} frames pixelated"] if state.pixelated_frames else []
    if state.outcome == "done" and state.finished is False:
        notes.append(UNFINISHED)
    if state.verified:
        notes.append("verified")
    labels = last_labels(state)
    return [state.entry.exported_task, state.outcome, state.reason, len(state.chain), labels and labels.joins, notes]


def details(
    manifest: RunManifest, state: RolloutState, rows: Arrays | None, schema: Schema | None, real_videos: Collection[str]
) -> dict[str, Any]:
    """Return what the page shows when a rollout is opened. `rows` holds its state and action, if it has any."""
    entry = state.entry
    labels = last_labels(state)
    chunk_starts = accumulate((chunk.frames for chunk in state.chain[:-1]), initial=0)
    real_video = None if entry.episode is None else real_video_key(manifest, entry.episode)
    return {
        "entry": entry,
        "preview": labels and labels.preview,
        "real": real_video if real_video in real_videos else None,
        "joins": [round(start * manifest.steps_per_frame) for start in chunk_starts],
        "frames": len(rows["state"]) if rows else 0,
        "curves": [*_curves(rows, "state", schema), *_curves(rows, "action", schema)] if rows else [],
        "attempts": [
            {
                "restart": attempt.restart,
                "chunk": attempt.position if isinstance(attempt, ChunkAttempt) else None,
                "failedGates": attempt.failed_gates,
                "metrics": attempt.metrics,
                "video": attempt.video,
            }
            for attempt in state.attempts
        ],
    }


def _curves(rows: Arrays, vector: str, schema: Schema | None) -> list[dict[str, Any]]:
    values = rows[vector]
    dimensions = getattr(schema, vector) if schema else ()
    names = names_of(dimensions) or [str(number) for number in range(values.shape[1])]
    shown = of_kind(dimensions, "continuous", "binary") or range(len(names))
    return [{"name": f"{vector} {names[d]}", "values": values[:, d].round(CURVE_DECIMALS)} for d in shown]


def drift(states: Sequence[RolloutState], rules: Rules) -> dict[str, dict[str, Any]]:
    """Return each metric's threshold, and its median over the kept chunks at each position in the chain."""
    values: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for state in states:
        for position, chunk in enumerate(state.chain):
            for name, value in chunk.metrics.items():
                values[name][position].append(value)
    # These rise at the end of every task, which is not drift.
    excused = {name for name, rule in rules.gates.items() if rule.may_fail_when_done}
    return {
        name: {"threshold": rules.thresholds.get(name), "medians": [float(np.median(v)) for v in by_position.values()]}
        for name, by_position in sorted(values.items())
        if gate_of(name) not in excused
    }


def model_seconds(states: Sequence[RolloutState]) -> dict[str, float]:
    """Return where the models' time went."""
    generating = sum(chunk.seconds for state in states for chunk in state.chunks)
    kept = sum(chunk.seconds for state in states if state.outcome != "rejected" for chunk in state.chain)
    attempts = [attempt for state in states for attempt in state.attempts]
    return {
        "chunks that were kept": kept,
        "chunks thrown away": max(0.0, generating - kept),
        "labelling": sum(attempt.record.seconds for attempt in attempts if isinstance(attempt, LabelAttempt)),
    }
