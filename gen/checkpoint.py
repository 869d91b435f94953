"""Putting a fine-tune into a transformer: all of it, or an error. It never silently fails to apply."""

import io
import pickle
import re
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from diffusers.loaders.single_file_utils import convert_cosmos_transformer_checkpoint_to_diffusers
from safetensors import SafetensorError
from torch import Tensor

from gen.card import FILES
from gen.files import local_file, local_folder
from reelkit.errors import InputError
from reelkit.plain import from_json

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_WRAPPERS = re.compile(r"^(base_model\.model\.|transformer\.)|_checkpoint_wrapped_module\.|_orig_mod\.|base_layer\.")
_LORA = re.compile(r"(.+)\.lora_([AB])(?:\.\w+)?\.weight")


@dataclass(frozen=True)
class FineTune:
    """Under diffusers' names."""

    location: str
    whole: dict[str, Tensor]  # every weight of the transformer, or none
    lora: dict[str, dict[str, Tensor]]  # for each weight that it changes, the matrices A and B
    alpha: float | None
    rank_stabilised: bool = False

    def check(self, transformer: Any) -> None:
        shapes = {name: tuple(value.shape) for name, value in transformer.state_dict().items()}
        mine = {name: tuple(value.shape) for name, value in self.whole.items()}
        mine |= {name: (len(pair["B"]), pair["A"].shape[1]) for name, pair in self.lora.items()}
        problems = [f"{name} matches no layer" for name in mine if name not in shapes]
        problems += [f"{n} is {mine[n]}, not {shapes[n]}" for n in mine if shapes.get(n, mine[n]) != mine[n]]
        problems += [f"{name} is missing" for name in shapes if self.whole and name not in self.whole]
        if problems:
            listed = "".join(f"\n  {problem}" for problem in problems[:3])
            raise InputError(
                f"{self.location} does not fit the base model ({len(problems)} keys):{listed}\n"
                "  name the model that it was tuned from as the card's base"
            )

    @torch.no_grad()
    def apply(self, transformer: Any) -> None:
        self.check(transformer)
        for name, target in transformer.state_dict().items():
            weight = self.whole.get(name, target)
            if pair := self.lora.get(name):
                assert self.alpha is not None
                scale = self.alpha / len(pair["A"]) ** (0.5 if self.rank_stabilised else 1)
                weight = weight.float().cpu() + scale * (pair["B"].float() @ pair["A"].float())
            target.copy_(weight)


def read_checkpoint(location: str, alpha: float | None) -> FineTune:
    """NVIDIA's `.pt`, or a safetensors file: a whole transformer, a LoRA, or both."""
    return _sorted(location, _tensors(location), alpha)


def read_adapter(location: str) -> FineTune:
    """A PEFT folder."""
    folder = local_folder(location, None, [ADAPTER_CONFIG, ADAPTER_WEIGHTS])
    config = from_json(local_file(str(folder / ADAPTER_CONFIG)).read_bytes(), f"{location}/{ADAPTER_CONFIG}")
    for option in "use_dora", "alpha_pattern":
        if config.get(option):
            raise InputError(f"{location} uses {option}, which is not supported\n  merge it into the model with PEFT")
    tensors = _tensors(str(folder / ADAPTER_WEIGHTS))
    return _sorted(location, tensors, config.get("lora_alpha"), bool(config.get("use_rslora")))


def _tensors(location: str) -> dict[str, Tensor]:
    path = local_file(location)
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals([io.BytesIO]):  # Transformer Engine keeps its extra state in these
            loaded = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise InputError(f"{location} holds pickled code, which is never run\n  save its tensors alone") from None
    except (SafetensorError, RuntimeError, OSError) as error:
        raise InputError(f"{location} is not a whole checkpoint: {str(error).splitlines()[0]}") from None
    if not isinstance(loaded, dict):
        raise InputError(f"{location} holds no dictionary of weights")
    return dict(loaded["model"] if isinstance(loaded.get("model"), dict) else loaded)


def _sorted(location: str, tensors: dict[str, Tensor], alpha: float | None, stabilised: bool = False) -> FineTune:
    if any(name.startswith("net_ema.") for name in tensors):  # the average is what NVIDIA samples from
        tensors = {name: value for name, value in tensors.items() if not name.startswith("net.")}
    tensors = {_WRAPPERS.sub("", re.sub(r"^net(_ema)?\.", "", name)): value for name, value in tensors.items()}
    if any(name.startswith("blocks.") for name in tensors):
        tensors = convert_cosmos_transformer_checkpoint_to_diffusers(tensors)

    whole, lora = {}, dict[str, dict[str, Tensor]]()
    for name, value in tensors.items():
        if not isinstance(value, Tensor):
            raise InputError(f"{location} holds {name}, which is not a tensor")
        if match := _LORA.fullmatch(name):
            pair = lora.setdefault(f"{match[1]}.weight", {})
            if pair.setdefault(match[2], value) is not value:
                raise InputError(f"{location} holds more than one LoRA for {match[1]}")
        else:
            whole[name] = value
    if not tensors:
        raise InputError(f"{location} holds no weights")
    for name, pair in lora.items():
        if len(pair) != 2:
            raise InputError(f"{location} holds only half of the LoRA for {name}")
    if bool(lora) != bool(alpha):
        raise InputError(
            f"{location} holds a LoRA but not its alpha\n  give the value used in training: --lora-alpha, "
            "or lora_alpha in the card"
            if lora
            else f"{location} holds no LoRA, so an alpha of {alpha} has nothing to apply to: is it the right file?"
        )
    return FineTune(location, whole, lora, alpha, stabilised)


def fine_tunes(checkpoint: str | None, alpha: float | None, adapter: str | None) -> list[FineTune]:
    """In the order in which they apply."""
    loose = adapter is not None and adapter.endswith(FILES)
    tunes = [read_checkpoint(checkpoint, None if loose else alpha)] if checkpoint else []
    if adapter:
        tunes.append(read_checkpoint(adapter, alpha) if loose else read_adapter(adapter))
    return tunes
