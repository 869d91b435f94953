"""`dreamreel run`: plan, generate, label, export, report. Whatever the store already holds is not done again."""

import time
from contextlib import nullcontext
from dataclasses import replace

from dreamreel.cluster.connect import capacity, connected, on_cluster
from dreamreel.cluster.incidents import Incidents
from dreamreel.cluster.pool import Pool
from dreamreel.cluster.preflight import Findings, check_machines, described, use_gpus
from dreamreel.cluster.scheduler import Executor, dispatch
from dreamreel.config import RunConfig
from dreamreel.curate.audit import Audit
from dreamreel.run.cost import Cost, cost_of
from dreamreel.run.entries import start_of
from dreamreel.run.export import export, gather
from dreamreel.run.halting import halt_if_hopeless, main_cause
from dreamreel.run.jobs import CheckPrompts, Job, JoinVideos, LabelRollout, MakeChunk
from dreamreel.run.manifest import MANIFEST, DamagedManifestError, read_manifest
from dreamreel.run.npz import dump_episode_videos, dump_npz
from dreamreel.run.overview import write_report
from dreamreel.run.plan import Plan, make_plan
from dreamreel.run.records import DamagedError, RecordIndex
from dreamreel.run.resources import prompt_checker_role, run_roles
from dreamreel.run.rollout import Narrator, RolloutState
from dreamreel.run.status import Status, read_summary, summarise, write_summary
from dreamreel.run.workers.generator import LoadModel
from gen.load import load_model
from gen.stopping import collect_milestones
from reelkit import migrations
from reelkit.errors import InputError, WorkError
from reelkit.parallel import prefetch_map
from reelkit.progress import log, progress
from reelkit.serialization import to_json
from reelkit.storage.store import StoreError
from reelkit.text import cell

MAX_REPAIRS_PER_ENTRY = 3
MAX_LISTED_PROMPTS = 10


def plan(config: RunConfig) -> Cost:
    """Check everything that a run needs, and say what it would cost."""
    planned = make_plan(config)
    with connected() if on_cluster() else nullcontext():
        _, findings = _check_machines(planned)
        log.info("the cluster has {} GPUs and {} CPUs".format(*capacity()))
    if findings.problems:
        log.warning(f"a run would go without these places\n{described(findings.problems)}")
    return cost_of(planned)


def run(config: RunConfig, load: LoadModel = load_model) -> Status:
    """Raises WorkError if the run halts or its audit fails. Entries that fail alone are counted in the status."""
    planned = make_plan(config)
    if summary := _finished_already(planned):
        return summary
    with connected():
        on_gpus, findings = _check_machines(planned)
        log.info(f"the run lives in {planned.store.location}\n{cost_of(planned)}")
        if not config.reaches("generate"):
            return summarise(planned.request, [])
        incidents = Incidents(planned.store)
        with Pool(incidents, config.deadline, unusable=findings.problems.keys()) as pool:
            driver = Driver(planned, pool, on_gpus, findings, load)
            incidents.forget_places()
            for place, problem in findings.problems.items():
                incidents.set_aside(place, problem)
            return driver.drive()


def _check_machines(planned: Plan) -> tuple[bool, Findings]:
    """Return whether the run is on GPUs, and which places can work."""
    on_gpus = use_gpus(planned.config.device, planned.stated_card.is_cosmos, on_cpu="hours for each chunk")
    return on_gpus, check_machines(planned.needs(on_gpus), planned.store)


def _finished_already(planned: Plan) -> Status | None:
    store = planned.store
    try:
        is_latest = store.exists(MANIFEST) and read_manifest(store).key == planned.request.key
    except DamagedManifestError:
        return None
    summary = read_summary(store, planned.request) if is_latest else None
    if summary and summary.complete and (summary.report or not planned.config.reaches("report")):
        return summary
    return None


