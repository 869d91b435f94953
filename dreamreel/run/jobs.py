"""The pieces of work that the driver hands out. They hold keys, never frames; `slot` says where the record goes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MakeChunk:
    slot: str
    tail: str  # the previous chunk's, or the entry's start
    task: str
    prompt: str
    seed: int


@dataclass(frozen=True)
class Survey:
    """Pass a real episode through the codec, and measure it as if it had been generated."""

    slot: str
    real: str
    start_frame: int


@dataclass(frozen=True)
class LabelRollout:
    slot: str
    start: str
    videos: tuple[str, ...]
    frames: int  # how many of theirs to keep
    keep: bool  # false where only the measures are wanted
    real: tuple[int, int] | None  # the episode and frame that it starts from
    start_state: tuple[float, ...] | None = None  # there; the driver looks it up


@dataclass(frozen=True)
class Relabel:
    """An episode of an existing dataset."""

    slot: str
    videos: str
    start_state: tuple[float, ...] | None


Job = MakeChunk | Survey | LabelRollout | Relabel
