"""Reading a fine-tune: NVIDIA's `.pt`, a safetensors or zip file, or a PEFT folder. It fits whole, or is refused."""

import io
import pickle
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from diffusers.loaders.single_file_utils import convert_cosmos_transformer_checkpoint_to_diffusers
from safetensors import SafetensorError
from torch import Tensor

from gen.card import WEIGHT_SUFFIXES, Card
from gen.distributed_checkpoint import as_safetensors
from gen.files import local_file
from gen.sources import ADAPTER_CONFIG, ADAPTER_WEIGHTS, adapter_files
from reelkit.errors import InputError
from reelkit.serialization import from_json

MAX_LISTED_PROBLEMS = 3
_WRAPPERS = re.compile(r"^(base_model\.model\.|transformer\.)|_checkpoint_wrapped_module\.|_orig_mod\.|base_layer\.")
_TRAINING_ONLY = "logvar_linear.", "pos_embedder."  # a distillation loss's weighting, and tables that are computed
_LORA = re.compile(r"(.+)\.lora_([AB])(?:\.\w+)?\.weight")
# Trainers save these beside the weights: Transformer Engine's extra state, and counters. None of them runs code.
_HARMLESS_TYPES: list[Any] = [
    io.BytesIO,
    bytes,
    np.dtype,
    *(getattr(np.dtypes, name) for name in ("BoolDType", "Int32DType", "Int64DType", "Float32DType", "Float64DType")),
    *((np.int64(0).__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]


@dataclass(frozen=True)
class WeightPatch:
    """The tensors of a fine-tune under diffusers' names. They are mapped from its file, and not yet read."""

    location: str
    whole: dict[str, Tensor]  # every weight of the transformer, or none
    lora: dict[str, dict[str, Tensor]]  # for each weight that it changes, the matrices A and B
    alpha: float | None
    rank_stabilised: bool
    has_ema_choice: bool  # the file holds the weights both with and without their moving average
    reopen: Callable[[], "WeightPatch"]  # maps the file again, so that the pages that were read can leave memory

    def check(self, transformer: Any) -> None:
        """Raise InputError unless every tensor fits the transformer, and a whole model lacks none."""
        expected = {name: tuple(value.shape) for name, value in transformer.state_dict().items()}
        shapes = {name: tuple(value.shape) for name, value in self.whole.items()}
        shapes |= {name: (len(pair["B"]), pair["A"].shape[1]) for name, pair in self.lora.items()}
        problems = [f"{name} matches no layer" for name in shapes if name not in expected]
        problems += [
            f"{name} is {shape}, not {expected[name]}"
            for name, shape in shapes.items()
            if name in expected and shape != expected[name]
        ]
        if self.whole:
            problems += [f"{name} is missing" for name in expected if name not in self.whole]
        if problems:
            listed = "".join(f"\n  {problem}" for problem in problems[:MAX_LISTED_PROBLEMS])
            raise InputError(
                f"{self.location} does not fit the base model ({len(problems)} keys):{listed}\n"
                "  name the model that it was tuned from as the card's base"
            )

    def applied_to(self, name: str, weight: Tensor, device: torch.device) -> Tensor:
        """Return the named weight as this fine-tune leaves it. A LoRA is folded in on `device`, in fp32."""
        weight = self.whole.get(name, weight)
        if name not in self.lora:
            return weight
        assert self.alpha is not None
        down = self.lora[name]["A"].to(device, torch.float32)
        up = self.lora[name]["B"].to(device, torch.float32)
        lora_rank = len(down)
        scale = self.alpha / (lora_rank**0.5 if self.rank_stabilised else lora_rank)
        return torch.addmm(weight.to(device, torch.float32), up, down, alpha=scale)


def read_checkpoint(location: str, alpha: float | None, ema: bool = True) -> WeightPatch:
    """Read NVIDIA's `.pt` or a safetensors file, which holds a whole transformer, a LoRA, or both."""
    return _read(location, local_file(location), alpha, ema, rank_stabilised=False)


def read_adapter(location: str) -> WeightPatch:
    """Read a PEFT folder."""
    folder = adapter_files(location).fetch()
    config = from_json(local_file(str(folder / ADAPTER_CONFIG)).read_bytes(), f"{location}/{ADAPTER_CONFIG}")
    if unsupported := [option for option in ("use_dora", "alpha_pattern") if config.get(option)]:
        raise InputError(
            f"{location} uses {unsupported[0]}, which is not supported\n  merge it into the model with PEFT"
        )
    rank_stabilised = bool(config.get("use_rslora"))
    return _read(
        location, folder / ADAPTER_WEIGHTS, config.get("lora_alpha"), ema=True, rank_stabilised=rank_stabilised
    )


def weight_patches(card: Card) -> list[WeightPatch]:
    """Return the card's checkpoint and adapter, in the order in which they apply."""
    adapter_is_file = card.adapter is not None and card.adapter.endswith(WEIGHT_SUFFIXES)
    patches = []
    if card.checkpoint:
        patches.append(read_checkpoint(card.checkpoint, None if adapter_is_file else card.lora_alpha, card.ema))
    if card.adapter and adapter_is_file:
        patches.append(read_checkpoint(card.adapter, card.lora_alpha, card.ema))
    elif card.adapter:
        patches.append(read_adapter(card.adapter))
    return patches


def _tensors(location: str, path: Path) -> dict[str, Tensor]:
    if location.endswith(".zip"):
        return safetensors.torch.load_file(as_safetensors(location, path))
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_HARMLESS_TYPES):
            loaded = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise InputError(f"{location} holds pickled code, which is never run\n  save its tensors alone") from None
    except (SafetensorError, RuntimeError, OSError) as error:
        raise InputError(f"{location} is not a whole checkpoint: {str(error).splitlines()[0]}") from None
    if not isinstance(loaded, dict):
        raise InputError(f"{location} holds no dictionary of weights")
    return dict(loaded["model"] if isinstance(loaded.get("model"), dict) else loaded)


def _read(location: str, path: Path, alpha: float | None, ema: bool, rank_stabilised: bool) -> WeightPatch:
    tensors = _tensors(location, path)
    has_ema_choice = all(any(name.startswith(prefix) for name in tensors) for prefix in ("net.", "net_ema."))
    if has_ema_choice:
        unwanted = "net." if ema else "net_ema."
        tensors = {name: value for name, value in tensors.items() if not name.startswith(unwanted)}
    tensors = {_WRAPPERS.sub("", re.sub(r"^net(_ema)?\.", "", name)): value for name, value in tensors.items()}
    tensors = {name: value for name, value in tensors.items() if not name.startswith(_TRAINING_ONLY)}
    if any(name.startswith("blocks.") for name in tensors):
        tensors = convert_cosmos_transformer_checkpoint_to_diffusers(tensors)

    whole, lora = _split_lora(location, tensors)
    if lora and not alpha:
        raise InputError(
            f"{location} holds a LoRA but not its alpha\n"
            "  give the value used in training: --lora-alpha, or lora_alpha in the card"
        )
    if alpha and not lora:
        raise InputError(
            f"{location} holds no LoRA, so an alpha of {alpha} has nothing to apply to: is it the right file?"
        )
    reopen = partial(_read, location, path, alpha, ema, rank_stabilised)
    return WeightPatch(location, whole, lora, alpha, rank_stabilised, has_ema_choice, reopen)


def _split_lora(location: str, tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, dict[str, Tensor]]]:
    if not tensors:
        raise InputError(f"{location} holds no weights")
    whole: dict[str, Tensor] = {}
    lora: dict[str, dict[str, Tensor]] = {}
    for name, value in tensors.items():
        if not isinstance(value, Tensor):
            raise InputError(f"{location} holds {name}, which is not a tensor")
        if match := _LORA.fullmatch(name):
            layer, matrix = match.groups()
            pair = lora.setdefault(f"{layer}.weight", {})
            if matrix in pair:
                raise InputError(f"{location} holds more than one LoRA for {layer}")
            pair[matrix] = value
        else:
            whole[name] = value
    if halves := [name for name, pair in lora.items() if len(pair) != 2]:
        raise InputError(f"{location} holds only half of the LoRA for {halves[0]}")
    return whole, lora
