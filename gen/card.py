"""A model's card, `model.yaml`: all that belongs to a checkpoint. Reading one loads no weights."""

import posixpath
from dataclasses import dataclass, fields, replace
from typing import Literal

import yaml

from gen.tiling import Grid, Tiling, arrange
from reelkit.errors import InputError, choices
from reelkit.plain import build, digest, from_json, is_yaml, require_format, to_json
from reelkit.schema import Schema
from reelkit.store import open_file, open_store

CARD = "model.yaml"
FILES = ".pt", ".pth", ".safetensors"  # weights with any other name are a folder
MOST_PIXELS = 4096  # on a side

Family = Literal["miniature", "predict2", "predict2.5", "cosmos3"]


@dataclass(frozen=True, kw_only=True)
class Card:
    format: int = 1
    family: Family
    weights: str  # hf://owner/name, or a folder
    revision: str | None = None
    checkpoint: str | None = None  # a file that replaces the transformer in `weights`
    lora_alpha: float | None = None  # for LoRA keys in a file, which does not store it
    adapter: str | None = None  # a PEFT folder or a LoRA file, applied last
    width: int
    height: int
    frames: int  # in a chunk, its context included
    tiles: Grid | Literal["grid", "row"] = "grid"
    steps_per_frame: float | None = None  # control steps for each generated frame
    fps: float | None = None  # for a model tuned to no robot, which plays real time at this rate
    steps: int = 35
    guidance: float = 7.0  # c + guidance * (c - u), so 0 is none; Cosmos 3 counts from u, so there 1 is none
    prompt_prefix: str = ""
    negative_prompt: str | None = None  # None is the family's own
    prompts: tuple[str, ...] | None = None  # the miniature knows only these
    schema: Schema | None = None  # of the dataset that it was tuned on

    def __post_init__(self) -> None:
        if self.frames < 9 or (self.frames - 1) % 4:
            raise InputError(f"frames: {self.frames} must be 4k + 1 and at least 9, such as 93")
        if any(side % 16 or not 0 < side <= MOST_PIXELS for side in (self.width, self.height)):
            raise InputError(f"{self.width}x{self.height}: each side must divide by 16 and be at most {MOST_PIXELS}")
        if not 0 < (self.steps_per_frame or self.fps or 0) < float("inf"):
            raise InputError("steps_per_frame is needed: 1 if the model was tuned on consecutive frames")
        if self.steps < 2 or self.guidance < 0:
            raise InputError("steps must be at least 2, and guidance at least 0")
        if not isinstance(self.tiles, str) and len({len(row) for row in self.tiles}) != 1:
            raise InputError("the rows of tiles must be equally long")

    @property
    def tiling(self) -> Tiling:
        assert not isinstance(self.tiles, str), "call fitted() first"
        return Tiling(self.tiles, self.height, self.width)

    def fitted(self, schema: Schema) -> "Card":
        """With its tiles and time base spelt out for this dataset."""
        tiles = arrange(schema.cameras, self.tiles) if isinstance(self.tiles, str) else self.tiles
        tiled, filmed = sorted(key for row in tiles for key in row if key), sorted(c.key for c in schema.cameras)
        if tiled != filmed:
            raise InputError(
                f"the model's card tiles {', '.join(tiled)}\n  but the dataset has {', '.join(filmed) or 'no camera'}\n"
                "  write a card for this dataset with `dreamreel card`, or tune a model with `dreamreel finetune`"
            )
        return replace(self, tiles=tiles, steps_per_frame=self.steps_per_frame or schema.fps / (self.fps or 1))

    def prompt(self, task: str) -> str:
        if self.prompts is not None and task not in self.prompts:
            raise InputError(f'this miniature was not trained on the task "{task}": {choices(task, self.prompts)}')
        return task if task.startswith(self.prompt_prefix) else self.prompt_prefix + task

    def fingerprint(self) -> str:
        """Changes with anything that changes the frames, and not when the files are moved."""
        files = {name: _contents(getattr(self, name)) for name in _LOCATIONS}
        settings = {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}
        return digest(settings | files | {"schema": None})

    def to_yaml(self) -> bytes:
        plain = {key: value for key, value in from_json(to_json(self), CARD).items() if value is not None}
        return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120).encode()


_LOCATIONS = "weights", "checkpoint", "adapter"


def _contents(location: str | None) -> str | None:
    if location is None or location.startswith("hf://"):
        return location
    whole_file = location.endswith(FILES)
    store, key = open_file(location) if whole_file else (open_store(location), "")
    sizes = {key: store.size(key)} if whole_file else store.sizes()
    # A sample from the middle of each file tells two fine-tunes apart without reading gigabytes.
    parts = {
        "" if whole_file else key: digest(size, store.read_part(key, size // 2, 1 << 20))
        for key, size in sizes.items()
        if size and (whole_file or key.endswith((".safetensors", ".bin", "config.json")))
    }
    if not parts:
        raise InputError(f"there are no weights at {location}\n  for a model on the Hub, write hf://owner/name")
    return digest(parts)


def read_card(location: str) -> Card:
    """From a YAML file, or a folder that holds `model.yaml`. Relative locations in it start at its folder."""
    store, key = open_file(location if is_yaml(location) else f"{location.rstrip('/')}/{CARD}")
    where = store.where(key)
    try:
        plain = yaml.safe_load(store.read(key))
    except yaml.YAMLError as error:
        raise InputError(f"{where} is not valid YAML: {error}") from None
    if not isinstance(plain, dict):
        raise InputError(f"{where} must hold keys and values, such as `family: predict2`")
    require_format(plain.get("format", 1), Card.format, where)
    known = [field.name for field in fields(Card)]
    for name in plain.keys() - known:
        raise InputError(f"{where} has the unknown key {name}: {choices(str(name), known)}")
    for name in _LOCATIONS:
        value = plain.get(name)
        if isinstance(value, str) and "://" not in value and not value.startswith(("/", "~")):
            scheme, marker, folder = store.location.rpartition("://")
            plain[name] = scheme + marker + posixpath.normpath(f"{folder}/{value}")
    return build(Card, plain, where)
