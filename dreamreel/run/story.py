"""Each entry's story, read from the records: what was made, what the gates said, and what comes next.

Nothing here depends on the order in which work finished, so any number of workers and crashes give one result.
"""

from dataclasses import dataclass, field, replace
from itertools import count
from typing import Literal

from dreamreel.run.entries import Entry
from dreamreel.run.jobs import Job, LabelRollout, MakeChunk, Survey
from dreamreel.run.records import Ledger, Record
from dreamreel.run.request import Request
from gen import gates as chunk_gates
from gen.ending import NEARLY_THERE, Ending
from idm import gates as label_gates
from reelkit.limits import beyond, limits_from
from reelkit.plain import digest, seed_from

MOST_ATTEMPTS = 3  # at one chunk


@dataclass(frozen=True)
class Attempt:
    take: int
    chunk: int | None  # None for the labels
    record: Record
    faults: list[str]


@dataclass
class Story:
    entry: Entry
    outcome: Literal["waiting", "generated", "done", "rejected", "failed"] = "waiting"
    job: Job | None = None  # what it is waiting for
    reason: str | None = None
    attempts: list[Attempt] = field(default_factory=list)
    chain: list[Record] = field(default_factory=list)  # the good chunks of its last take
    labels: Record | None = None

    @property
    def chunks(self) -> list[Record]:
        """All that were made, kept or not."""
        return [a.record for a in self.attempts if a.chunk is not None and not a.record.blocked]


class Narrator:
    def __init__(self, request: Request, ledger: Ledger) -> None:
        self.request, self.config, self.ledger = request, request.config, ledger
        self.limits: dict[str, float] = {}
        self.ending: Ending | None = None

    def survey_job(self, episode: int) -> Job | None:
        """What is still to be done to a real episode before limits can be taken from it."""
        return self._survey(episode)[1]

    def calibrate(self) -> bool:
        """Set the limits from the real episodes, if they have all been measured."""
        request, surveys = self.request, [self._survey(episode) for episode in self.request.surveyed]
        if any(job for _, job in surveys):
            return False
        if records := [record for some, _ in surveys for record in some]:
            self.ending = Ending.fit(
                [m for record in records for m in record.motion], request.fps / request.steps_per_frame
            )
        if self.config.gates:
            margins = chunk_gates.MARGINS | label_gates.MARGINS
            self.limits = limits_from((record.measures for record in records), margins, self.config.tolerance)
        return True

    def _survey(self, episode: int) -> tuple[list[Record], Job | None]:
        if not self.config.gates and self.config.stop == "never":
            return [], None
        slot, start_frame = f"{self.request.rollouts}/real-{episode}", self.request.surveyed[episode]
        if (survey := self.ledger.get(slot)) is None:
            return [], Survey(slot, self.request.real_key(episode), start_frame)
        if not self.config.gates or not self.config.reaches("label"):
            return [survey], None
        job = self._labelling(f"real-{episode}", survey.media["start"], [survey], survey.frames, (episode, start_frame))
        job = replace(job, keep=False)
        labels = self.ledger.get(job.slot)
        return ([survey, labels], None) if labels else ([survey], job)

    def tell(self, entry: Entry) -> Story:
        story = Story(entry)
        for take in count():
            kept = self._chain(story, take)
            if story.job or story.attempts[-1].record.blocked:
                break
            if kept and not self.config.reaches("label"):
                story.outcome = "generated"
                return story
            if kept:
                real = None if entry.episode is None else (entry.episode, entry.start_frame)
                job = self._labelling(entry.id, self.request.start_key(entry), story.chain, kept, real)
                if (labels := self.ledger.get(job.slot)) is None:
                    story.job = replace(job, start_state=entry.start_state)
                    break
                story.attempts.append(Attempt(take, None, labels, beyond(labels.measures, self.limits)))
                if not story.attempts[-1].faults:
                    story.outcome, story.labels = "done", labels
                    return story
            # Every take begins with the same real frame, so the IDM would misread it again.
            if len(story.chunks) > self.config.spare_chunks or "start" in story.attempts[-1].faults:
                break
        if story.job is None:
            story.outcome, story.reason = "rejected", story.attempts[-1].faults[0]
        return story

    def _chain(self, story: Story, take: int) -> int:
        """Follow one take as far as it goes. Returns how many generated frames are worth labelling, if any."""
        story.chain = []
        while len(story.chain) < self.config.chunks:
            chunk = self._next_good_chunk(story, take)
            if chunk is None:
                # Cut at the last good chunk, which is worth keeping only if the task is over by then.
                return 0 if story.job else self._frames_if_over(story, story.chain) or 0
            story.chain.append(chunk)
            if self.config.stop == "done" and (kept := self._frames_if_over(story, story.chain)):
                return kept
        return sum(chunk.frames for chunk in story.chain)

    def _next_good_chunk(self, story: Story, take: int) -> Record | None:
        entry, number = story.entry, len(story.chain)
        tail = story.chain[-1].media["tail"] if story.chain else self.request.start_key(entry)
        for attempt in range(MOST_ATTEMPTS):
            slot = f"{self.request.rollouts}/{entry.id}-{take}-{number}-{attempt}-{digest(tail)[:8]}"
            if (record := self.ledger.get(slot)) is None:
                story.job = MakeChunk(
                    slot, tail, entry.task, entry.prompt, seed_from(entry.seed, take, number, attempt)
                )
                return None
            faults = [record.problem] if record.problem else beyond(record.measures, self.limits)
            if "frozen" in faults and story.chain and self._far_enough(story, [*story.chain, record]):
                faults.remove("frozen")  # standing still is right once the task is over
            story.attempts.append(Attempt(take, number, record, faults))
            if not faults:
                return record
            if record.blocked or len(story.chunks) - len(story.chain) > self.config.spare_chunks:
                break
        return None

    def _far_enough(self, story: Story, chain: list[Record]) -> bool:
        """Some tasks end as they began, so looking like the end counts only after a plausible time."""
        steps = story.entry.start_frame + sum(chunk.frames for chunk in chain) * self.request.steps_per_frame
        shortest = self.request.shortest.get(story.entry.task, self.request.shortest_of_all)
        return steps >= 0.7 * shortest and chain[-1].along >= NEARLY_THERE

    def _frames_if_over(self, story: Story, chain: list[Record]) -> int | None:
        if not self.ending or not chain or not self._far_enough(story, chain):
            return None
        return self.ending.frames_to_keep([motion for chunk in chain for motion in chunk.motion])

    def _labelling(
        self, name: str, start: str, chain: list[Record], frames: int, real: tuple[int, int] | None
    ) -> LabelRollout:
        videos = tuple(chunk.media["video"] for chunk in chain)
        slot = f"{self.request.labels}/{name}-{digest(videos, frames)}"
        return LabelRollout(slot, start, videos, frames, keep=True, real=real)
