"""A model's card, `model.yaml`: all that belongs to a checkpoint. Reading one loads no weights."""

import math
import posixpath
import re
from dataclasses import dataclass, fields, replace
from typing import Literal

import yaml

from gen.tiling import Grid, Tiling, arrange
from reelkit.errors import InputError, choices
from reelkit.migrations import upgrade_card
from reelkit.schema import Schema
from reelkit.serialization import from_json, is_yaml, parse_as, require_format, to_json
from reelkit.storage.locations import open_file

CARD = "model.yaml"
FILES = ".pt", ".pth", ".safetensors"  # weights with any other name are a folder
MAX_SIDE_PIXELS = 4096  # on a side
MAX_FRAMES = 1001  # in a chunk
MIN_STEPS_PER_FRAME = 0.1
MAX_STEPS_PER_FRAME = 10.0
TASK = "{task}"
DREAMGEN_PREFIX = "The robot arm is performing a task. "
CONTEXT_TIME = 1e-4  # the noise level that most checkpoints label their context frames with

Family = Literal["miniature", "predict2", "predict2.5", "cosmos3"]
ContextTime = float | Literal["current"]  # "current" is the noise level of the frames that are being generated


@dataclass(frozen=True, kw_only=True)
class Card:
    format: int = 2
    family: Family
    weights: str  # hf://owner/name, or a folder
    revision: str | None = None
    checkpoint: str | None = None  # a file that replaces the transformer in `weights`
    lora_alpha: float | None = None  # for LoRA keys in a file, which does not store it
    adapter: str | None = None  # a PEFT folder or a LoRA file. It goes onto `checkpoint`, or else onto `weights`
    ema: bool = True  # of a file that holds both, take the weights' moving average and not the weights
    dtype: Literal["bfloat16", "float32"] | None = None  # None is bfloat16 on a GPU and float32 on a CPU
    width: int
    height: int
    tuning_size: tuple[int, int] | None = None  # the height and width at which it is usually tuned, if not its own
    frames: int  # in a chunk, its context included
    tiles: Grid | Literal["grid", "row"] = "grid"
    steps_per_frame: float | None = None  # control steps for each generated frame
    fps: float | None = None  # for a model tuned to no robot, which plays real time at this rate
    steps: int = 35
    schedule: Literal["karras", "shift"] | None = None  # of noise levels; None is the one shipped with the weights
    shift: float = 5.0  # of the schedule `shift`
    context_time: ContextTime = CONTEXT_TIME
    guidance: float = 7.0  # c + guidance * (c - u), so 0 is none; Cosmos 3 counts from u, so there 1 is none
    prompt_template: str = TASK
    negative_prompt: str | None = None  # None is the family's own
    prompts: tuple[str, ...] | None = None  # the miniature knows only these
    schema: Schema | None = None  # of the dataset that it was tuned on

    def __post_init__(self) -> None:
        if not 9 <= self.frames <= MAX_FRAMES or (self.frames - 1) % 4:
            raise InputError(f"frames: {self.frames} must be 4k + 1 and from 9 to {MAX_FRAMES}, such as 93")
        if any(side % 16 or not 0 < side <= MAX_SIDE_PIXELS for side in (self.width, self.height)):
            raise InputError(
                f"{self.width}x{self.height}: each side must divide by 16 and be at most {MAX_SIDE_PIXELS}"
            )
        if not 0 < (self.steps_per_frame or self.fps or 0) < float("inf"):
            raise InputError("steps_per_frame is needed: 1 if the model was tuned on consecutive frames")
        if self.steps_per_frame and not MIN_STEPS_PER_FRAME <= self.steps_per_frame <= MAX_STEPS_PER_FRAME:
            raise InputError(
                f"steps_per_frame must be from {MIN_STEPS_PER_FRAME} to {MAX_STEPS_PER_FRAME:g}, "
                f"not {self.steps_per_frame:g}"
            )
        if self.steps < 2 or self.guidance < 0:
            raise InputError("steps must be at least 2, and guidance at least 0")
        if not isinstance(self.tiles, str) and len({len(row) for row in self.tiles}) != 1:
            raise InputError("the rows of tiles must be equally long")
        if TASK not in self.prompt_template:
            raise InputError(f'the prompt template "{self.prompt_template}" must hold {TASK}, where the task goes')
        self._check_noise_levels()

    def _check_noise_levels(self) -> None:
        if self.context_time != "current" and not 0 <= self.context_time < 1:
            raise InputError(f"context_time: {self.context_time} must be from 0 to 1, or `current`")
        if self.context_time == "current" and self.family != "predict2.5":
            raise InputError("context_time: current is only for the family predict2.5")
        if self.schedule == "shift" and self.family in ("miniature", "predict2"):
            raise InputError(f"schedule: shift is not for the family {self.family}, which has only karras")
        if not 0 < self.shift < math.inf:
            raise InputError(f"shift: {self.shift} must be above 0")

    @property
    def is_cosmos(self) -> bool:
        return self.family != "miniature"

    def dtype_on(self, device: str) -> str:
        return self.dtype or ("float32" if device == "cpu" else "bfloat16")

    def at_tuning_size(self) -> "Card":
        height, width = self.tuning_size or (self.height, self.width)
        return replace(self, height=height, width=width, tuning_size=None)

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

    def prompt(self, text: str) -> str:
        """What the model is told, for a task or for a whole prompt that follows the template already."""
        if self.prompts is not None and text not in self.prompts:
            raise InputError(f'this miniature was not trained on the task "{text}": {choices(text, self.prompts)}')
        return text if self._match(text) else self.prompt_template.replace(TASK, self.task(text))

    def task(self, text: str) -> str:
        """The task alone, without the template or DreamGen's prefix: a policy is evaluated without them."""
        match = self._match(text) or self._match(text.removeprefix(DREAMGEN_PREFIX))
        return (match["task"] if match else text).removeprefix(DREAMGEN_PREFIX)

    def _match(self, text: str) -> re.Match[str] | None:
        before, *after = map(re.escape, self.prompt_template.split(TASK))
        return re.fullmatch(f"{before}(?P<task>.*){'(?P=task)'.join(after)}\\s*", text, re.DOTALL)

    def to_yaml(self) -> bytes:
        plain = {key: value for key, value in from_json(to_json(self), CARD).items() if value is not None}
        return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120).encode()


_LOCATIONS = "weights", "checkpoint", "adapter"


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
    plain = upgrade_card(plain, where)
    known = [field.name for field in fields(Card)]
    for name in plain.keys() - known:
        raise InputError(f"{where} has the unknown key {name}: {choices(str(name), known)}")
    for name in _LOCATIONS:
        value = plain.get(name)
        if isinstance(value, str) and "://" not in value and not value.startswith(("/", "~")):
            scheme, marker, folder = store.location.rpartition("://")
            plain[name] = scheme + marker + posixpath.normpath(f"{folder}/{value}")
    return parse_as(Card, plain, where)
