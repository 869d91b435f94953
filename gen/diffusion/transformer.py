"""The forward pass of diffusers' `CosmosTransformer3DModel`, over its own modules, without its repeated work.

Modulation is computed for each frame instead of each token, the prompt's keys and values once for a
chunk, the rotary tables once for all, and the first self-attention once for both branches of guidance.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from gen.card import CONTEXT_TIME, ContextTime
from reelkit.hardware import is_hardware_error
from reelkit.progress import log

_KERNELS = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class TextKV:
    """What each block's cross-attention looks at. Each tensor is [prompts, heads, tokens, head width]."""

    keys: list[Tensor]
    values: list[Tensor]
    bias: Tensor | None

    def first(self) -> "TextKV":
        return TextKV([key[:1] for key in self.keys], [value[:1] for value in self.values], self.bias)


class Network:
    def __init__(
        self,
        transformer: Any,
        predicts_clean: bool = False,
        recompute: bool = False,
        context_time: ContextTime = CONTEXT_TIME,
    ) -> None:
        """Cosmos predicts velocity; the miniature, the clean latents. `recompute` is gradient checkpointing."""
        assert transformer.config.extra_pos_embed_type is None and transformer.config.patch_size[0] == 1
        self.transformer, self.predicts_clean, self.recompute = transformer, predicts_clean, recompute
        self.device, self.dtype = transformer.device, transformer.dtype
        self.context_time = context_time
        # A GPU's fastest kernels take no bias, and gain little from it.
        self.folds_padding = self.device.type == "cpu" and self.dtype == torch.float32
        self.block: Callable[..., Tensor] = _block
        self._rotations: dict[torch.Size, tuple[Tensor, Tensor]] = {}

    def compile(self, warm_up: Callable[[], object]) -> None:
        """Compile the block by calling `warm_up`, which must run the network. If the compiler fails, do without it.

        On a GPU, fusing the norms, rotations and gates saves most of the memory traffic. One graph serves all blocks.
        """
        try:
            self.block = torch.compile(_block, dynamic=False)
            warm_up()
        except Exception as error:
            if is_hardware_error(error):
                raise
            self.block = _block
            cause = str(error).strip().partition("\n")[0]
            log.warning(f"running without torch.compile, which is slower. It needs gcc and Python's headers: {cause}")

    def read(self, text: Tensor) -> TextKV:
        """From embeddings that Predict2.5's projection has already narrowed, [prompts, tokens, width]."""
        text, bias = text.to(self.device, self.dtype), None
        if self.folds_padding:
            # T5's padding is zeros, unmasked: n such tokens weigh as much as one whose score is raised by log n.
            used = int(text.any(dim=-1).any(dim=0).flip(0).cumsum(0).count_nonzero())
            if (padding := text.shape[1] - used) > 1:
                text, bias = text[:, : used + 1], torch.tensor([[0.0] * used + [math.log(padding)]])
        layers = [block.attn2 for block in self.transformer.transformer_blocks]
        keys = [_heads(layer.to_k(text), layer.heads, layer.norm_k).transpose(1, 2) for layer in layers]
        return TextKV(keys, [_heads(layer.to_v(text), layer.heads).transpose(1, 2) for layer in layers], bias)

    def clean(self, latents: Tensor, time: Tensor, given: Tensor, prompts: TextKV) -> Tensor:
        """The best guess at the clean latents, from `(1 - time) * clean + time * noise`, with `time` [B]."""
        times = time[:, None].expand(given.shape)
        if self.context_time != "current":
            times = torch.where(given, self.context_time, times)
        output = self(latents, times, given, prompts)
        return output if self.predicts_clean else latents - time.view(-1, 1, 1, 1, 1) * output

    def __call__(self, latents: Tensor, times: Tensor, given: Tensor, prompts: TextKV) -> Tensor:
        """Latents [B, C, T, H, W]; each frame's time, and whether it is context, [B, T].

        One video may be run under several prompts: the result has a row for each.
        """
        net = self.transformer
        _, _, frames, height, width = latents.shape
        mask = given[:, None, :, None, None].expand(-1, 1, -1, height, width).to(self.dtype)
        channels = [latents.to(self.dtype), mask, *([torch.zeros_like(mask)] if net.config.concat_padding_mask else [])]
        patches = net.patch_embed(torch.cat(channels, dim=1))
        x = patches.flatten(2, 3)  # [B, T, tokens in a frame, width]
        shared, clock = (part.unflatten(0, (-1, frames, 1)) for part in net.time_embed(x, times.flatten()))
        clock = functional.silu(clock)

        with _fastest_attention():
            for block, key, value in zip(net.transformer_blocks, prompts.keys, prompts.values, strict=True):
                inputs = block, x, clock, shared, *self._rotation(latents), key, value, prompts.bias
                x = _checkpointed(self.block, *inputs) if self.recompute else self.block(*inputs)

        out: Tensor = net.proj_out(_modulated(net.norm_out, x, clock, shared[..., : 2 * x.shape[-1]])[0])
        out = out.reshape(len(x), *patches.shape[1:4], *net.config.patch_size[1:], -1)
        return out.permute(0, 6, 1, 2, 4, 3, 5).reshape(len(x), -1, frames, height, width).float()

    def _rotation(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        if (size := latents.shape[2:]) not in self._rotations:
            # With no fps, as in NVIDIA's code. The stock pipeline's default of 16 stretches time by a half.
            cos, sin = (table[:, None] for table in self.transformer.rope(latents, fps=None))
            half = sin.shape[-1] // 2
            self._rotations[size] = cos, torch.cat([-sin[..., :half], sin[..., half:]], dim=-1)
        return self._rotations[size]


def _fastest_attention() -> AbstractContextManager[object]:
    return sdpa_kernel(_KERNELS, set_priority=True)


def _checkpointed(block: Callable[..., Tensor], *inputs: object) -> Tensor:
    """The backward pass runs the block again, and must choose the same kernel: each saves other tensors."""
    x: Tensor = checkpoint(
        block, *inputs, use_reentrant=False, context_fn=lambda: (nullcontext(), _fastest_attention())
    )
    return x


def _block(
    block: Any,
    x: Tensor,
    clock: Tensor,
    shared: Tensor,
    cos: Tensor,
    sin: Tensor,
    text_keys: Tensor,
    text_values: Tensor,
    text_bias: Tensor | None,
) -> Tensor:
    h, gate = _modulated(block.norm1, x, clock, shared)
    layer, h = block.attn1, h.flatten(1, 2)
    query = _rotated(_heads(layer.to_q(h), layer.heads, layer.norm_q), cos, sin)
    key = _rotated(_heads(layer.to_k(h), layer.heads, layer.norm_k), cos, sin)
    value = _heads(layer.to_v(h), layer.heads)
    x = x.addcmul(gate, _attend(layer, query, key.transpose(1, 2), value.transpose(1, 2), None).view(x.shape))

    h, gate = _modulated(block.norm2, x, clock, shared)
    layer = block.attn2
    query = _heads(layer.to_q(h.flatten(1, 2)), layer.heads, layer.norm_q)
    query = query.expand(len(text_keys), -1, -1, -1).contiguous()  # older cuDNN misreads a batch stride of 0
    x = x.addcmul(gate, _attend(layer, query, text_keys, text_values, text_bias).unflatten(1, x.shape[1:3]))

    h, gate = _modulated(block.norm3, x, clock, shared)
    return x.addcmul(gate, block.ff(h))


def _modulated(norm: Any, x: Tensor, clock: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
    """Adaptive layer norm, and the gate for whatever is done with it."""
    shift, scale, *gate = (norm.linear_2(norm.linear_1(clock)) + shared).split(x.shape[-1], dim=-1)
    return shift.addcmul(norm.norm(x), 1 + scale), gate[0] if gate else scale


def _heads(x: Tensor, heads: int, norm: Any = None) -> Tensor:
    """[B, tokens, width] to [B, tokens, heads, head width]."""
    x = x.unflatten(-1, (heads, -1))
    return x if norm is None else functional.rms_norm(x, x.shape[-1:], norm.weight.to(x.dtype), norm.eps)


def _rotated(x: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    """In fp32, whatever the weights are: positions do not survive bf16."""
    return (x * cos).addcmul(x.roll(x.shape[-1] // 2, dims=-1), signed_sin).to(x.dtype)


def _attend(layer: Any, query: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    seen = functional.scaled_dot_product_attention(query.transpose(1, 2), keys, values, bias)
    mixed: Tensor = layer.to_out[0](seen.transpose(1, 2).flatten(2))
    return mixed
