"""Everything that can be checked, and what the run will cost, before any model loads."""

from dataclasses import dataclass
from importlib.metadata import version
from itertools import cycle

import numpy as np

import dreamreel
from dreamreel.config import RunConfig
from dreamreel.locations import find_dataset, find_idm, fit_card, open_out, require_idm_fits
from dreamreel.run.cluster import capacity, on_cluster, require_shared
from dreamreel.run.entries import make_entries
from dreamreel.run.request import REQUEST, Request, read_request, request_key
from dreamreel.run.status import status
from gen.card import Card
from gen.load import check_runnable
from idm.card import idm_fingerprint
from idm.split import require_labels
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.plain import digest
from reelkit.progress import duration
from reelkit.store import Store

MOST_SURVEYED = 48  # real episodes


@dataclass(frozen=True, eq=False)
class Plan:
    request: Request
    store: Store
    dataset: Dataset
    card: Card
    idm: str | None  # its location; a run that stops before labelling needs none


def make_plan(config: RunConfig) -> Plan:
    """Reads, and writes nothing."""
    store = open_out(config.out)
    store.require_unused(REQUEST, "a dreamreel run")
    if store.exists(REQUEST):
        read_request(store)
    dataset = find_dataset(config.dataset)
    open_out(config.out, dataset)

    # Both are checked before either is refused, so that one message has every command that is needed.
    refusals, card, idm, idm_id = [], None, None, "none"
    try:
        card = fit_card(config.model, dataset)
    except InputError as error:
        refusals.append(str(error))
    try:
        if config.until != "generate":
            idm, idm_card = find_idm(config.idm)
            require_idm_fits(config.idm, idm_card, dataset.schema, dataset.location)
            idm_id = idm_fingerprint(idm)
    except InputError as error:
        refusals.append(str(error))
    if refusals or card is None:
        raise InputError("\n".join(refusals))

    require_labels(dataset)
    check_runnable(card, config.sampler)
    for camera in dataset.schema.cameras:
        if camera.height % 2 or camera.width % 2:
            raise InputError(f"{camera.key} is {camera.width}x{camera.height}, and video needs even sizes")
    entries = make_entries(config, dataset, card)

    model = f"{card.family}-{card.fingerprint()}"
    footage = sorted(size for key, size in dataset.files.items() if key.endswith(".mp4"))
    made_by = digest(dataset.fingerprint, footage, model, config.sampler, config.context)
    labels = f"labels/{digest(made_by, idm_id)}"
    shortest: dict[str, int] = {}
    for episode in dataset.episodes:
        shortest[episode.task] = min(len(episode), shortest.get(episode.task, len(episode)))
    request = Request(
        key=request_key(config, labels, entries),
        config=config,
        dataset=dataset.location,
        model=model,
        idm=idm_id,
        rollouts=f"rollouts/{made_by}",
        labels=labels,
        fps=dataset.schema.fps,
        steps_per_frame=card.steps_per_frame or 1,
        entries=entries,
        surveyed=_surveyed(dataset),
        shortest=shortest,
        versions={"dreamreel": dreamreel.__version__} | {name: version(name) for name in ("torch", "diffusers")},
    )
    return Plan(request, store, dataset, card, idm.location if idm else None)


def _surveyed(dataset: Dataset) -> dict[int, int]:
    """Evenly over tasks. Half begin in the middle, as rollouts may: most measures are relative to the start frame."""
    by_task = sorted(zip(dataset.numbers, dataset.episodes, strict=True), key=lambda pair: pair[1].task)
    evenly = np.unique(np.linspace(0, len(by_task) - 1, MOST_SURVEYED).round().astype(int))
    shares = cycle([0, 0.45, 0, 0.15, 0, 0.6, 0, 0.3])
    return {by_task[index][0]: int(next(shares) * len(by_task[index][1])) for index in evenly}


def use_gpus(plan: Plan) -> bool:
    """Checks the cluster, which must be connected."""
    config, (gpus, _) = plan.request.config, capacity()
    if on_cluster():
        require_shared(plan.store)
    if config.device == "auto" and not gpus and plan.card.family != "miniature":
        raise InputError(
            "Cosmos needs a GPU, and Ray sees none\n  run this where there is one; on a cluster that adds GPUs on "
            "demand say device=cuda; or say device=cpu, and expect hours for each chunk"
        )
    if config.device == "cuda" and not gpus and not on_cluster():
        raise InputError("device=cuda, but this machine has no GPU")
    return config.device == "cuda" or (config.device == "auto" and gpus > 0)


@dataclass(frozen=True)
class Cost:
    entries: int
    chunks: int  # at most, before retries
    spare_chunks: int  # the ceiling on what retries may add
    seconds_per_chunk: float
    gpu_hours: float
    spare_gpu_hours: float
    gigabytes: float
    basis: str
    device: str  # what the hours are of: GPU or CPU

    def __str__(self) -> str:
        size = f"{self.gigabytes:,.1f} GB" if self.gigabytes >= 1 else f"{max(1, round(self.gigabytes * 1000))} MB"
        return (
            f"{self.entries:,} entries, at most {self.chunks:,} chunks: "
            f"{duration(max(1, self.gpu_hours * 3600))} of {self.device} time, and {size}\n"
            f"retries may add at most {self.spare_chunks:,} chunks, or {duration(self.spare_gpu_hours * 3600)}\n"
            f"{self.seconds_per_chunk:.3g} s a chunk, {self.basis}"
        )


def cost_of(plan: Plan) -> Cost:
    config, card, entries = plan.request.config, plan.card, len(plan.request.entries)
    if config.pilot:
        pilot = status(config.pilot)
        if pilot.seconds_per_chunk is None:
            raise InputError(f"the pilot at {config.pilot} has made no chunk yet")
        if (pilot.model, pilot.sampler) != (plan.request.model, config.sampler):
            raise InputError(
                f"the pilot at {config.pilot} used another model or sampler, so its pace says nothing here"
            )
        seconds, size = pilot.seconds_per_chunk, pilot.bytes_per_chunk
        device = "GPU" if pilot.device == "cuda" else "CPU"
        basis = f"measured in {config.pilot}, on a {device}"
    else:
        pixels = card.frames * card.width * card.height
        # NVIDIA publishes 50 s for 2B and 176 s for 14B, for 93 frames of 768x432 on an H200.
        published = (176 if "14B" in card.weights else 50) * pixels / (93 * 768 * 432)
        tiny = card.family == "miniature"
        seconds, size, device = 0.1 if tiny else published, pixels * 0.35, "CPU" if tiny else "GPU"
        basis = f"an estimate {'on a CPU' if tiny else 'from the speeds that NVIDIA publishes'}; pilot=RUN measures it"
    chunks, spare = entries * config.chunks, entries * config.spare_chunks
    hours = chunks * seconds / 3600, spare * seconds / 3600
    return Cost(entries, chunks, spare, seconds, *hours, chunks * size / 1e9, basis, device)
