"""How many actors of each kind a cluster gets, and what each asks of it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dreamreel.cluster.actor import ActorSpec, Capacity, Worker
from dreamreel.cluster.preflight import Findings
from dreamreel.run.jobs import CalibrateGates, CheckPrompts, JoinVideos, LabelRollout, MakeChunk, MeasureChunk, Relabel
from dreamreel.run.manifest import MANIFEST
from dreamreel.run.plan import Plan
from dreamreel.run.workers.exporter import Exporter
from dreamreel.run.workers.generator import Generator, LoadModel
from dreamreel.run.workers.labeller import Labeller
from dreamreel.run.workers.prompt_checker import PromptChecker
from idm.gates import LabelGates

# Over half a GPU puts one generator on each. Labellers follow the generators, and fit in what those leave.
GENERATOR_SHARE = 0.6
LABELLER_SHARE = 0.1
GPU_GENERATORS_PER_LABELLER = 4
CPU_GENERATORS_PER_LABELLER = 2
ENTRIES_PER_EXPORTER = 200
MAX_EXPORTERS = 16
EPISODES_PER_RELABELLER = 8  # fewer are not worth loading another model


def _one_device(on_gpus: bool, share: float) -> dict[str, Any]:
    return {"gpus": share} if on_gpus else {"cpus": 1}


def prompt_checker_role(plan: Plan, on_gpus: bool) -> ActorSpec:
    make = partial(PromptChecker, plan.store.location)
    return ActorSpec("prompt checker", make, (CheckPrompts,), lambda _: 1, **_one_device(on_gpus, GENERATOR_SHARE))


def run_roles(
    plan: Plan, on_gpus: bool, findings: Findings, prompts: Sequence[str], load: LoadModel
) -> list[ActorSpec]:
    """`prompts` are those that the guardrail has allowed."""
    config = plan.config
    out = plan.store.location

    def generators(capacity: Capacity) -> int:
        return min(config.workers or (capacity.gpus if on_gpus else capacity.cpus), len(plan.entries))

    def labellers(capacity: Capacity) -> int:
        per_labeller = GPU_GENERATORS_PER_LABELLER if on_gpus else CPU_GENERATORS_PER_LABELLER
        return math.ceil(capacity.placed.get("generator", 0) / per_labeller)

    def exporters(capacity: Capacity) -> int:
        return min(capacity.cpus, len(plan.entries) // ENTRIES_PER_EXPORTER, MAX_EXPORTERS)

    generator = ActorSpec(
        "generator",
        partial(Generator, out, plan.card, plan.generator_settings, prompts, load),
        (MakeChunk, MeasureChunk, CalibrateGates),
        generators,
        memory_bytes=0 if on_gpus else findings.memory_bytes,
        **_one_device(on_gpus, GENERATOR_SHARE),
    )
    roles = [generator, ActorSpec("exporter", partial(Exporter, out, plan.dataset.template), (JoinVideos,), exporters)]
    if plan.idm:
        gates = LabelGates(plan.dataset)
        make = partial(
            Labeller, out, MANIFEST, plan.idm.location, plan.request.idm, plan.dataset.template, plan.card, gates
        )
        shares_gpus = on_gpus and not findings.has_exclusive_gpus
        roles.append(ActorSpec("labeller", make, (LabelRollout,), labellers, gpus=LABELLER_SHARE if shares_gpus else 0))
    return roles


def relabel_role(make: Callable[[str], Worker], on_gpus: bool, episodes: int) -> ActorSpec:
    def wanted(capacity: Capacity) -> int:
        return min(capacity.gpus if on_gpus else capacity.cpus, math.ceil(episodes / EPISODES_PER_RELABELLER))

    return ActorSpec("labeller", make, (Relabel,), wanted, **_one_device(on_gpus, share=1))
