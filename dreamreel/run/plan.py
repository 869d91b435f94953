"""Everything about a run that can be checked before any model loads, and the request that follows from it."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from itertools import cycle

import numpy as np

import dreamreel
from dreamreel.cluster.preflight import Needs
from dreamreel.config import RunConfig
from dreamreel.curate.selection import select_real
from dreamreel.curate.verdict import require_checks
from dreamreel.locations import find_dataset, find_idm, fit_card, open_out, require_even_sizes, require_idm_fits
from dreamreel.run.entries import Entry, make_entries
from dreamreel.run.identity import CHUNK_MEASURES, LABEL_MEASURES, code_id, inherited_folder, model_id, video_id
from dreamreel.run.manifest import MANIFEST, DamagedManifestError, RunManifest, read_manifest, request_key
from dreamreel.run.workers.generator import GeneratorSettings
from gen import guardrail
from gen.card import Card
from gen.load import check_sampler, machine_checks
from gen.memory import generation_bytes
from gen.sources import pinned
from idm.card import idm_fingerprint, require_idm
from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.lerobot.labels import require_labels
from reelkit.lerobot.reader import Dataset
from reelkit.migrations import card_fingerprint_of_format_1
from reelkit.storage.store import Store

MOST_SURVEYED = 48  # real episodes


@dataclass(frozen=True, eq=False)
class Plan:
    """The properties read weights and video, so they are asked for only after the machines have been checked."""

    config: RunConfig
    store: Store
    dataset: Dataset  # the real episodes that may be used
    stated_card: Card
    idm: Store | None  # a run that stops before labelling needs none
    entries: list[Entry]

    @cached_property
    def card(self) -> Card:
        return pinned(self.stated_card)

    @cached_property
    def model(self) -> str:
        return model_id(self.card)

    def is_model(self, model: str) -> bool:
        """Whether a run's stored fingerprint is that of this model."""
        first_form = f"{self.card.family}-{card_fingerprint_of_format_1(asdict(self.stated_card))}"
        return model in (self.model, first_form)

    @cached_property
    def made_by(self) -> str:
        """The hash of all that a chunk depends on, besides its entry."""
        config = self.config
        return digest(self.dataset.fingerprint, video_id(self.dataset), self.model, config.sampler, config.context)

    @cached_property
    def inherited_folder(self) -> str | None:
        config = self.config
        return inherited_folder(
            self.store, self.made_by, self.dataset, self.stated_card, config.sampler, config.context
        )

    @cached_property
    def prompts(self) -> list[str]:
        return sorted({entry.prompt for entry in self.entries})

    @cached_property
    def request(self) -> RunManifest:
        config = self.config
        dataset = self.dataset
        rollouts = self.inherited_folder or f"rollouts/{self.made_by}"
        idm = idm_fingerprint(self.idm) if self.idm else "none"
        encodings = [dataset.template.encoding(camera.key) for camera in dataset.schema.cameras]
        labels = f"labels/{digest(self.made_by, idm, code_id(LABEL_MEASURES), dataset.numbers, encodings)}"
        measured_by = digest(code_id(CHUNK_MEASURES), dataset.numbers)
        by_length = sorted(dataset.episodes, key=len)
        prompt_check = f"{rollouts}/prompts-{digest(self.prompts, guardrail.VERSION)}"
        return RunManifest(
            key=request_key(config, self.entries, labels, measured_by, dataset.template),
            config=config,
            dataset=dataset.location,
            schema=dataset.schema,
            model=self.model,
            idm=idm,
            rollouts=rollouts,
            labels=labels,
            measured_by=measured_by,
            prompt_check=prompt_check if self.card.is_cosmos else None,
            rejects_unfinished=config.stop == "done",
            fps=dataset.schema.fps,
            steps_per_frame=self.card.steps_per_frame or 1,
            entries=self.entries,
            surveyed=_surveyed(dataset),
            shortest={episode.task: len(episode) for episode in reversed(by_length)},
            longest={episode.task: len(episode) for episode in by_length},
            versions={"dreamreel": dreamreel.__version__} | {name: version(name) for name in ("torch", "diffusers")},
        )

    @property
    def generator_settings(self) -> GeneratorSettings:
        config = self.config
        request = self.request
        return GeneratorSettings(
            config.sampler, config.context, self.model, request.measured_by, request.milestones_key
        )

    def needs(self, on_gpus: bool) -> Needs:
        card = self.stated_card
        checks = machine_checks(card, with_guardrail=True)
        if self.idm:
            checks.append(partial(require_idm, self.idm.location))
        needs = Needs(on_gpus, checks)
        if not card.is_cosmos:
            return needs
        device = "cuda" if on_gpus else "cpu"
        return replace(needs, memory_bytes=partial(generation_bytes, card, device, self.config.sampler))


def make_plan(config: RunConfig) -> Plan:
    """Reads, and writes nothing."""
    require_checks(config.waive)
    store = open_out(config.out)
    store.require_unused(MANIFEST, "a dreamreel run")
    if store.exists(MANIFEST):
        try:
            read_manifest(store)
        except DamagedManifestError:
            if not store.sizes("rollouts"):  # otherwise it is a run all the same, and the file is written anew
                raise InputError(f"{store.where(MANIFEST)} is not a run's\n  choose a new or empty location") from None
    dataset = select_real(find_dataset(config.dataset), config.split, config.episodes, config.tasks)
    open_out(config.out, dataset)

    # Both are checked before either is refused, so that one message has every command that is needed.
    refusals, card, idm = [], None, None
    try:
        card = fit_card(config.model, dataset)
    except InputError as error:
        refusals.append(str(error))
    try:
        if config.until != "generate":
            idm, idm_card = find_idm(config.idm)
            require_idm_fits(config.idm, idm_card, dataset.schema, dataset.location)
    except InputError as error:
        refusals.append(str(error))
    if refusals or card is None:
        raise InputError("\n".join(refusals))

    require_labels(dataset)
    check_sampler(card, config.sampler)
    require_even_sizes(dataset)
    return Plan(config, store, dataset, card, idm, make_entries(config, dataset, card))


def _surveyed(dataset: Dataset) -> dict[int, int]:
    """Evenly over tasks. Half begin in the middle, as rollouts may: most measures are relative to the start frame."""
    by_task = sorted(zip(dataset.numbers, dataset.episodes, strict=True), key=lambda pair: pair[1].task)
    evenly = np.unique(np.linspace(0, len(by_task) - 1, MOST_SURVEYED).round().astype(int))
    shares = cycle([0, 0.45, 0, 0.15, 0, 0.6, 0, 0.3])
    return {by_task[index][0]: int(next(shares) * len(by_task[index][1])) for index in evenly}
