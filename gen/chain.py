"""One link of the chain: a chunk that starts from the last frames of the chunk before.

The loop over the links, with its retries and its stop rule, is `rollout` in dreamreel/run/rollout.py.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gen.guardrail import Guardrail
from gen.world_model import WorldModel
from reelkit.episode import Frames
from reelkit.errors import InputError


@dataclass(frozen=True, eq=False)
class Chunk:
    """Tiled frames, each uint8 [T, H, W, 3]."""

    seam: Frames  # the last frame of its context, as the model drew it again; T is 1
    frames: Frames  # only the new ones, because the overlap belongs to the chunk before
    tail: Frames  # the next chunk's context
    pixelated_frames: int  # how many of the new frames the guardrail changed


def check_context(context: int) -> None:
    """Raise InputError unless a chunk can start from this many frames."""
    # The VAE packs 1 + 4k frames into latents and would silently drop the newest of any other count.
    if context not in (1, 5):
        raise InputError(f"context={context} must be 1 or 5")


def next_chunk(
    model: WorldModel, tail: Frames, prompt: str, seed: int, context: int, guardrail: Guardrail | None
) -> Chunk:
    """Generate the chunk that follows `tail`, and keep its last `context` frames as the next tail.

    NVIDIA's weights need a guardrail. The chain goes on from the frames that it has pixelated, never from the others.
    """
    check_context(len(tail))
    if guardrail:
        guardrail.require_allowed(prompt)
    generated = model.generate(tail, prompt, seed)[len(tail) - 1 :]
    if guardrail is None:
        return Chunk(generated[:1], generated[1:], generated[-context:], pixelated_frames=0)
    filtered = guardrail.pixelate_faces(generated)
    is_changed = (filtered[1:] != generated[1:]).any(axis=(1, 2, 3))
    return Chunk(filtered[:1], filtered[1:], filtered[-context:], int(is_changed.sum()))


def reconstructed_chunks(
    autoencode: Callable[[Frames], Frames], real: Callable[[list[int]], Frames], numbers: Sequence[int], frames: int
) -> Iterator[Frames]:
    """Pass real video through a model's autoencoder, in chunks of `frames` that overlap as a chain's do.

    `real` returns the tiled frames that have some numbers. Each chunk begins with the last frame of the one before,
    and the last chunk is filled up with the last frame.
    """
    new_frames = frames - 1
    last = len(numbers) - 1
    tail = real([numbers[0]])
    for first in range(1, max(2, len(numbers)), new_frames):
        wanted = [numbers[min(index, last)] for index in range(first, first + new_frames)]
        chunk = autoencode(np.concatenate([tail, real(wanted)]))
        yield chunk
        tail = chunk[-1:]


def history(start_frame: int, context: int, steps_per_frame: float) -> list[int]:
    """Return the real frames that are the first chunk's context: only the start frame, if too few come before it."""
    frames = [start_frame - round(back * steps_per_frame) for back in reversed(range(context))]
    return frames if frames[0] >= 0 else [start_frame]
