"""The miniature's codec: a few dozen numbers for each view, packed in time as the Wan VAE packs its latents."""

import torch
from torch import Tensor, nn
from torch.nn import functional

TILE = 64  # pixels on a side; the views stand in one row
NUMBERS = 72  # for a frame, over all its views


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(nn.Conv2d(channels, channels, 3, padding=1), nn.SiLU())

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return x + change


class Codec(nn.Module):
    def __init__(self, views: int) -> None:
        super().__init__()
        self.views, self.numbers = views, max(16, NUMBERS // views)
        self.encoder = nn.Sequential(
            nn.Conv2d(3, 48, 4, stride=4), nn.SiLU(),
            nn.Conv2d(48, 64, 3, stride=2, padding=1), nn.SiLU(), _Residual(64),
            nn.Conv2d(64, 64, 3, stride=2, padding=1), nn.SiLU(),
            nn.Flatten(), nn.Linear(64 * 4 * 4, 192), nn.SiLU(),
        )  # fmt: skip
        self.to_code = nn.ModuleList(nn.Linear(192, self.numbers) for _ in range(views))
        self.standardise = nn.BatchNorm1d(views * self.numbers, affine=False, momentum=0.02)
        self.from_code = nn.ModuleList(nn.Linear(self.numbers, 256) for _ in range(views))
        self.spread = nn.Sequential(
            nn.SiLU(),
            nn.Linear(256, 256),
            nn.SiLU(),
            nn.Linear(256, 4 * 4 * 96),
            nn.SiLU(),
            nn.Unflatten(1, (4, 4, 96)),
        )
        self.decoder = nn.Sequential(
            nn.Conv2d(96, 256, 1), nn.PixelShuffle(2), nn.SiLU(), _Residual(64),
            nn.Conv2d(64, 192, 3, padding=1), nn.PixelShuffle(2), nn.SiLU(), _Residual(48), _Residual(48),
            nn.Conv2d(48, 48, 1), nn.PixelShuffle(4),
        )  # fmt: skip
        self.to(memory_format=torch.channels_last)

    @property
    def channels(self) -> int:
        """Of a latent frame, which holds two codes."""
        return 2 * self.views * self.numbers

    def measure(self, pixels: Tensor) -> Tensor:
        """Frames [N, H, W, 3] in -1 to 1, to codes that are not yet standardised."""
        tiles = pixels.unflatten(2, (self.views, TILE)).permute(2, 0, 1, 3, 4).flatten(0, 1).permute(0, 3, 1, 2)
        features = self.encoder(tiles).float().unflatten(0, (self.views, -1))
        with torch.autocast(pixels.device.type, enabled=False):
            return torch.cat([layer(view) for layer, view in zip(self.to_code, features, strict=True)], dim=1)

    def draw(self, codes: Tensor) -> Tensor:
        """Standardised codes [N, views * numbers] to frames."""
        with torch.autocast(codes.device.type, enabled=False):
            features = torch.cat(
                [layer(c) for layer, c in zip(self.from_code, codes.chunk(self.views, 1), strict=True)]
            )
        tiles: Tensor = self.decoder(self.spread(features).permute(0, 3, 1, 2))
        return tiles.view(self.views, -1, 3, TILE, TILE).permute(1, 3, 0, 4, 2).flatten(2, 3)

    def codes(self, pixels: Tensor) -> Tensor:
        standardised: Tensor = self.standardise(self.measure(pixels))
        return standardised

    def loss(self, pixels: Tensor) -> Tensor:
        measured = self.measure(pixels)
        codes: Tensor = self.standardise(measured)
        drawn = self.draw(codes + 0.06 * torch.randn_like(codes)).float()
        # A chain encodes its own drawings again, and must find in them the codes they came from.
        some = len(pixels) // 4
        again: Tensor = (self.measure(drawn[:some].detach()) - measured[:some].detach()) / measured.std(dim=0).detach()
        return functional.smooth_l1_loss(drawn, pixels, beta=0.1) + 0.02 * again.square().mean()

    def encode(self, pixels: Tensor) -> Tensor:
        """1 + 4k frames to latents [1, channels, 1 + k, 1, 1]."""
        return pack(self.codes(pixels[::2])[None])

    def decode(self, latents: Tensor) -> Tensor:
        even = latents[0, :, :, 0, 0].T.reshape(-1, self.channels // 2)[1:]
        every = functional.interpolate(even.T[None], size=2 * len(even) - 1, mode="linear", align_corners=True)
        return self.draw(every[0].T)


def pack(even: Tensor) -> Tensor:
    """The codes of every second frame, [B, 1 + 2k, N], as latents. The first holds frame 0 alone, as Wan's does."""
    pairs = torch.cat([even[:, :1], even], dim=1).reshape(len(even), -1, 2 * even.shape[2])
    return pairs.transpose(1, 2)[..., None, None]
