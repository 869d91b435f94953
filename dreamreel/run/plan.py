"""Everything about a run that can be checked before any model loads, and the manifest that follows from it."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from importlib.metadata import version
from itertools import cycle

import numpy as np

import dreamreel
from dreamreel.cluster.preflight import Needs
from dreamreel.config import RunConfig
from dreamreel.curate.instructions import InstructionColumns
from dreamreel.curate.sampling import evenly_spaced
from dreamreel.curate.selection import select_real
from dreamreel.curate.verdict import require_checks
from dreamreel.locations import find_dataset, find_idm, fit_card, open_out
from dreamreel.run.entries import Entry, distinct_prompts, make_entries
from dreamreel.run.extra_gates import extra_gates
from dreamreel.run.identity import CHUNK_METRICS, LABEL_METRICS, code_id, model_id, video_id
from dreamreel.run.inheritance import inherited_folder
from dreamreel.run.manifest import MANIFEST, DamagedManifestError, RunManifest, manifest_key, read_manifest
from dreamreel.simulators.process import require_runs
from dreamreel.simulators.scene import scene_id, scene_of
from dreamreel.simulators.source import SimulatorSource, find_simulator
from dreamreel.simulators.verdicts import CHECKS_FOR_NEW_SCENES
from gen import guardrail
from gen.card import Card
from gen.families import family_of
from gen.gates import ChunkGate
from gen.load import check_context, check_sampler, machine_checks
from gen.sources import pinned
from idm.gates import LabelGate
from idm.source import IdmSource
from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.lerobot.labels import require_labels
from reelkit.lerobot.reader import Dataset
from reelkit.migrations import card_fingerprint_of_format_1
from reelkit.storage.store import Store
from reelkit.user_code import UserCode

MAX_CALIBRATION_EPISODES = 48
# Where those episodes begin, as a share of their length. Half begin in the middle, as rollouts may, because most
# metrics are relative to the start frame.
CALIBRATION_STARTS = 0, 0.45, 0, 0.15, 0, 0.6, 0, 0.3


@dataclass(frozen=True, eq=False)
class Plan:
    """The properties read weights and video, so they are asked for only after the machines have been checked."""

    config: RunConfig
    store: Store
    dataset: Dataset  # the real episodes that may be used
    stated_card: Card
    idm: IdmSource | None  # a run that stops before labelling needs none
    gate_code: UserCode | None  # the file that `extra_gates` names
    entries: list[Entry]
    simulator: SimulatorSource | None = None
    real_scene_ids: dict[int, str] = field(default_factory=dict)  # of the real episodes that the simulator must play

    @cached_property
    def card(self) -> Card:
        """The card with each Hub name resolved to a commit."""
        return pinned(self.stated_card)

    @cached_property
    def model_id(self) -> str:
        return model_id(self.card)

    def is_model(self, stored_id: str) -> bool:
        """Return whether a run's stored fingerprint is that of this model."""
        if stored_id == self.model_id:
            return True
        return stored_id == f"{self.card.family}-{card_fingerprint_of_format_1(asdict(self.stated_card))}"

    @cached_property
    def chunks_id(self) -> str:
        """The hash of all that a chunk depends on, besides its entry."""
        config = self.config
        return digest(self.dataset.fingerprint, video_id(self.dataset), self.model_id, config.sampler, config.context)

    @cached_property
    def inherited_folder(self) -> str | None:
        config = self.config
        card = self.stated_card
        return inherited_folder(self.store, self.chunks_id, self.dataset, card, config.sampler, config.context)

    @cached_property
    def instructions(self) -> InstructionColumns:
        return InstructionColumns(self.dataset)

    @cached_property
    def prompts(self) -> list[str]:
        return distinct_prompts(self.entries)

    @cached_property
    def manifest(self) -> RunManifest:
        config = self.config
        dataset = self.dataset
        rollouts = self.inherited_folder or f"rollouts/{self.chunks_id}"
        idm_id = self.idm.fingerprint() if self.idm else "none"
        encodings = [dataset.template.encoding(camera.key) for camera in dataset.schema.cameras]
        label_code = code_id(LABEL_METRICS), self._gate_code_id(LabelGate)
        labels = f"labels/{digest(self.chunks_id, idm_id, label_code, dataset.numbers, encodings, dataset.schema)}"
        measured_by = digest(code_id(CHUNK_METRICS), self._gate_code_id(ChunkGate), dataset.numbers)
        prompt_check = f"{rollouts}/prompts-{digest(self.prompts, guardrail.VERSION)}"
        by_length = sorted(dataset.episodes, key=len)
        assert self.card.steps_per_frame
        simulator = self.simulator.fingerprint if self.simulator else None
        return RunManifest(
            key=manifest_key(config, self.entries, labels, measured_by, self.instructions.fingerprint, simulator),
            config=config,
            dataset=dataset.location,
            schema=dataset.schema,
            model=self.model_id,
            idm=idm_id,
            rollouts=rollouts,
            labels=labels,
            measured_by=measured_by,
            prompt_check=prompt_check if family_of(self.card).has_guardrail else None,
            extra_gates={gate.name: gate.rule for gate in extra_gates(self.gate_code)},
            simulator=simulator,
            rejects_unfinished=config.stop == "done",
            fps=dataset.schema.fps,
            steps_per_frame=self.card.steps_per_frame,
            entries=self.entries,
            calibration_episodes=_calibration_episodes(dataset),
            shortest={episode.task: len(episode) for episode in reversed(by_length)},
            longest={episode.task: len(episode) for episode in by_length},
            versions={"dreamreel": dreamreel.__version__} | {name: version(name) for name in ("torch", "diffusers")},
        )

    def _gate_code_id(self, kind: type) -> str | None:
        has_such_gates = any(isinstance(gate, kind) for gate in extra_gates(self.gate_code))
        return self.gate_code.fingerprint() if self.gate_code and has_such_gates else None

    def needs(self, on_gpus: bool) -> Needs:
        """Return what each working machine must offer."""
        card = self.stated_card
        checks = machine_checks(card, with_guardrail=True)
        if self.idm:
            checks.append(self.idm.require_readable)
        if self.gate_code:
            checks.append(self.gate_code.fingerprint)
        if self.simulator:
            checks.append(partial(require_runs, self.simulator))
        device = "cuda" if on_gpus else "cpu"
        return Needs(on_gpus, checks, partial(family_of(card).memory_bytes, card, device, self.config.sampler))


