"""A model's card, `model.yaml`: all that belongs to a checkpoint. Reading one loads no weights."""

import math
import posixpath
import re
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Literal

import yaml

from gen.families import family_of
from gen.tiling import Grid, Tiling, arrange
from reelkit.errors import InputError, choices
from reelkit.migrations import upgrade_card
from reelkit.schema import Schema
from reelkit.serialization import from_json, is_yaml, parse_as, require_format, to_json
from reelkit.storage.locations import open_file

CARD = "model.yaml"
WEIGHT_SUFFIXES = ".pt", ".pth", ".safetensors", ".zip"  # weights with any other name are a folder
MAX_SIDE_PIXELS = 4096
MIN_FRAMES = 9  # in a chunk, which leaves four new ones after the longest context
MAX_FRAMES = 1001  # in a chunk
MIN_STEPS = 2  # of denoising, with the family's own solver
MIN_STEPS_PER_FRAME = 0.1
MAX_STEPS_PER_FRAME = 10.0
TASK = "{task}"
DREAMGEN_PREFIX = "The robot arm is performing a task. "
CONTEXT_TIME = 1e-4  # the noise level that most checkpoints label their context frames with

ContextTime = float | Literal["current"]  # "current" is the noise level of the frames that are being generated


@dataclass(frozen=True, kw_only=True)
class Card:
    """All that belongs to one checkpoint. docs/generation.md explains each key."""

    format: int = 2
    family: str  # the name of one of those in gen/families/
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
    max_context: Literal[1, 5] = 5  # the most frames that a chunk can start from
    steps: int = 35
    solver: Literal["euler", "fresh_noise"] | None = None  # for a model distilled to few steps; None is the family's
    times: tuple[float, ...] | None = None  # that solver's noise level at each step, falling from at most 1
    schedule: Literal["karras", "shift"] | None = None  # of noise levels; None is the one shipped with the weights
    shift: float = 5.0  # of the schedule `shift`
    context_time: ContextTime = CONTEXT_TIME
    guidance: float = 7.0  # c + guidance * (c - u), so 0 is none; Cosmos 3 counts from u, so there 1 is none
    prompt_template: str = TASK
    negative_prompt: str | None = None  # None is the family's own
    prompts: tuple[str, ...] | None = None  # the miniature knows only these
    schema: Schema | None = None  # of the dataset that it was tuned on

    def __post_init__(self) -> None:
        self._check_size()
        self._check_time_base()
        self._check_sampling()
        self._check_solver()
        if not isinstance(self.tiles, str) and len({len(row) for row in self.tiles}) != 1:
            raise InputError("the rows of tiles must be equally long")
        if TASK not in self.prompt_template:
            raise InputError(f'the prompt template "{self.prompt_template}" must hold {TASK}, where the task goes')
        family_of(self).check_card(self)

    def _check_size(self) -> None:
        family = family_of(self)
        if not MIN_FRAMES <= self.frames <= MAX_FRAMES:
            raise InputError(f"frames: {self.frames} must be from {MIN_FRAMES} to {MAX_FRAMES}")
        if (self.frames - 1) % family.temporal_compression:
            raise InputError(f"frames: {self.frames} must be {family.temporal_compression}k + 1, for a whole number k")
        if any(side % family.side_multiple or not 0 < side <= MAX_SIDE_PIXELS for side in (self.width, self.height)):
            raise InputError(
                f"{self.width}x{self.height}: each side must divide by {family.side_multiple} "
                f"and be at most {MAX_SIDE_PIXELS}"
            )

    def _check_time_base(self) -> None:
        if not 0 < (self.steps_per_frame or self.fps or 0) < math.inf:
            raise InputError("steps_per_frame is needed: 1 if the model was tuned on consecutive frames")
        if self.steps_per_frame and not MIN_STEPS_PER_FRAME <= self.steps_per_frame <= MAX_STEPS_PER_FRAME:
            raise InputError(
                f"steps_per_frame must be from {MIN_STEPS_PER_FRAME} to {MAX_STEPS_PER_FRAME:g}, "
                f"not {self.steps_per_frame:g}"
            )

    def _check_sampling(self) -> None:
        min_steps = 1 if self.solver else MIN_STEPS
        if self.steps < min_steps or self.guidance < 0:
            raise InputError(f"steps must be at least {min_steps}, and guidance at least 0")
        if self.context_time != "current" and not 0 <= self.context_time < 1:
            raise InputError(f"context_time: {self.context_time} must be from 0 to 1, or `current`")
        if not 0 < self.shift < math.inf:
            raise InputError(f"shift: {self.shift} must be above 0")

    def _check_solver(self) -> None:
        if self.solver and self.solver not in family_of(self).solvers:
            raise InputError(f"solver: {self.solver} is not for the family {self.family}, which has only its own")
        if self.solver and self.schedule == "karras":
            raise InputError(f"solver: {self.solver} takes its noise levels from `times` or `shift`: remove `schedule`")
        if self.times is None:
            return
        if not self.solver:
            raise InputError("`times` needs a solver: euler or fresh_noise")
        if len(self.times) != self.steps:
            raise InputError(f"`times` lists {len(self.times)} noise levels, so steps must be that, not {self.steps}")
        is_falling = all(time > following for time, following in pairwise([*self.times, 0]))
        if not is_falling or self.times[0] > 1:
            raise InputError(f"times: {list(self.times)} must fall from at most 1, and stay above 0")

    def step_times(self) -> tuple[float, ...]:
        """Return the noise level of each step of the card's `solver`: its `times`, or else even steps, shifted."""
        even = (1 - step / self.steps for step in range(self.steps))
        return self.times or tuple(self.shift * time / (1 + (self.shift - 1) * time) for time in even)

    @property
    def latent_frames(self) -> int:
        """The number of frames in a chunk's latents."""
        return 1 + (self.frames - 1) // family_of(self).temporal_compression

    @property
    def tiling(self) -> Tiling:
        """Where each camera is in a frame. Only a card that `fitted` has returned is sure to have this."""
        assert not isinstance(self.tiles, str), "call fitted() first"
        return Tiling(self.tiles, self.height, self.width)

    def dtype_on(self, device: str) -> str:
        """Return the name of the dtype in which the model computes on `cpu` or `cuda`."""
        return self.dtype or ("float32" if device == "cpu" else "bfloat16")

    def at_tuning_size(self) -> "Card":
        """Return the card with the height and width at which its model is usually tuned."""
        height, width = self.tuning_size or (self.height, self.width)
        return replace(self, height=height, width=width, tuning_size=None)

    def fitted(self, schema: Schema) -> "Card":
        """Return the card with its tiles and its `steps_per_frame` worked out for a dataset."""
        tiles = arrange(schema.cameras, self.tiles) if isinstance(self.tiles, str) else self.tiles
        in_card = sorted(key for row in tiles for key in row if key)
        in_dataset = sorted(camera.key for camera in schema.cameras)
        if in_card != in_dataset:
            raise InputError(
                f"the model's card tiles {', '.join(in_card)}\n"
                f"  but the dataset has {', '.join(in_dataset) or 'no camera'}\n"
                "  write a card for this dataset with `dreamreel card`, or tune a model with `dreamreel finetune`"
            )
        return replace(self, tiles=tiles, steps_per_frame=self.steps_per_frame or schema.fps / (self.fps or 1))

    def prompt(self, text: str) -> str:
        """Return the model's prompt for a task. Text that follows the template already is returned as it is."""
        if self.prompts is not None and text not in self.prompts:
            raise InputError(f'this miniature was not trained on the task "{text}": {choices(text, self.prompts)}')
        return text if self._match_template(text) else self.prompt_template.replace(TASK, self.task(text))

    def task(self, text: str) -> str:
        """Return the task in a prompt, without the template or DreamGen's prefix, as a policy is given it."""
        match = self._match_template(text) or self._match_template(text.removeprefix(DREAMGEN_PREFIX))
        task = match["task"] if match else text
        return task.removeprefix(DREAMGEN_PREFIX)

    def _match_template(self, text: str) -> re.Match[str] | None:
        before, *after = map(re.escape, self.prompt_template.split(TASK))
        rest = "(?P=task)".join(after)  # a template may hold the task several times
        return re.fullmatch(rf"{before}(?P<task>.*){rest}\s*", text, re.DOTALL)

    def to_yaml(self) -> bytes:
        """Return the content of this card's `model.yaml`."""
        plain = {key: value for key, value in from_json(to_json(self), CARD).items() if value is not None}
        return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120).encode()


_LOCATIONS = "weights", "checkpoint", "adapter"


def read_card(location: str) -> Card:
    """Read a YAML file, or a folder that holds `model.yaml`. Relative locations in it start at its folder."""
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
    if unknown := [str(name) for name in plain if name not in known]:
        raise InputError(f"{where} has the unknown key {unknown[0]}: {choices(unknown[0], known)}")
    for name in _LOCATIONS:
        value = plain.get(name)
        if isinstance(value, str) and "://" not in value and not value.startswith(("/", "~")):
            scheme, marker, folder = store.location.rpartition("://")
            plain[name] = scheme + marker + posixpath.normpath(f"{folder}/{value}")
    return parse_as(Card, plain, where)
