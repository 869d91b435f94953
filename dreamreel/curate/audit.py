"""Comparing synthetic data with real data, to find the faults that give a low training loss and a useless policy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dreamreel.curate.batch import with_origins
from dreamreel.curate.cameras import camera_finding
from dreamreel.curate.importance import MIN_WEIGHT, action_weights, correlations, fingers, state_weights
from dreamreel.curate.magnitude import Gain, Ratio, label_gains
from dreamreel.curate.pace import pace_ratio
from dreamreel.curate.ranges import Ranges, range_findings
from dreamreel.curate.rotation_checks import rotation_findings
from dreamreel.curate.sampling import generated_rows
from dreamreel.curate.selection import not_real
from dreamreel.curate.verdict import Audit, Finding, Row, require_checks, some_of
from dreamreel.locations import find_dataset
from reelkit.episode import Episode, Floats
from reelkit.lerobot.labels import require_labels
from reelkit.lerobot.reader import Dataset
from reelkit.motion import ActionStateRegression
from reelkit.rotations import centred
from reelkit.schema import Schema, names_of, of_kind

__all__ = ["Audit", "audit", "audit_episodes", "padded_share"]

VECTORS = "state", "action"
ALLOWED_GAIN = 0.85, 1.15  # an action's size, over what the state's motion calls for
ALLOWED_PACE = 0.5, 2.0  # the speed of motion, over the real speed
USUAL_PACE = 0.9, 1.1  # outside this, the pace gets a note
MAX_MINOR_ERROR = 0.3  # in a minor action dimension, as a share of the main dimension's motion
MAX_OPPOSITE_CORRELATION = 0.4  # between a gripper's command and its finger, with the real one's sign reversed
POLICY_CHUNK = 50  # the actions that pi0.5 predicts at a time
MAX_PADDING_RATIO = 1.5  # the share of padded action targets, over the real share; more gets a note
MAX_TASK_IMBALANCE = 0.2  # the sum over tasks of the differences in their share of episodes; more gets a note
MAX_LISTED_DIFFERENCES = 4


def audit(dataset: str | Path, real: str | Path, batch: str | Path | None = None, waive: Sequence[str] = ()) -> Audit:
    """Audit a dataset against the real one. The checks named in `waive` are reported and cannot fail."""
    synthetic = find_dataset(dataset)
    real_dataset = find_dataset(real)
    return audit_episodes(with_origins(synthetic, real_dataset, batch), synthetic.schema, real_dataset, waive)


def audit_episodes(episodes: Sequence[Episode], schema: Schema, real: Dataset, waive: Sequence[str] = ()) -> Audit:
    """Audit episodes that have `schema` against a real dataset. Those without video are judged by their rows alone."""
    waived = require_checks(waive)
    real = _real_part(real)
    require_labels(real)
    synthetic = _synthetic_part(episodes)

    # What can be checked depends on which vectors are finite, have the real width, and vary.
    values = {vector: np.concatenate([generated_rows(episode, vector) for episode in synthetic]) for vector in VECTORS}
    finite = [vector for vector in VECTORS if np.isfinite(values[vector]).all()]
    comparable = [vector for vector in finite if values[vector].shape[1] == getattr(real, vector).shape[1]]
    dead = [vector for vector in finite if values[vector].size and not np.ptp(values[vector], axis=0).any()]
    has_state = bool(real.schema.state) and "state" in comparable and "state" not in dead
    has_action = "action" in comparable
    has_video = set(schema.cameras) == set(real.schema.cameras) and all(episode.videos for episode in synthetic)

    regression = ActionStateRegression(real.episodes, real.schema)
    weights = action_weights(real, regression)
    gains = label_gains(synthetic, real, regression) if has_state and has_action else {}
    rows: list[Row] = []
    outliers: list[str] = []
    for vector in comparable:
        ranges = Ranges(vector, synthetic, real, weights if vector == "action" else state_weights(real))
        rows += ranges.rows(gains if vector == "action" else {})
        outliers += ranges.outliers()

    findings = _schema_findings(schema, real)
    for vector in VECTORS:
        if vector not in finite:
            findings.append(Finding("finite", "FAIL", f"the {vector} holds NaN or infinity"))
    findings += range_findings(rows, dead, outliers)
    findings += rotation_findings({vector: values[vector] for vector in comparable}, real.schema)
    if has_state and has_action:
        findings += _inverted_gripper_findings(values["state"], values["action"], real)
    if gains:
        findings.append(_gain_finding(gains, weights, real))
    elif has_action:
        findings.append(_action_std_finding(values["action"], real, has_state))
    has_moving_state = has_state and bool(regression.continuous_state_dims)
    if has_moving_state or has_video:
        pace = pace_ratio(synthetic, real, by_state=has_moving_state)
        # The state comes from the IDM, so the video may be right where the state's pace is far off.
        is_state_far_off = has_moving_state and pace is not None and pace.outside(*ALLOWED_PACE)
        checks_video = is_state_far_off and has_video and bool(schema.cameras)
        video_pace = pace_ratio(synthetic, real, by_state=False) if checks_video else None
        findings.append(_pace_finding(pace, video_pace))
    if has_video and schema.cameras:
        findings.append(camera_finding(synthetic, real))
    findings += _finished_findings(synthetic)
    findings.append(_padding_finding(episodes, real))
    findings.append(_task_balance_finding(episodes, real))
    return Audit(passed=True, findings=[], dimensions=rows, waived=waived).adding(findings)


def _real_part(dataset: Dataset) -> Dataset:
    """Return only the real episodes of a mix, since its synthetic ones are no standard. If it has none, return all."""
    others = not_real(dataset)
    return dataset.without(others) if 0 < len(others) < len(dataset.episodes) else dataset


def _synthetic_part(episodes: Sequence[Episode]) -> Sequence[Episode]:
    """Return each synthetic episode once, since real ones would hide their faults. If none is marked, return all."""
    synthetic = [episode for episode in episodes if episode.origin.synthetic and episode.origin.repeat_of is None]
    return synthetic or episodes


def _schema_findings(schema: Schema, real: Dataset) -> list[Finding]:
    lines = real.schema.differences(schema, "the real data", "this")
    by_check = {
        "rate": [line.removeprefix("rate: ") for line in lines if line.startswith("rate: ")],
        "schema": [line for line in lines if not line.startswith("rate: ")],
    }
    return [
        Finding(check, "FAIL" if differences else "ok", "; ".join(differences[:MAX_LISTED_DIFFERENCES]))
        for check, differences in by_check.items()
    ]


def _inverted_gripper_findings(state: Floats, action: Floats, real: Dataset) -> Iterator[Finding]:
    for gripper, finger in fingers(real).items():
        real_correlation = correlations(real.state, real.action[:, gripper])[finger]
        synthetic_correlation = correlations(state, action[:, gripper])[finger]
        if -synthetic_correlation * np.sign(real_correlation) > MAX_OPPOSITE_CORRELATION:
            name = names_of(real.schema.action)[gripper]
            yield Finding("gripper", "FAIL", f"action {name} opens where the real one closes")


def _gain_finding(gains: dict[int, Gain], weights: Floats, real: Dataset) -> Finding:
    """Judge the actions' size by their gains. `weights` say how much each action dimension adds to the motion."""
    names = names_of(real.schema.action)

    def describe(dims: list[int]) -> str:
        return some_of([f"{names[dim]} {gains[dim]}" for dim in dims])

    def matters(dim: int) -> bool:
        return bool(weights[dim] >= MIN_WEIGHT or weights[dim] * gains[dim].error > MAX_MINOR_ERROR)

    outlying = [dim for dim, gain in gains.items() if gain.outside(*ALLOWED_GAIN)]
    failing = [dim for dim in outlying if matters(dim)]
    if failing:
        return Finding("action size", "FAIL", f"the labels do not fit their own state's motion: {describe(failing)}")
    fitting = [gain.value for dim, gain in gains.items() if dim not in outlying]
    parts = []
    if fitting:
        parts.append(f"{np.median(fitting):.2f}x what the state's motion calls for, over {len(fitting)} dimensions")
    if outlying:
        parts.append(f"off in dimensions that add little to the motion: {describe(outlying)}")
    return Finding("action size", "note" if outlying else "ok", "; ".join(parts))


