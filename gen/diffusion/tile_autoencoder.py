"""The miniature's autoencoder: a few dozen numbers for each view, packed in time as the Wan VAE packs its latents.

A frame's code is the numbers of all its views. Only every second frame is encoded, and a latent frame holds two codes.
"""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

TILE_SIDE = 64  # pixels; the views stand in one row
FRAMES_PER_CODE = 2
CODES_PER_LATENT = 2
CODE_SIZE = 72  # numbers for a frame, over all its views
MIN_VIEW_CODE_SIZE = 16
BATCH_NORM_MOMENTUM = 0.02


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(nn.Conv2d(channels, channels, 3, padding=1), nn.SiLU())

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return x + change


class TileAutoencoder(nn.Module):
    """The views share their convolutions. Each has its own linear layer to its part of the code, and one back."""

    def __init__(self, views: int) -> None:
        super().__init__()
        self.views = views
        self.view_code_size = max(MIN_VIEW_CODE_SIZE, CODE_SIZE // views)
        # The names of these layers are keys in stored weights.
        self.encoder = nn.Sequential(
            nn.Conv2d(3, 48, 4, stride=4), nn.SiLU(),
            nn.Conv2d(48, 64, 3, stride=2, padding=1), nn.SiLU(), _Residual(64),
            nn.Conv2d(64, 64, 3, stride=2, padding=1), nn.SiLU(),
            nn.Flatten(), nn.Linear(64 * 4 * 4, 192), nn.SiLU(),
        )  # fmt: skip
        self.to_code = nn.ModuleList(nn.Linear(192, self.view_code_size) for _ in range(views))
        self.standardise = nn.BatchNorm1d(views * self.view_code_size, affine=False, momentum=BATCH_NORM_MOMENTUM)
        self.from_code = nn.ModuleList(nn.Linear(self.view_code_size, 256) for _ in range(views))
        self.spread = nn.Sequential(  # from a vector to a 4x4 feature map
            nn.SiLU(), nn.Linear(256, 256),
            nn.SiLU(), nn.Linear(256, 4 * 4 * 96),
            nn.SiLU(), nn.Unflatten(1, (4, 4, 96)),
        )  # fmt: skip
        self.decoder = nn.Sequential(
            nn.Conv2d(96, 256, 1), nn.PixelShuffle(2), nn.SiLU(), _Residual(64),
            nn.Conv2d(64, 192, 3, padding=1), nn.PixelShuffle(2), nn.SiLU(), _Residual(48), _Residual(48),
            nn.Conv2d(48, 48, 1), nn.PixelShuffle(4),
        )  # fmt: skip
        self.to(memory_format=torch.channels_last)

    @property
    def latent_channels(self) -> int:
        return CODES_PER_LATENT * self.views * self.view_code_size

    def encode_raw(self, pixels: Tensor) -> Tensor:
        """Turn pixels [N, H, W, 3] from -1 to 1 into codes [N, code size] that are not yet standardised."""
        tiles = rearrange(pixels, "n h (view w) c -> (view n) h w c", view=self.views)
        features = self.encoder(_channels_first(tiles)).float()
        by_view = rearrange(features, "(view n) d -> view n d", view=self.views)
        with torch.autocast(pixels.device.type, enabled=False):
            return torch.cat([layer(view) for layer, view in zip(self.to_code, by_view, strict=True)], dim=1)

    def encode_frames(self, pixels: Tensor) -> Tensor:
        """Turn pixels [N, H, W, 3] from -1 to 1 into standardised codes [N, code size]."""
        codes: Tensor = self.standardise(self.encode_raw(pixels))
        return codes

    def decode_frames(self, codes: Tensor) -> Tensor:
        """Do the reverse of `encode_frames`."""
        by_view = codes.chunk(self.views, dim=1)
        with torch.autocast(codes.device.type, enabled=False):
            features = torch.cat([layer(view) for layer, view in zip(self.from_code, by_view, strict=True)])
        tiles: Tensor = self.decoder(_channels_first(self.spread(features)))
        return rearrange(tiles, "(view n) c h w -> n h (view w) c", view=self.views)

    def encode(self, pixels: Tensor) -> Tensor:
        """Turn pixels [1 + 4k, H, W, 3] into latents [1, C, 1 + k, 1, 1]."""
        return pack_codes(self.encode_frames(pixels[::FRAMES_PER_CODE])[None])

    def decode(self, latents: Tensor) -> Tensor:
        """Do the reverse of `encode`. The codes of the frames that it left out are interpolated."""
        codes = rearrange(latents, "1 (pair d) t 1 1 -> (t pair) d", pair=CODES_PER_LATENT)[1:]  # frame 0 is doubled
        num_frames = 1 + FRAMES_PER_CODE * (len(codes) - 1)
        interpolated = functional.interpolate(codes.T[None], size=num_frames, mode="linear", align_corners=True)
        return self.decode_frames(interpolated[0].T)


def pack_codes(codes: Tensor) -> Tensor:
    """Turn the codes of every second frame, [B, 1 + 2k, code size], into latents [B, C, 1 + k, 1, 1].

    The first latent frame holds frame 0 twice, since Wan's holds frame 0 alone.
    """
    padded = torch.cat([codes[:, :1], codes], dim=1)
    # Two steps, so that the result is a view of `padded`.
    pairs = rearrange(padded, "b (t pair) d -> b t (pair d)", pair=CODES_PER_LATENT)
    return rearrange(pairs, "b t c -> b c t 1 1")


def _channels_first(images: Tensor) -> Tensor:
    """Return a view, whose memory keeps its channels last, as the convolutions want."""
    return rearrange(images, "n h w c -> n c h w")
