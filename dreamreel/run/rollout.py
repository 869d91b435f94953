"""Each entry's story, read from the records: what was made, what the gates said, and what comes next.

Nothing here depends on the order in which work finished, so any number of workers and crashes give one result.
"""

from dataclasses import dataclass, field, replace
from itertools import count
from typing import Literal

from dreamreel.run.entries import Entry
from dreamreel.run.jobs import CalibrateGates, Job, LabelRollout, MakeChunk, MeasureChunk
from dreamreel.run.manifest import RunManifest
from dreamreel.run.records import Record, RecordIndex
from gen import gates as chunk_gates
from gen.guardrail import BLOCKED_PROMPT
from gen.stopping import DONE_PROGRESS, StopCriterion, looks_finished
from idm import gates as label_gates
from reelkit.gates import exceeded, thresholds_from
from reelkit.hashing import digest, seed_from

MAX_ATTEMPTS = 3  # at one chunk
MIN_SHARE_OF_SHORTEST = 0.7  # no task is over in less of the time that its quickest real episode took
UNFINISHED = "unfinished"
RAISE_CHUNKS = "their chunks ran out before their task looked done: raise chunks=, which keeps the chunks that exist"


@dataclass(frozen=True)
class Attempt:
    take: int
    chunk: int | None  # None for the labels
    record: Record
    faults: list[str]
    job: Job  # that made the record


@dataclass
class RolloutState:
    entry: Entry
    outcome: Literal["waiting", "generated", "done", "rejected", "failed"] = "waiting"
    job: Job | None = None  # what it is waiting for
    reason: str | None = None
    attempts: list[Attempt] = field(default_factory=list)
    chain: list[Record] = field(default_factory=list)  # the good chunks of its last take
    labels: Record | None = None
    finished: bool | None = None  # whether that take's task looks done; None where no real episode shows that task

    @property
    def pixelated(self) -> int:
        """The frames of its last take that the guardrail changed."""
        return sum(chunk.pixelated for chunk in self.chain)

    @property
    def chunks(self) -> list[Record]:
        """All that were made, kept or not."""
        return [a.record for a in self.attempts if a.chunk is not None and not a.record.blocked]


