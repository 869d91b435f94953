"""The initial weights and the training loss of the miniature's autoencoder."""

import numpy as np
import torch
from einops import reduce
from torch import Tensor, nn
from torch.nn import functional

from gen.diffusion.tile_autoencoder import TILE_SIDE, TileAutoencoder

QUIET_GAIN = 0.1  # on the initial weights of the residual blocks, and of the layer that gives the pixels
CODE_NOISE = 0.06  # a std, added in training so that the decoder tolerates the transformer's errors
SMOOTH_L1_BETA = 0.1  # in pixel values, which run from -1 to 1

# The mean over all pixels hardly notices a small object that is missing, or that is drawn twice. The worst patches do.
PATCH_SIDE = 4  # pixels
WORST_PATCHES = 4  # of each view
WORST_PATCH_WEIGHT = 0.3  # in the loss, beside a weight of 1 for the pixels

REENCODING_WEIGHT = 0.02
REENCODING_RATIO = 0.25  # share of a batch that is encoded a second time
# Its weight rises from 0 between these steps. Before them the decoder draws noise, whose error would drown the others.
REENCODING_RAMP_STEPS = 200, 400
MIN_CODE_STD = 1e-4  # the codes of a camera that shows nothing do not vary


@torch.no_grad()
def initialise(autoencoder: TileAutoencoder) -> None:
    """Give a new autoencoder He's initial weights.

    Each of torch's default layers shrinks its input, and a dozen of them draw the same picture for every code.
    """
    for layer in autoencoder.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
            assert layer.bias is not None
            layer.bias.zero_()
    residual_blocks = [
        block for block in (*autoencoder.encoder, *autoencoder.decoder) if isinstance(block, nn.Sequential)
    ]
    *_, to_pixels, _pixel_shuffle = autoencoder.decoder
    for parameter in nn.ModuleList([*residual_blocks, to_pixels]).parameters():
        parameter.mul_(QUIET_GAIN)


def autoencoder_loss(autoencoder: TileAutoencoder, pixels: Tensor, step: int) -> Tensor:
    """Return the loss at this step of training, on pixels [N, H, W, 3] from -1 to 1."""
    raw_codes = autoencoder.encode_raw(pixels)
    codes: Tensor = autoencoder.standardise(raw_codes)
    decoded = autoencoder.decode_frames(codes + CODE_NOISE * torch.randn_like(codes)).float()

    # A chain encodes its own decoded frames again, and must find in them the codes that they came from.
    count = int(len(pixels) * REENCODING_RATIO)
    targets = raw_codes.detach()
    code_std = targets.std(dim=0).clamp(min=MIN_CODE_STD)
    reencoding_error = (autoencoder.encode_raw(decoded[:count].detach()) - targets[:count]) / code_std
    reencoding_weight = float(np.interp(step, REENCODING_RAMP_STEPS, (0, REENCODING_WEIGHT)))

    return (
        functional.smooth_l1_loss(decoded, pixels, beta=SMOOTH_L1_BETA)
        + WORST_PATCH_WEIGHT * worst_patch_error(decoded, pixels)
        + reencoding_weight * reencoding_error.square().mean()
    )


def worst_patch_error(decoded: Tensor, pixels: Tensor) -> Tensor:
    """Return the mean absolute error in the worst few patches of each view. Both arguments are [N, H, W, 3]."""
    patch_errors = reduce(
        (decoded - pixels).abs(),
        "n (row y) (view column x) c -> n view (row column)",
        "mean",
        y=PATCH_SIDE,
        x=PATCH_SIDE,
        column=TILE_SIDE // PATCH_SIDE,
    )
    return patch_errors.topk(WORST_PATCHES, dim=-1).values.mean()
