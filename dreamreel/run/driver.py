"""`dreamreel run`: plan, generate, label, export, report. Whatever the store already holds is not done again."""

import time
from contextlib import nullcontext
from dataclasses import replace

from dreamreel.cluster.connect import capacity, connected, on_cluster
from dreamreel.cluster.incidents import Incidents
from dreamreel.cluster.pool import Pool
from dreamreel.cluster.preflight import Findings, check_machines, describe_problems, use_gpus
from dreamreel.config import RunConfig
from dreamreel.curate.audit import Audit
from dreamreel.curate.carry import log_not_generated
from dreamreel.run.calibration import (
    calibrated_rules,
    episodes_to_measure,
    measure_episode,
    prompt_check,
    uncalibrated_rules,
)
from dreamreel.run.cost import Cost, cost_of
from dreamreel.run.export import export, gather
from dreamreel.run.halting import describe_blocked, halt_if_hopeless, main_cause
from dreamreel.run.inputs import run_inputs
from dreamreel.run.jobs import CheckPrompts, JoinVideos, LabelRollout, MakeChunk, VerifyRollout
from dreamreel.run.manifest import MANIFEST, DamagedManifestError, read_manifest
from dreamreel.run.overview import write_report
from dreamreel.run.plan import Plan, make_plan
from dreamreel.run.record_index import Pending, RecordIndex, pending_job
from dreamreel.run.resources import prompt_checker_spec, run_specs, verifier_spec
from dreamreel.run.rollout import rollout
from dreamreel.run.rollout_state import RolloutState
from dreamreel.run.runner import JobRunner
from dreamreel.run.starts import forget_if_all_failed, replay_jobs, require_replays, with_usable_starts
from dreamreel.run.status import read_summary, state_of, write_summary
from dreamreel.run.summary import Status, summarise
from dreamreel.run.workers.generator import LoadModel
from dreamreel.simulators.scene import fitting_simulator
from gen.families import family_of
from gen.load import load_model
from reelkit import migrations
from reelkit.errors import InputError, WorkError
from reelkit.progress import log, progress
from reelkit.serialization import to_json
from reelkit.storage.store import StoreError

MIN_SECONDS_BETWEEN_SUMMARIES = 2.0  # for the progress line
SUMMARISED_ENTRIES_PER_SECOND = 5000  # a large run's line is renewed less often


def plan(config: RunConfig) -> Cost:
    """Check everything that a run needs, and return what it would cost."""
    planned = make_plan(config)
    log_not_generated(planned.dataset, planned.instructions.template)
    with connected() if on_cluster() else nullcontext():
        _, findings = _check_machines(planned)
        gpus, cpus = capacity()
        log.info(f"the cluster has {gpus} GPUs and {cpus} CPUs")
    if findings.problems:
        log.warning(f"a run would go without these places\n{describe_problems(findings.problems)}")
    if not config.simulator and (name := fitting_simulator(planned.dataset)):
        python = "" if name == "sandbox" else " simulator_python=PYTHON"
        log.info(
            f"the dataset has its scenes. To export only episodes that solve their task, add simulator={name}{python}"
        )
    return cost_of(planned)


def run(config: RunConfig, load: LoadModel = load_model) -> Status:
    """Do a run, or go on with it, and return its status. Entries that fail alone are counted there.

    Raises WorkError if the run halts or its audit fails.
    """
    planned = make_plan(config)
    if summary := _finished_already(planned):
        return summary
    log_not_generated(planned.dataset, planned.instructions.template)
    with connected():
        on_gpus, findings = _check_machines(planned)
        log.info(f"the run lives in {planned.store.location}\n{cost_of(planned)}")
        if not config.reaches("generate"):
            return summarise(planned.manifest, [])
        _begin(planned)
        incidents = Incidents(planned.store)
        incidents.begin_with(findings.problems)
        with Pool(incidents, config.deadline, unusable=findings.problems.keys()) as pool:
            if planned.simulator:
                planned = _replay_real_episodes(planned, pool)
            return Driver(planned, pool, on_gpus, findings, load).drive()