class Narrator:
    def __init__(self, request: RunManifest, ledger: RecordIndex) -> None:
        self.request, self.config, self.ledger = request, request.config, ledger
        self.limits: dict[str, float] = {}
        self.ending: StopCriterion | None = None

    @property
    def blocked_prompts(self) -> list[str]:
        verdict = self.ledger.get(self.request.prompt_check) if self.request.prompt_check else None
        return verdict.blocked_prompts if verdict else []

    def survey_job(self, episode: int) -> Job | None:
        """What is still to be done to a real episode before limits can be taken from it."""
        return self._survey(episode)[1]

    def calibrate(self) -> bool:
        """Set the limits from the real episodes, if they have all been measured."""
        request, surveys = self.request, [self._survey(episode) for episode in self.request.surveyed]
        if any(job for _, job in surveys):
            return False
        if records := [record for some, _ in surveys for record in some]:
            self.ending = StopCriterion.fit(
                [m for record in records for m in record.motion], request.fps / request.steps_per_frame
            )
        if self.config.gates:
            margins = chunk_gates.MARGINS | label_gates.MARGINS
            self.limits = thresholds_from((record.measures for record in records), margins, self.config.tolerance)
        return True

    def _survey(self, episode: int) -> tuple[list[Record], Job | None]:
        if not self.config.gates and self.config.stop == "never":
            return [], None
        slot, start_frame = f"{self.request.rollouts}/real-{episode}", self.request.surveyed[episode]
        survey = self.ledger.get(slot)
        if survey is None or survey.measured_by != self.request.measured_by:
            return [], CalibrateGates(slot, self.request.real_key(episode), start_frame)
        if not self.config.gates or not self.config.reaches("label"):
            return [survey], None
        job = self._labelling(f"real-{episode}", survey.media["start"], [survey], survey.frames, (episode, start_frame))
        job = replace(job, keep=False)
        labels = self.ledger.get(job.slot)
        return ([survey, labels], None) if labels else ([survey], job)

    def tell(self, entry: Entry) -> RolloutState:
        if entry.prompt in self.blocked_prompts:
            return RolloutState(entry, "rejected", reason=BLOCKED_PROMPT)
        story = RolloutState(entry)
        for take in count():
            kept = self._chain(story, take)
            if story.job:
                return story
            is_unfinished = bool(kept) and story.finished is False and self.request.rejects_unfinished
            if kept and not is_unfinished:
                self._label(story, take, kept)
                if story.job or story.outcome != "waiting":
                    return story
            last = story.attempts[-1]
            # Every take begins with the same real frame, so the IDM would misread it again.
            is_hopeless = last.record.blocked or "start" in last.faults or (is_unfinished and self._too_short(story))
            if is_hopeless or len(story.chunks) > self.config.spare_chunks:
                story.outcome = "rejected"
                story.reason = UNFINISHED if is_unfinished else last.faults[0]
                break
        return story

    def _label(self, story: RolloutState, take: int, frames: int) -> None:
        """The story is then over, or waits for its labels, or has an attempt at them that the gates refused."""
        if not self.config.reaches("label"):
            story.outcome = "generated"
            return
        entry = story.entry
        real = None if entry.episode is None else (entry.episode, entry.start_frame)
        job = self._labelling(entry.id, self.request.start_key(entry), story.chain, frames, real)
        job = replace(job, start_state=entry.start_state)
        if (labels := self.ledger.get(job.slot)) is None:
            story.job = job
            return
        story.attempts.append(Attempt(take, None, labels, exceeded(labels.measures, self.limits), job))
        if not story.attempts[-1].faults:
            story.outcome = "done"
            story.labels = labels

    def _chain(self, story: RolloutState, take: int) -> int:
        """Follow one take as far as it goes. Returns how many generated frames are worth labelling, if any."""
        story.chain = []
        story.finished = None
        while len(story.chain) < self.config.chunks:
            chunk = self._next_good_chunk(story, take)
            if story.job:
                return 0
            if chunk:
                story.chain.append(chunk)
            # Without a good chunk it is cut at the last one, which is worth keeping only if the task is over by then.
            may_end = chunk is None or self.config.stop == "done"
            if may_end and (kept := self._frames_if_over(story, story.chain)):
                story.finished = True
                return kept
            if chunk is None:
                return 0
        story.finished = self._finished(story)
        return sum(chunk.frames for chunk in story.chain)

    def _next_good_chunk(self, story: RolloutState, take: int) -> Record | None:
        entry, number = story.entry, len(story.chain)
        tail = story.chain[-1].media["tail"] if story.chain else self.request.start_key(entry)
        for attempt in range(MAX_ATTEMPTS):
            slot = f"{self.request.rollouts}/{entry.id}-{take}-{number}-{attempt}-{digest(tail)[:8]}"
            job = MakeChunk(slot, tail, self._task(entry), entry.prompt, seed_from(entry.seed, take, number, attempt))
            if (record := self.ledger.get(slot)) is None:
                story.job = job
                return None
            if record.media and record.measured_by != self.request.measured_by:
                story.job = MeasureChunk(slot, tail, job.task, record)
                return None
            faults = [record.problem] if record.problem else exceeded(record.measures, self.limits)
            if "frozen" in faults and story.chain and self._far_enough(story, [*story.chain, record]):
                faults.remove("frozen")  # standing still is right once the task is over
            story.attempts.append(Attempt(take, number, record, faults, job))
            if not faults:
                return record
            if record.blocked or len(story.chunks) - len(story.chain) > self.config.spare_chunks:
                break
        return None

    def _task(self, entry: Entry) -> str:
        """The task whose real episodes show how the entry should end. A new instruction may only reword the old."""
        return entry.exported_task if entry.exported_task in self.request.shortest else entry.task

    def _steps(self, story: RolloutState, chain: list[Record]) -> float:
        """Control steps from the beginning of the episode to the end of the chain."""
        return story.entry.start_frame + sum(chunk.frames for chunk in chain) * self.request.steps_per_frame

    def _long_enough(self, story: RolloutState, chain: list[Record]) -> bool:
        shortest = self.request.shortest.get(self._task(story.entry), self.request.shortest_of_all)
        return self._steps(story, chain) >= MIN_SHARE_OF_SHORTEST * shortest

    def _too_short(self, story: RolloutState) -> bool:
        """Whether some real episodes take longer than its chunks last, so that only more chunks would help."""
        longest = self.request.longest.get(self._task(story.entry), max(self.request.longest.values()))
        return self._steps(story, story.chain) < longest

    def _far_enough(self, story: RolloutState, chain: list[Record]) -> bool:
        """Some tasks end as they began, so looking like the end counts only after a plausible time."""
        return self._long_enough(story, chain) and chain[-1].along >= DONE_PROGRESS

    def _finished(self, story: RolloutState) -> bool | None:
        """For a take that has used all of its chunks. It need not be at rest, since some tasks end in motion."""
        chain = story.chain
        if not self._long_enough(story, chain):
            return False
        if looks_finished([chunk.along for chunk in chain], chain[-1].along_second_half):
            return True
        if story.entry.exported_task in self.request.shortest:
            return False
        motion = [value for chunk in chain for value in chunk.motion]
        is_moving = self.ending is not None and self.ending.frames_to_keep(motion) is None
        return False if is_moving else None

    def _frames_if_over(self, story: RolloutState, chain: list[Record]) -> int | None:
        if not self.ending or not chain or not self._far_enough(story, chain):
            return None
        return self.ending.frames_to_keep([motion for chunk in chain for motion in chunk.motion])

    def _labelling(
        self, name: str, start: str, chain: list[Record], frames: int, real: tuple[int, int] | None
    ) -> LabelRollout:
        videos = tuple(chunk.media["video"] for chunk in chain)
        slot = f"{self.request.labels}/{name}-{digest(videos, frames)}"
        return LabelRollout(slot, start, videos, frames, keep=True, real=real)
