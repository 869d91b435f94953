"""`dreamreel run`: plan, generate, label, export, report. Whatever the store already holds is not done again."""

import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace

from dreamreel.config import RunConfig
from dreamreel.curate.audit import Audit
from dreamreel.run.cluster import capacity, connected, on_cluster
from dreamreel.run.dispatch import Executor, dispatch
from dreamreel.run.entries import start_of
from dreamreel.run.export import export, gather
from dreamreel.run.generator import LoadModel
from dreamreel.run.jobs import Job, LabelRollout
from dreamreel.run.overview import write_report
from dreamreel.run.parcels import episode_parcel, parcel
from dreamreel.run.plan import Cost, Plan, cost_of, make_plan, use_gpus
from dreamreel.run.pool import Pool
from dreamreel.run.records import DamagedError, Ledger
from dreamreel.run.request import REQUEST, read_request
from dreamreel.run.roles import run_roles
from dreamreel.run.status import Status, read_summary, summarise, write_summary
from dreamreel.run.story import Narrator, Story
from gen.ending import collect_milestones
from gen.load import check_weights, load_model
from reelkit.errors import WorkError
from reelkit.limits import gate_of
from reelkit.parallel import ahead
from reelkit.plain import to_json
from reelkit.progress import progress, say
from reelkit.store import StoreError

FIRST_ENTRIES = 12  # if most of these are rejected or fail, the rest would only waste GPU time


def plan(config: RunConfig) -> Cost:
    """Check everything that a run needs, and say what it would cost."""
    planned = make_plan(config)
    cost = cost_of(planned)
    check_weights(planned.card)
    with planned.store.probe(), connected() if on_cluster() else nullcontext():
        use_gpus(planned)
        say("the cluster has {} GPUs and {} CPUs".format(*capacity()))
    return cost


def run(config: RunConfig, load: LoadModel = load_model) -> Status:
    """Raises WorkError if the run halts or its audit fails. Entries that fail alone are counted in the status."""
    planned = make_plan(config)
    store, request = planned.store, planned.request
    if (summary := read_summary(store, request)) and summary.complete:
        latest = read_request(store).key == request.key
        if latest and (summary.report or not config.reaches("report")):
            return summary
    say(f"the run lives in {store.location}\n{cost_of(planned)}")
    check_weights(planned.card)
    with store.probe(), connected():
        on_gpus = use_gpus(planned)
        if not config.reaches("generate"):
            return summarise(request, [])
        with Pool(run_roles(planned, on_gpus, load), config.deadline) as pool:
            return Driver(planned, pool).drive()


