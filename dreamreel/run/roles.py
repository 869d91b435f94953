"""How many actors of each kind a cluster gets, and what each asks of it."""

from collections.abc import Callable
from functools import partial

from dreamreel.run.exporter import Exporter
from dreamreel.run.generator import Generator, LoadModel
from dreamreel.run.jobs import JoinVideos, LabelRollout, MakeChunk, Relabel, Survey
from dreamreel.run.labeller import Labeller
from dreamreel.run.plan import Plan
from dreamreel.run.pool import Role, Worker
from dreamreel.run.request import REQUEST
from idm.gates import LabelGates

# Over half a GPU puts one generator on each. Every labeller fits in what is left, so the two never wait on each other.
GENERATOR_SHARE, LABELLER_SHARE, MOST_GPU_LABELLERS = 0.6, 0.1, 4
ENTRIES_PER_EXPORTER, MOST_EXPORTERS = 200, 16


def run_roles(plan: Plan, on_gpus: bool, load: LoadModel) -> list[Role]:
    request, config, out = plan.request, plan.request.config, plan.store.location

    def generators(gpus: int, cpus: int) -> int:
        return min(config.workers or (gpus if on_gpus else cpus), len(request.entries))

    def labellers(gpus: int, cpus: int) -> int:
        count = generators(gpus, cpus)
        return min(-(-count // 4), MOST_GPU_LABELLERS) if on_gpus else -(-count // 2)

    def exporters(gpus: int, cpus: int) -> int:
        return min(cpus, len(request.entries) // ENTRIES_PER_EXPORTER, MOST_EXPORTERS)

    prompts = sorted({entry.prompt for entry in request.entries})
    make = partial(Generator, out, plan.card, config.sampler, config.context, prompts, request.milestones_key, load)
    roles = [Role("generator", make, (MakeChunk, Survey), GENERATOR_SHARE * on_gpus, float(not on_gpus), generators)]
    if plan.idm:
        label = partial(Labeller, out, REQUEST, plan.idm, plan.dataset.template, plan.card, LabelGates(plan.dataset))
        roles.append(Role("labeller", label, (LabelRollout,), LABELLER_SHARE * on_gpus, 0, labellers))
    if config.reaches("export"):
        roles.append(Role("exporter", partial(Exporter, out, plan.dataset.template), (JoinVideos,), 0, 0, exporters))
    return roles


def relabel_role(make: Callable[[str], Worker], on_gpus: bool, episodes: int) -> Role:
    def wanted(gpus: int, cpus: int) -> int:
        return min(gpus if on_gpus else cpus, -(-episodes // 8))  # a handful is not worth loading another model

    return Role("labeller", make, (Relabel,), float(on_gpus), float(not on_gpus), wanted)