class Driver:
    def __init__(self, plan: Plan, pool: Executor, on_gpus: bool, findings: Findings, load: LoadModel) -> None:
        self.plan, self.store, self.request, self.pool = plan, plan.store, plan.request, pool
        self.on_gpus = on_gpus
        self.findings = findings
        self.load = load
        migrations.keep_request_of_format_1(self.store)
        if plan.inherited_folder:
            self.store.create(f"{plan.inherited_folder}/{migrations.HEIR}", plan.made_by.encode())
        self.store.write(MANIFEST, to_json(self.request))
        self.store.delete(self.request.summary)
        self.ledger = RecordIndex(self.store, self.request.rollouts, self.request.labels)
        self.narrator = Narrator(self.request, self.ledger)
        self.stories = [RolloutState(entry) for entry in self.request.entries]
        self.audit: Audit | None = None

    def drive(self) -> Status:
        dataset = None
        halt: InputError | WorkError | None = None
        try:
            dataset = self._make_dataset()
        except StoreError:
            raise
        except (InputError, WorkError) as error:
            halt = error
        summary = replace(summarise(self.request, self.stories), dataset=dataset, stopped=str(halt) if halt else None)
        summary = replace(summary, complete=bool(dataset) and not summary.entries.failed)
        if self.request.config.reaches("report"):
            write_report(
                self.store,
                self.store,
                self.request,
                self.narrator,
                self.stories,
                summary,
                self.plan.dataset,
                self.audit,
            )
        summary = write_summary(self.store, self.request, summary)
        if halt:
            kind = InputError if isinstance(halt, InputError) else WorkError
            raise kind(f"{halt}\n  see {summary.report}") if summary.report else halt
        return summary

    def _make_dataset(self) -> str | None:
        self.pool.add(run_roles(self.plan, self.on_gpus, self.findings, self._allowed_prompts(), self.load))
        for _ in range(MAX_REPAIRS_PER_ENTRY * len(self.stories)):
            self._calibrate()
            self._generate_and_label()
            self.pool.release(MakeChunk, LabelRollout)
            if not self.request.config.reaches("export"):
                return None
            if not any(story.outcome == "done" for story in self.stories):
                raise WorkError(main_cause(self.stories, self.narrator.limits))
            try:
                episodes, self.audit = gather(self.plan, self.stories)
                self.store.write(self.request.audit_key, to_json(self.audit))
                return export(self.plan, self.stories, episodes, self.audit, self.pool, self.ledger)
            except DamagedError as error:
                log.info(f"{error} is damaged, and is being made again")
                self.ledger.forget(error.args[0])
        raise StoreError(f"{self.store.location} keeps damaging what is written to it")

    def _allowed_prompts(self) -> list[str]:
        """Have the guardrail check every prompt, once for the whole run, and then free its text model."""
        slot = self.request.prompt_check
        if slot and not self.ledger.get(slot):
            job = CheckPrompts(slot, tuple(self.plan.prompts))
            self.pool.add([prompt_checker_role(self.plan, self.on_gpus)])
            for _ in dispatch(
                [job], lambda _: None if self.ledger.get(slot) else job, _no_repair, self.pool, self.ledger
            ):
                pass
            self.pool.release(CheckPrompts)
        blocked = self.narrator.blocked_prompts
        if blocked:
            listed = "".join(f"\n  {cell(prompt)}" for prompt in blocked[:MAX_LISTED_PROMPTS])
            message = (
                f"the guardrail blocks {len(blocked)} of the {len(self.plan.prompts)} prompts:{listed}\n"
                "  it blocks brand names too; a batch file can give an entry another instruction"
            )
            if len(blocked) == len(self.plan.prompts):
                self.stories = [self.narrator.tell(entry) for entry in self.request.entries]
                raise WorkError(message)
            log.warning(message)
        return [prompt for prompt in self.plan.prompts if prompt not in blocked]

    def _warm_up(self) -> None:
        self.pool.warm_up(MakeChunk, LabelRollout, *([JoinVideos] if self.request.config.reaches("export") else []))

    def _calibrate(self) -> None:
        """Send real episodes the way that rollouts will go, to learn what the gates should allow."""
        waiting = [episode for episode in self.request.surveyed if self.narrator.survey_job(episode)]
        if waiting:
            self._warm_up()
        if not self.store.exists(self.request.milestones_key):
            self._write_milestones()

        def ship(episode: int, _: str = "") -> int:
            real = dump_episode_videos(self.plan.dataset.episode(episode), self.plan.dataset.template)
            self.store.write(self.request.real_key(episode), real)
            return episode

        def next_job(episode: int) -> Job | None:
            return self._anchored(self.narrator.survey_job(episode))

        with progress("measuring real episodes", len(waiting)) as update:
            ended = filter(None, dispatch(prefetch_map(ship, waiting), next_job, ship, self.pool, self.ledger))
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
        halt_if_hopeless(self.stories, self.narrator.limits)
        self._warm_up()
        for attempt in next((story.attempts for story in self.stories if story.outcome == "done"), []):
            self.pool.trust(attempt.job)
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
            log.info(f"{key} is damaged, and is being made again")
            if key == self.request.milestones_key:
                self._write_milestones()
            elif key == self.request.start_key(self.stories[number].entry):
                self._write_start(number)

        total, remark, remarked = len(self.stories), "", 0.0
        count = total - len(waiting)
        with progress("entries", total, count) as update:
            for ended in dispatch(prefetch_map(prepare, waiting), next_job, repair, self.pool, self.ledger):
                if ended:
                    count, story = count + 1, self.stories[ended.item]
                    if ended.error:
                        story.outcome, story.reason = "failed", ended.error
                        self.store.write(self.request.failure_key(story.entry), ended.error.encode())
                    halt_if_hopeless(self.stories, self.narrator.limits)
                if time.monotonic() - remarked > max(2, total / 5000):
                    remark, remarked = summarise(self.request, self.stories).line(), time.monotonic()
                update(count, remark)

    def _write_start(self, number: int) -> None:
        entry = self.request.entries[number]
        start = start_of(entry, self.plan.dataset, self.plan.card, self.request.config.context)
        self.store.write(self.request.start_key(entry), dump_npz(start))

    def _write_milestones(self) -> None:
        milestones = collect_milestones(self.plan.dataset.episodes, self.plan.card.tiling)
        self.store.write(self.request.milestones_key, dump_npz(milestones))

    def _anchored(self, job: Job | None) -> Job | None:
        if isinstance(job, LabelRollout) and job.real:
            episode, frame = job.real
            return replace(job, start_state=tuple(self.plan.dataset.episode(episode).state[frame].tolist()))
        return job


def _no_repair(item: object, key: str) -> None:
    """For a job that reads nothing from the store."""
