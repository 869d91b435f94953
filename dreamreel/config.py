"""The settings of each long-running command: a preset or a YAML file, then `key=value` words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, TypeVar

from gen.chain import check_context
from reelkit.errors import InputError, choices
from reelkit.hardware import Device
from reelkit.serialization import is_yaml, parse_as
from reelkit.storage.locations import open_file

T = TypeVar("T", "RunConfig", "IdmConfig", "FinetuneConfig")

_PACKAGED = Path(__file__).parent / "configs"  # in a wheel; in a checkout they stand beside the package
PRESETS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[1] / "configs"
MAX_ENTRIES, MAX_CHUNKS = 1_000_000, 200
LISTS = "tasks", "waive"  # on the command line, each word adds one item


def _require(config: object, **ranges: tuple[float, float]) -> None:
    for key, (least, most) in ranges.items():
        value = getattr(config, key)
        if isinstance(value, int | float) and not least <= value <= most:
            raise InputError(f"{key}={value} must be from {least:,} to {most:,}")


@dataclass(frozen=True, kw_only=True)
class CommonConfig:
    """Which real episodes a command may use, and where it computes."""

    dataset: str = "sandbox"
    split: str | None = None
    episodes: str | None = None
    tasks: tuple[str, ...] = ()
    device: Device = "auto"


@dataclass(frozen=True, kw_only=True)
class RunConfig(CommonConfig):
    model: str = "sandbox"
    idm: str = "sandbox"
    out: str = "runs/pilot"
    entries: int | str = 2
    start: Literal["first", "spread"] = "first"
    chunks: int = 3
    stop: Literal["done", "never"] = "never"
    context: int = 1
    sampler: Literal["exact", "fast", "stock"] = "exact"
    seed: int = 0
    gates: bool = True
    tolerance: float = 1.0
    retries: int | None = None
    force: bool = False
    waive: tuple[str, ...] = ()
    workers: int | None = None
    deadline: float | None = None
    until: Literal["plan", "generate", "label", "export", "report"] = "report"
    pilot: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.entries, str) and self.entries.removeprefix("-").isdecimal():
            object.__setattr__(self, "entries", int(self.entries))
        check_context(self.context)
        _require(self, entries=(1, MAX_ENTRIES), chunks=(1, MAX_CHUNKS), retries=(0, 1000), workers=(1, 10_000))
        _require(self, tolerance=(0, 1000), deadline=(1, 10**6), seed=(0, 2**63))

    @property
    def spare_chunks(self) -> int:
        """What each entry may spend on chunks that are thrown away."""
        if not self.gates:
            return 0
        return self.chunks + 2 if self.retries is None else self.retries

    def reaches(self, stage: str) -> bool:
        stages = "plan", "generate", "label", "export", "report"
        return stages.index(self.until) >= stages.index(stage)


@dataclass(frozen=True, kw_only=True)
class IdmConfig(CommonConfig):
    out: str = "models/idm"
    model: str | None = None
    backbone: str = "small"
    size: int | None = None
    steps: int = 4000
    batch: int = 64
    seed: int = 0
    workers: int = 1

    def __post_init__(self) -> None:
        _require(self, size=(28, 1024), steps=(1, 10**8), batch=(2, 10**5), seed=(0, 2**62), workers=(1, 1000))


@dataclass(frozen=True, kw_only=True)
class FinetuneConfig(CommonConfig):
    out: str = "models/world"
    base: str = "miniature"
    steps: int = 3000
    codec_steps: int | None = None
    batch: int | None = None
    tiles: Literal["base", "tight"] = "base"
    rank: int = 16
    rate: float = 1e-4
    seed: int = 0
    workers: int = 1

    def __post_init__(self) -> None:
        _require(self, steps=(1, 10**8), codec_steps=(1, 10**8), batch=(1, 10**5), rank=(1, 1024), rate=(1e-9, 1))
        _require(self, seed=(0, 2**62), workers=(1, 1000))


def load_config(kind: type[T], source: str | Path, words: Sequence[str] = ()) -> T:
    """`source` is a preset's name or a YAML file. A word's value is taken as typed: `out=007` stays 007."""
    settings = _read(str(source))
    listed: dict[str, list[str]] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals or not value:
            raise InputError(f'"{word}" is not of the form key=value')
        settings[key] = None if value == "null" else value
        if key in LISTS and value != "null":
            listed.setdefault(key, []).append(value)
    for key in settings.keys() & LISTS:
        items = listed.get(key, settings[key]) or []
        settings[key] = [items] if isinstance(items, str) else items
    if isinstance(numbers := settings.get("episodes"), int | list):  # as YAML reads `7` and `[7, 9-12]`
        settings["episodes"] = ",".join(map(str, numbers)) if isinstance(numbers, list) else str(numbers)
    known = [field.name for field in fields(kind)]
    for key in settings:
        if key not in known:
            raise InputError(f"there is no setting called {key}: {choices(str(key), known)}")
    return parse_as(kind, settings, "the configuration")


def _read(source: str) -> dict[str, Any]:
    import yaml
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    presets = {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}
    if source not in presets and not is_yaml(source):
        raise InputError(f"{source} is neither a preset nor a .yaml file: {choices(source, presets)}")
    store, key = open_file(presets.get(source, source))
    try:
        with store.path(key).open("rb") as file:
            settings = OmegaConf.to_container(OmegaConf.load(file), resolve=True, throw_on_missing=True)
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise InputError(f"cannot read {source}: {' '.join(str(error).split())}") from None
    if not settings or not isinstance(settings, Mapping):
        raise InputError(f"{source} must hold keys and values, such as `chunks: 3`")
    return {str(key): value for key, value in settings.items()}
