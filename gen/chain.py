"""Long video from a short model: each chunk starts from the last frames of the one before."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gen.guardrail import Guardrail
from gen.world_model import WorldModel
from reelkit.episode import Frames
from reelkit.errors import InputError


@dataclass(frozen=True, eq=False)
class Chunk:
    drawn: Frames  # the last frame of its context, as the model redrew it, and then the new ones
    tail: Frames  # the next chunk's context
    pixelated: int = 0  # how many of the new frames the guardrail changed

    @property
    def frames(self) -> Frames:
        """The new ones only: the overlap belongs to what came before."""
        return self.drawn[1:]


def check_context(context: int) -> None:
    # The VAE packs 1 + 4k frames into latents and would silently drop the newest of any other count.
    if context not in (1, 5):
        raise InputError(f"context={context} must be 1 or 5")


def next_chunk(
    model: WorldModel, tail: Frames, prompt: str, seed: int, context: int, guardrail: Guardrail | None
) -> Chunk:
    """One link of the chain. The first `tail` is real frames; a rollout is its last frame, then each chunk's.

    NVIDIA's weights need a guardrail. The chain goes on from the frames that it has pixelated, never from the others.
    """
    check_context(len(tail))
    if guardrail:
        guardrail.require_allowed(prompt)
    generated = model.generate(tail, prompt, seed)[len(tail) - 1 :]
    if guardrail is None:
        return Chunk(generated, generated[-context:])
    checked = guardrail.pixelate_faces(generated)
    pixelated = (checked[1:] != generated[1:]).any(axis=(1, 2, 3)).sum()
    return Chunk(checked, checked[-context:], int(pixelated))


def reconstructed_chunks(
    autoencode: Callable[[Frames], Frames], real: Callable[[list[int]], Frames], numbers: Sequence[int], frames: int
) -> Iterator[Frames]:
    """Real video through a model's autoencoder, in chunks of `frames` that each start as a chain's would.

    `real` gives the tiled frames with some numbers. Each chunk begins with the last frame of the one before, and the
    last chunk is filled up with the last frame.
    """
    tail = real([numbers[0]])
    for first in range(1, max(2, len(numbers)), frames - 1):
        wanted = [numbers[min(index, len(numbers) - 1)] for index in range(first, first + frames - 1)]
        chunk = autoencode(np.concatenate([tail, real(wanted)]))
        yield chunk
        tail = chunk[-1:]


def history(start_frame: int, context: int, steps_per_frame: float) -> list[int]:
    """The real frames that the first chunk starts from, at the model's pace; one where history is too short."""
    frames = [start_frame - round(back * steps_per_frame) for back in reversed(range(context))]
    return frames if frames[0] >= 0 else [start_frame]
