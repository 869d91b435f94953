"""`training.json`, which says what training an `out` holds. Only that same training may go on there."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import count
from typing import Any

from dreamreel.config import FinetuneConfig, IdmConfig
from dreamreel.run.identity import video_id
from gen.card import Card
from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.lerobot.reader import Dataset
from reelkit.migrations import upgrade_claim
from reelkit.progress import log
from reelkit.serialization import from_json, require_format, to_json
from reelkit.storage.store import Store

CLAIM = "training.json"
FORMAT = 3
EARLIER = "earlier"  # the folder of the results that training has since gone on from
# These do not change the result, or do so only through the episodes, which are hashed.
_NOT_CLAIMED = "out", "workers", "device", "split", "tasks"
_LENGTHS = "steps", "codec_steps"
_DIFFERENCES = {
    "dataset": "it was on another dataset",
    "footage": "the dataset's video has changed since",
    "episodes": "it was on other episodes: see `split`, `episodes` and `tasks`",
    "model": "it was for another model, or that model's weights have changed",
    "start_images": "it was on other start images",
    "base": "it was on another base, or that base's weights have changed",
}

Settings = dict[str, Any]


def claim(
    out: Store,
    config: IdmConfig | FinetuneConfig,
    dataset: Dataset,
    card: Card | None,
    results: Sequence[str],
    **resolved: object,
) -> Settings:
    """Refuse an `out` that holds other training, and return the settings to train with.

    `results` are the keys that training leaves, of which the first shows that it has ended. If it has, and is now to go
    on for more steps, they are moved to a folder of their own. `resolved` replaces some of the config's values.
    """
    wanted = {key: value for key, value in asdict(config).items() if key not in _NOT_CLAIMED} | resolved
    wanted |= {
        "format": FORMAT,
        "dataset": dataset.fingerprint,
        "footage": video_id(dataset),
        "episodes": digest(dataset.numbers),
    }
    claimed = _completed(wanted, stored=None)
    data = out.create(CLAIM, to_json(claimed, indent=2))
    has_ended = out.exists(results[0])
    has_checkpoints = any(key.endswith(".pt") for key in out.sizes("checkpoints"))
    # A first try that failed has left nothing that other settings could be mixed up with.
    if has_ended or has_checkpoints:
        stored = _upgraded(from_json(data, out.where(CLAIM)), claimed, dataset, card, out)
        claimed = _completed(wanted, stored)
        _require_continuation(stored, claimed, out, has_ended)
        if has_ended and _is_longer(stored, claimed):
            _keep_earlier(out, results)
            if not has_checkpoints:
                log.warning(f"{out.location} has no checkpoints any more, so training starts again from step 0")
    elif data != to_json(claimed, indent=2):
        for key in out.sizes("checkpoints"):  # what it had prepared from its own dataset and model
            out.delete(key)
    if data != to_json(claimed, indent=2):
        out.write(CLAIM, to_json(claimed, indent=2))
    return claimed


def _completed(wanted: Settings, stored: Settings | None) -> Settings:
    """Add the settings of `finetune` that depend on how its training began."""
    if "codec_steps" not in wanted:
        return wanted
    if stored is None or "codec_steps" not in stored:
        return wanted | {"codec_steps": wanted["codec_steps"] or wanted["steps"], "holds_out": True}
    # More `steps` leave the autoencoder as it is, since the transformer could not go on over other latents.
    codec_steps = stored["codec_steps"]
    if wanted["steps"] < stored["steps"]:
        codec_steps = min(codec_steps, wanted["steps"])
    return wanted | {"codec_steps": wanted["codec_steps"] or codec_steps, "holds_out": stored["holds_out"]}


def _upgraded(stored: Settings, current: Settings, dataset: Dataset, card: Card | None, out: Store) -> Settings:
    """Return a stored claim in today's format."""
    require_format(stored.get("format"), FORMAT, out.where(CLAIM))
    if stored["format"] == FORMAT:
        return stored
    stored = upgrade_claim(stored, current, dataset, asdict(card) if card else None) | {"format": FORMAT}
    # Before format 3 only a LoRA had a `rate`, and a miniature was trained on every episode.
    is_lora = stored.get("base") is not None
    if not is_lora:
        stored["rate"] = current.get("rate")
    if "codec_steps" in stored:
        stored |= {"codec_steps": stored["codec_steps"] or stored["steps"], "holds_out": is_lora}
    return stored


def _is_longer(stored: Settings, wanted: Settings) -> bool:
    return any(wanted[key] > stored[key] for key in _LENGTHS if key in wanted and key in stored)


def _require_continuation(stored: Settings, wanted: Settings, out: Store, has_ended: bool) -> None:
    """Raise InputError unless the wanted training is the stored one, or can go on from it."""

    def may_change(key: str) -> bool:
        if key in _LENGTHS:  # before the end, only the checkpoints know how many steps are done
            return not has_ended or wanted[key] > stored[key]
        if key == "rate":  # a lower one helps training that has diverged
            return _is_longer(stored, wanted) or (not has_ended and wanted[key] < stored[key])
        return False

    for key, value in wanted.items():
        if stored.get(key) != value and not (key in stored and may_change(key)):
            difference = _DIFFERENCES.get(key, f"its {key} is {stored.get(key)}, not {value}")
            raise InputError(
                f"{out.location} holds another training run: {difference}\n  nothing was changed: choose a new out"
            )


def _keep_earlier(out: Store, results: Sequence[str]) -> None:
    """Move the results into the next numbered folder, with a copy of their claim. They can be used from there."""
    folders = (out.child(f"{EARLIER}/{number}") for number in count(1))
    earlier = next(folder for folder in folders if not folder.exists(CLAIM))
    for key in *results, CLAIM:
        if (data := out.get(key)) is not None:
            earlier.write(key, data)
    for key in results:
        out.delete(key)
    log.info(f"training goes on, and its earlier result is now in {earlier.location}")
