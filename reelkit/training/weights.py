"""Networks as safetensors files, and the hardware that they run on."""

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from reelkit.errors import InputError
from reelkit.storage.store import Store


def to_safetensors(module: nn.Module) -> bytes:
    """Parameters in half precision; buffers, which hold scales and calibration, as they are."""
    learned = dict(module.named_parameters())
    tensors = {name: value.half() if name in learned else value for name, value in module.state_dict().items()}
    return safetensors.torch.save({name: value.cpu().contiguous() for name, value in tensors.items()})


def load_safetensors(module: nn.Module, store: Store, key: str) -> None:
    try:
        module.load_state_dict(safetensors.torch.load(store.cached(key).read_bytes()))
    except (FileNotFoundError, SafetensorError, RuntimeError) as error:
        raise InputError(f"{store.where(key)} does not hold the weights that its card describes: {error}") from None


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def mixed_precision(device: torch.device) -> torch.autocast:
    """bf16 where the hardware has it. Emulated, it is many times slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=native)