def _check_machines(planned: Plan) -> tuple[bool, Findings]:
    """Return whether the run is on GPUs, and which places can work."""
    on_gpus = use_gpus(planned.config.device, family_of(planned.stated_card).needs_gpu, "hours for each chunk")
    return on_gpus, check_machines(planned.needs(on_gpus), planned.store)


def _replay_real_episodes(planned: Plan, pool: Pool) -> Plan:
    """Have the simulator play the real episodes, and return the plan with only starts that it can judge."""
    pool.add([verifier_spec(planned)])
    records = RecordIndex(planned.store, planned.manifest.scenes_folder)
    runner = JobRunner(pool, records, run_inputs(planned))
    jobs = replay_jobs(planned)
    forget_if_all_failed(jobs, records)
    runner.run_all(
        list(jobs),
        step=lambda episode: records.require(jobs[episode]),
        doing="replaying real episodes",
        name=lambda episode: f"replaying real episode {episode}",
    )
    require_replays(planned, records)
    usable = with_usable_starts(planned, records)
    _begin(usable)
    return usable


def _finished_already(planned: Plan) -> Status | None:
    store = planned.store
    if not store.exists(MANIFEST):
        return None
    try:
        planned = with_usable_starts(planned, RecordIndex(store, planned.manifest.scenes_folder))
        is_latest = read_manifest(store).key == planned.manifest.key
    except (DamagedManifestError, Pending):
        return None
    summary = read_summary(store, planned.manifest) if is_latest else None
    if summary and summary.complete and (summary.report or not planned.config.reaches("report")):
        return summary
    return None


def _begin(planned: Plan) -> None:
    """Write the manifest, and remove what says how the last such command ended."""
    store = planned.store
    migrations.keep_manifest_of_format_1(store)
    if planned.inherited_folder:
        store.create(f"{planned.inherited_folder}/{migrations.HEIR}", planned.chunks_id.encode())
    store.write(MANIFEST, to_json(planned.manifest))
    store.delete(planned.manifest.summary_key)
    for key in store.sizes(planned.manifest.failures_folder):
        store.delete(key)  # each command gives those entries another chance


