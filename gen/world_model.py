"""What the chain asks of a world model."""

from typing import Protocol

from reelkit.episode import Frames


class NotFiniteError(Exception):
    """The model gave NaN or infinity."""


class WorldModel(Protocol):
    def generate(self, context: Frames, prompt: str, seed: int) -> Frames:
        """A whole chunk of tiled frames, the first of which redraw the context."""
        ...

    def reconstruct(self, frames: Frames) -> Frames:
        """1 + 4k real frames, passed through the model's codec."""
        ...
