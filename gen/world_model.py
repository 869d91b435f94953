"""What the chain asks of a world model. Frames are uint8 RGB [T, H, W, 3], with all cameras tiled into each."""

from collections.abc import Callable
from typing import Protocol

from reelkit.episode import Frames

Reconstruct = Callable[[Frames], Frames]  # a model's `reconstruct`, without the rest of the model


class NotFiniteError(Exception):
    """The model gave NaN or infinity."""


class WorldModel(Protocol):
    def generate(self, context: Frames, prompt: str, seed: int) -> Frames:
        """Return a chunk of as many frames as the card states. It begins with the model's version of the context."""
        ...

    def reconstruct(self, frames: Frames) -> Frames:
        """Return real frames, at most a chunk of them, as they look after the model has encoded and decoded them."""
        ...