class Driver:
    """Takes one run through its stages. The logic of a single rollout is in rollout.py."""

    def __init__(self, plan: Plan, pool: Pool, on_gpus: bool, findings: Findings, load: LoadModel) -> None:
        self.plan = plan
        self.config = plan.config
        self.store = plan.store
        self.manifest = plan.manifest
        self.pool = pool
        self.on_gpus = on_gpus
        self.findings = findings
        self.load = load
        self.records = RecordIndex(self.store, self.manifest.rollouts, self.manifest.labels)
        self.runner = JobRunner(pool, self.records, run_inputs(plan))
        self.rules = uncalibrated_rules(self.manifest, self.records)
        self.states = [RolloutState(entry) for entry in self.manifest.entries]
        self.audit: Audit | None = None

    def drive(self) -> Status:
        """Run every stage. The summary and the report are written also if the run halts."""
        dataset = None
        halt: InputError | WorkError | None = None
        try:
            prompts = self._check_prompts()
            self.pool.add(run_specs(self.plan, self.on_gpus, self.findings, prompts, self.load))
            dataset = self.runner.with_repairs(self._make_dataset)
        except StoreError:
            raise
        except (InputError, WorkError) as error:
            halt = error

        summary = summarise(self.manifest, self.states)
        is_complete = dataset is not None and not summary.entries.failed
        summary = replace(summary, complete=is_complete, dataset=dataset, stopped=str(halt) if halt else None)
        if self.config.reaches("report"):
            write_report(self.store, self.store, self.rules, self.states, summary, self.plan.dataset, self.audit)
        summary = write_summary(self.store, self.manifest, summary)
        if halt and summary.report:
            kind = InputError if isinstance(halt, InputError) else WorkError
            raise kind(f"{halt}\n  see {summary.report}")
        if halt:
            raise halt
        return summary

    def _make_dataset(self) -> str | None:
        """Return the export's folder, or None if the run is to end before the export."""
        self._calibrate()
        self._generate_and_label()
        self.pool.release(MakeChunk, LabelRollout, VerifyRollout)
        if not self.config.reaches("export"):
            return None
        if not any(state.outcome == "done" for state in self.states):
            raise WorkError(main_cause(self.states, self.rules))
        episodes, self.audit = gather(self.plan, self.states)
        self.store.write(self.manifest.audit_key, to_json(self.audit))
        return export(self.plan, self.states, episodes, self.audit, self.runner)

    def _check_prompts(self) -> list[str]:
        """Have the guardrail check every prompt once, and then free its text model. Returns those that it allows."""
        if job := prompt_check(self.manifest):
            self.pool.add([prompt_checker_spec(self.plan, self.on_gpus)])
            self.runner.run_all([job], self.records.require, "checking prompts", lambda _: "the check of the prompts")
            self.pool.release(CheckPrompts)
        self.rules = uncalibrated_rules(self.manifest, self.records)
        allowed = [prompt for prompt in self.plan.prompts if prompt not in self.rules.blocked_prompts]
        if not allowed:
            self.states = [state_of(entry, self.records, self.rules) for entry in self.manifest.entries]
            raise WorkError(describe_blocked(self.rules.blocked_prompts, self.plan.prompts))
        if self.rules.blocked_prompts:
            log.warning(describe_blocked(self.rules.blocked_prompts, self.plan.prompts))
        return allowed

    def _start_workers(self) -> None:
        """Start the workers early, so that their models load in parallel while the driver prepares their inputs."""
        self.pool.warm_up(MakeChunk, LabelRollout)
        if self.config.reaches("export"):
            self.pool.warm_up(JoinVideos)
        self.runner.inputs.upload([self.manifest.references_key])

    def _calibrate(self) -> None:
        if pending_job(lambda: calibrated_rules(self.manifest, self.records)):
            self._start_workers()
            self.runner.run_all(
                episodes_to_measure(self.manifest),
                step=lambda episode: measure_episode(episode, self.manifest, self.records),
                doing="measuring real episodes",
                name=lambda episode: f"passing real episode {episode} through the models",
            )
        self.rules = calibrated_rules(self.manifest, self.records)

    def _generate_and_label(self) -> None:
        for number, state in enumerate(self.states):
            if state.outcome != "failed":
                self.states[number] = state_of(state.entry, self.records, self.rules)
        waiting = [number for number, state in enumerate(self.states) if state.outcome == "waiting"]
        if not waiting:
            return
        halt_if_hopeless(self.states, self.rules)
        self._start_workers()
        for attempt in next((state.attempts for state in self.states if state.outcome == "done"), []):
            self.pool.trust(attempt.job)
        self._follow_to_the_end(waiting)

    def _follow(self, number: int) -> None:
        self.states[number] = RolloutState(self.states[number].entry)
        rollout(self.states[number], self.records, self.rules)

    def _follow_to_the_end(self, waiting: list[int]) -> None:
        total = len(self.states)
        ended = total - len(waiting)
        seconds_between_summaries = max(MIN_SECONDS_BETWEEN_SUMMARIES, total / SUMMARISED_ENTRIES_PER_SECOND)
        line = ""
        summarised_at = 0.0
        with progress("entries", total, ended) as update:
            for finished in self.runner.run(waiting, self._follow):
                if finished:
                    ended += 1
                    if finished.error:
                        self._fail(self.states[finished.item], finished.error)
                    halt_if_hopeless(self.states, self.rules)
                if time.monotonic() - summarised_at > seconds_between_summaries:
                    line = summarise(self.manifest, self.states).line()
                    summarised_at = time.monotonic()
                update(ended, line)

    def _fail(self, state: RolloutState, error: str) -> None:
        state.fail(error)
        self.store.write(self.manifest.failure_key(state.entry), error.encode())
