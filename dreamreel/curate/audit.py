"""Synthetic against real, dimension by dimension: the faults that train to a low loss and a useless policy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dreamreel.curate.batch import with_origins
from dreamreel.curate.magnitude import Ratio, generated, label_gains, pace
from dreamreel.locations import find_dataset
from idm.split import require_labels
from reelkit.episode import Episode, Floats
from reelkit.errors import WorkError
from reelkit.lerobot.reader import Dataset
from reelkit.progress import say
from reelkit.schema import Dimension, Schema, names_of, of_kind
from reelkit.text import text_table

GAIN = 0.85, 1.15
PACE = 0.5, 2.0
MANY = 10  # episodes; fewer may cover a corner of what the robot does, and be right all the same
BLOWN_UP = 10  # normalised; pi0.5 expects -1 to 1
POLICY_CHUNK = 50  # pi0.5's actions at a time


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Literal["ok", "note", "FAIL"]
    detail: str


@dataclass(frozen=True)
class Row:
    vector: str
    name: str
    real: tuple[float, float]  # q01 and q99
    here: tuple[float, float]
    spread: float | None  # standard deviation, here over real
    gain: float | None
    problem: str | None
    histograms: tuple[list[float], list[float]]  # shares over the same bins: real, here


@dataclass(frozen=True)
class Audit:
    passed: bool
    findings: list[Finding]
    dimensions: list[Row]

    def failures(self) -> str:
        return "".join(f"\n  {f.check}: {f.detail}" for f in self.findings if f.verdict == "FAIL")

    def enforce(self, what: str, force: bool, how: str = "--force") -> dict[str, Any]:
        """The verdict to store with the data, which is refused if it failed and is not forced."""
        if not self.passed:
            if not force:
                raise WorkError(f"{what} failed the audit:{self.failures()}\n  to use it all the same, add {how}")
            say(f"warning: {what} failed the audit, and is used as asked:{self.failures()}")
        return asdict(self)

    def __str__(self) -> str:
        def span(ends: tuple[float, float]) -> str:
            return f"{ends[0]:.3g} to {ends[1]:.3g}"

        header = "", "dimension", "real q01 to q99", "here", "spread", "gain", ""
        rows = [
            (r.vector, r.name, span(r.real), span(r.here), r.spread, r.gain, r.problem or "") for r in self.dimensions
        ]
        checks = text_table(("check", "", ""), ((f.check, f.verdict, f.detail) for f in self.findings))
        return "\n\n".join([text_table(header, rows), checks, f"The audit {'passed' if self.passed else 'FAILED'}."])


def audit(dataset: str | Path, real: str | Path, batch: str | Path | None = None) -> Audit:
    found, reference = find_dataset(dataset), find_dataset(real)
    return audit_episodes(with_origins(found, reference, batch), found.schema, reference)


def audit_episodes(episodes: Sequence[Episode], schema: Schema, real: Dataset) -> Audit:
    require_labels(real)
    # Real frames that were stitched or mixed in would hide a fault in the others.
    judged = [e for e in episodes if e.origin.synthetic and e.origin.repeat_of is None] or episodes
    values = {v: np.concatenate([getattr(e, v)[generated(e)] for e in judged]) for v in ("state", "action")}
    comparable = [v for v in values if values[v].shape[1] == getattr(real, v).shape[1] and np.isfinite(values[v]).all()]
    state_moves = "state" in comparable and bool(np.ptp(values["state"], axis=0).any())
    gains = label_gains(judged, real) if state_moves and "action" in comparable else {}

    rows = [row for v in comparable for row in _rows(v, values[v], real, len(judged), gains if v == "action" else {})]
    findings = [*_schema(schema, real), *(_not_finite(v) for v in values if not np.isfinite(values[v]).all())]
    problems = [(row.problem, f"{row.vector} {row.name}") for row in rows]
    # A vector of another width has no rows, but it shows at any width that nothing in it varies.
    problems += [("dead", f"all of the {v}") for v in values if v not in comparable and not np.ptp(values[v], 0).any()]
    for check, problem in _PROBLEMS.items():
        names = [name for found, name in problems if found == check]
        findings.append(Finding(check, "FAIL" if names else "ok", f"{problem}: {_some(names)}" if names else ""))
    if state_moves and "action" in comparable:
        findings += _inverted_grippers(values["state"], values["action"], real)
    if "action" in comparable:
        findings.append(_size(gains, real) if gains else _size_by_spread(values["action"], real, state_moves))
    if state_moves or (schema.cameras == real.schema.cameras and all(episode.videos for episode in judged)):
        findings.append(_pace(pace(judged, real, by_state=state_moves)))
    findings += [_padding(episodes, real), _balance(episodes, real)]
    return Audit(all(finding.verdict != "FAIL" for finding in findings), findings, rows)


_PROBLEMS = {
    "dead": "varies in the real data and not here",
    "not constant": "is constant in the real data, so any other value explodes in pi0.5's normalisation",
    "gripper": "takes other values than the real gripper's two",
    "quantiles": f"would be normalised past {BLOWN_UP} by one side's q01 and q99",
}


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def _not_finite(vector: str) -> Finding:
    return Finding("finite", "FAIL", f"the {vector} holds NaN or infinity")


def _schema(schema: Schema, real: Dataset) -> Iterator[Finding]:
    differences = real.schema.differences(schema, "the real data", "this")
    for check in "rate", "schema":
        found = [d.removeprefix("rate: ") for d in differences if d.startswith("rate") == (check == "rate")]
        yield Finding(check, "FAIL" if found else "ok", "; ".join(found[:4]))


def _rows(vector: str, values: Floats, real: Dataset, episodes: int, gains: dict[int, Ratio]) -> Iterator[Row]:
    dimensions = getattr(real.schema, vector)
    for d, name in enumerate(names_of(dimensions)):
        mine, theirs = values[:, d].astype(float), getattr(real, vector)[:, d].astype(float)
        ends = min(mine.min(), theirs.min()), max(mine.max(), theirs.max())
        shares = [(np.histogram(side, 24, ends)[0] / len(side)).round(4).tolist() for side in (theirs, mine)]
        yield Row(
            vector=vector,
            name=name,
            real=_quantiles(theirs),
            here=_quantiles(mine),
            spread=None if dimensions[d].kind == "constant" else float(mine.std() / theirs.std()),
            gain=gains[d].value if d in gains else None,
            problem=_problem(dimensions[d], mine, theirs, episodes >= MANY),
            histograms=(shares[0], shares[1]),
        )


def _quantiles(values: Floats) -> tuple[float, float]:
    low, high = np.quantile(values, [0.01, 0.99]).tolist()
    return low, high


def _problem(real: Dimension, mine: Floats, theirs: Floats, many: bool) -> str | None:
    def normalised(values: Floats, by: Floats) -> float:
        low, high = _quantiles(by)
        return float(np.abs((np.array(_quantiles(values)) - low) / max(high - low, 1e-8) * 2 - 1).max())

    if real.kind == "constant":
        return None if (mine.astype(np.float32) == np.float32(real.low)).all() else "not constant"
    if real.kind == "binary" and not np.isin(mine, (real.low, real.high)).all():
        return "gripper"
    if np.ptp(mine) == 0 if not many else mine.std() < theirs.std() / 100:
        return "dead" if many or real.kind == "continuous" else None  # a short pilot may never close its gripper
    if normalised(mine, by=theirs) > BLOWN_UP or (many and normalised(theirs, by=mine) > BLOWN_UP):
        return "quantiles"
    return None


def _inverted_grippers(state: Floats, action: Floats, real: Dataset) -> Iterator[Finding]:
    def likeness(states: Floats, gripper: Floats) -> Floats:
        centred = states - states.mean(axis=0)
        return np.asarray(
            centred.T @ (gripper - gripper.mean()) / len(gripper) / (centred.std(axis=0) * gripper.std() + 1e-12)
        )

    for d in of_kind(real.schema.action, "binary"):
        theirs, mine = likeness(real.state, real.action[:, d]), likeness(state, action[:, d])
        finger = int(np.abs(theirs).argmax())
        if abs(theirs[finger]) > 0.6 and mine[finger] * np.sign(theirs[finger]) < -0.4:
            yield Finding(
                "gripper", "FAIL", f"action {names_of(real.schema.action)[d]} opens where the real one closes"
            )


def _size(gains: dict[int, Ratio], real: Dataset) -> Finding:
    names = names_of(real.schema.action)
    if wrong := [f"{names[d]} {gain}" for d, gain in gains.items() if gain.outside(*GAIN)]:
        return Finding("action size", "FAIL", f"the labels do not fit their own state's motion: {_some(wrong)}")
    typical = np.median([gain.value for gain in gains.values()])
    return Finding(
        "action size", "ok", f"{typical:.2f}x what the state's motion calls for, over {len(gains)} dimensions"
    )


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
    if not ratio.outside(0.9, 1.1):
        return Finding("pace", "ok", detail)
    detail += f"; a time base of {ratio.value:.2f} times the present steps_per_frame would explain it"
    return Finding("pace", "FAIL" if ratio.outside(*PACE) else "note", detail)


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
