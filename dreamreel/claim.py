"""`training.json`, which says what training an `out` holds. Only that same training may go on there."""

from dataclasses import asdict
from typing import Any

from dreamreel.config import FinetuneConfig, IdmConfig
from dreamreel.run.identity import video_id
from gen.card import Card
from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.lerobot.reader import Dataset
from reelkit.migrations import upgrade_claim
from reelkit.serialization import from_json, require_format, to_json
from reelkit.storage.store import Store

CLAIM = "training.json"
FORMAT = 2
# These do not change the result, or do so only through the episodes, which are hashed.
_NOT_CLAIMED = "out", "workers", "device", "split", "tasks"
_DIFFERENCES = {
    "dataset": "it was on another dataset",
    "footage": "the dataset's video has changed since",
    "episodes": "it was on other episodes: see `split`, `episodes` and `tasks`",
    "model": "it was for another model, or that model's weights have changed",
    "base": "it was on another base, or that base's weights have changed",
}


def claim(
    out: Store, config: IdmConfig | FinetuneConfig, dataset: Dataset, card: Card | None, result: str, **resolved: object
) -> None:
    """Refuse an `out` that holds other training. `result` is the key that exists once training has ended."""
    wanted = {key: value for key, value in asdict(config).items() if key not in _NOT_CLAIMED} | resolved
    wanted |= {
        "format": FORMAT,
        "dataset": dataset.fingerprint,
        "footage": video_id(dataset),
        "episodes": digest(dataset.numbers),
    }
    where = out.where(CLAIM)
    data = out.create(CLAIM, to_json(wanted, indent=2))
    has_ended = out.exists(result)
    # A first try that failed has left nothing that other settings could be mixed up with.
    if has_ended or any(key.endswith(".pt") for key in out.sizes("checkpoints")):
        stored = from_json(data, where)
        require_format(stored.get("format"), FORMAT, where)
        stored = upgrade_claim(stored, wanted, dataset, asdict(card) if card else None)
        _require_same(stored, wanted, out, may_lower_rate=not has_ended)
    elif data != to_json(wanted, indent=2):
        for key in out.sizes("checkpoints"):  # what it had prepared from its own dataset and model
            out.delete(key)
    if data != to_json(wanted, indent=2):
        out.write(CLAIM, to_json(wanted, indent=2))


def _require_same(stored: dict[str, Any], wanted: dict[str, Any], out: Store, may_lower_rate: bool) -> None:
    for key, value in wanted.items():
        is_lower_rate = key == "rate" and may_lower_rate and value < stored.get(key, 0)  # after it has diverged
        if stored.get(key) != value and not is_lower_rate:
            difference = _DIFFERENCES.get(key, f"its {key} is {stored.get(key)}, not {value}")
            raise InputError(
                f"{out.location} holds another training run: {difference}\n  nothing was changed: choose a new out"
            )
