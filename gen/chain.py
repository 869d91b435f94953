"""Long video from a short model: each chunk starts from the last frames of the one before."""

from dataclasses import dataclass
from typing import Protocol

from reelkit.episode import Frames
from reelkit.errors import InputError


class BlockedError(Exception):
    """The guardrail refused. Trying again with another seed would be a way around it, so nothing does."""


class NotFiniteError(Exception):
    """The model gave NaN or infinity."""


class WorldModel(Protocol):
    def generate(self, context: Frames, prompt: str, seed: int) -> Frames:
        """A whole chunk of tiled frames, the first of which redraw the context."""
        ...

    def reconstruct(self, frames: Frames) -> Frames:
        """1 + 4k real frames, passed through the model's codec."""
        ...


@dataclass(frozen=True, eq=False)
class Chunk:
    drawn: Frames  # the last frame of its context, as the model redrew it, and then the new ones
    tail: Frames  # the next chunk's context

    @property
    def frames(self) -> Frames:
        """The new ones only: the overlap belongs to what came before."""
        return self.drawn[1:]


def check_context(context: int) -> None:
    # The VAE packs 1 + 4k frames into latents and would silently drop the newest of any other count.
    if context not in (1, 5):
        raise InputError(f"context={context} must be 1 or 5")


def next_chunk(model: WorldModel, tail: Frames, prompt: str, seed: int, context: int) -> Chunk:
    """One link of the chain. The first `tail` is real frames; a rollout is its last frame, then each chunk's."""
    check_context(len(tail))
    frames = model.generate(tail, prompt, seed)
    return Chunk(frames[len(tail) - 1 :], frames[-context:])


def history(start_frame: int, context: int, steps_per_frame: float) -> list[int]:
    """The real frames that the first chunk starts from, at the model's pace; one where history is too short."""
    frames = [start_frame - round(back * steps_per_frame) for back in reversed(range(context))]
    return frames if frames[0] >= 0 else [start_frame]
