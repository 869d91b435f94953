"""The frame encoder, which reads the state from how a single frame looks.

The names of its attributes are the keys of stored weights and checkpoints.
"""

from typing import Any

import torch
from torch import Tensor, nn

IMAGENET_MEAN = 0.485, 0.456, 0.406  # of red, green and blue from 0 to 1
IMAGENET_STD = 0.229, 0.224, 0.225
DINO_CHANNELS = 32  # of the feature map that is made from DINOv2's tokens
DINO_GRID = 8  # cells on each side of that map
SMALL_CHANNELS = 64  # of the small backbone's feature map
SMALL_STRIDE = 16  # pixels on each side of a cell of that map
ENCODER_WIDTH = 320  # features


class Dino(nn.Module):
    """DINOv2's patch tokens as a feature map. The class token says what is in an image, but not exactly where."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.narrow = nn.Sequential(
            nn.Conv2d(model.config.hidden_size, DINO_CHANNELS, 1), nn.GELU(), nn.AdaptiveAvgPool2d(DINO_GRID)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        """Map images [N, 3, size, size], from -1 to 1, to features [N, DINO_CHANNELS, DINO_GRID, DINO_GRID]."""
        mean = pixels.new_tensor(IMAGENET_MEAN).view(3, 1, 1)
        std = pixels.new_tensor(IMAGENET_STD).view(3, 1, 1)
        normalised = ((pixels + 1) / 2 - mean) / std
        patch_tokens = self.model(normalised).last_hidden_state[:, 1:]
        side = pixels.shape[-1] // self.model.config.patch_size
        token_map = patch_tokens.unflatten(1, (side, side)).permute(0, 3, 1, 2)  # [N, hidden, side, side]
        features: Tensor = self.narrow(token_map)
        return features


class FrameEncoder(nn.Module):
    """Predicts `outputs` numbers from all the views of one frame. `pretrained` is a DINOv2, or None."""

    def __init__(self, views: int, size: int, outputs: int, pretrained: Any = None) -> None:
        super().__init__()
        # Built even where it is not used: it draws random numbers, so the later layers' first weights depend on it.
        small = nn.Sequential(
            nn.Conv2d(3, 32, 4, stride=4), nn.SiLU(),
            nn.Conv2d(32, 48, 3, padding=1), nn.SiLU(),
            nn.Conv2d(48, 64, 3, stride=2, padding=1), nn.SiLU(),
            nn.Conv2d(64, 64, 3, padding=1), nn.SiLU(),
            nn.Conv2d(64, SMALL_CHANNELS, 3, stride=2, padding=1), nn.SiLU(),
        ).to(memory_format=torch.channels_last)  # fmt: skip
        self.backbone = Dino(pretrained) if pretrained else small
        if pretrained:
            features_per_view = DINO_CHANNELS * DINO_GRID**2
        else:
            features_per_view = SMALL_CHANNELS * (size // SMALL_STRIDE) ** 2
        self.join = nn.Sequential(nn.Linear(views * features_per_view, ENCODER_WIDTH), nn.SiLU())
        self.head = nn.Sequential(nn.Linear(ENCODER_WIDTH, ENCODER_WIDTH), nn.SiLU(), nn.Linear(ENCODER_WIDTH, outputs))

    @property
    def pretrained(self) -> nn.Module | None:
        """The DINOv2 inside the backbone, or None for the small backbone."""
        return self.backbone.model if isinstance(self.backbone, Dino) else None

    def forward(self, pixels: Tensor) -> Tensor:
        """Map frames [N, views, size, size, 3], from -1 to 1, to predictions [N, outputs]."""
        images = pixels.flatten(0, 1).permute(0, 3, 1, 2)  # [N * views, 3, size, size]
        feature_maps = self.backbone(images)
        features = feature_maps.permute(0, 2, 3, 1).reshape(len(pixels), -1)  # [N, views * h * w * channels]
        joined = self.join(features)
        with torch.autocast(pixels.device.type, enabled=False):  # bf16 cannot hold a joint to a milliradian
            predictions: Tensor = self.head(joined.float())
        return predictions
