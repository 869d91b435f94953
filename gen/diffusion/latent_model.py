"""The latent diffusion model that Predict2, Predict2.5 and the miniature share: encode, sample, decode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from gen.card import Card
from gen.diffusion.solvers import DrawNoise, EdmSolver, Solver, sample
from gen.diffusion.transformer import Network
from gen.world_model import NotFiniteError
from reelkit.episode import Frames

HALF_RANGE = 127.5  # grey levels from black to mid-grey
# Steps with guidance and steps without it compile to different graphs.
ONE_GUIDED_STEP = EdmSolver(num_sigmas=2)
ONE_STEP_OF_EACH_KIND = EdmSolver(num_sigmas=3, guide_above=10.0)


class Autoencoder(Protocol):
    def encode(self, pixels: Tensor) -> Tensor:
        """Turn pixels [1 + 4k, H, W, 3] from -1 to 1 into standardised latents [1, C, 1 + k, h, w]."""
        ...

    def decode(self, latents: Tensor) -> Tensor:
        """Do the reverse of `encode`."""
        ...


def to_pixels(frames: Frames, device: torch.device) -> Tensor:
    """Turn uint8 frames into floats from -1 to 1, in the same shape."""
    return torch.tensor(frames).to(device) / HALF_RANGE - 1


def to_frames(pixels: Tensor) -> Frames:
    """Turn floats from -1 to 1 into uint8 frames. Raises NotFiniteError for NaN, which would quietly become black."""
    if not pixels.isfinite().all():
        raise NotFiniteError
    # Truncating would darken every chunk. This is done on the device, so that a quarter as much crosses the bus.
    levels = pixels.float().add(1).mul_(HALF_RANGE).round_().clamp_(0, 255)
    return levels.byte().contiguous().cpu().numpy()


def seeded_noise(card: Card, channels: int, size: Sequence[int], seed: int, device: torch.device | str) -> DrawNoise:
    """Return what draws a chunk's noise, [1, channels, T, *size]. A seed gives the same noise on every device."""
    generator = torch.Generator().manual_seed(seed)
    return lambda: torch.randn((1, channels, card.latent_frames, *size), generator=generator).to(device)


@torch.no_grad()
def reconstruct_frames(autoencoder: Autoencoder, frames: Frames, device: torch.device) -> Frames:
    """Encode and decode 1 + 4k real frames. No generated frames can look better than the result."""
    return to_frames(autoencoder.decode(autoencoder.encode(to_pixels(frames, device))))


@dataclass(frozen=True)
class LatentModel:
    """A `WorldModel` that samples in the latent space of an autoencoder."""

    card: Card
    network: Network
    autoencoder: Autoencoder
    solver: Solver
    prompt_embeds: Mapping[str, Tensor]  # for each prompt, [1, tokens, width]
    negative_embeds: Tensor

    @torch.no_grad()
    def generate(self, context: Frames, prompt: str, seed: int) -> Frames:
        return to_frames(self.autoencoder.decode(self.latents(context, prompt, seed)))

    def reconstruct(self, frames: Frames) -> Frames:
        return reconstruct_frames(self.autoencoder, frames, self.network.device)

    @torch.no_grad()
    def latents(self, context: Frames, prompt: str, seed: int) -> Tensor:
        """Return a chunk before it is decoded, [1, C, T, h, w]."""
        # The autoencoder is causal, so the context needs no padding to a whole chunk.
        cond_latents = self.autoencoder.encode(to_pixels(context, self.network.device))
        text_kv = self.network.cache_text_kv(torch.cat([self.prompt_embeds[prompt], self.negative_embeds]))
        noise = self._noise(cond_latents, seed)
        return sample(self.network, self.solver, cond_latents, noise, text_kv, self.card.guidance)

    @torch.no_grad()
    def compile(self, unguided_too: bool) -> None:
        """Compile the network now, for a chunk's own shapes, so that no chunk meets the compiler's faults."""
        grey = torch.zeros(1, self.card.height, self.card.width, 3, device=self.network.device)
        cond_latents = self.autoencoder.encode(grey)
        text_kv = self.network.cache_text_kv(torch.cat([self.negative_embeds, self.negative_embeds]))
        noise = self._noise(cond_latents, seed=0)
        solver = ONE_STEP_OF_EACH_KIND if unguided_too else ONE_GUIDED_STEP
        self.network.compile(lambda: sample(self.network, solver, cond_latents, noise, text_kv, self.card.guidance))

    def _noise(self, cond_latents: Tensor, seed: int) -> DrawNoise:
        _, channels, _, *size = cond_latents.shape
        return seeded_noise(self.card, channels, size, seed, cond_latents.device)
