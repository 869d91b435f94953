"""Making a plan's workers. Each factory can be pickled, and is called with a store and a device."""

from collections.abc import Callable, Sequence
from functools import partial

from dreamreel.run.plan import Plan
from dreamreel.run.workers.base import RecordingWorker
from dreamreel.run.workers.generator import Generator, GeneratorSettings, LoadModel
from dreamreel.run.workers.labeller import Labeller, LabelSettings
from idm.gates import RealStatistics
from reelkit.storage.store import Store

WorkerFactory = Callable[[Store, str], RecordingWorker]


def generator_factory(plan: Plan, prompts: Sequence[str], load: LoadModel) -> WorkerFactory:
    """`prompts` are those that the guardrail has allowed."""
    settings = GeneratorSettings(
        card=plan.card,
        sampler=plan.config.sampler,
        context=plan.config.context,
        prompts=prompts,
        extra_gates=plan.gate_code,
        model_id=plan.model_id,
        measured_by=plan.manifest.measured_by,
        load=load,
    )
    return partial(Generator, settings=settings)


def labeller_factory(plan: Plan) -> WorkerFactory:
    assert plan.idm
    settings = LabelSettings(
        idm=plan.idm,
        idm_id=plan.manifest.idm,
        schema=plan.dataset.schema,
        template=plan.dataset.template,
        steps_per_frame=plan.manifest.steps_per_frame,
    )
    real = RealStatistics(plan.dataset)
    return partial(Labeller, settings=settings, tiling=plan.card.tiling, real=real, extra_gates=plan.gate_code)