def open_run(out: str) -> Store:
    """Return the store of a run that is new or may go on. Raises InputError if `out` holds anything else."""
    store = open_out(out)
    store.require_unused(MANIFEST, "a dreamreel run")
    if store.exists(MANIFEST):
        try:
            read_manifest(store)
        except DamagedManifestError:
            if not store.sizes("rollouts"):  # otherwise it is a run all the same, and the file is written anew
                raise InputError(f"{store.where(MANIFEST)} is not a run's\n  choose a new or empty location") from None
    return store


def make_plan(config: RunConfig, store: Store | None = None) -> Plan:
    """Check the settings against the data and the models, and write nothing. `store` takes the place of `out`."""
    require_checks(config.waive)
    run_store = store or open_run(config.out)
    dataset = select_real(find_dataset(config.dataset), config.split, config.episodes, config.tasks)
    if store is None:
        open_out(config.out, dataset)
    card, idm = _find_models(config, dataset)
    require_labels(dataset)
    check_sampler(card, config.sampler)
    check_context(card, config.context)
    gate_code = UserCode.read(config.extra_gates) if config.extra_gates else None
    extra_gates(gate_code)
    plan = Plan(config, run_store, dataset, card, idm, gate_code, make_entries(config, dataset, card))
    if config.simulator_python and not config.simulator:
        raise InputError("simulator_python is set, and simulator is not\n  add simulator=robosuite, or another")
    return _with_simulator(plan, config.simulator) if config.simulator else plan


def _with_simulator(plan: Plan, name: str) -> Plan:
    """Return the plan with its simulator, and with a scene for every entry."""
    dataset = plan.dataset
    simulator = find_simulator(name, plan.config.simulator_python, dataset)
    for number, entry in enumerate(plan.entries):
        if entry.episode is None and entry.scene is None:
            raise InputError(
                f"entry {number} of {plan.config.entries} starts from an image, of which the simulator has no scene\n"
                "  leave out `simulator`, or make the entries with `dreamreel scenes`"
            )
    played = {entry.episode for entry in plan.entries if entry.episode is not None}
    if any(entry.scene for entry in plan.entries):
        played.update(evenly_spaced(dataset.numbers, CHECKS_FOR_NEW_SCENES))
    by_task = sorted(played, key=lambda number: (dataset.episode(number).task, number))
    scene_ids = {number: scene_id(scene_of(number, dataset.episode(number), dataset)) for number in by_task}
    entries = [
        entry if entry.episode is None else replace(entry, scene_id=scene_ids[entry.episode]) for entry in plan.entries
    ]
    return replace(plan, entries=entries, simulator=simulator, real_scene_ids=scene_ids)


def _find_models(config: RunConfig, dataset: Dataset) -> tuple[Card, IdmSource | None]:
    """Both are checked before either is refused, so that one message has every command that is needed."""
    refusals = []
    card = None
    idm = None
    try:
        card = fit_card(config.model, dataset)
    except InputError as error:
        refusals.append(str(error))
    try:
        if config.until != "generate":
            idm = find_idm(config.idm)
            idm.require_fits(dataset.schema, dataset.location)
    except InputError as error:
        refusals.append(str(error))
    if refusals or card is None:
        raise InputError("\n".join(refusals))
    return card, idm


def _calibration_episodes(dataset: Dataset) -> dict[int, int]:
    """Episodes taken evenly over the tasks, each with the frame at which it begins."""
    by_task = sorted(zip(dataset.numbers, dataset.episodes, strict=True), key=lambda pair: pair[1].task)
    places = np.unique(np.linspace(0, len(by_task) - 1, MAX_CALIBRATION_EPISODES).round().astype(int))
    chosen = [by_task[place] for place in places]
    shares = cycle(CALIBRATION_STARTS)
    return {number: int(next(shares) * len(episode)) for number, episode in chosen}
