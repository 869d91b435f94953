"""The forward pass of diffusers' `CosmosTransformer3DModel`, over its own modules, without its repeated work.

Modulation is computed for each frame instead of each token, the prompt's keys and values once for a
chunk, the rotary tables once for all, and the first self-attention once for both branches of guidance.

In shapes, B is the batch, C the latent channels, T the latent frames, and h and w a latent frame's height and width.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from gen.card import CONTEXT_TIME, ContextTime
from gen.diffusion.compilation import Compilable

_KERNELS = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class TextKV:
    """The keys and values of each block's cross-attention. Each is [prompts, heads, tokens, head width]."""

    keys: list[Tensor]
    values: list[Tensor]
    bias: Tensor | None  # [1, tokens], added to the attention scores

    def first(self) -> "TextKV":
        """Return the keys and values of the first prompt alone."""
        return TextKV([key[:1] for key in self.keys], [value[:1] for value in self.values], self.bias)


class Network:
    """A diffusers transformer, run by our own forward pass."""

    def __init__(
        self,
        transformer: Any,
        predicts_x0: bool = False,
        gradient_checkpointing: bool = False,
        context_time: ContextTime = CONTEXT_TIME,
    ) -> None:
        """Cosmos predicts velocity. The miniature predicts x0, the clean latents."""
        assert transformer.config.extra_pos_embed_type is None
        assert transformer.config.patch_size[0] == 1
        self.transformer = transformer
        self.predicts_x0 = predicts_x0
        self.gradient_checkpointing = gradient_checkpointing
        self.context_time = context_time
        self.device = transformer.device
        self.dtype = transformer.dtype
        # A GPU's fastest kernels take no bias, and gain little from it.
        self.folds_padding = self.device.type == "cpu" and self.dtype == torch.float32
        self.block = Compilable(_block)
        self._rope_tables: dict[torch.Size, tuple[Tensor, Tensor]] = {}

    def compile(self, warm_up: Callable[[], object]) -> None:
        """Compile the block by calling `warm_up`, which must run the network. If the compiler fails, do without it.

        On a GPU, fusing the norms, rotations and gates saves most of the memory traffic. One graph serves all blocks.
        """
        self.block.compile(warm_up)

    def cache_text_kv(self, text: Tensor) -> TextKV:
        """Compute each block's keys and values for embeddings [prompts, tokens, width].

        Those of Predict2.5 must have passed its projection already.
        """
        text = text.to(self.device, self.dtype)
        bias = None
        if self.folds_padding:
            text, bias = _fold_padding(text)
        layers = [block.attn2 for block in self.transformer.transformer_blocks]
        keys = [_heads(layer.to_k(text), layer.heads, layer.norm_k).transpose(1, 2) for layer in layers]
        values = [_heads(layer.to_v(text), layer.heads).transpose(1, 2) for layer in layers]
        return TextKV(keys, values, bias)

    def predict_x0(self, x: Tensor, time: Tensor, cond_mask: Tensor, text_kv: TextKV) -> Tensor:
        """Predict the clean latents from `x = (1 - time) * x0 + time * noise`, [B, C, T, h, w].

        `time` is [B]. `cond_mask` is [B, T], and true for the frames that are context.
        """
        times = time[:, None].expand(cond_mask.shape)
        if self.context_time != "current":
            times = torch.where(cond_mask, self.context_time, times)
        output = self(x, times, cond_mask, text_kv)
        return output if self.predicts_x0 else x - time.view(-1, 1, 1, 1, 1) * output

    def __call__(self, latents: Tensor, times: Tensor, cond_mask: Tensor, text_kv: TextKV) -> Tensor:
        """Run the transformer on latents [B, C, T, h, w]. `times` and `cond_mask` have a value for each frame, [B, T].

        One video may be run under several prompts: the result has a row for each.
        """
        transformer = self.transformer
        _, _, frames, height, width = latents.shape
        mask_channel = cond_mask[:, None, :, None, None].expand(-1, 1, -1, height, width).to(self.dtype)
        channels = [latents.to(self.dtype), mask_channel]
        if transformer.config.concat_padding_mask:
            channels.append(torch.zeros_like(mask_channel))
        x = transformer.patch_embed(torch.cat(channels, dim=1)).flatten(2, 3)  # [B, T, tokens in a frame, width]

        adaln_lora, t_emb = (part.unflatten(0, (-1, frames, 1)) for part in transformer.time_embed(x, times.flatten()))
        t_emb = functional.silu(t_emb)
        cos, sin = self._rope(latents)

        with _fastest_attention():
            for block, keys, values in zip(transformer.transformer_blocks, text_kv.keys, text_kv.values, strict=True):
                inputs = block, x, t_emb, adaln_lora, cos, sin, keys, values, text_kv.bias
                x = _checkpointed(self.block, *inputs) if self.gradient_checkpointing else self.block(*inputs)

        norm = transformer.norm_out
        shift, scale = _modulation(norm, t_emb, adaln_lora[..., : 2 * x.shape[-1]]).chunk(2, dim=-1)
        patches = transformer.proj_out(shift.addcmul(norm.norm(x), 1 + scale))
        return _unpatchify(patches, height, width, transformer.config.patch_size[1:]).float()

    def _rope(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cosines and signed sines of the rotary position embedding, computed once for each size."""
        size = latents.shape[2:]
        if size not in self._rope_tables:
            # With no fps, as in NVIDIA's code. The stock pipeline's default of 16 stretches time by a half.
            cos, sin = (table[:, None] for table in self.transformer.rope(latents, fps=None))
            first_half, second_half = sin.chunk(2, dim=-1)
            self._rope_tables[size] = cos, torch.cat([-first_half, second_half], dim=-1)
        return self._rope_tables[size]


def _fold_padding(text: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return the text with at most one token of padding, and the attention bias that makes up for the others.

    T5's padding is zeros, and is not masked: n such tokens weigh as much as one whose score is raised by log n.
    """
    used_positions = text.any(dim=-1).any(dim=0).nonzero()
    length = int(used_positions.max()) + 1 if len(used_positions) else 0
    padding = text.shape[1] - length
    if padding <= 1:
        return text, None
    return text[:, : length + 1], torch.tensor([[0.0] * length + [math.log(padding)]])


def _unpatchify(patches: Tensor, height: int, width: int, patch_size: Sequence[int]) -> Tensor:
    """Turn patches [B, T, rows * columns, patch height * patch width * C] into latents [B, C, T, height, width]."""
    batch, frames = patches.shape[:2]
    patch_height, patch_width = patch_size
    grid = patches.reshape(batch, frames, height // patch_height, width // patch_width, patch_height, patch_width, -1)
    return torch.einsum("btyxpqc->bctypxq", grid).reshape(batch, -1, frames, height, width)


def _fastest_attention() -> AbstractContextManager[object]:
    return sdpa_kernel(_KERNELS, set_priority=True)


def _checkpointed(block: Callable[..., Tensor], *inputs: object) -> Tensor:
    """Run a block with gradient checkpointing. Its second run must choose the same kernel: each saves other tensors."""
    x: Tensor = checkpoint(
        block, *inputs, use_reentrant=False, context_fn=lambda: (nullcontext(), _fastest_attention())
    )
    return x


def _block(
    block: Any,
    x: Tensor,
    t_emb: Tensor,
    adaln_lora: Tensor,
    cos: Tensor,
    sin: Tensor,
    text_keys: Tensor,
    text_values: Tensor,
    text_bias: Tensor | None,
) -> Tensor:
    """Run one transformer block on `x`, [B, T, tokens in a frame, width]. This is the function that is compiled."""
    normed, gate = _adaln(block.norm1, x, t_emb, adaln_lora)
    layer = block.attn1
    tokens = normed.flatten(1, 2)
    query = _rotated(_heads(layer.to_q(tokens), layer.heads, layer.norm_q), cos, sin)
    key = _rotated(_heads(layer.to_k(tokens), layer.heads, layer.norm_k), cos, sin)
    value = _heads(layer.to_v(tokens), layer.heads)
    attended = _attend(layer, query, key.transpose(1, 2), value.transpose(1, 2), None)
    x = x.addcmul(gate, attended.view(x.shape))

    normed, gate = _adaln(block.norm2, x, t_emb, adaln_lora)
    layer = block.attn2
    query = _heads(layer.to_q(normed.flatten(1, 2)), layer.heads, layer.norm_q)
    query = query.expand(len(text_keys), -1, -1, -1).contiguous()  # older cuDNN misreads a batch stride of 0
    attended = _attend(layer, query, text_keys, text_values, text_bias)
    x = x.addcmul(gate, attended.unflatten(1, x.shape[1:3]))

    normed, gate = _adaln(block.norm3, x, t_emb, adaln_lora)
    return x.addcmul(gate, block.ff(normed))


def _modulation(norm: Any, t_emb: Tensor, adaln_lora: Tensor) -> Tensor:
    """Return an adaptive layer norm's shift, scale and gate side by side. The last norm has no gate."""
    modulation: Tensor = norm.linear_2(norm.linear_1(t_emb)) + adaln_lora
    return modulation


def _adaln(norm: Any, x: Tensor, t_emb: Tensor, adaln_lora: Tensor) -> tuple[Tensor, Tensor]:
    """Return `x` after an adaptive layer norm, and the gate for the layer that follows."""
    shift, scale, gate = _modulation(norm, t_emb, adaln_lora).chunk(3, dim=-1)
    return shift.addcmul(norm.norm(x), 1 + scale), gate


def _heads(x: Tensor, heads: int, norm: Any = None) -> Tensor:
    """Split [B, tokens, width] into [B, tokens, heads, head width]."""
    x = x.unflatten(-1, (heads, -1))
    return x if norm is None else functional.rms_norm(x, x.shape[-1:], norm.weight.to(x.dtype), norm.eps)


def _rotated(x: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    """Apply the rotary embedding. It is in fp32 whatever the weights are, since positions do not survive bf16."""
    return (x * cos).addcmul(x.roll(x.shape[-1] // 2, dims=-1), signed_sin).to(x.dtype)


def _attend(layer: Any, query: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    attended = functional.scaled_dot_product_attention(query.transpose(1, 2), keys, values, bias)
    output: Tensor = layer.to_out[0](attended.transpose(1, 2).flatten(2))
    return output
