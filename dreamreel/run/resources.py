"""How many workers of each kind a cluster gets, and what each asks of it."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from dreamreel.cluster.actor import ActorSpec, Capacity, Worker
from dreamreel.cluster.connect import open_shared
from dreamreel.cluster.preflight import Findings
from dreamreel.run import jobs
from dreamreel.run.manifest import MANIFEST
from dreamreel.run.plan import Plan
from dreamreel.run.workers.exporter import Exporter
from dreamreel.run.workers.factories import WorkerFactory, generator_factory, labeller_factory
from dreamreel.run.workers.generator import LoadModel
from dreamreel.run.workers.prompt_checker import PromptChecker
from dreamreel.run.workers.verifier import Verifier

# Over half a GPU puts one generator on each. Labellers follow the generators, and fit in what those leave.
GENERATOR_GPU_SHARE = 0.6
LABELLER_GPU_SHARE = 0.1
GPU_GENERATORS_PER_LABELLER = 4
CPU_GENERATORS_PER_LABELLER = 2
ENTRIES_PER_EXPORTER = 200
MAX_EXPORTERS = 16
ENTRIES_PER_VERIFIER = 4
CPUS_PER_VERIFIER = 2  # so that they leave room for decoding and encoding
MAX_VERIFIERS = 64
EPISODES_PER_RELABELLER = 8  # fewer are not worth loading another model


def _on_store(factory: WorkerFactory, location: str, mark: str = MANIFEST) -> Callable[[str], Worker]:
    """The worker opens the store itself, and finds there the key `mark`, which the driver has written."""
    return lambda device: factory(open_shared(location, mark), device)


def prompt_checker_spec(plan: Plan, on_gpus: bool) -> ActorSpec:
    return ActorSpec(
        name="prompt checker",
        make=_on_store(PromptChecker, plan.store.location),
        job_types=(jobs.CheckPrompts,),
        num_replicas=lambda _: 1,
        gpus=GENERATOR_GPU_SHARE if on_gpus else 0,
        cpus=0 if on_gpus else 1,
    )


def verifier_spec(plan: Plan) -> ActorSpec:
    """Verifiers reserve no CPU, since generators without a GPU reserve them all."""
    assert plan.simulator

    def verifiers(capacity: Capacity) -> int:
        return min(capacity.cpus // CPUS_PER_VERIFIER, len(plan.entries) // ENTRIES_PER_VERIFIER, MAX_VERIFIERS)

    return ActorSpec(
        name="verifier",
        make=_on_store(partial(Verifier, source=plan.simulator), plan.store.location),
        job_types=(jobs.ReplayReal, jobs.VerifyRollout),
        num_replicas=verifiers,
    )


def run_specs(
    plan: Plan, on_gpus: bool, findings: Findings, prompts: Sequence[str], load: LoadModel
) -> list[ActorSpec]:
    """Return the generators, exporters and labellers of a run. `prompts` are those that the guardrail has allowed."""
    out = plan.store.location

    def generators(capacity: Capacity) -> int:
        one_each = capacity.gpus if on_gpus else capacity.cpus
        return min(plan.config.workers or one_each, len(plan.entries))

    def labellers(capacity: Capacity) -> int:
        per_labeller = GPU_GENERATORS_PER_LABELLER if on_gpus else CPU_GENERATORS_PER_LABELLER
        return math.ceil(capacity.placed.get("generator", 0) / per_labeller)

    def exporters(capacity: Capacity) -> int:
        return min(capacity.cpus, len(plan.entries) // ENTRIES_PER_EXPORTER, MAX_EXPORTERS)

    generator = ActorSpec(
        name="generator",
        make=_on_store(generator_factory(plan, prompts, load), out),
        job_types=(jobs.MakeChunk, jobs.MeasureChunk, jobs.CalibrateGates),
        num_replicas=generators,
        gpus=GENERATOR_GPU_SHARE if on_gpus else 0,
        cpus=0 if on_gpus else 1,
        memory_bytes=0 if on_gpus else findings.memory_bytes,
    )
    exporter = ActorSpec(
        name="exporter",
        make=_on_store(partial(Exporter, template=plan.dataset.template), out),
        job_types=(jobs.JoinVideos,),
        num_replicas=exporters,
    )
    if plan.idm is None:
        return [generator, exporter]
    labeller = ActorSpec(
        name="labeller",
        make=_on_store(labeller_factory(plan), out),
        job_types=(jobs.LabelRollout, jobs.MeasureLabels),
        num_replicas=labellers,
        gpus=LABELLER_GPU_SHARE if on_gpus and not findings.has_exclusive_gpus else 0,
    )
    return [generator, exporter, labeller]


def relabeller_spec(factory: WorkerFactory, out: str, mark: str, on_gpus: bool, episodes: int) -> ActorSpec:
    """Return the workers of `idm label`. `mark` is a key that the driver has written in `out`."""

    def relabellers(capacity: Capacity) -> int:
        return min(capacity.gpus if on_gpus else capacity.cpus, math.ceil(episodes / EPISODES_PER_RELABELLER))

    return ActorSpec(
        name="labeller",
        make=_on_store(factory, out, mark),
        job_types=(jobs.Relabel,),
        num_replicas=relabellers,
        gpus=1 if on_gpus else 0,
        cpus=0 if on_gpus else 1,
    )
