"""`dreamreel verify`: playing a dataset's actions in a simulator, to find the episodes that solve their task."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dreamreel.curate import carry
from dreamreel.curate.batch import source_number
from dreamreel.curate.repeats import linking_repeats, original_number
from dreamreel.curate.sampling import evenly_spaced
from dreamreel.curate.selection import format_numbers, require_matching_origins
from dreamreel.locations import find_dataset, open_out
from dreamreel.simulators.process import SimulatorError, SimulatorProcess, Simulators
from dreamreel.simulators.scene import Scene, own_scene, scene_of
from dreamreel.simulators.source import find_simulator
from dreamreel.simulators.verdicts import (
    CHECKS_FOR_NEW_SCENES,
    REAL_EPISODE_FAILS,
    SOLVED,
    SOLVED_AT_START,
    TASK_FAILED,
    verdict_of,
)
from reelkit.episode import Episode, Floats
from reelkit.errors import InputError, WorkError
from reelkit.lerobot.reader import Dataset, fingerprint
from reelkit.lerobot.splits import renumber_splits
from reelkit.lerobot.writer import require_free, write_dataset
from reelkit.progress import track
from reelkit.storage.store import Store
from reelkit.text import cell, text_table

NO_SCENE = "it does not say which scene it starts in"
NO_REAL_EPISODE_REPLAYS = "no real episode replays"


@dataclass(frozen=True)
class TaskCounts:
    episodes: int
    successes: int
    unverified: int


@dataclass(frozen=True)
class Verified:
    episodes: int
    successes: int
    failed: list[int]  # episode numbers
    solved_at_start: list[int]  # those of the failed ones that had nothing left to do
    unverified: dict[str, list[int]]  # the episodes of which the simulator says nothing, by cause
    tasks: dict[str, TaskCounts]
    out: str | None = None  # the dataset of the successes

    @property
    def has_verdicts(self) -> bool:
        return bool(self.successes or self.failed)

    def __str__(self) -> str:
        rows = [(task, counts.successes, counts.episodes, counts.unverified) for task, counts in self.tasks.items()]
        lines = [text_table(("task", "successes", "episodes", "not verified"), rows), ""]
        lines.append(f"{self.successes} of {self.episodes} episodes succeed")
        if self.solved_at_start:
            lines.append(f"no success, since the task is solved at their start: {format_numbers(self.solved_at_start)}")
        lines += [f"not verified, since {cell(cause)}: {format_numbers(of)}" for cause, of in self.unverified.items()]
        if self.out:
            lines.append(f"the successes are in {self.out}")
        return "\n".join(lines)


def verify(
    dataset: str | Path,
    real: str | Path,
    simulator: str | Path,
    python: str | Path | None = None,
    out: str | Path | None = None,
) -> Verified:
    """Play each episode in the scene that it starts in. With `out`, write those that succeed as a new dataset."""
    played = find_dataset(dataset)
    reference = find_dataset(real)
    require_matching_origins(played)
    _require_same_actions(played, reference)
    source = find_simulator(simulator, python, reference)
    store = open_out(out, played, reference) if out else None
    if store:
        require_free(store)

    with Simulators(source) as simulators:
        outcomes = _Judge(played, reference, simulators).outcomes()
    result = _summarise(played, outcomes)
    if store is None:
        return result
    if not result.successes:
        raise WorkError(f"no episode succeeds, so nothing was written to {store.location}\n{result}")
    _write_successes(played, outcomes, store)
    return replace(result, out=store.location)


def _require_same_actions(dataset: Dataset, real: Dataset) -> None:
    ours, theirs = (f"{len(one.schema.action)} wide at {one.schema.fps:g} fps" for one in (dataset, real))
    if ours != theirs:
        raise InputError(
            f"the actions of {dataset.location} are {ours}, and those of {real.location} are {theirs}\n"
            "  give the real dataset that it was made from"
        )


class _Judge:
    """An outcome is a verdict, or else the cause of there being none."""

    def __init__(self, dataset: Dataset, real: Dataset, simulators: Simulators) -> None:
        self.dataset = dataset
        self.real = real
        self.simulators = simulators
        self.sources = {number: self._source(episode) for number, episode in dataset.numbered.items()}

    def outcomes(self) -> dict[int, str]:
        """Return the outcome of each episode, by its number. An episode that repeats another is not played again."""
        self.real_outcomes = self._play_real_episodes()
        originals = {number: original_number(number, episode) for number, episode in self.dataset.numbered.items()}
        to_play = _by_task(self.dataset, set(originals.values()))
        played = track(self.simulators.map(self._outcome, to_play), "replaying", len(to_play))
        outcomes = dict(zip(to_play, played, strict=True))
        return {number: outcomes[original] for number, original in originals.items()}

    def _source(self, episode: Episode) -> int | None:
        """Return the real episode that this one continues, or is."""
        if episode.origin.synthetic:
            return source_number(episode.origin, self.real)
        return self.real.numbers_by_fingerprint.get(fingerprint(episode))

    def _play_real_episodes(self) -> dict[int, str]:
        numbers = {source for source in self.sources.values() if source is not None}
        if None in self.sources.values():
            numbers.update(evenly_spaced(self.real.numbers, CHECKS_FOR_NEW_SCENES))

        def outcome(simulator: SimulatorProcess, number: int) -> str:
            episode = self.real.episode(number)
            return _replay(simulator, scene_of(number, episode, self.real), episode.action, start_frame=0)

        ordered = _by_task(self.real, numbers)
        outcomes = track(self.simulators.map(outcome, ordered), "replaying real episodes", len(ordered))
        return dict(zip(ordered, outcomes, strict=True))

    def _outcome(self, simulator: SimulatorProcess, number: int) -> str:
        episode = self.dataset.episode(number)
        origin = episode.origin
        source = self.sources[number]
        if source is None:
            return self._outcome_in_own_scene(simulator, number, episode)
        if not origin.synthetic:
            return self.real_outcomes[source]
        if self.real_outcomes[source] != SOLVED:
            return _explained(REAL_EPISODE_FAILS, self.real_outcomes[source])
        # Setting a later state would leave out what the controller remembers, so the true actions lead there.
        real_episode = self.real.episode(source)
        actions = np.concatenate([real_episode.action[: origin.start_frame - origin.real_frames], episode.action])
        return _replay(simulator, scene_of(source, real_episode, self.real), actions, origin.start_frame)

    def _outcome_in_own_scene(self, simulator: SimulatorProcess, number: int, episode: Episode) -> str:
        origin = episode.origin
        if origin.synthetic and (origin.episode is not None or not episode.side_files):
            return NO_SCENE if origin.episode is None else f"its real episode is not in {self.real.location}"
        if SOLVED not in self.real_outcomes.values():
            return _explained(NO_REAL_EPISODE_REPLAYS, next(iter(self.real_outcomes.values())))
        scene = own_scene(episode) if origin.synthetic else scene_of(number, episode, self.dataset)
        return _replay(simulator, scene, episode.action, start_frame=0)


def _by_task(dataset: Dataset, numbers: set[int]) -> list[int]:
    """A simulator may take long to change its task."""
    return sorted(numbers, key=lambda number: (dataset.episode(number).task, number))


def _replay(simulator: SimulatorProcess, scene: Scene, actions: Floats, start_frame: int) -> str:
    try:
        return verdict_of(simulator.replay(scene, actions), start_frame)
    except SimulatorError as error:
        return str(error)


def _explained(cause: str, real_outcome: str) -> str:
    return cause if real_outcome == TASK_FAILED else f"{cause} ({real_outcome})"


def _summarise(dataset: Dataset, outcomes: Mapping[int, str]) -> Verified:
    numbers: dict[str, list[int]] = defaultdict(list)  # by outcome
    by_task: dict[str, Counter[str]] = defaultdict(Counter)
    for number, outcome in outcomes.items():
        numbers[outcome].append(number)
        by_task[dataset.episode(number).task][outcome] += 1
    verdicts: Sequence[str] = SOLVED, TASK_FAILED, SOLVED_AT_START
    unverified = {cause: of for cause, of in numbers.items() if cause not in verdicts}
    return Verified(
        episodes=len(outcomes),
        successes=len(numbers[SOLVED]),
        failed=sorted(numbers[TASK_FAILED] + numbers[SOLVED_AT_START]),
        solved_at_start=numbers[SOLVED_AT_START],
        unverified=unverified,
        tasks={
            task: TaskCounts(counts.total(), counts[SOLVED], sum(counts[cause] for cause in unverified))
            for task, counts in sorted(by_task.items())
        },
    )


def _write_successes(dataset: Dataset, outcomes: Mapping[int, str], out: Store) -> None:
    kept = dataset.without({number: outcome for number, outcome in outcomes.items() if outcome != SOLVED})
    verified = [replace(episode, origin=replace(episode.origin, verified=True)) for episode in kept.episodes]
    originals = [original_number(number, episode) for number, episode in kept.numbered.items()]
    template = carry.copied_template(kept)
    version = "v3.0" if dataset.version == "v3.0" else "v2.1"
    episodes = track(linking_repeats(verified, originals), "writing")
    write_dataset(out, template, episodes, version, kept.audit, renumber_splits(kept.splits, kept.numbers))
    carry.log_left_out(kept, template)
