"""Tuning Predict2 or Predict2.5 to one robot with LoRA, straight from its episodes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from gen.card import CARD, Card
from gen.checkpoint import WeightPatch
from gen.cosmos.family import predict_family
from gen.cosmos.model import embed_and_place
from gen.cosmos.pipeline import load_pipeline, precision
from gen.diffusion.latent_model import to_pixels
from gen.diffusion.loss import PROMPT_DROPOUT, FlowMatchingLoss
from gen.diffusion.transformer import Network
from gen.diffusion.vae import WanVae
from gen.sources import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from reelkit.episode import Episode
from reelkit.progress import log
from reelkit.serialization import to_json
from reelkit.storage.store import Store
from reelkit.training.loop import Stage, fit, rank
from reelkit.training.weights import mixed_precision

LAYERS = ["to_q", "to_k", "to_v", "to_out.0", "ff.net.0.proj", "ff.net.2"]  # those that NVIDIA's recipe tunes
HELD_OUT_CLIPS = 8


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int  # clips
    lora_rank: int
    rate: float  # the learning rate
    seed: int


def objective(card: Card) -> FlowMatchingLoss:
    """Return the loss at the noise levels at which NVIDIA trains the card's family."""
    shift = predict_family(card).median_training_sigma(card)
    return FlowMatchingLoss(centre=math.log(shift), spread=1, very_noisy=0.05)


def with_lora(transformer: Any, card: Card, lora_rank: int) -> Network:
    """Add a new LoRA to the transformer, freeze the rest, and return the network that trains it."""
    from peft import LoraConfig

    transformer.add_adapter(LoraConfig(r=lora_rank, lora_alpha=lora_rank, target_modules=LAYERS))
    for parameter in transformer.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()  # small updates vanish in bf16
    return Network(transformer, recompute=True, context_time=card.context_time)


def compile_for_training(
    network: Network, training_loss: Callable[[], Tensor], held_out_loss: Callable[[], Tensor]
) -> None:
    """Compile both losses now, each in the mode in which it will run: a graph serves only its own mode."""

    @torch.enable_grad()
    def warm_up() -> None:
        network.transformer.train()
        torch.autograd.backward(training_loss())
        network.transformer.eval()
        with torch.no_grad():
            held_out_loss()

    network.compile(warm_up)


def train_lora(
    card: Card,
    episodes: Sequence[Episode],
    out: Store,
    *,
    steps: int,
    batch: int,
    lora_rank: int,
    rate: float,
    seed: int,
    device: torch.device,
) -> dict[str, list[float]]:
    """`card` is the base, fitted to the dataset. Returns the losses: of each step, and held out, before and after."""
    pipeline, tunes = load_pipeline(card, precision(card, device))
    return tune_pipeline(card, pipeline, episodes, out, Recipe(steps, batch, lora_rank, rate, seed), device, tunes)


def tune_pipeline(
    card: Card,
    pipeline: Any,
    episodes: Sequence[Episode],
    out: Store,
    recipe: Recipe,
    device: torch.device,
    tunes: Sequence[WeightPatch] = (),
) -> dict[str, list[float]]:
    """Like `train_lora`, for a pipeline that is loaded already."""
    from peft import get_peft_model_state_dict

    texts = embed_and_place(pipeline, tunes, ["", *(card.prompt(episode.task) for episode in episodes)], device)
    transformer = pipeline.transformer
    codec = WanVae(pipeline.vae.to(device))
    torch.manual_seed(recipe.seed)
    network = with_lora(transformer, card, recipe.lora_rank)

    def latents(episode: int, start: int) -> Tensor:
        """Each clip is encoded once, by whichever process first draws it."""
        key = f"checkpoints/latents/{episode}-{start}.safetensors"
        if (stored := out.get(key)) is None:
            frames = np.minimum(start + np.arange(card.frames), len(episodes[episode]) - 1)  # the end is held
            with torch.no_grad():
                encoded = codec.encode(to_pixels(card.tiling.join(episodes[episode].views(frames.tolist())), device))
            stored = out.create(key, safetensors.torch.save({"latents": encoded.half().contiguous()}))
        return safetensors.torch.load(stored)["latents"].to(device).float()

    def loss_on(clips: Sequence[tuple[int, int]], prompted: Sequence[bool]) -> Tensor:
        prompts = [card.prompt(episodes[e].task) if keep else "" for (e, _), keep in zip(clips, prompted, strict=True)]
        clean = torch.cat([latents(*clip) for clip in clips])
        with mixed_precision(device):
            return objective(card).loss(network, clean, torch.cat([texts[prompt] for prompt in prompts]))

    clips = [(n, start) for n, episode in enumerate(episodes) for start in range(0, len(episode), card.frames // 2)]
    held = len(episodes) - max(1, len(episodes) // 50)
    training, held_out = [c for c in clips if c[0] < held] or clips, [c for c in clips if c[0] >= held]

    @torch.no_grad()
    def held_out_loss() -> float:
        torch.manual_seed(recipe.seed)
        chosen = np.linspace(0, len(held_out) - 1, HELD_OUT_CLIPS).astype(int)
        return float(np.mean([loss_on([held_out[n]], [True]).item() for n in chosen]))

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        chosen = [training[n] for n in rng.integers(len(training), size=recipe.batch)]
        return loss_on(chosen, (rng.random(recipe.batch) > PROMPT_DROPOUT).tolist())

    if device.type == "cuda":
        compile_for_training(
            network, lambda: loss(0, np.random.default_rng(recipe.seed)), lambda: loss_on(held_out[:1], [True])
        )
    before = held_out_loss()
    stage = Stage("lora", recipe.steps, recipe.rate, recipe.seed, transformer, pretrained_rate=recipe.rate)
    losses = fit(transformer, loss, stage, out)
    after = held_out_loss()

    if rank() == 0:
        log.info(f"held-out loss: {before:.4f} before, {after:.4f} after")
        tensors = {f"base_model.model.{name}": v.cpu() for name, v in get_peft_model_state_dict(transformer).items()}
        config = {"peft_type": "LORA", "r": recipe.lora_rank, "lora_alpha": recipe.lora_rank, "target_modules": LAYERS}
        out.write(f"adapter/{ADAPTER_WEIGHTS}", safetensors.torch.save(tensors))
        out.write(f"adapter/{ADAPTER_CONFIG}", to_json(config, indent=2))
        out.write(CARD, replace(card, adapter="adapter").to_yaml())
    return {"lora": losses, "held out": [before, after]}
