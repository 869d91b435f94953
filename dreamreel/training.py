"""`dreamreel idm train` and `dreamreel finetune`: check the input, claim `out`, and train here or on a cluster."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING

from dreamreel.config import FinetuneConfig, IdmConfig
from dreamreel.locations import find_card, find_dataset, fit_card, open_out
from dreamreel.run.cluster import on_cluster
from gen.card import CARD, Card
from gen.load import check_runnable, load_redraw
from gen.tiling import arrange
from idm.split import split_episodes
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.plain import build, from_json, require_format, to_json
from reelkit.progress import say
from reelkit.store import Store, open_store

if TYPE_CHECKING:
    from idm.evaluate import Scores

CLAIM, LOSSES = "training.json", "losses.png"


def train_idm(config: IdmConfig) -> "Scores":
    """Train, calibrate, and score on held-out episodes. The same call resumes."""
    dataset = _filmed(config.dataset)
    split_episodes(dataset, config.seed)
    model = fit_card(config.model, dataset).fingerprint() if config.model else None
    small = config.backbone == "small"
    size = config.size or (min(96, max(32, min(c.height for c in dataset.schema.cameras) // 16 * 16)) if small else 224)
    if size % (16 if small else 14):
        raise InputError(f"size={size} must divide by {16 if small else 14} for this backbone")
    out = _claim(config, dataset, model=model, size=size)

    from dreamreel.scoring import SCORES
    from idm.evaluate import Scores

    if not out.exists(SCORES):
        _launch(
            partial(_train_idm, replace(config, dataset=dataset.location, out=out.location), size), config.workers, out
        )
    return build(Scores, from_json(out.read(SCORES), out.where(SCORES)), out.where(SCORES))


def _train_idm(config: IdmConfig, size: int) -> None:
    from dreamreel.report.plots import loss_curves
    from dreamreel.scoring import assess
    from idm import train
    from reelkit.training import rank
    from reelkit.weights import default_device

    dataset, out, redraw = find_dataset(config.dataset), open_store(config.out), None
    if config.model:
        redraw = load_redraw(fit_card(config.model, dataset), dataset.schema.cameras, str(default_device()))
    split = split_episodes(dataset, config.seed)
    recipe = train.Recipe(backbone=config.backbone, size=size, steps=config.steps, batch=config.batch, seed=config.seed)
    idm, losses = train.train_idm(split, dataset.schema, recipe, out, redraw)
    if rank() == 0:
        out.write(LOSSES, loss_curves(losses))
        assess(idm, split.scoring, out)


def finetune(config: FinetuneConfig) -> str:
    """Returns the folder of the tuned model, which `model=` takes. The same call resumes."""
    dataset = _filmed(config.dataset)
    base = None if config.base == "miniature" else _base_card(config, dataset)
    out = _claim(config, dataset, base=base and base.fingerprint())
    if not out.exists(CARD):
        _launch(
            partial(_finetune, replace(config, dataset=dataset.location, out=out.location), base), config.workers, out
        )
    return out.location


def _base_card(config: FinetuneConfig, dataset: Dataset) -> Card:
    card, cameras = find_card(config.base), dataset.schema.cameras
    if card.family not in ("predict2", "predict2.5") or card.adapter:
        raise InputError(f"base={config.base} must be `miniature`, or a Predict2 or Predict2.5 card with no adapter")
    check_runnable(card)
    if config.tiles == "tight":
        height, width = (-(-max(getattr(c, side) for c in cameras) // 16) * 16 for side in ("height", "width"))
        card = replace(card, tiles=arrange(cameras, "row"), height=height, width=width * len(cameras))
    # The clips are consecutive frames, so one generated frame is one control step.
    return replace(card.fitted(dataset.schema), steps_per_frame=1, fps=None, schema=dataset.schema)


def _finetune(config: FinetuneConfig, base: Card | None) -> None:
    from dreamreel.report.plots import loss_curves
    from gen.lora import train_lora
    from gen.miniature import train_miniature
    from reelkit.training import rank

    dataset, out, steps, seed = find_dataset(config.dataset), open_store(config.out), config.steps, config.seed
    episodes = [episode for episode in dataset.episodes if episode.origin.repeat_of is None]
    if base:
        batch = config.batch or 1
        losses = train_lora(
            base, episodes, out, steps=steps, batch=batch, lora_rank=config.rank, rate=config.rate, seed=seed
        )
    else:
        codec_steps, batch = config.codec_steps or steps, config.batch or 192
        losses = train_miniature(
            episodes, dataset.schema, out, codec_steps=codec_steps, steps=steps, batch=batch, seed=seed
        )
    if rank() == 0:
        out.write(LOSSES, loss_curves(losses))


def _filmed(name: str) -> Dataset:
    dataset = find_dataset(name)
    if not dataset.schema.cameras:
        raise InputError(f"{dataset.location} has no camera, and models learn from pictures")
    return dataset


def _claim(config: IdmConfig | FinetuneConfig, dataset: Dataset, **resolved: object) -> Store:
    """`out` may hold only this very training, whose checkpoints it then goes on from."""
    out = open_out(config.out, dataset)
    out.require_unused(CLAIM, "a training run")
    settings = asdict(config) | resolved | {"format": 1, "dataset": dataset.fingerprint, "out": None, "workers": None}
    stored = from_json(out.create(CLAIM, to_json(settings, indent=2)), out.where(CLAIM))
    require_format(stored.get("format"), 1, out.where(CLAIM))
    for key, value in stored.items():
        if settings.get(key) != value:
            raise InputError(
                f"{out.location} holds another training run: its {key} is {value}, not {settings.get(key)}\n"
                "  nothing was changed: choose a new out"
            )
    say(f"training into {out.location}")
    return out


def _launch(work: Callable[[], None], workers: int, out: Store) -> None:
    if workers == 1 and not on_cluster():
        work()
    else:
        from dreamreel.run.launch import launch

        launch(work, workers, out)
