"""A Cosmos small enough for a CPU: the same transformer class, with a codec and a table of prompts of its own."""

from collections.abc import Sequence

import numpy as np
import torch
from diffusers import CosmosTransformer3DModel
from torch import Tensor, nn

from gen.card import CARD, Card
from gen.diffusion.latent_model import LatentModel, to_pixels
from gen.diffusion.loss import PROMPT_DROPOUT, FlowMatchingLoss
from gen.diffusion.solvers import EdmSolver, fast
from gen.diffusion.tile_autoencoder import TILE, Codec, pack
from gen.diffusion.transformer import Network
from gen.families.miniature import FAMILY, MINIATURE_WEIGHTS
from gen.tiling import arrange
from reelkit.episode import Episode
from reelkit.parallel import prefetch_map
from reelkit.progress import track
from reelkit.schema import Schema
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store
from reelkit.training.frame_sampler import FrameSampler
from reelkit.training.loop import Stage, fit, rank
from reelkit.training.weights import load_safetensors, mixed_precision, to_safetensors

FRAMES = 33
OBJECTIVE = FlowMatchingLoss(centre=0.6, spread=1.5, least_time=0.3)
_TOKENS, _TEXT_WIDTH = 4, 32


class Miniature(nn.Module):
    def __init__(self, card: Card) -> None:
        super().__init__()
        self.codec = Codec(views=len(card.tiling.grid[0]))
        self.prompts = nn.Embedding(1 + len(card.prompts or ()), _TOKENS * _TEXT_WIDTH)  # row 0 is no prompt
        self.transformer = CosmosTransformer3DModel(
            in_channels=self.codec.channels + 1,
            out_channels=self.codec.channels,
            num_attention_heads=8,
            attention_head_dim=32,
            num_layers=4,
            mlp_ratio=3,
            text_embed_dim=_TEXT_WIDTH,
            adaln_lora_dim=16,
            patch_size=(1, 1, 1),  # one token for each latent frame
            rope_scale=(1.0, 1.0, 1.0),
            concat_padding_mask=False,
            extra_pos_embed_type=None,
        )
        nn.init.zeros_(self.transformer.proj_out.weight)

    def text(self, numbers: Tensor) -> Tensor:
        embedded: Tensor = self.prompts(numbers)
        return embedded.view(-1, _TOKENS, _TEXT_WIDTH)


def read_miniature(card: Card, device: torch.device) -> Miniature:
    miniature = Miniature(card)
    load_safetensors(miniature, open_store(card.weights), MINIATURE_WEIGHTS)
    return miniature.to(device).eval().requires_grad_(False)


def load_miniature(card: Card, sampler: str, device: torch.device) -> LatentModel:
    miniature = read_miniature(card, device)
    negative, *texts = miniature.text(torch.arange(miniature.prompts.num_embeddings, device=device)).split(1)
    solver = fast(card.steps) if sampler == "fast" else EdmSolver(card.steps)
    network = Network(miniature.transformer, predicts_clean=True)
    return LatentModel(
        card, network, miniature.codec, solver, dict(zip(card.prompts or (), texts, strict=True)), negative
    )


def train_miniature(
    episodes: Sequence[Episode],
    schema: Schema,
    out: Store,
    *,
    codec_steps: int,
    steps: int,
    batch: int,
    seed: int,
    device: torch.device,
) -> dict[str, list[float]]:
    """From pictures and tasks alone. Returns each stage's losses."""
    card = Card(
        family=FAMILY.name,
        weights=".",
        width=TILE * len(schema.cameras),
        height=TILE,
        frames=FRAMES,
        tiles=arrange(schema.cameras, "row"),
        steps_per_frame=1,
        steps=6,
        guidance=0,
        prompts=tuple(sorted({episode.task for episode in episodes})),
        schema=schema,
    )
    torch.manual_seed(seed)
    miniature = Miniature(card).to(device)
    losses = {"codec": _train_codec(miniature.codec, card, episodes, Stage("codec", codec_steps, 4e-3, seed), out)}
    stage = Stage("transformer", steps, 3e-3, seed)
    losses["transformer"] = train_transformer(miniature, card, episodes, stage, batch, out)
    if rank() == 0:
        out.write(MINIATURE_WEIGHTS, to_safetensors(miniature))
        out.write(CARD, card.to_yaml())
    return losses


def _train_codec(codec: Codec, card: Card, episodes: Sequence[Episode], stage: Stage, out: Store) -> list[float]:
    device = next(codec.parameters()).device
    batch = 32
    shuffler = FrameSampler(episodes, card.tiling.join, stage.steps, batch, stage.seed + rank())

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        pictures = shuffler.pool(step).pictures
        with mixed_precision(device):
            return codec.loss(to_pixels(pictures[rng.integers(len(pictures), size=batch)], device))

    return fit(codec, loss, stage, out)


def train_transformer(
    miniature: Miniature, card: Card, episodes: Sequence[Episode], stage: Stage, batch: int, out: Store
) -> list[float]:
    device = miniature.transformer.device

    @torch.no_grad()
    def encode(episode: Episode) -> Tensor:
        frames = card.tiling.join(episode.views())
        parts = (to_pixels(frames[start : start + 32], device) for start in range(0, len(frames), 32))
        return torch.cat([miniature.codec.codes(part) for part in parts])

    codes = torch.cat(list(track(prefetch_map(encode, episodes), "encoding", len(episodes))))
    lengths = np.array([len(episode) for episode in episodes])
    firsts = np.cumsum(lengths) - lengths
    tasks = np.array([1 + (card.prompts or ()).index(episode.task) for episode in episodes])
    network = Network(miniature.transformer, predicts_clean=True)

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        chosen = rng.integers(len(episodes), size=batch)
        starts = rng.integers(lengths[chosen]) * (rng.random(batch) > 0.15)  # rollouts often start at frame 0
        # Past an episode's end its last frame is held, so the model learns to stop when the task is over.
        frames = np.minimum(starts[:, None] + np.arange(0, FRAMES, 2), lengths[chosen, None] - 1)
        prompts = torch.from_numpy(tasks[chosen] * (rng.random(batch) > PROMPT_DROPOUT)).to(device)
        latents = pack(codes[torch.from_numpy(firsts[chosen, None] + frames)])
        with mixed_precision(device):
            return OBJECTIVE.loss(network, latents, miniature.text(prompts))

    return fit(nn.ModuleList([miniature.transformer, miniature.prompts]), loss, stage, out)
