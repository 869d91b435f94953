"""One training set from two, at a chosen ratio. lerobot samples rows evenly, so the ratio has to be in the data."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dreamreel.curate import lineage
from dreamreel.curate.audit import audit_episodes
from dreamreel.curate.carry import log_faults
from dreamreel.curate.merging import merge
from dreamreel.curate.readable import require_readable
from dreamreel.curate.repeats import Arrangement, arrange, linking_repeats, original_number
from dreamreel.curate.selection import leave_out, require_finite, require_matching_origins
from dreamreel.curate.verdict import Audit, as_lines
from dreamreel.locations import find_dataset, open_out
from reelkit.episode import Episode
from reelkit.errors import InputError, WorkError
from reelkit.lerobot.labels import require_clear_columns
from reelkit.lerobot.reader import Dataset, fingerprint
from reelkit.lerobot.splits import DISCARDED, TRAIN, held_out
from reelkit.lerobot.writer import require_free, write_dataset
from reelkit.progress import log, track
from reelkit.schema import Schema

MIN_SHARE = 0.01
MAX_SHARE = 0.99
MAX_EVAL_SPLIT = 0.5
EVAL_SPLIT_STEPS = 10_000  # it is reported with four decimals


@dataclass(frozen=True)
class Mixed:
    """What `mix` wrote."""

    dataset: str
    episodes: int
    repeats: int
    frames: int
    share: float  # of the rows, from the second dataset
    eval_split: float = 0.0  # the largest with which lerobot evaluates on no relative of a training episode

    def __str__(self) -> str:
        text = (
            f"{self.dataset}: {self.episodes} episodes, of which {self.repeats} are repeats; "
            f"{self.share:.1%} of its {self.frames} rows come from the second dataset"
        )
        if self.eval_split:
            text += f"\nlerobot's --dataset.eval_split is free of leaks up to {self.eval_split:g}"
        return text


def mix(
    real: str | Path,
    other: str | Path,
    out: str | Path,
    share: float = 0.5,
    force: bool = False,
    waive: Sequence[str] = (),
) -> Mixed:
    """Write the training episodes of both datasets, with repeats so that `share` of the rows come from `other`."""
    if not MIN_SHARE <= share <= MAX_SHARE:
        raise InputError(f"--share {share} must be from {MIN_SHARE} to {MAX_SHARE}: half is 0.5")
    inputs = find_dataset(real), find_dataset(other)
    store = open_out(out, *inputs)
    require_free(store)
    for dataset in inputs:
        require_matching_origins(dataset)
    first, second = (_training_part(dataset, inputs) for dataset in inputs)
    for dataset in first, second:
        require_clear_columns(dataset)
        require_readable(dataset)
        require_finite(dataset)
    _require_sources(first, second, inputs)
    audit = audit_episodes(second.episodes, second.schema, first, waive)
    audit = audit.inheriting(second.audit, "the second dataset").inheriting(first.audit, "the first dataset")
    require_same_shape(second, first, audit)
    verdict = audit.enforce(f"the mix of {second.location} into {first.location}", force)
    audit.log_unfinished()

    template, episodes = merge(first, second)
    families = [_family(episode, inputs) for episode in episodes]
    arrangement = arrange(first.episodes, second.episodes, families, share)
    originals = [
        (side, original_number(number, episode))
        for side, dataset in enumerate((first, second))
        for number, episode in dataset.numbered.items()
    ]
    order = arrangement.order
    mixed = linking_repeats([episodes[position] for position in order], [originals[position] for position in order])
    write_dataset(store, template, track(mixed, "mixing"), audit=verdict)
    for dataset in inputs:
        log_faults(dataset)

    frames = sum(map(len, mixed))
    second_frames = sum(len(episodes[position]) for position in order if position >= len(first.episodes))
    return Mixed(
        dataset=store.location,
        episodes=len(mixed),
        repeats=len(mixed) - len(episodes),
        frames=frames,
        share=second_frames / frames,
        eval_split=_eval_split(arrangement, episodes, inputs),
    )


def has_same_shape(dataset: Dataset, real: Dataset) -> bool:
    """Tell whether they have one rate, one set of cameras and one width for each vector, as one dataset must."""

    def shape(schema: Schema) -> tuple[object, ...]:
        return schema.fps, set(schema.cameras), len(schema.state), len(schema.action)

    return shape(dataset.schema) == shape(real.schema)


def require_same_shape(dataset: Dataset, real: Dataset, audit: Audit) -> None:
    """Refuse what no waiver can join. `audit` compares the two, and names the differences."""
    if has_same_shape(dataset, real):
        return
    findings = as_lines(finding for finding in audit.findings if finding.verdict in ("FAIL", "waived"))
    remedy = (
        "give it the real data's cameras, rate, state and action (add --batch FILE if it has a batch file): "
        f"dreamreel idm label IDM {shlex.quote(dataset.location)} --real {shlex.quote(real.location)} --out NEW"
    )
    raise WorkError(
        f"{dataset.location} failed the audit, and cannot share a dataset with {real.location} even by force:"
        f"{findings}\n  {remedy}"
    )


def _training_part(dataset: Dataset, inputs: Sequence[Dataset]) -> Dataset:
    """Return the dataset without held-out episodes. Trainers ignore `splits`, and train on all that a mix holds."""
    forbidden = lineage.held_out_ids(inputs)
    copies = {
        number: "copied from a held-out episode"
        for number, episode in dataset.numbered.items()
        if forbidden and not episode.origin.synthetic and fingerprint(episode) in forbidden
    }
    return leave_out(dataset, copies | held_out(dataset.splits, dataset.numbers))


def _require_sources(first: Dataset, second: Dataset, inputs: Sequence[Dataset]) -> None:
    """Refuse synthetic episodes that continue a held-out episode, or one that neither input holds."""
    for dataset in first, second:
        lineage.require_training_sources(dataset.numbered, dataset.location, inputs)
    if _has_real_episodes(first):
        lineage.require_known_sources(second.numbered, second.location, inputs)
    elif _has_real_episodes(second):
        lineage.require_known_sources(first.numbered, first.location, inputs[::-1])
    else:
        # Two sets grown from one dataset may be joined. Their origins are checked when they meet that dataset.
        shared = {episode.origin.source_id for episode in first.episodes}
        others = {
            number: episode for number, episode in second.numbered.items() if episode.origin.source_id not in shared
        }
        lineage.require_known_sources(others, second.location, inputs)


def _has_real_episodes(dataset: Dataset) -> bool:
    return not all(episode.origin.synthetic for episode in dataset.episodes)


def _family(episode: Episode, inputs: Sequence[Dataset]) -> str:
    """Return a name that the episode shares with all that show the same start."""
    origin = episode.origin
    if lineage.continues_an_episode(episode):
        return lineage.source_id(episode, inputs) or origin.episode_id or f"{origin.source_id}/{origin.episode}"
    # Start images that have no recorded name may all be the same one.
    return f"image {origin.start_image}" if origin.synthetic else fingerprint(episode)


def _start_is_unknown(episode: Episode, inputs: Sequence[Dataset]) -> bool:
    origin = episode.origin
    if lineage.continues_an_episode(episode):
        return not (origin.episode_id or lineage.source_id(episode, inputs))
    return bool(origin.synthetic or origin.idm) and not origin.source_id


def _eval_split(arrangement: Arrangement, episodes: Sequence[Episode], inputs: Sequence[Dataset]) -> float:
    """Return the largest `eval_split` that is free of leaks. If there is none, say why and what to do."""
    task = min(arrangement.eval_shares, key=arrangement.eval_shares.__getitem__)
    if unknown := sum(_start_is_unknown(episode, inputs) for episode in episodes):
        cause = f"nothing says where {unknown} of its episodes began"
        unplaced = next(one for one in inputs if any(_start_is_unknown(episode, inputs) for episode in one.episodes))
        command = f"dreamreel idm label IDM {shlex.quote(unplaced.location)} --real REAL --batch FILE --out NEW"
        remedy = f"give them their origins with `{command}`"
    elif not arrangement.eval_shares[task]:
        cause = f'every episode of the task "{task}" is continued or repeated, or is such a copy itself'
        remedy = "leave some real episodes of each task out of the run, with `episodes=`"
    else:
        # Just under the exact share, where the rounding of n * eval_split could take one episode more.
        steps = math.ceil(arrangement.eval_shares[task] * EVAL_SPLIT_STEPS - 1e-6) - 1
        return min(steps / EVAL_SPLIT_STEPS, MAX_EVAL_SPLIT)
    log.info(
        f"lerobot's --dataset.eval_split would evaluate this mix on relatives of training episodes: {cause}\n"
        f"  leave eval_split at 0, and evaluate on {_evaluation_data(inputs[0])}\n"
        f"  or {remedy}, and mix again"
    )
    return 0.0


def _evaluation_data(real: Dataset) -> str:
    for name, members in real.splits.items():
        if name not in (TRAIN, DISCARDED) and members:
            command = shlex.join(["dreamreel", "convert", real.location, "--split", name, "--out", "NEW"])
            return f"the held-out episodes: {command}"
    return "real episodes that neither this mix nor its run has used"