def _action_std_finding(action: Floats, real: Dataset, has_state: bool) -> Finding:
    """Judge the actions' size by their standard deviation, where no gain could be measured."""
    dimensions = real.schema.action
    dims = of_kind(dimensions, "continuous") or of_kind(dimensions, "binary")

    def spread(values: Floats) -> float:
        return float(np.linalg.norm(centred(values, dimensions)[:, dims].std(axis=0)))

    ratio = spread(action) / spread(real.action)
    detail = f"the actions spread {ratio:.2f}x as the real ones do"
    if has_state:
        return Finding("action size", "note", f"{detail}; too little is known of their motion to say more")
    is_plausible = ALLOWED_PACE[0] <= ratio <= ALLOWED_PACE[1]  # the pace alone could explain it
    detail += "; with no state, the cause cannot be told"
    return Finding("action size", "note" if is_plausible else "FAIL", detail)


def _pace_finding(pace: Ratio | None, video_pace: Ratio | None) -> Finding:
    if pace is None:
        return Finding("pace", "note", "the episodes are too short to tell")
    if video_pace and USUAL_PACE[0] <= video_pace.value <= USUAL_PACE[1]:
        detail = f"the state moves at {pace} the real pace, and the video at {video_pace}: the labels do not follow it"
        return Finding("pace", "FAIL", detail)
    detail = f"the video moves at {pace} the real pace"
    if USUAL_PACE[0] <= pace.value <= USUAL_PACE[1]:
        return Finding("pace", "ok", detail)
    detail += f"; a time base of {pace.value:.2f} times the present steps_per_frame would explain it"
    if not pace.outside(1, 1):
        detail += ", and with so few episodes so would chance"
    return Finding("pace", "FAIL" if pace.outside(*ALLOWED_PACE) else "note", detail)


