"""`dreamreel idm train` and `dreamreel finetune`: check the input and the machines, claim `out`, and train."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from dreamreel.claim import CLAIM, claim
from dreamreel.cluster.connect import connected
from dreamreel.cluster.launch import launch, needs_ray
from dreamreel.cluster.preflight import Needs, check_machines, use_gpus
from dreamreel.config import FinetuneConfig, IdmConfig
from dreamreel.curate.selection import Reasons, select_real
from dreamreel.locations import find_card, find_dataset, fit_card, open_out
from dreamreel.run.entries import Entry
from dreamreel.start_images import entries_with_state, labelled_frames
from gen.card import CARD, Card
from gen.chain import reconstructed_chunks
from gen.families import family_of
from gen.family import Family, TuningSettings
from gen.files import Files
from gen.load import load_autoencoder, machine_checks
from gen.sources import fingerprint, pinned
from gen.tuning import tuning_base
from idm import card as idm_card
from idm.card import idm_fingerprint
from idm.split import split_episodes
from reelkit.episode import Episode, Views
from reelkit.errors import InputError
from reelkit.hardware import enough_memory, require_cuda
from reelkit.hashing import digest
from reelkit.lerobot.reader import Dataset
from reelkit.progress import log
from reelkit.serialization import from_json, parse_as
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store

if TYPE_CHECKING:
    import torch

    from idm.evaluate import Scores
    from idm.reconstructed import ReconstructEpisode

LOSSES = "losses.png"
SCORED_IDM = "checkpoints/fingerprint.txt"  # of the IDM that training ended with
LESS_MEMORY = "lower `batch`, or use a larger GPU"
SMALL_PATCH = 16  # pixels; the size of a view must divide by its backbone's patch
DINO_PATCH = 14
MIN_SMALL_SIZE = 32  # pixels; by default the small backbone takes the cameras' own size, within these limits
MAX_SMALL_SIZE = 96
DINO_SIZE = 224


def train_idm(config: IdmConfig) -> "Scores":
    """Train, calibrate, and score on held-out episodes. The same call resumes, and more `steps` go on."""
    dataset, out = _inputs(config)
    split_episodes(dataset, config.seed)  # data that cannot be split is refused before anything starts
    card = fit_card(config.model, dataset) if config.model else None
    size = _view_size(config, dataset)
    starts = entries_with_state(config.start_images, dataset, card) if config.start_images else []
    checks = family_of(card).autoencoder_checks(card) if card else []
    if config.backbone != "small":
        checks.append(partial(_require_backbone, config.backbone))

    from dreamreel.scoring import PLOTS, SCORES

    results = SCORES, idm_card.CARD, idm_card.WEIGHTS, PLOTS, LOSSES
    with _cluster(config):
        on_gpus = use_gpus(config.device, needs_gpu=False)
        findings = check_machines(Needs(on_gpus, checks), out)
        pinned_card = card and pinned(card)
        model_id = pinned_card and fingerprint(pinned_card)
        starts_id = digest([(each.start_image_id, each.start_state) for each in starts]) if starts else None
        claim(out, config, dataset, card, results, model=model_id, size=size, start_images=starts_id)
        if _read_scores(out) is None:
            located = replace(config, dataset=dataset.location, out=out.location)
            train = partial(_train_idm, located, dict(dataset.left_out), pinned_card, size, starts)
            launch(train, config.workers, on_gpus, findings, out)
    scores = _read_scores(out)
    assert scores
    return scores


def _view_size(config: IdmConfig, dataset: Dataset) -> int:
    patch = SMALL_PATCH if config.backbone == "small" else DINO_PATCH
    smallest = min(camera.height for camera in dataset.schema.cameras)
    small_size = min(MAX_SMALL_SIZE, max(MIN_SMALL_SIZE, smallest // patch * patch))
    size = config.size or (small_size if config.backbone == "small" else DINO_SIZE)
    if size % patch:
        raise InputError(f"size={size} must divide by {patch} for this backbone")
    return size


def _require_backbone(location: str) -> None:
    if not location.startswith("hf://") and not open_store(location).exists("config.json"):
        raise InputError(
            f"backbone={location} must be `small`, a folder that holds a DINOv2, or hf://facebook/dinov2-small"
        )
    Files(location, None, ["config.json"]).require_access()


def _read_scores(out: Store) -> "Scores | None":
    """None until training has ended, or if the scores or the IDM are damaged. The checkpoints then give both again."""
    from dreamreel.scoring import SCORES
    from idm.evaluate import Scores

    try:
        fingerprint_now = idm_fingerprint(out).encode()
        if out.get(SCORED_IDM) not in (None, fingerprint_now):
            return None
        return parse_as(Scores, from_json(out.read(SCORES), SCORES), SCORES)
    except (FileNotFoundError, InputError):
        return None


def _train_idm(
    config: IdmConfig, left_out: Reasons, model: Card | None, size: int, starts: list[Entry], device_name: str
) -> None:
    from dreamreel.report.plots import loss_curves
    from dreamreel.scoring import assess
    from idm import train
    from idm.fit import TrainConfig
    from idm.model import Idm
    from reelkit.training.distributed import rank

    dataset, out, device = _begin(config, left_out, device_name)
    split = split_episodes(dataset, config.seed)
    train_config = TrainConfig(
        backbone=config.backbone, size=size, steps=config.steps, batch=config.batch, seed=config.seed, lr=config.rate
    )
    with enough_memory("this training", LESS_MEMORY):
        reconstruct = reconstruct_through(model, dataset, device_name) if model else None
        start_images = labelled_frames(starts, dataset, model) if model else ()
        losses = train.train_idm(split, dataset.schema, train_config, out, device, reconstruct, start_images)
    if rank() == 0:
        out.write(LOSSES, loss_curves(losses))
        out.write(SCORED_IDM, idm_fingerprint(out).encode())
        assess(Idm.load(out, device), split.scoring, out)  # as it is stored, in half precision


def reconstruct_through(card: Card, dataset: Dataset, device: str) -> "ReconstructEpisode":
    """Return a function that passes an episode through the model's tiling and autoencoder, chunk by chunk."""
    autoencode = load_autoencoder(card, device)

    def reconstruct(episode: Episode) -> Iterator[Views]:
        chunks = reconstructed_chunks(
            autoencode, lambda numbers: card.tiling.join(episode.views(numbers)), range(len(episode)), card.frames
        )
        left = len(episode)
        for number, chunk in enumerate(chunks):
            new = chunk[1:] if number else chunk
            yield card.tiling.split(new[:left], dataset.schema.cameras)
            left -= len(new)

    return reconstruct


