"""The miniature: a world model that trains and runs on a CPU. Its networks and training are in gen/miniature.py."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from gen.card import Card, read_card
from gen.family import PILOT_ADVICE, SAMPLES_PICTURE, SAMPLES_SCORES, Family, Losses, TuningSettings
from gen.files import Files
from gen.world_model import Reconstruct, WorldModel
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.schema import Schema
from reelkit.storage.store import Store

if TYPE_CHECKING:
    import torch

MINIATURE_WEIGHTS = "model.safetensors"
SECONDS_PER_CHUNK = 0.1  # on a CPU


class MiniatureFamily(Family):
    name = "miniature"
    temporal_compression = 4
    side_multiple = 16
    trains_from_scratch = True
    default_lr = 3e-3
    tuned_keys = (MINIATURE_WEIGHTS, SAMPLES_PICTURE, SAMPLES_SCORES)

    def check_sampler(self, sampler: str) -> None:
        if sampler == "stock":
            raise InputError("sampler=stock runs a diffusers pipeline, and the miniature has none: use exact or fast")

    def base_files(self, card: Card) -> Files:
        return Files(card.weights, None, [MINIATURE_WEIGHTS])

    def load_model(self, card: Card, sampler: str, prompts: Sequence[str], device: str) -> WorldModel:
        import torch

        from gen.miniature import load_miniature

        return load_miniature(card, sampler, torch.device(device))

    def load_autoencoder(self, card: Card, device: str) -> Reconstruct:
        import torch

        from gen.diffusion.latent_model import reconstruct_frames
        from gen.miniature import read_miniature

        target = torch.device(device)
        return partial(reconstruct_frames, read_miniature(card, target).autoencoder, device=target)

    def estimate(self, card: Card) -> tuple[float, str]:
        return SECONDS_PER_CHUNK, f"an estimate on a CPU; {PILOT_ADVICE}"

    def tune(
        self,
        base: Card | None,
        episodes: Sequence[Episode],
        schema: Schema,
        out: Store,
        settings: TuningSettings,
        device: "torch.device",
    ) -> Losses:
        from gen.miniature import load_miniature, split_held_out, train_miniature
        from gen.samples import write_samples
        from reelkit.training.distributed import rank

        losses = train_miniature(episodes, schema, out, settings=settings, device=device)
        if rank() == 0:
            card = read_card(out.location)
            model = load_miniature(card, "exact", device)  # as it is stored, in half precision
            training, held_out = split_held_out(episodes) if settings.holds_out else (episodes, ())
            write_samples(card, training, held_out, model.reconstruct, model, out)
        return losses


FAMILY = MiniatureFamily()
