"""The settings of `run`, `finetune` and `idm train`: a preset or a YAML file, and then `key=value` words.

The description of each setting is shown by `--help` and in the docs. After you change one, run
`python -m dreamreel.settings_help docs/*.md`.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, cast, get_args

from pydantic import BeforeValidator, Field, field_validator

from dreamreel.settings import setting, settings_class
from gen.chain import check_context
from reelkit.errors import InputError, choices
from reelkit.hardware import Device
from reelkit.serialization import is_yaml
from reelkit.storage.locations import open_file

if TYPE_CHECKING:
    from omegaconf import DictConfig

T = TypeVar("T", "RunConfig", "IdmConfig", "FinetuneConfig")

_PACKAGED = Path(__file__).parent / "configs"  # in a wheel; in a checkout the presets are beside the package
PRESETS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[1] / "configs"
MAX_ENTRIES = 1_000_000
MAX_CHUNKS = 200
EXTRA_RETRIES = 2  # chunks; by default an entry may discard one whole rollout, and this many more
LIST_SETTINGS = ("tasks", "waive")  # on the command line, each word adds one item

Stage = Literal["plan", "generate", "label", "export", "report"]


def _path_as_text(value: object) -> object:
    return str(value) if isinstance(value, PurePath) else value


def _as_list(value: object) -> object:
    if isinstance(value, str) and value:
        return [value]
    return value or []


def _numbers_as_text(value: object) -> object:
    """YAML reads `7` as a number and `[7, 9-12]` as a list."""
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value) if isinstance(value, int) else value


def _count_or_location(value: object) -> object:
    if isinstance(value, str) and value.removeprefix("-").isdecimal():
        return int(value)
    return _path_as_text(value)


Location = Annotated[str, BeforeValidator(_path_as_text)]  # not a Path, which would turn s3://a into s3:/a
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
EpisodeNumbers = Annotated[str, BeforeValidator(_numbers_as_text)]
Entries = Annotated[Annotated[int, Field(ge=1, le=MAX_ENTRIES)] | str, BeforeValidator(_count_or_location)]
TrainingSteps = Annotated[int, Field(ge=1, le=10**8)]
TrainingSeed = Annotated[int, Field(ge=0, le=2**62)]
TrainingWorkers = Annotated[int, Field(ge=1, le=1000)]


@settings_class
class CommonConfig:
    """Which real episodes a command may use, and where it computes."""

    dataset: Location = setting(
        "sandbox",
        "The real episodes: a LeRobot dataset at a path, `s3://bucket/prefix` or `hf://owner/name`; or `sandbox`.",
    )
    split: str | None = setting(
        None, "The [split](running.md#which-episodes-are-used) to use, or `all` for every episode. By default, `train`."
    )
    episodes: EpisodeNumbers | None = setting(None, "Use only these episodes of the split, such as `0-99,120`.")
    tasks: Names = setting((), "Use only the episodes of this task. May be repeated.")
    device: Device = setting(
        "auto",
        "`auto` uses GPUs if there are any. `cuda` waits for a cluster that adds GPUs on demand. `cpu` ignores "
        "GPUs. Cosmos runs on a CPU only with `cpu`.",
    )


@settings_class
class RunConfig(CommonConfig):
    """The settings of `dreamreel run` and `dreamreel plan`."""

    model: Location = setting(
        "sandbox",
        "The [world model](generation.md#models): a published name, a folder, a card's `.yaml` file, or [a `.py` "
        "file of your own](extending.md).",
    )
    idm: Location = setting(
        "sandbox",
        "The [IDM](idm.md) that labels the video: a folder, `sandbox`, or [a `.py` file of your own](extending.md).",
    )
    out: Location = setting("runs/pilot", "Where the run is stored. It must be new, empty, or an earlier run.")
    entries: Entries = setting(
        2,
        "A [batch file](datasets.md#batch-files) that lists the rollouts to make, or their number. A number is "
        "spread evenly over tasks and episodes.",
    )
    start: Literal["first", "spread"] = setting(
        "first",
        "`first` starts each rollout at frame 0 of a real episode. `spread` starts anywhere in its first three "
        "quarters.",
    )
    chunks: int = setting(3, "The largest number of chunks in a rollout.", ge=1, le=MAX_CHUNKS)
    stop: Literal["done", "never"] = setting(
        "never", "`done` ends a rollout [when its task is finished](generation.md#stopping). `never` makes every chunk."
    )
    context: int = setting(
        1,
        "How many frames of the previous chunk the next one starts from: 1 or 5. The first chunk gets 1 if there "
        "are fewer than 5 real frames.",
    )
    sampler: Literal["exact", "fast", "stock"] = setting(
        "exact",
        "The [sampler](generation.md#samplers): `exact`, `fast` (approximate) or `stock` (diffusers' own pipeline).",
    )
    seed: int = setting(0, "Decides the entries and their seeds.", ge=0, le=2**63)
    gates: bool = setting(True, "Whether the [gates](generation.md#gates) may reject chunks and labels.")
    extra_gates: Location | None = setting(None, "A Python file with [gates of your own](extending.md).")
    tolerance: float = setting(1.0, "Multiplies the margin of every gate. A higher value rejects less.", ge=0, le=1000)
    retries: int | None = setting(
        None,
        "How many chunks each entry may discard. By default, `chunks` + 2, or 0 with `gates=false` and no `simulator`.",
        ge=0,
        le=1000,
    )
    simulator: Location | None = setting(
        None,
        "A [simulator](simulators.md): `sandbox`, `robosuite`, or [a `.py` file of your own](extending.md). Only "
        "rollouts that solve their task there are exported.",
    )
    simulator_python: Location | None = setting(
        None, "The Python of the simulator's own environment, on every machine."
    )
    force: bool = setting(False, "Export even if the [audit](datasets.md#audit) fails.")
    waive: Names = setting(
        (), "A check of the audit that [is allowed to fail](datasets.md#waiving-a-check). May be repeated."
    )
    workers: int | None = setting(
        None,
        "The number of generators. By default, one for each GPU, or one for each CPU if there is no GPU.",
        ge=1,
        le=10_000,
    )
    deadline: float | None = setting(
        None,
        "Seconds before a silent worker is replaced. By default, this [follows the time that jobs "
        "take](cluster.md#deadlines).",
        ge=1,
        le=10**6,
    )
    until: Stage = setting("report", "The last stage to run: `plan`, `generate`, `label`, `export` or `report`.")
    pilot: Location | None = setting(
        None, "An earlier run of the same model and sampler, from which the cost is measured."
    )

    @field_validator("context")
    @classmethod
    def _check_context(cls, context: int) -> int:
        check_context(context)
        return context

    @property
    def spare_chunks(self) -> int:
        """The number of chunks that each entry may discard."""
        if self.retries is not None:
            return self.retries
        return self.chunks + EXTRA_RETRIES if self.gates or self.simulator else 0

    def reaches(self, stage: str) -> bool:
        """Return whether the run includes `stage`, which is one of the values of `until`."""
        stages = get_args(Stage)
        return stages.index(self.until) >= stages.index(stage)


@settings_class
class IdmConfig(CommonConfig):
    """The settings of `dreamreel idm train`."""

    out: Location = setting("models/idm", "Where the IDM, its checkpoints and its scores are stored.")
    model: Location | None = setting(
        None,
        "The world model whose video the IDM will label. Whole episodes then pass through that model's autoencoder, "
        "chunk by chunk, and are a third of the training data. They are made once, shared by the workers, and kept "
        "until training ends.",
    )
    backbone: Location = setting(
        "small",
        "`small`, or a DINOv2 such as `hf://facebook/dinov2-small`. DINOv2 needs the extra `dino`, and in practice "
        "a GPU.",
    )
    size: int | None = setting(
        None,
        "Each camera's image is resized to a square with this side, in pixels. By default, up to 96 for `small` and "
        "224 for DINOv2.",
        ge=28,
        le=1024,
    )
    steps: TrainingSteps = setting(
        4000, "Training steps of the frame encoder. The temporal network takes half as many."
    )
    batch: int = setting(64, "The batch size of the frame encoder.", ge=2, le=10**5)
    seed: TrainingSeed = setting(0, "Seeds the training, and decides which episodes calibrate and score the IDM.")
    workers: TrainingWorkers = setting(
        1,
        "Training processes, one for each GPU. Ray Train starts them on a [cluster](cluster.md), or if there are "
        "several.",
    )


@settings_class
class FinetuneConfig(CommonConfig):
    """The settings of `dreamreel finetune`."""

    out: Location = setting("models/world", "Where the world model and its checkpoints are stored.")
    base: Location = setting(
        "miniature",
        "`miniature` trains a small model from random weights. A Predict2 or Predict2.5 "
        "[card](generation.md#models) trains a LoRA for that model.",
    )
    steps: TrainingSteps = setting(
        3000,
        "Training steps of the transformer. A higher number [goes on](finetuning.md#training-for-longer) "
        "from the checkpoint.",
    )
    codec_steps: TrainingSteps | None = setting(
        None, "Training steps of a miniature's autoencoder. By default, equal to the first command's `steps`."
    )
    batch: int | None = setting(
        None,
        "Clips in a training step, for each worker. By default, 1 for Cosmos and 192 for a miniature.",
        ge=1,
        le=10**5,
    )
    tiles: Literal["base", "tight"] = setting(
        "base",
        "For Cosmos: `base` keeps the checkpoint's size and [tiling](generation.md#tiling). `tight` puts the "
        "cameras in a row at their own size.",
    )
    rank: int = setting(16, "The LoRA's rank, which is also its alpha.", ge=1, le=1024)
    rate: float | None = setting(
        None, "The peak learning rate. By default, 0.0001 for a LoRA and 0.003 for a miniature.", ge=1e-9, le=1
    )
    seed: TrainingSeed = setting(0, "Seeds the training.")
    workers: TrainingWorkers = setting(
        1,
        "Training processes, one for each GPU. Ray Train starts them on a [cluster](cluster.md), or if there are "
        "several.",
    )


# What `finetune` and `idm train` read when they are given no CONFIG.
DEFAULT_PRESETS = {FinetuneConfig: "finetune", IdmConfig: "idm_heldout"}


def load_config(kind: type[T], source: str | Path, words: Sequence[str] = ()) -> T:
    """Read the preset or YAML file `source`, and replace its values with those of the `key=value` words.

    A word's value is taken as typed: `out=007` stays 007, and `${HOME}` is not expanded.
    """
    import yaml
    from omegaconf.errors import OmegaConfBaseException

    overrides = _parse_words(words)
    try:
        values = _merge(_load(str(source)), overrides)
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise InputError(f"cannot read {source}: {' '.join(str(error).split())}") from None
    return kind(**values)


def load_training_config(kind: type[T], arguments: Sequence[str]) -> T:
    """Like `load_config`, for the arguments `[CONFIG] [key=value ...]` of `finetune` and `idm train`."""
    if arguments and _is_config(arguments[0]):
        return load_config(kind, arguments[0], arguments[1:])
    return load_config(kind, DEFAULT_PRESETS[kind], arguments)


def _is_config(argument: str) -> bool:
    """`base=card.yaml` is a setting, but `sweeps/rank=4.yaml` and an existing file `rank=4.yaml` are not."""
    key, equals, _ = argument.partition("=")
    if not equals:
        return True
    return is_yaml(argument) and ("/" in key or os.path.isfile(argument))


def _parse_words(words: Sequence[str]) -> dict[str, Any]:
    """OmegaConf's own parser is not used, because it reads values as YAML: `no` would be False, and `007` be 7."""
    overrides: dict[str, Any] = {}
    for word in words:
        key, _, value = word.partition("=")
        if not key or not value:
            raise InputError(f'"{word}" is not of the form key=value')
        if value == "null":
            overrides[key] = None
        elif key in LIST_SETTINGS:
            earlier = overrides.get(key) or []
            overrides[key] = [*earlier, value]
        else:
            overrides[key] = value
    return overrides


def _load(source: str) -> "DictConfig":
    from omegaconf import DictConfig, OmegaConf

    presets = {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}
    if source not in presets and not is_yaml(source):
        raise InputError(f"{source} is neither a preset nor a .yaml file: {choices(source, presets)}")
    store, key = open_file(presets.get(source, source))
    with store.path(key).open("rb") as file:
        loaded = OmegaConf.load(file)
    if not isinstance(loaded, DictConfig) or not loaded:
        raise InputError(f"{source} must hold keys and values, such as `chunks: 3`")
    return loaded


def _merge(from_file: "DictConfig", overrides: dict[str, Any]) -> dict[str, Any]:
    """The file's `${key}` references see the overrides, and an override may supply a value that it leaves as `???`."""
    from omegaconf import OmegaConf

    escaped = {key: _escaped(value) for key, value in overrides.items()}
    merged = cast("DictConfig", OmegaConf.merge(from_file, escaped))
    kept = {str(key): merged[key] for key in from_file if key not in overrides}
    for key, value in kept.items():
        if OmegaConf.is_config(value):
            kept[key] = OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    return kept | overrides


def _escaped(value: Any) -> Any:
    """Put a backslash before each `${`, and double those that are there, so that OmegaConf sees no reference."""
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return value and re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
