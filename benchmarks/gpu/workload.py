"""The size of the model and of a chunk: real on a GPU, and tiny on a CPU."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu import Figures
from gen.card import CONTEXT_TIME, Card
from gen.diffusion.latent_model import seeded_noise
from gen.diffusion.vae import LATENT_SIDE
from reelkit.episode import Frames
from tests.support import random_cosmos

PROMPT = "The robot arm is performing a task. Close the left drawer."
# Letters are tokens here, so this is as many tokens as the default negative prompt is for T5.
NEGATIVE_PROMPT = "An ugly, static, blurred and grainy video. " * 3
LATENT_CHANNELS = 16
HALFWAY = 0.5  # the time at which latents are half noise

NetworkInputs = tuple[Tensor, Tensor, Tensor]


@dataclass(frozen=True)
class Workload:
    size: dict[str, int]  # of the transformer
    width: int
    height: int
    frames: int
    dtype: torch.dtype = torch.bfloat16

    def with_blocks(self, blocks: int) -> "Workload":
        return replace(self, size=self.size | {"num_layers": blocks})

    def pipeline(self, family: str, device: torch.device) -> Any:
        return random_cosmos.pipeline_on(family, self.size, device, self.dtype)

    def card(self, family: str, **settings: object) -> Card:
        chunk = {"width": self.width, "height": self.height, "frames": self.frames}
        return random_cosmos.card(family, negative_prompt=NEGATIVE_PROMPT, **chunk, **settings)

    def context(self, frames: int) -> Frames:
        """Return random pictures, uint8 [frames, H, W, 3]."""
        return np.random.default_rng(0).integers(256, size=(frames, self.height, self.width, 3), dtype=np.uint8)

    def network_inputs(self, device: torch.device) -> NetworkInputs:
        """Return random latents [1, C, T, h, w]; and each frame's time and whether it is context, [1, T]."""
        size = self.height // LATENT_SIDE, self.width // LATENT_SIDE
        latents = seeded_noise(self.card("predict2"), LATENT_CHANNELS, size, seed=0, device=device)()
        cond_mask = torch.arange(latents.shape[2], device=device)[None] == 0
        return latents, torch.where(cond_mask, CONTEXT_TIME, HALFWAY), cond_mask

    def figures(self) -> Figures:
        channels = self.size["num_attention_heads"] * self.size["attention_head_dim"]
        chunk = {"frames": self.frames, "height": self.height, "width": self.width}
        return {"workload": {"blocks": self.size["num_layers"], "channels": channels, **chunk}}


REAL = Workload(random_cosmos.REAL_2B, width=768, height=432, frames=93)
TINY = Workload(random_cosmos.TINY, width=32, height=32, frames=9)


def workload_for(device: torch.device) -> Workload:
    return REAL if device.type == "cuda" else TINY
