"""The chain loop: from one entry to a labelled rollout, or to a rejection.

The loop does no work itself. It asks for each job's record, and `records.require` raises Pending at the first one that
is missing. The caller has that job done and calls the loop again. So a run, its `status`, its report and a notebook all
use this same code, and no result depends on the number of workers, the order in which they finish, or a crash.
"""

from itertools import count

from dreamreel.run.entries import Entry
from dreamreel.run.jobs import LabelRollout, MakeChunk, MeasureChunk, VerifyRollout
from dreamreel.run.record_index import Pending, RecordIndex
from dreamreel.run.records import ChunkRecord, FailedChunk, LabelRecord
from dreamreel.run.rollout_state import UNFINISHED, ChunkAttempt, LabelAttempt, RolloutState
from dreamreel.run.rules import Rules
from dreamreel.simulators.verdicts import SOLVED, SOLVED_AT_START, Verdict
from gen.guardrail import BLOCKED_PROMPT
from reelkit.hashing import digest, seed_from

MAX_ATTEMPTS_PER_CHUNK = 3
TAIL_HASH_DIGITS = 8


def rollout(state: RolloutState, records: RecordIndex, rules: Rules) -> None:
    """Follow a new state's entry as far as its records go, and note each attempt and the outcome in `state`."""
    if state.entry.prompt in rules.blocked_prompts:
        return state.reject(BLOCKED_PROMPT)
    if state.entry.unusable:
        return state.reject(state.entry.unusable)
    config = rules.manifest.config
    stop = rules.stop_rule(state.entry)

    for restart in count():
        state.begin_chain()
        while len(state.chain) < config.chunks:
            chunk = first_passing_attempt(state, restart, records, rules)
            if chunk is None:
                break
            state.chain.append(chunk)
            if config.stop == "done" and stop.frames_if_done(state.chain):
                break

        frames, state.finished = frames_to_label(state, rules)
        is_unfinished = state.finished is False and rules.manifest.rejects_unfinished
        if frames and (rules.verifies or not is_unfinished):
            if not config.reaches("label"):
                return state.accept_unlabelled()
            labels = label_attempt(state, restart, frames, records, rules)
            if not labels.failed_gates:
                return state.accept(labels.record, verified=rules.verifies)

        if is_unfinished and stop.needs_more_chunks(state.chain):
            return state.reject(UNFINISHED)
        would_discard = len(state.chunks)  # a restart discards the chain too
        if is_hopeless(state.attempts[-1], rules) or would_discard > config.spare_chunks:
            return state.reject(UNFINISHED if is_unfinished else state.attempts[-1].failed_gates[0])


def first_passing_attempt(state: RolloutState, restart: int, records: RecordIndex, rules: Rules) -> ChunkRecord | None:
    """Return the next chunk of the chain, or None if no attempt at it passes the gates within the entry's budget."""
    manifest = rules.manifest
    entry = state.entry
    position = len(state.chain)
    tail = state.chain[-1].media.tail if state.chain else manifest.start_key(entry)
    for attempt in range(MAX_ATTEMPTS_PER_CHUNK):
        job = MakeChunk(
            id=f"{manifest.rollouts}/{entry.id}-{restart}-{position}-{attempt}-{digest(tail)[:TAIL_HASH_DIGITS]}",
            tail=tail,
            references=manifest.references_key,
            task=rules.reference_task(entry),
            prompt=entry.prompt,
            seed=seed_from(entry.seed, restart, position, attempt),
        )
        record = records.require(job)
        if isinstance(record, FailedChunk):
            failed_gates = [record.problem]
        elif record.measured_by != manifest.measured_by:
            raise Pending(MeasureChunk(job.id, tail, job.references, job.task, record))
        else:
            looks_done = position > 0 and rules.stop_rule(entry).looks_done([*state.chain, record])
            failed_gates = rules.failed_gates(record.metrics, looks_done)
        state.attempts.append(ChunkAttempt(restart, position, job, record, failed_gates))
        if isinstance(record, ChunkRecord) and not failed_gates:
            return record
        discarded = len(state.chunks) - len(state.chain)
        if is_hopeless(state.attempts[-1], rules) or discarded > manifest.config.spare_chunks:
            break
    return None


def frames_to_label(state: RolloutState, rules: Rules) -> tuple[int, bool | None]:
    """Return how many of an ended chain's frames to keep, which may be none, and whether its task looks finished."""
    config = rules.manifest.config
    stop = rules.stop_rule(state.entry)
    chain = state.chain
    ended_early = len(chain) < config.chunks
    if (ended_early or config.stop == "done") and (frames := stop.frames_if_done(chain)):
        return frames, True
    if ended_early:  # for want of a good chunk, and before its task was done
        return 0, None
    return sum(chunk.frames for chunk in chain), stop.is_finished(chain)


def label_attempt(state: RolloutState, restart: int, frames: int, records: RecordIndex, rules: Rules) -> LabelAttempt:
    """Return the labels of the chain's first `frames` frames, with the gates that they fail.

    A simulator's verdict takes the place of those gates.
    """
    manifest = rules.manifest
    entry = state.entry
    videos = tuple(chunk.media.video for chunk in state.chain)
    job = LabelRollout(
        id=manifest.label_job_id(entry.id, videos, frames),
        start=manifest.start_key(entry),
        videos=videos,
        frames=frames,
        real_start=None if entry.episode is None else (entry.episode, entry.start_frame),
        start_state=entry.start_state,
    )
    record = records.require(job)
    if rules.verifies:
        verdict = verdict_on(record, entry, records, rules)
        failed_gates: list[str] = [] if verdict == SOLVED else [verdict]
    else:
        failed_gates = rules.failed_gates(record.metrics)
    attempt = LabelAttempt(restart, job, record, failed_gates)
    state.attempts.append(attempt)
    return attempt


def verdict_on(labels: LabelRecord, entry: Entry, records: RecordIndex, rules: Rules) -> Verdict:
    """Return whether the labelled actions solve the entry's task in the simulator."""
    manifest = rules.manifest
    assert entry.scene_id
    played = digest(manifest.simulator, entry.scene_id, entry.start_frame, labels.media.rows)
    job = VerifyRollout(
        id=f"{manifest.labels}/verdict-{played}",
        scene=manifest.scene_key(entry.scene_id),
        start_frame=entry.start_frame,
        rows=labels.media.rows,
    )
    return records.require(job).verdict


def is_hopeless(attempt: ChunkAttempt | LabelAttempt, rules: Rules) -> bool:
    """Return whether another seed would fail in the same way, or may not be tried."""
    return (
        attempt.is_blocked or SOLVED_AT_START in attempt.failed_gates or any(map(rules.is_final, attempt.failed_gates))
    )