def finetune(config: FinetuneConfig) -> str:
    """Train a world model, and return its folder, which `model=` takes.

    The same call resumes, and more `steps` go on from the checkpoint.
    """
    dataset, out = _inputs(config)
    family, base = tuning_base(config.base, find_card, dataset.schema, tight_tiles=config.tiles == "tight")
    with _cluster(config):
        on_gpus = use_gpus(config.device, family.needs_gpu, "many minutes for each step")
        checks = machine_checks(base, with_guardrail=False) if base else []
        memory_bytes = partial(family.tuning_memory_bytes, base, "cuda" if on_gpus else "cpu", config.batch)
        findings = check_machines(Needs(on_gpus, checks, memory_bytes), out)
        card = base and pinned(base)
        results = CARD, *family.tuned_keys, LOSSES
        lr = config.rate or family.default_lr
        claimed = claim(out, config, dataset, base, results, base=card and fingerprint(card), rate=lr)
        if not out.exists(CARD):
            settings = TuningSettings(
                steps=config.steps,
                autoencoder_steps=claimed["codec_steps"],
                batch=config.batch,
                lora_rank=config.rank,
                lr=lr,
                seed=config.seed,
                holds_out=claimed["holds_out"],
            )
            located = replace(config, dataset=dataset.location, out=out.location)
            train = partial(_finetune, located, dict(dataset.left_out), family, card, settings)
            launch(train, config.workers, on_gpus, findings, out)
    return out.location


def _finetune(
    config: FinetuneConfig,
    left_out: Reasons,
    family: Family,
    base: Card | None,
    settings: TuningSettings,
    device_name: str,
) -> None:
    from dreamreel.report.plots import loss_curves
    from reelkit.training.distributed import rank

    dataset, out, device = _begin(config, left_out, device_name)
    with enough_memory("this training", LESS_MEMORY):
        losses = family.tune(base, dataset.episodes, dataset.schema, out, settings, device)
    if rank() == 0:
        out.write(LOSSES, loss_curves(losses))


def _inputs(config: IdmConfig | FinetuneConfig) -> tuple[Dataset, Store]:
    dataset = select_real(find_dataset(config.dataset), config.split, config.episodes, config.tasks)
    if not dataset.schema.cameras:
        raise InputError(f"{dataset.location} has no camera, and models learn from images")
    if max(map(len, dataset.episodes)) < 2:
        raise InputError(f"the episodes of {dataset.location} have one frame each, and models learn from motion")
    out = open_out(config.out, dataset)
    out.require_unused(CLAIM, "a training run")
    return dataset, out


def _cluster(config: IdmConfig | FinetuneConfig) -> AbstractContextManager[None]:
    return connected() if needs_ray(config.workers) else nullcontext()


def _begin(
    config: IdmConfig | FinetuneConfig, left_out: Reasons, device_name: str
) -> tuple[Dataset, Store, "torch.device"]:
    """In each training process: its dataset, its `out`, and its device."""
    import torch

    device = torch.device(device_name)
    hardware = "the CPU"
    if device.type == "cuda":
        torch.cuda.set_device(device)
        hardware = f"{device} ({require_cuda().name})"
    log.info(f"training on {hardware}, into {config.out}")
    return find_dataset(config.dataset).without(left_out), open_store(config.out), device
