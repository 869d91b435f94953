"""Before any chunk is made, the simulator plays the real episodes, to find the starts that it can judge from."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from dreamreel.run.entries import Entry, drawn_entry
from dreamreel.run.jobs import ReplayReal
from dreamreel.run.plan import Plan
from dreamreel.run.record_index import RecordIndex
from dreamreel.run.records import ReplayRecord
from dreamreel.simulators.verdicts import REAL_EPISODE_FAILS, SOLVED_AT_START
from reelkit.errors import WorkError
from reelkit.hashing import digest
from reelkit.progress import log

Replays = Mapping[int, ReplayRecord]  # by real episode


def replay_jobs(plan: Plan) -> dict[int, ReplayReal]:
    """Return the job for each real episode that must be played. There are none without a simulator."""
    manifest = plan.manifest
    return {
        number: ReplayReal(
            f"{manifest.scenes_folder}/{digest(manifest.simulator, scene_id)}", manifest.scene_key(scene_id)
        )
        for number, scene_id in plan.real_scene_ids.items()
    }


def forget_if_all_failed(jobs: Mapping[int, ReplayReal], records: RecordIndex) -> None:
    """The last command then stopped, and the simulator's installation may have been mended since."""
    stored = [records.get(job) for job in jobs.values()]
    if all(replay is None or replay.first_solved_frame is None for replay in stored):
        for job in jobs.values():
            records.invalidate(job)


def with_usable_starts(plan: Plan, records: RecordIndex) -> Plan:
    """Return the plan with no entry that the simulator cannot judge. Raises Pending until the real episodes are played.

    An entry that was drawn gets another start. One from a batch file is marked, and is rejected at no cost.
    """
    replays = {number: records.require(job) for number, job in replay_jobs(plan).items()}
    if not replays:
        return plan
    return replace(plan, entries=[_usable(entry, plan, replays) for entry in plan.entries])


def require_replays(plan: Plan, records: RecordIndex) -> None:
    """Say which real episodes fail with their true actions. Raises WorkError if all do."""
    replays = {number: records.require(job) for number, job in replay_jobs(plan).items()}
    failed = {number: replay for number, replay in replays.items() if replay.first_solved_frame is None}
    if not failed:
        return
    problems = Counter(replay.problem for replay in failed.values() if replay.problem)
    causes = "".join(f"\n  in {count} of them, {problem}" for problem, count in problems.most_common(1))
    finding = f"{len(failed)} of {len(replays)} real episodes do not solve their task in the simulator{causes}"
    if len(failed) < len(replays):
        log.info(f"{finding}\n  no rollout starts in those")
        return
    raise WorkError(
        f"{finding}\n  so it can say nothing about rollouts: check its version, and the order of the action's parts"
    )


def _usable(entry: Entry, plan: Plan, replays: Replays) -> Entry:
    if entry.episode is None:
        return entry
    solved_at = replays[entry.episode].first_solved_frame
    if solved_at is not None and entry.start_frame < solved_at:
        return entry

    episodes = [entry.episode] if solved_at else _replaying_episodes(plan, replays, entry.episode)
    is_drawn = isinstance(plan.config.entries, int)
    if not (is_drawn and episodes):
        return replace(entry, unusable=REAL_EPISODE_FAILS if solved_at is None else SOLVED_AT_START)
    number = episodes[entry.seed % len(episodes)]
    share = entry.start_frame / len(plan.dataset.episode(entry.episode))
    start_frame = int(share * (replays[number].first_solved_frame or 0))
    moved = drawn_entry(plan.dataset, plan.card, number, start_frame, entry.seed)
    return replace(moved, scene_id=plan.real_scene_ids[number])


def _replaying_episodes(plan: Plan, replays: Replays, like: int) -> list[int]:
    """Return the played episodes that have this one's task, and that solve it after their first frame."""
    task = plan.dataset.episode(like).task
    return [
        number
        for number, replay in replays.items()
        if replay.first_solved_frame and plan.dataset.episode(number).task == task
    ]