class Driver:
    def __init__(self, plan: Plan, pool: Executor) -> None:
        self.plan, self.store, self.request, self.pool = plan, plan.store, plan.request, pool
        self.store.write(REQUEST, to_json(self.request))
        self.store.delete(self.request.summary)
        self.ledger = Ledger(self.store, self.request.rollouts, self.request.labels)
        self.narrator = Narrator(self.request, self.ledger)
        self.stories = [Story(entry) for entry in self.request.entries]
        self.audit: Audit | None = None

    def drive(self) -> Status:
        dataset, halt = None, None
        try:
            dataset = self._make_dataset()
        except StoreError:
            raise
        except WorkError as error:
            halt = error
        summary = replace(summarise(self.request, self.stories), dataset=dataset, stopped=str(halt) if halt else None)
        summary = replace(summary, complete=bool(dataset) and not summary.entries.failed)
        if self.request.config.reaches("report"):
            write_report(self.store, self.request, self.narrator, self.stories, summary, self.plan.dataset, self.audit)
        summary = write_summary(self.store, self.request, summary)
        if halt:
            raise WorkError(f"{halt}\n  see {summary.report}") if summary.report else halt
        return summary

    def _make_dataset(self) -> str | None:
        for _ in self.stories * 3:
            self._calibrate()
            self._generate_and_label()
            self.pool.release_gpus()
            done = [story for story in self.stories if story.outcome == "done"]
            if not self.request.config.reaches("export"):
                return None
            if not done:
                raise WorkError(self._why(self.stories))
            try:
                episodes, self.audit = gather(self.plan, done)
                return export(self.plan, done, episodes, self.audit, self.pool, self.ledger)
            except DamagedError as error:
                say(f"{error} is damaged, and is being made again")
                self.ledger.forget(error.args[0])
        raise StoreError(f"{self.store.location} keeps damaging what is written to it")

    def _calibrate(self) -> None:
        """Send real episodes the way that rollouts will go, to learn what the gates should allow."""
        waiting = [episode for episode in self.request.surveyed if self.narrator.survey_job(episode)]
        if waiting:
            self.pool.warm_up()
        if not self.store.exists(self.request.milestones_key):
            self._write_milestones()

        def ship(episode: int, _: str = "") -> int:
            real = episode_parcel(self.plan.dataset.episode(episode), self.plan.dataset.template)
            self.store.write(self.request.real_key(episode), real)
            return episode

        def next_job(episode: int) -> Job | None:
            return self._anchored(self.narrator.survey_job(episode))

        with progress("measuring real episodes", len(waiting)) as update:
            ended = filter(None, dispatch(ahead(ship, waiting), next_job, ship, self.pool, self.ledger))
            for count, one in enumerate(ended, 1):
                if one.error:
                    raise WorkError(f"real episode {one.item} could not be passed through the models: {one.error}")
                update(count, "")
        self.narrator.calibrate()

    def _generate_and_label(self) -> None:
        self.stories = [
            story if story.outcome == "failed" else self.narrator.tell(story.entry) for story in self.stories
        ]
        waiting = [number for number, story in enumerate(self.stories) if story.job and story.outcome == "waiting"]
        if not waiting:
            return
        self._halt_if_hopeless()
        started = self.store.sizes(f"{self.request.rollouts}/starts")
        for key in self.store.sizes(f"{self.request.labels}/failures"):
            self.store.delete(key)  # those entries get another chance

        def prepare(number: int) -> int:
            if self.request.start_key(self.stories[number].entry) not in started:
                self._write_start(number)
            return number

        def next_job(number: int) -> Job | None:
            self.stories[number] = self.narrator.tell(self.stories[number].entry)
            return self._anchored(self.stories[number].job)

        def repair(number: int, key: str) -> None:
            say(f"{key} is damaged, and is being made again")
            if key == self.request.milestones_key:
                self._write_milestones()
            elif key == self.request.start_key(self.stories[number].entry):
                self._write_start(number)

        total, remark, remarked = len(self.stories), "", 0.0
        count = total - len(waiting)
        with progress("entries", total, count) as update:
            for ended in dispatch(ahead(prepare, waiting), next_job, repair, self.pool, self.ledger):
                if ended:
                    count, story = count + 1, self.stories[ended.item]
                    if ended.error:
                        story.outcome, story.reason = "failed", ended.error
                        self.store.write(self.request.failure_key(story.entry), ended.error.encode())
                    self._halt_if_hopeless()
                if time.monotonic() - remarked > max(2, total / 5000):
                    remark, remarked = summarise(self.request, self.stories).line(), time.monotonic()
                update(count, remark)

    def _write_start(self, number: int) -> None:
        entry = self.request.entries[number]
        start = start_of(entry, self.plan.dataset, self.plan.card, self.request.config.context)
        self.store.write(self.request.start_key(entry), parcel(start))

    def _write_milestones(self) -> None:
        milestones = collect_milestones(self.plan.dataset.episodes, self.plan.card.tiling)
        self.store.write(self.request.milestones_key, parcel(milestones))

    def _anchored(self, job: Job | None) -> Job | None:
        if isinstance(job, LabelRollout) and job.real:
            episode, frame = job.real
            return replace(job, start_state=tuple(self.plan.dataset.episode(episode).state[frame].tolist()))
        return job

    def _halt_if_hopeless(self) -> None:
        first = self.stories[:FIRST_ENTRIES]
        bad = [
            s for s in first if s.outcome == "failed" or (s.outcome == "rejected" and not s.attempts[-1].record.blocked)
        ]
        if len(self.stories) > FIRST_ENTRIES and len(bad) > FIRST_ENTRIES / 2:
            raise WorkError(
                f"halted after {len(bad)} of the first {len(first)} entries came to nothing: {self._why(bad)}"
            )

    def _why(self, stories: list[Story]) -> str:
        reason, count = Counter(story.reason or "" for story in stories).most_common(1)[0]
        example = next(story for story in stories if story.reason == reason)
        if reason not in self.narrator.limits:
            fate = "failed" if example.outcome == "failed" else "were rejected"
            return f"{count} of {len(stories)} entries {fate}: {reason}"
        value, limit = example.attempts[-1].record.measures[reason], self.narrator.limits[reason]
        return (
            f"the gate `{gate_of(reason)}` rejected {count} of {len(stories)} entries ({reason} was {value:.3g}, "
            f"and real episodes allow {limit:.3g})\n  if the rollouts look right all the same, raise tolerance= or say "
            "gates=false; neither generates anything again"
        )
