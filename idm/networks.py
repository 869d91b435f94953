"""Two networks: one reads each frame alone, and one reads those readings along the whole video."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

DILATIONS = 1, 2, 4, 8, 1
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Dino(nn.Module):
    """DINOv2's patch tokens as a feature map. The class token alone knows what is there, but not exactly where."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.narrow = nn.Sequential(nn.Conv2d(model.config.hidden_size, 32, 1), nn.GELU(), nn.AdaptiveAvgPool2d(8))

    def forward(self, pixels: Tensor) -> Tensor:
        mean, spread = (pixels.new_tensor(values).view(3, 1, 1) for values in _IMAGENET)
        tokens = self.model(((pixels + 1) / 2 - mean) / spread).last_hidden_state[:, 1:]
        side = pixels.shape[-1] // self.model.config.patch_size
        features: Tensor = self.narrow(tokens.unflatten(1, (side, side)).permute(0, 3, 1, 2))
        return features


class FrameEncoder(nn.Module):
    def __init__(self, views: int, size: int, outputs: int, pretrained: Any = None) -> None:
        super().__init__()
        small = nn.Sequential(
            nn.Conv2d(3, 32, 4, stride=4), nn.SiLU(),
            nn.Conv2d(32, 48, 3, padding=1), nn.SiLU(),
            nn.Conv2d(48, 64, 3, stride=2, padding=1), nn.SiLU(),
            nn.Conv2d(64, 64, 3, padding=1), nn.SiLU(),
            nn.Conv2d(64, 64, 3, stride=2, padding=1), nn.SiLU(),
        ).to(memory_format=torch.channels_last)  # fmt: skip
        self.backbone = Dino(pretrained) if pretrained else small
        features = 32 * 8 * 8 if pretrained else 64 * (size // 16) ** 2
        self.join = nn.Sequential(nn.Linear(views * features, 320), nn.SiLU())
        self.head = nn.Sequential(nn.Linear(320, 320), nn.SiLU(), nn.Linear(320, outputs))

    @property
    def pretrained(self) -> nn.Module | None:
        """The part that learned elsewhere, if there is one."""
        return self.backbone.model if isinstance(self.backbone, Dino) else None

    def forward(self, pixels: Tensor) -> Tensor:
        """[N, views, size, size, 3] from -1 to 1, to [N, outputs]."""
        maps = self.backbone(pixels.flatten(0, 1).permute(0, 3, 1, 2))
        joined = self.join(maps.permute(0, 2, 3, 1).reshape(len(pixels), -1))
        with torch.autocast(pixels.device.type, enabled=False):  # bf16 cannot hold a joint to a milliradian
            readings: Tensor = self.head(joined.float())
        return readings


class TemporalConvNet(nn.Module):
    """Convolutions over time, so any length goes through in one pass, and there are no windows to leave edges."""

    change_scale: Tensor

    def __init__(self, inputs: int, outputs: int, width: int = 96) -> None:
        super().__init__()
        self.register_buffer("change_scale", torch.ones(inputs))
        self.enter = nn.Conv1d(2 * inputs + 1, width, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv1d(width, width, 3, padding=d, dilation=d), nn.SiLU(), nn.Conv1d(width, width, 1))
            for d in DILATIONS
        )
        self.leave = nn.Conv1d(width, outputs, 1)
        nn.init.zeros_(self.leave.weight)

    def forward(self, readings: Tensor, present: Tensor) -> Tensor:
        """[B, T, inputs], and [B, T, 1] that is 0 past a video's end. The net is told where the ends are."""
        has_next = functional.pad(present[:, 1:], (0, 0, 0, 1))
        changes = readings.diff(dim=1, append=readings[:, -1:]) / self.change_scale * has_next
        x = self.enter(torch.cat([readings * present, changes, has_next], dim=2).transpose(1, 2))
        for block in self.blocks:
            x = x * present.transpose(1, 2)
            x = x + block(x)
        labels: Tensor = self.leave(x).transpose(1, 2)
        return labels
