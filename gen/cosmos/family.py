"""What all Cosmos families have in common, and what Predict2 and Predict2.5 add to it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from gen.card import Card
from gen.cosmos import memory
from gen.families import family_of
from gen.family import PILOT_ADVICE, Family, Losses, TuningSettings
from gen.files import PIPELINE_FILES, Files
from gen.sources import tuned_files
from gen.world_model import Reconstruct, WorldModel
from reelkit.episode import Episode
from reelkit.schema import Schema
from reelkit.storage.store import Store

if TYPE_CHECKING:
    import torch

    from gen.diffusion.solvers import Solver

TRANSFORMER_WEIGHTS = "transformer/*.safetensors"
DEFAULT_LORA_BATCH = 1  # clips


@dataclass(frozen=True)
class PublishedSpeed:
    """NVIDIA's figure for one GPU: the seconds in which it generates this many pixels."""

    seconds: float
    pixels: int


PREDICT_2B_SPEED = PublishedSpeed(seconds=50, pixels=93 * 768 * 432)
PREDICT_14B_SPEED = PublishedSpeed(seconds=176, pixels=93 * 768 * 432)
PUBLISHED_FORWARDS = 70  # behind both figures: 35 steps with guidance
DECODING_SECONDS = 2  # for those pixels, with the face filter; only beside a few steps does this matter


class CosmosFamily(Family):
    """One of NVIDIA's models, whose weights are a diffusers folder with a Wan VAE."""

    needs_gpu = True
    has_guardrail = True
    credit = "Built on NVIDIA Cosmos."
    packages = "transformers", "accelerate", "torchvision", "peft", "cosmos_guardrail"
    extra = "cosmos"
    temporal_compression = 4
    side_multiple = 16

    pipeline_class: str  # its name in diffusers
    transformer_class: str
    token_side: int  # pixels on each side of one token
    is_conditioned_on_fps = False  # whether the card's `fps` is an input of the transformer
    base_advice: str | None = None  # what `dreamreel card` says about choosing --base

    @abstractmethod
    def published_speed(self, card: Card) -> PublishedSpeed:
        """Return the speed that NVIDIA publishes for the card's model."""

    @abstractmethod
    def configure(self, pipeline: Any, card: Card) -> None:
        """Change a pipeline that diffusers has just loaded, so that it runs as NVIDIA and the card say."""

    def base_files(self, card: Card) -> Files:
        return Files(card.weights, card.revision, PIPELINE_FILES)

    def weight_hashes(self, card: Card) -> list[str]:
        base = self.base_files(card)
        if not base.on_hub and _replaces_transformer(card):
            base = base.without(TRANSFORMER_WEIGHTS)
        return [files.identity() for files in (base, *tuned_files(card))]

    def load_autoencoder(self, card: Card, device: str) -> Reconstruct:
        import torch

        from gen.cosmos.model import load_vae
        from gen.diffusion.latent_model import reconstruct_frames

        return partial(reconstruct_frames, load_vae(card, torch.device(device)), device=torch.device(device))

    def estimate(self, card: Card) -> tuple[float, str]:
        speed = self.published_speed(card)
        pixels = card.frames * card.width * card.height
        basis = f"an estimate from the speeds that NVIDIA publishes; {PILOT_ADVICE}"
        return speed.seconds / speed.pixels * pixels, basis

    def memory_bytes(self, card: Card, device: str, sampler: str) -> int:
        return memory.generation_bytes(card, self.token_side, device, keeps_text_encoder=sampler == "stock")


class PredictFamily(CosmosFamily):
    """A Cosmos on diffusers' `CosmosTransformer3DModel`, which our own sampler runs and a LoRA tunes."""

    transformer_class = "CosmosTransformer3DModel"
    token_side = 16
    solvers = "euler", "fresh_noise"
    tunes_cards = True

    @abstractmethod
    def exact_solver(self, pipeline: Any, card: Card) -> "Solver":
        """Return the solver that takes the same steps as the pipeline."""

    @abstractmethod
    def stock_conditioning(self, card: Card, num_cond_latents: int) -> dict[str, object]:
        """Return the pipeline's arguments that say how it is conditioned on the context."""

    @abstractmethod
    def median_training_sigma(self, card: Card) -> float:
        """Return the median of the noise levels at which NVIDIA trains this family."""

    def check_sampler(self, sampler: str) -> None:
        """Accept every sampler."""

    def published_speed(self, card: Card) -> PublishedSpeed:
        speed = PREDICT_14B_SPEED if "14B" in card.weights else PREDICT_2B_SPEED
        if not card.solver:
            return speed
        forwards = 2 * card.steps if card.guidance else card.steps
        return replace(speed, seconds=speed.seconds * forwards / PUBLISHED_FORWARDS + DECODING_SECONDS)

    def load_model(self, card: Card, sampler: str, prompts: Sequence[str], device: str) -> WorldModel:
        import torch

        from gen.cosmos.model import from_pipeline
        from gen.cosmos.pipeline import load_patched_pipeline, load_pipeline, precision
        from gen.cosmos.stock import StockPredict

        target = torch.device(device)
        if sampler == "stock":
            return StockPredict(card, load_patched_pipeline(card, target), target)
        pipeline, patches = load_pipeline(card, precision(card, target))
        return from_pipeline(card, pipeline, sampler, prompts, target, patches)

    def tuning_memory_bytes(self, base: Card | None, device: str, batch: int | None) -> int:
        assert base is not None
        return memory.tuning_bytes(base, self.token_side, device, batch or DEFAULT_LORA_BATCH)

    def tune(
        self,
        base: Card | None,
        episodes: Sequence[Episode],
        schema: Schema,
        out: Store,
        settings: TuningSettings,
        device: "torch.device",
    ) -> Losses:
        from gen.lora import train_lora

        assert base is not None
        return train_lora(
            base,
            episodes,
            out,
            steps=settings.steps,
            batch=settings.batch or DEFAULT_LORA_BATCH,
            lora_rank=settings.lora_rank,
            lr=settings.lr,
            seed=settings.seed,
            device=device,
        )


def cosmos_family(card: Card) -> CosmosFamily:
    """Return the family of a card that is known to be for Cosmos."""
    family = family_of(card)
    assert isinstance(family, CosmosFamily)
    return family


def predict_family(card: Card) -> PredictFamily:
    """Return the family of a card that is known to be for Predict2 or Predict2.5."""
    family = family_of(card)
    assert isinstance(family, PredictFamily)
    return family


def _replaces_transformer(card: Card) -> bool:
    if card.checkpoint is None:
        return False
    if card.lora_alpha is None or card.adapter:
        return True
    from gen.checkpoint import read_checkpoint  # only the file can tell whether it holds more than its LoRA

    return bool(read_checkpoint(card.checkpoint, card.lora_alpha, card.ema).whole)
