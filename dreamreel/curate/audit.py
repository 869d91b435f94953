"""Synthetic against real, dimension by dimension: the faults that train to a low loss and a useless policy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dreamreel.curate.batch import with_origins
from dreamreel.curate.cameras import camera_finding
from dreamreel.curate.importance import MIN_WEIGHT, action_weights, correlations, fingers, state_weights
from dreamreel.curate.magnitude import Gain, Ratio, generated, label_gains, pace
from dreamreel.curate.ranges import Ranges, range_findings
from dreamreel.curate.selection import not_real
from dreamreel.curate.verdict import CHECKS, Audit, Finding, Row, require_checks, some_of
from dreamreel.locations import find_dataset
from reelkit.episode import Episode, Floats
from reelkit.lerobot.labels import require_labels
from reelkit.lerobot.reader import Dataset
from reelkit.motion import ActionStateRegression
from reelkit.schema import Schema, names_of, of_kind

__all__ = ["CHECKS", "Audit", "Finding", "Row", "audit", "audit_episodes", "padded_share", "require_checks"]

GAIN = 0.85, 1.15
PACE = 0.5, 2.0
USUAL_PACE = 0.9, 1.1
MAX_MINOR_ERROR = 0.3  # in a minor action dimension, as a share of the main dimension's motion
MAX_OPPOSITE_CORRELATION = 0.4  # between a gripper's command and its finger, with the real one's sign reversed
POLICY_CHUNK = 50  # pi0.5's actions at a time


def audit(dataset: str | Path, real: str | Path, batch: str | Path | None = None, waive: Sequence[str] = ()) -> Audit:
    """Audit a dataset against the real one. The checks named in `waive` are reported and cannot fail."""
    found = find_dataset(dataset)
    reference = find_dataset(real)
    return audit_episodes(with_origins(found, reference, batch), found.schema, reference, waive)


def audit_episodes(episodes: Sequence[Episode], schema: Schema, real: Dataset, waive: Sequence[str] = ()) -> Audit:
    """Audit episodes that have `schema`. Those without video are judged by their rows alone."""
    waived = require_checks(waive)
    if 0 < len(others := not_real(real)) < len(real.episodes):
        real = real.without(others)  # a mix's synthetic episodes are no measure of others
    require_labels(real)
    # Real frames that were stitched or mixed in would hide a fault in the others.
    judged = [e for e in episodes if e.origin.synthetic and e.origin.repeat_of is None] or episodes
    values = {v: np.concatenate([getattr(e, v)[generated(e)] for e in judged]) for v in ("state", "action")}
    finite = [v for v in values if np.isfinite(values[v]).all()]
    comparable = [v for v in finite if values[v].shape[1] == getattr(real, v).shape[1]]
    dead = [v for v in finite if not np.ptp(values[v], axis=0).any()]
    state_moves = "state" in comparable and "state" not in dead
    has_video = set(schema.cameras) == set(real.schema.cameras) and all(episode.videos for episode in judged)

    motion = ActionStateRegression(real.episodes, real.schema)
    weights = {"state": state_weights(real), "action": action_weights(real, motion)}
    gains = label_gains(judged, real, motion) if state_moves and "action" in comparable else {}
    rows = [row for v in comparable for row in Ranges(v, judged, real, weights[v]).rows(gains if v == "action" else {})]

    findings = list(_schema(schema, real))
    findings += [Finding("finite", "FAIL", f"the {v} holds NaN or infinity") for v in values if v not in finite]
    findings += range_findings(rows, dead)
    if state_moves and "action" in comparable:
        findings += _inverted_grippers(values["state"], values["action"], real)
    if gains:
        findings.append(_size(gains, weights["action"], real))
    elif "action" in comparable:
        findings.append(_size_by_spread(values["action"], real, state_moves))
    if state_moves or has_video:
        findings.append(_pace(pace(judged, real, by_state=state_moves)))
    if has_video and schema.cameras:
        findings.append(camera_finding(judged, real))
    findings += [*_finished(judged), _padding(episodes, real), _balance(episodes, real)]
    return Audit(True, [], rows, waived).adding(findings)


def _schema(schema: Schema, real: Dataset) -> Iterator[Finding]:
    differences = real.schema.differences(schema, "the real data", "this")
    for check in "rate", "schema":
        found = [d.removeprefix("rate: ") for d in differences if d.startswith("rate") == (check == "rate")]
        yield Finding(check, "FAIL" if found else "ok", "; ".join(found[:4]))


def _inverted_grippers(state: Floats, action: Floats, real: Dataset) -> Iterator[Finding]:
    for gripper, finger in fingers(real).items():
        theirs = correlations(real.state, real.action[:, gripper])[finger]
        mine = correlations(state, action[:, gripper])[finger]
        if -mine * np.sign(theirs) > MAX_OPPOSITE_CORRELATION:
            name = names_of(real.schema.action)[gripper]
            yield Finding("gripper", "FAIL", f"action {name} opens where the real one closes")


def _size(gains: dict[int, Gain], weights: Floats, real: Dataset) -> Finding:
    def listed(dimensions: list[int]) -> str:
        names = names_of(real.schema.action)
        return some_of([f"{names[d]} {gains[d]}" for d in dimensions])

    def matters(d: int) -> bool:
        return bool(weights[d] >= MIN_WEIGHT or weights[d] * gains[d].error > MAX_MINOR_ERROR)

    off = [d for d, gain in gains.items() if gain.outside(*GAIN)]
    if wrong := [d for d in off if matters(d)]:
        return Finding("action size", "FAIL", f"the labels do not fit their own state's motion: {listed(wrong)}")
    fitting = [gain.value for d, gain in gains.items() if d not in off]
    parts = []
    if fitting:
        parts.append(f"{np.median(fitting):.2f}x what the state's motion calls for, over {len(fitting)} dimensions")
    if off:
        parts.append(f"off in dimensions that add little to the motion: {listed(off)}")
    return Finding("action size", "note" if off else "ok", "; ".join(parts))


def _size_by_spread(action: Floats, real: Dataset, state_moves: bool) -> Finding:
    moving = of_kind(real.schema.action, "continuous")
    ratio = float(np.linalg.norm(action[:, moving].std(axis=0)) / np.linalg.norm(real.action[:, moving].std(axis=0)))
    wrong = not state_moves and not PACE[0] <= ratio <= PACE[1]
    why = (
        "too little is known of their motion to say more" if state_moves else "with no state, the cause cannot be told"
    )
    return Finding(
        "action size", "FAIL" if wrong else "note", f"the actions spread {ratio:.2f}x as the real ones do; {why}"
    )


def _pace(ratio: Ratio | None) -> Finding:
    if ratio is None:
        return Finding("pace", "note", "the episodes are too short to tell")
    detail = f"the video moves at {ratio} the real pace"
    if USUAL_PACE[0] <= ratio.value <= USUAL_PACE[1]:
        return Finding("pace", "ok", detail)
    detail += f"; a time base of {ratio.value:.2f} times the present steps_per_frame would explain it"
    if not ratio.outside(1, 1):
        detail += ", and with so few episodes so would chance"
    return Finding("pace", "FAIL" if ratio.outside(*PACE) else "note", detail)


def _finished(episodes: Sequence[Episode]) -> Iterator[Finding]:
    known = [episode.origin.finished for episode in episodes if episode.origin.finished is not None]
    if unfinished := known.count(False):
        detail = f"{unfinished} of {len(episodes)} episodes are unfinished: they end before their task looks done"
        yield Finding("finished", "note", detail)
    elif known:
        yield Finding("finished", "ok", f"{len(known)} of {len(episodes)} episodes end with their task looking done")


def padded_share(lengths: Sequence[int]) -> float:
    """Of all action targets, when each frame is given the next `POLICY_CHUNK` actions."""
    padded = sum(int(np.maximum(np.arange(length) + POLICY_CHUNK - length, 0).sum()) for length in lengths)
    return padded / (POLICY_CHUNK * sum(lengths))


def _padding(episodes: Sequence[Episode], real: Dataset) -> Finding:
    mine, theirs = (padded_share([len(episode) for episode in side]) for side in (episodes, real.episodes))
    detail = f"{mine:.0%} of {POLICY_CHUNK}-step action targets are padding, and {theirs:.0%} in the real data"
    return Finding("padding", "note" if mine > 1.5 * theirs else "ok", detail)


def _balance(episodes: Sequence[Episode], real: Dataset) -> Finding:
    mine, theirs = (Counter(episode.task for episode in side) for side in (episodes, real.episodes))
    shares = {task: (mine[task] / len(episodes), theirs[task] / len(real.episodes)) for task in theirs | mine}
    task = max(shares, key=lambda name: abs(shares[name][0] - shares[name][1]))
    even = sum(abs(a - b) for a, b in shares.values()) < 0.2
    detail = f'{len(mine.keys() & theirs.keys())} of {len(theirs)} tasks; furthest off is "{task}", with '
    return Finding(
        "tasks", "ok" if even else "note", detail + "{:.0%} of episodes against {:.0%}".format(*shares[task])
    )