def _finished_findings(episodes: Sequence[Episode]) -> Iterator[Finding]:
    """Yield how many episodes end before their task looks done, if that is known of any."""
    known = [episode.origin.finished for episode in episodes if episode.origin.finished is not None]
    if unfinished := known.count(False):
        detail = f"{unfinished} of {len(episodes)} episodes are unfinished: they end before their task looks done"
        yield Finding("finished", "note", detail)
    elif known:
        yield Finding("finished", "ok", f"{len(known)} of {len(episodes)} episodes end with their task looking done")


def padded_share(lengths: Sequence[int]) -> float:
    """Return the share of a policy's action targets that lie past the end of episodes of these lengths.

    Each frame has the next `POLICY_CHUNK` actions as its targets, and the trainer pads those that are missing.
    """
    padded = 0
    for length in lengths:
        actions_left = length - np.arange(length)
        padded += int(np.maximum(POLICY_CHUNK - actions_left, 0).sum())
    return padded / (POLICY_CHUNK * sum(lengths))


def _padding_finding(episodes: Sequence[Episode], real: Dataset) -> Finding:
    share = padded_share([len(episode) for episode in episodes])
    real_share = padded_share([len(episode) for episode in real.episodes])
    detail = f"{share:.0%} of {POLICY_CHUNK}-step action targets are padding, and {real_share:.0%} in the real data"
    return Finding("padding", "note" if share > MAX_PADDING_RATIO * real_share else "ok", detail)


def _task_balance_finding(episodes: Sequence[Episode], real: Dataset) -> Finding:
    counts = Counter(episode.task for episode in episodes)
    real_counts = Counter(episode.task for episode in real.episodes)
    tasks = list(real_counts | counts)
    shares = {task: counts[task] / len(episodes) for task in tasks}
    real_shares = {task: real_counts[task] / len(real.episodes) for task in tasks}
    gaps = {task: abs(shares[task] - real_shares[task]) for task in tasks}
    worst = max(tasks, key=gaps.__getitem__)
    detail = (
        f'{len(counts.keys() & real_counts.keys())} of {len(real_counts)} tasks; furthest off is "{worst}", '
        f"with {shares[worst]:.0%} of episodes against {real_shares[worst]:.0%}"
    )
    return Finding("tasks", "ok" if sum(gaps.values()) < MAX_TASK_IMBALANCE else "note", detail)
