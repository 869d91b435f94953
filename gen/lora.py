"""Tuning Predict2 or Predict2.5 to one robot with LoRA, straight from its episodes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from gen.card import CARD, Card
from gen.checkpoint import WeightPatch
from gen.cosmos.family import predict_family
from gen.cosmos.model import embed_and_place
from gen.cosmos.pipeline import load_pipeline, precision
from gen.diffusion.latent_model import reconstruct_frames, to_pixels
from gen.diffusion.loss import PROMPT_DROPOUT, FlowMatchingLoss
from gen.diffusion.transformer import Network
from gen.diffusion.vae import WanVae
from gen.family import Losses
from gen.sources import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from reelkit.episode import Episode
from reelkit.progress import log
from reelkit.serialization import to_json
from reelkit.storage.store import Store
from reelkit.training.distributed import rank
from reelkit.training.loop import Stage, fit
from reelkit.training.weights import mixed_precision

LORA_LAYERS = ["to_q", "to_k", "to_v", "to_out.0", "ff.net.0.proj", "ff.net.2"]  # those that NVIDIA's recipe tunes
LOG_SIGMA_STD = 1
HIGH_SIGMA_RATIO = 0.05  # share of clips
EPISODES_PER_HELD_OUT = 50  # one in this many is held out, from the end
HELD_OUT_CLIPS = 8  # on which the held-out loss is measured
NO_PROMPT = ""


@dataclass(frozen=True)
class LoraSettings:
    steps: int
    batch: int  # clips
    lora_rank: int  # which is also its alpha
    lr: float
    seed: int


class _Clip(NamedTuple):
    episode: int  # its position among the episodes
    start_frame: int


def flow_matching_loss(card: Card) -> FlowMatchingLoss:
    """Return the loss at the noise levels at which NVIDIA trains the card's family."""
    median_sigma = predict_family(card).median_training_sigma(card)
    return FlowMatchingLoss(p_mean=math.log(median_sigma), p_std=LOG_SIGMA_STD, high_sigma_ratio=HIGH_SIGMA_RATIO)


def with_lora(transformer: Any, card: Card, lora_rank: int) -> Network:
    """Add a new LoRA to the transformer, freeze the rest, and return the network that trains it."""
    from peft import LoraConfig

    transformer.add_adapter(LoraConfig(r=lora_rank, lora_alpha=lora_rank, target_modules=LORA_LAYERS))
    for parameter in transformer.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()  # small updates vanish in bf16
    return Network(transformer, gradient_checkpointing=True, context_time=card.context_time)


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
    lr: float,
    seed: int,
    device: torch.device,
) -> Losses:
    """Tune the base model of `card`, which is fitted to the dataset, and write the adapter and its card to `out`.

    `lr` is the learning rate. Returns the loss of each step, and the held-out loss before and after.
    """
    pipeline, patches = load_pipeline(card, precision(card, device))
    settings = LoraSettings(steps=steps, batch=batch, lora_rank=lora_rank, lr=lr, seed=seed)
    losses = tune_pipeline(card, pipeline, episodes, out, settings, device, patches)
    if rank() == 0:
        from gen.samples import write_samples

        # Cosmos may generate only behind its guardrail, which tuning does not load. A pilot shows its rollouts.
        reconstruct = partial(reconstruct_frames, WanVae(pipeline.vae), device=device)
        first_held_out = _first_held_out(episodes)
        held_out = episodes[first_held_out:] if first_held_out else ()
        write_samples(card, episodes, held_out, reconstruct, None, out)
    return losses


