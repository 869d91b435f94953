"""The decoder of diffusers' `AutoencoderKLWan`, over its own modules, in a form that a GPU runs fast.

Activations are [T, H, W, C] throughout, which is the layout of the fastest convolutions. Every latent frame after the
first takes the same steps, so one compiled graph serves them all.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gen.diffusion.compilation import Compilable

MIN_NORM = 1e-12  # as in torch's own `normalize`
PAST_FRAMES = 2  # that a causal convolution sees before each frame
WARM_UP_LATENT_FRAMES = 3  # the last of these is the first whose past was written by compiled code

Past = dict[nn.Module, Tensor]  # for each causal convolution, the last frames of its input


class WanDecoder:
    """Decodes as the VAE's own `decode` does. It changes the memory layout of the decoder's weights."""

    def __init__(self, vae: Any) -> None:
        assert not vae.config.is_residual, "the VAE of Wan 2.2 has other blocks"
        self.vae = vae
        self.later_frames = Compilable(_frames)
        for module in vae.decoder.modules():
            if isinstance(module, nn.Conv3d):
                module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last_3d)
            elif isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)

    def __call__(self, latents: Tensor) -> Tensor:
        """Turn latents [1, C, 1 + k, h, w] into pixels [1 + 4k, H, W, 3] from -1 to 1."""
        first, *later = self.vae.post_quant_conv(latents)[0].movedim(0, -1).contiguous().split(1)
        past: Past = {}
        parts = [_frames(self.vae.decoder, first, past)]
        parts += [self.later_frames(self.vae.decoder, latent, past) for latent in later]
        return torch.cat(parts)

    @torch.no_grad()
    def compile(self, height: int, width: int) -> None:
        """Compile for latents of this size. On a GPU that fuses the norms, activations and copies."""
        latents = torch.zeros(1, self.vae.config.z_dim, WARM_UP_LATENT_FRAMES, height, width)
        self.later_frames.compile(lambda: self(latents.to(self.vae.device, self.vae.dtype)))


def _frames(decoder: Any, latent: Tensor, past: Past) -> Tensor:
    """Decode one latent frame, [1, h, w, C], and update `past`. The first gives one frame, and each later one four."""
    x = _causal_conv(decoder.conv_in, latent, past)

    before, after = decoder.mid_block.resnets
    x = _residual_block(before, x, past)
    x = _attention(decoder.mid_block.attentions[0], x)
    x = _residual_block(after, x, past)

    for up_block in decoder.up_blocks:
        for block in up_block.resnets:
            x = _residual_block(block, x, past)
        for upsampler in up_block.upsamplers or ():
            if upsampler.mode == "upsample3d":
                x = _upsample_time(upsampler.time_conv, x, past)
            x = _upsample_space(upsampler.resample[1], x)

    x = functional.silu(_rms_norm(decoder.norm_out, x))
    return _causal_conv(decoder.conv_out, x, past).clamp(-1, 1)


def _residual_block(block: Any, x: Tensor, past: Past) -> Tensor:
    shortcut = x if isinstance(block.conv_shortcut, nn.Identity) else _pointwise_conv(block.conv_shortcut, x)
    x = _causal_conv(block.conv1, functional.silu(_rms_norm(block.norm1, x)), past)
    x = _causal_conv(block.conv2, functional.silu(_rms_norm(block.norm2, x)), past)
    return x + shortcut


def _attention(block: Any, x: Tensor) -> Tensor:
    """Attend within each frame, with one head."""
    tokens = _rms_norm(block.norm, x).flatten(1, 2)[:, None]
    query, key, value = _pointwise_conv(block.to_qkv, tokens).chunk(3, dim=-1)
    attended = functional.scaled_dot_product_attention(query, key, value)
    return x + _pointwise_conv(block.proj, attended).view(x.shape)


def _upsample_time(conv: Any, x: Tensor, past: Past) -> Tensor:
    """Make two frames of each. The video's first frame stays one, and later frames do not see it here."""
    if conv not in past:
        past[conv] = _no_past(x)
        return x
    pairs = _causal_conv(conv, x, past).unflatten(-1, (2, -1))
    return torch.movedim(pairs, -2, 1).flatten(0, 1)


def _upsample_space(conv: Any, x: Tensor) -> Tensor:
    doubled = x.repeat_interleave(2, dim=1).repeat_interleave(2, dim=2)
    convolved: Tensor = conv(doubled.movedim(-1, 1))
    return convolved.movedim(1, -1)


def _causal_conv(conv: Any, x: Tensor, past: Past) -> Tensor:
    """Convolve each frame with the two before it, and remember the last two for the next call."""
    frames = torch.cat([past[conv] if conv in past else _no_past(x), x])
    past[conv] = frames[-PAST_FRAMES:].clone()  # a view would keep all the frames in memory
    _, height, width = conv.kernel_size
    video = frames[None].movedim(-1, 1)  # [1, C, T, H, W], with the same bytes
    return functional.conv3d(video, conv.weight, conv.bias, padding=(0, height // 2, width // 2)).movedim(1, -1)[0]


def _no_past(x: Tensor) -> Tensor:
    return x.new_zeros(PAST_FRAMES, *x.shape[1:])


def _pointwise_conv(conv: Any, x: Tensor) -> Tensor:
    return functional.linear(x, conv.weight.flatten(1), conv.bias)


def _rms_norm(norm: Any, x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], norm.gamma.flatten(), eps=MIN_NORM**2)
