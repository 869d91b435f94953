"""What the chain asks of a world model, and the one implementation that Cosmos and the miniature share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from gen.card import Card
from gen.diffusion.solvers import EdmSolver, Solver, sample
from gen.diffusion.transformer import Network
from gen.world_model import NotFiniteError
from reelkit.episode import Frames


class Codec(Protocol):
    """1 + 4k frames, [T, H, W, 3] from -1 to 1, to and from standardised latents [1, C, 1 + k, h, w]."""

    def encode(self, pixels: Tensor) -> Tensor: ...

    def decode(self, latents: Tensor) -> Tensor: ...


def to_pixels(frames: Frames, device: torch.device) -> Tensor:
    return torch.tensor(frames).to(device) / 127.5 - 1


def to_frames(pixels: Tensor) -> Frames:
    """Rounded, since truncating would darken every chunk, and on the device, so a quarter as much crosses the bus."""
    if not pixels.isfinite().all():  # NaN would quietly become black
        raise NotFiniteError
    return pixels.float().add(1).mul_(127.5).round_().clamp_(0, 255).byte().contiguous().cpu().numpy()


def draw_noise(card: Card, channels: int, size: Sequence[int], seed: int) -> Tensor:
    """On the CPU, so that a seed means the same on every device."""
    return torch.randn((1, channels, 1 + card.frames // 4, *size), generator=torch.Generator().manual_seed(seed))


@torch.no_grad()
def reconstruct_frames(codec: Codec, frames: Frames, device: torch.device) -> Frames:
    """Real frames, as well as the model could ever draw them."""
    return to_frames(codec.decode(codec.encode(to_pixels(frames, device))))


@dataclass(frozen=True)
class LatentModel:
    card: Card
    network: Network
    codec: Codec
    solver: Solver
    texts: Mapping[str, Tensor]  # each prompt's embedding, [1, tokens, width]
    negative: Tensor

    @torch.no_grad()
    def generate(self, context: Frames, prompt: str, seed: int) -> Frames:
        return to_frames(self.codec.decode(self.latents(context, prompt, seed)))

    @torch.no_grad()
    def latents(self, context: Frames, prompt: str, seed: int) -> Tensor:
        """Return a chunk before it is decoded, [1, C, T, h, w]."""
        # The codec is causal, so the context needs no padding to a whole chunk.
        known = self.codec.encode(to_pixels(context, self.network.device))
        noise = draw_noise(self.card, known.shape[1], known.shape[3:], seed).to(known.device)
        prompts = self.network.read(torch.cat([self.texts[prompt], self.negative]))
        return sample(self.network, self.solver, known, noise, prompts, self.card.guidance)

    @torch.no_grad()
    def compile(self, unguided_too: bool) -> None:
        """Compile the network now, for a chunk's own shapes, so that no chunk meets the compiler's faults."""
        known = self.codec.encode(torch.zeros(1, self.card.height, self.card.width, 3, device=self.network.device))
        noise = draw_noise(self.card, known.shape[1], known.shape[3:], seed=0).to(known.device)
        prompts = self.network.read(torch.cat([self.negative, self.negative]))
        solver = EdmSolver(3, guide_above=10.0) if unguided_too else EdmSolver(2)  # one step of each kind
        self.network.compile(lambda: sample(self.network, solver, known, noise, prompts, self.card.guidance))

    def reconstruct(self, frames: Frames) -> Frames:
        return reconstruct_frames(self.codec, frames, self.network.device)
