"""The pieces of work that the driver hands out. They hold keys, never frames; `slot` says where the record goes."""

from dataclasses import dataclass

from dreamreel.run.records import Record


@dataclass(frozen=True)
class CheckPrompts:
    """Show each of a run's prompts to the guardrail."""

    slot: str
    prompts: tuple[str, ...]


@dataclass(frozen=True)
class MakeChunk:
    slot: str
    tail: str  # the previous chunk's, or the entry's start
    task: str
    prompt: str
    seed: int


@dataclass(frozen=True)
class MeasureChunk:
    """A stored chunk that was measured by other code, or against other real episodes."""

    slot: str
    tail: str
    task: str
    record: Record


@dataclass(frozen=True)
class CalibrateGates:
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
    start_state: tuple[float, ...] | None = None  # the driver looks it up there, unless the entry states it


@dataclass(frozen=True)
class Relabel:
    """An episode of an existing dataset."""

    slot: str
    videos: str
    start_state: tuple[float, ...] | None


@dataclass(frozen=True)
class JoinVideos:
    """One shard of an export."""

    slot: str
    dataset: str  # its folder
    shard: int
    first: int  # the number of its first episode
    videos: tuple[str, ...]  # a parcel for each episode


Job = CheckPrompts | MakeChunk | MeasureChunk | CalibrateGates | LabelRollout | Relabel | JoinVideos