def tune_pipeline(
    card: Card,
    pipeline: Any,
    episodes: Sequence[Episode],
    out: Store,
    settings: LoraSettings,
    device: torch.device,
    patches: Sequence[WeightPatch] = (),
) -> Losses:
    """Do as `train_lora` does, with a pipeline that is loaded already."""
    prompts = [card.prompt(episode.task) for episode in episodes]
    prompt_embeds = embed_and_place(pipeline, patches, [NO_PROMPT, *prompts], device)
    vae = WanVae(pipeline.vae.to(device))
    torch.manual_seed(settings.seed)
    network = with_lora(pipeline.transformer, card, settings.lora_rank)
    loss_function = flow_matching_loss(card)
    training_clips, held_out_clips = _split_clips(episodes, stride=card.frames // 2)

    def latents_of(clip: _Clip) -> Tensor:
        """Each clip is encoded once, by whichever process first draws it."""
        key = f"checkpoints/latents/{clip.episode}-{clip.start_frame}.safetensors"
        if (stored := out.get(key)) is None:
            latents = _encode(vae, card, episodes[clip.episode], clip.start_frame, device)
            stored = out.create(key, safetensors.torch.save({"latents": latents.half().contiguous()}))
        return safetensors.torch.load(stored)["latents"].to(device).float()

    def loss_on(clips: Sequence[_Clip], clip_prompts: Sequence[str]) -> Tensor:
        latents = torch.cat([latents_of(clip) for clip in clips])
        with mixed_precision(device):
            return loss_function(network, latents, torch.cat([prompt_embeds[prompt] for prompt in clip_prompts]))

    def training_loss(step: int, rng: np.random.Generator) -> Tensor:
        clips = [training_clips[index] for index in rng.integers(len(training_clips), size=settings.batch)]
        return loss_on(clips, [prompts[clip.episode] if rng.random() > PROMPT_DROPOUT else NO_PROMPT for clip in clips])

    def held_out_loss(index: int) -> Tensor:
        clip = held_out_clips[index]
        return loss_on([clip], [prompts[clip.episode]])

    held_out_losses: list[float] = []

    @torch.no_grad()
    def score() -> dict[str, float]:
        torch.manual_seed(settings.seed)
        indices = np.linspace(0, len(held_out_clips) - 1, HELD_OUT_CLIPS).astype(int)
        held_out_losses.append(float(np.mean([held_out_loss(index).item() for index in indices])))
        return {"loss": held_out_losses[-1]}

    if device.type == "cuda":
        warm_up_rng = np.random.default_rng(settings.seed)
        compile_for_training(network, lambda: training_loss(0, warm_up_rng), lambda: held_out_loss(0))
    score()
    stage = Stage("lora", settings.steps, settings.lr, settings.seed, network.transformer, settings.lr)
    losses = fit(network.transformer, training_loss, stage, out, score)
    if len(held_out_losses) == 1:  # another process, or an earlier call, scored the last step
        score()
    before, *_, after = held_out_losses

    if rank() == 0:
        log.info(f"held-out loss: {before:.4f} before, {after:.4f} after")
        _write_adapter(network.transformer, settings.lora_rank, out)
        out.write(CARD, replace(card, adapter="adapter").to_yaml())
    return {"lora": losses, "held out": [before, after]}


def _first_held_out(episodes: Sequence[Episode]) -> int:
    return len(episodes) - max(1, len(episodes) // EPISODES_PER_HELD_OUT)


def _split_clips(episodes: Sequence[Episode], stride: int) -> tuple[list[_Clip], list[_Clip]]:
    """Return the clips for training and the held-out ones, `stride` frames apart. A single episode serves as both."""
    clips = [_Clip(index, start) for index, episode in enumerate(episodes) for start in range(0, len(episode), stride)]
    first_held_out = _first_held_out(episodes)
    training = [clip for clip in clips if clip.episode < first_held_out]
    held_out = [clip for clip in clips if clip.episode >= first_held_out]
    return training or clips, held_out


@torch.no_grad()
def _encode(vae: WanVae, card: Card, episode: Episode, start_frame: int, device: torch.device) -> Tensor:
    """Return the latents of one chunk of an episode. Past the episode's end, its last frame is held."""
    numbers = np.minimum(start_frame + np.arange(card.frames), len(episode) - 1)
    frames = card.tiling.join(episode.views(numbers.tolist()))
    return vae.encode(to_pixels(frames, device))


def _write_adapter(transformer: Any, lora_rank: int, out: Store) -> None:
    """Write the LoRA as a PEFT folder, `adapter`."""
    from peft import get_peft_model_state_dict

    weights = get_peft_model_state_dict(transformer)
    tensors = {f"base_model.model.{name}": weight.cpu() for name, weight in weights.items()}
    config = {"peft_type": "LORA", "r": lora_rank, "lora_alpha": lora_rank, "target_modules": LORA_LAYERS}
    out.write(f"adapter/{ADAPTER_WEIGHTS}", safetensors.torch.save(tensors))
    out.write(f"adapter/{ADAPTER_CONFIG}", to_json(config, indent=2))
