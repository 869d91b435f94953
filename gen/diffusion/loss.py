"""Rectified flow with clean context frames: what Predict2, Predict2.5 and the miniature all learn."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gen.diffusion.transformer import Network

PROMPT_DROPOUT = 0.1  # guidance needs a model that also works without its prompt
CONTEXT_NOISE = 0.2  # at most; a model that has seen imperfect context recovers from its own errors in a chain


@dataclass(frozen=True)
class FlowMatchingLoss:
    """Log sigma is normal, with this centre and spread."""

    centre: float
    spread: float
    least_time: float = 0.0  # below this, errors get no more weight
    very_noisy: float = 0.0  # the share of samples drawn from sigma 200 to 100,000 instead

    def loss(self, network: Network, latents: Tensor, text: Tensor) -> Tensor:
        """The squared error in velocity, over the frames to be generated. Latents are [B, C, T, H, W]."""
        count, _, frames = latents.shape[:3]

        def uniform() -> Tensor:
            return torch.rand(count, 1, 1, 1, 1, device=latents.device)

        log_sigma = self.centre + self.spread * torch.randn_like(uniform())
        time = torch.where(uniform() < self.very_noisy, 5.3 + 6.2 * uniform(), log_sigma).sigmoid()
        given = torch.arange(frames, device=latents.device).view(1, 1, -1, 1, 1) < 1 + (uniform() < 0.5)
        noise = torch.randn_like(latents)
        x = torch.where(given, latents + CONTEXT_NOISE * uniform() * noise, (1 - time) * latents + time * noise)
        clean = network.clean(x, time.flatten(), given.view(count, frames), network.read(text))
        errors = ((clean - latents) / time.clamp(min=self.least_time)).square()
        return errors.masked_fill(given, 0).mean()
