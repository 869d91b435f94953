"""Networks as safetensors files, and the hardware that they run on."""

from collections.abc import Mapping

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from reelkit.errors import InputError
from reelkit.storage.store import Store


def to_safetensors(module: nn.Module, stored_names: Mapping[str, str] | None = None) -> bytes:
    """Return a module's weights as a file. Parameters are in half precision, and buffers keep their own.

    `stored_names` maps those of the module's attributes that have another name in the file to that name.
    """
    parameters = dict(module.named_parameters())
    tensors = {}
    for name, value in module.state_dict().items():
        stored = value.half() if name in parameters else value
        tensors[name] = stored.cpu().contiguous()
    return safetensors.torch.save(_renamed(tensors, stored_names or {}))


def load_safetensors(module: nn.Module, store: Store, key: str, stored_names: Mapping[str, str] | None = None) -> None:
    """Load what `to_safetensors` gave into `module`. Raises InputError unless the file holds exactly its weights."""
    attribute_names = {stored: attribute for attribute, stored in (stored_names or {}).items()}
    try:
        tensors = safetensors.torch.load(store.cached(key).read_bytes())
        module.load_state_dict(_renamed(tensors, attribute_names))
    except (FileNotFoundError, SafetensorError, RuntimeError) as error:
        raise InputError(f"{store.where(key)} does not hold the weights that its card describes: {error}") from None


def _renamed(tensors: Mapping[str, Tensor], new_names: Mapping[str, str]) -> dict[str, Tensor]:
    """Replace the first part of each dotted name, where `new_names` has it."""
    renamed = {}
    for name, tensor in tensors.items():
        first, dot, rest = name.partition(".")
        renamed[new_names.get(first, first) + dot + rest] = tensor
    return renamed


def default_device() -> torch.device:
    """Return the current GPU, or the CPU if there is none."""
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context that computes in bf16 where the hardware has it. Emulated bf16 is far slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=native)
