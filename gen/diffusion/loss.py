"""Rectified flow with nearly clean context frames: what Predict2, Predict2.5 and the miniature all learn."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gen.diffusion.transformer import Network

PROMPT_DROPOUT = 0.1  # share of clips; guidance needs a model that also works without its prompt
MAX_CONTEXT_NOISE = 0.2  # a std; a model that has seen imperfect context recovers from its own errors in a chain
LONG_CONTEXT_RATIO = 0.5  # share of clips with two latent frames of context; the others have one
MIN_HIGH_LOG_SIGMA = 5.3  # log 200
HIGH_LOG_SIGMA_RANGE = 6.2  # up to log 100,000


@dataclass(frozen=True)
class FlowMatchingLoss:
    """The squared error in velocity, at noise levels whose logarithm is drawn from a normal distribution."""

    p_mean: float  # of log sigma
    p_std: float
    min_time: float = 0.0  # below this, errors get no more weight
    high_sigma_ratio: float = 0.0  # share of clips whose sigma is drawn from 200 to 100,000 instead

    def __call__(self, network: Network, x0: Tensor, text: Tensor) -> Tensor:
        """Return the loss on the frames after the context, for latents [B, C, T, h, w] and text [B, tokens, width]."""
        batch, _, frames = x0.shape[:3]

        def uniform() -> Tensor:
            return torch.rand(batch, 1, 1, 1, 1, device=x0.device)

        log_sigma = self.p_mean + self.p_std * torch.randn_like(uniform())
        is_high = uniform() < self.high_sigma_ratio
        high_log_sigma = MIN_HIGH_LOG_SIGMA + HIGH_LOG_SIGMA_RANGE * uniform()
        time = torch.where(is_high, high_log_sigma, log_sigma).sigmoid()

        num_cond_latents = torch.where(uniform() < LONG_CONTEXT_RATIO, 2, 1)
        cond_mask = torch.arange(frames, device=x0.device).view(1, 1, frames, 1, 1) < num_cond_latents
        noise = torch.randn_like(x0)
        context = x0 + MAX_CONTEXT_NOISE * uniform() * noise
        x = torch.where(cond_mask, context, (1 - time) * x0 + time * noise)

        predicted = network.predict_x0(x, time.flatten(), cond_mask.view(batch, frames), network.cache_text_kv(text))
        velocity_error = (predicted - x0) / time.clamp(min=self.min_time)
        return velocity_error.square().masked_fill(cond_mask, 0).mean()
