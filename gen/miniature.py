"""A Cosmos small enough for a CPU: the same transformer class, with its own autoencoder and table of prompts."""

from collections.abc import Sequence

import numpy as np
import torch
from diffusers import CosmosTransformer3DModel
from torch import Tensor, nn

from gen.card import CARD, Card
from gen.diffusion.latent_model import LatentModel, to_pixels
from gen.diffusion.loss import PROMPT_DROPOUT, FlowMatchingLoss
from gen.diffusion.solvers import EdmSolver, fast_solver
from gen.diffusion.tile_autoencoder import FRAMES_PER_CODE, TILE_SIDE, TileAutoencoder, pack_codes
from gen.diffusion.transformer import Network
from gen.families.miniature import FAMILY, MINIATURE_WEIGHTS
from gen.family import Losses
from gen.tiling import arrange
from reelkit.episode import Episode
from reelkit.parallel import prefetch_map
from reelkit.progress import track
from reelkit.schema import Schema
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store
from reelkit.training.distributed import rank
from reelkit.training.frame_sampler import FrameSampler
from reelkit.training.loop import Stage, fit
from reelkit.training.weights import load_safetensors, mixed_precision, to_safetensors

CHUNK_FRAMES = 33
DENOISING_STEPS = 6
PROMPT_TOKENS = 4
PROMPT_WIDTH = 32
NO_PROMPT = 0  # the row of the table of prompts; the card's prompts follow it

AUTOENCODER_STAGE = "codec"  # as in the setting `codec_steps`; it names stored checkpoints, and seeds each step
AUTOENCODER_LR = 4e-3
AUTOENCODER_BATCH = 32  # frames
TRANSFORMER_LR = 3e-3
TRANSFORMER_LOSS = FlowMatchingLoss(p_mean=0.6, p_std=1.5, min_time=0.3)
FIRST_FRAME_RATIO = 0.15  # share of training clips that start at frame 0, as rollouts often do


class Miniature(nn.Module):
    """All the weights of a miniature."""

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.codec = TileAutoencoder(views=len(card.tiling.grid[0]))  # under this name in stored weights
        self.prompts = nn.Embedding(1 + len(card.prompts or ()), PROMPT_TOKENS * PROMPT_WIDTH)
        self.transformer = CosmosTransformer3DModel(
            in_channels=self.autoencoder.latent_channels + 1,  # and the mask of the context
            out_channels=self.autoencoder.latent_channels,
            num_attention_heads=8,
            attention_head_dim=32,
            num_layers=4,
            mlp_ratio=3,
            text_embed_dim=PROMPT_WIDTH,
            adaln_lora_dim=16,
            patch_size=(1, 1, 1),  # one token for each latent frame
            rope_scale=(1.0, 1.0, 1.0),
            concat_padding_mask=False,
            extra_pos_embed_type=None,
        )
        nn.init.zeros_(self.transformer.proj_out.weight)

    @property
    def autoencoder(self) -> TileAutoencoder:
        return self.codec

    def embed_prompts(self, rows: Tensor) -> Tensor:
        """Return some rows of the table of prompts, as embeddings [rows, tokens, width]."""
        embeds: Tensor = self.prompts(rows)
        return embeds.view(-1, PROMPT_TOKENS, PROMPT_WIDTH)


def read_miniature(card: Card, device: torch.device) -> Miniature:
    """Return the card's weights, frozen and on the device."""
    miniature = Miniature(card)
    load_safetensors(miniature, open_store(card.weights), MINIATURE_WEIGHTS)
    return miniature.to(device).eval().requires_grad_(False)


def load_miniature(card: Card, sampler: str, device: torch.device) -> LatentModel:
    """Return the card's miniature as a world model, with the sampler `exact` or `fast`."""
    miniature = read_miniature(card, device)
    all_rows = torch.arange(miniature.prompts.num_embeddings, device=device)
    no_prompt, *embeds = miniature.embed_prompts(all_rows).split(1)
    return LatentModel(
        card=card,
        network=Network(miniature.transformer, predicts_x0=True),
        autoencoder=miniature.autoencoder,
        solver=fast_solver(card.steps) if sampler == "fast" else EdmSolver(card.steps),
        prompt_embeds=dict(zip(card.prompts or (), embeds, strict=True)),
        negative_embeds=no_prompt,
    )


def train_miniature(
    episodes: Sequence[Episode],
    schema: Schema,
    out: Store,
    *,
    autoencoder_steps: int,
    steps: int,
    batch: int,
    seed: int,
    device: torch.device,
) -> Losses:
    """Train a miniature from frames and tasks alone, and write its weights and card to `out`.

    The autoencoder takes `autoencoder_steps` steps. Then the transformer takes `steps` steps of `batch` clips.
    """
    card = Card(
        family=FAMILY.name,
        weights=".",
        width=TILE_SIDE * len(schema.cameras),
        height=TILE_SIDE,
        frames=CHUNK_FRAMES,
        tiles=arrange(schema.cameras, "row"),
        steps_per_frame=1,
        steps=DENOISING_STEPS,
        guidance=0,
        prompts=tuple(sorted({episode.task for episode in episodes})),
        schema=schema,
    )
    torch.manual_seed(seed)
    miniature = Miniature(card).to(device)

    stage = Stage(AUTOENCODER_STAGE, autoencoder_steps, AUTOENCODER_LR, seed)
    autoencoder_losses = _train_autoencoder(miniature.autoencoder, card, episodes, stage, out)
    stage = Stage("transformer", steps, TRANSFORMER_LR, seed)
    transformer_losses = train_transformer(miniature, card, episodes, stage, batch, out)

    if rank() == 0:
        out.write(MINIATURE_WEIGHTS, to_safetensors(miniature))
        out.write(CARD, card.to_yaml())
    return {"autoencoder": autoencoder_losses, "transformer": transformer_losses}


def _train_autoencoder(
    autoencoder: TileAutoencoder, card: Card, episodes: Sequence[Episode], stage: Stage, out: Store
) -> list[float]:
    device = next(autoencoder.parameters()).device
    frame_sampler = FrameSampler(episodes, card.tiling.join, stage.steps, AUTOENCODER_BATCH, stage.seed + rank())

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        frames = frame_sampler.buffer(step).images
        chosen = rng.integers(len(frames), size=AUTOENCODER_BATCH)
        with mixed_precision(device):
            return autoencoder.loss(to_pixels(frames[chosen], device))

    return fit(autoencoder, loss, stage, out)


def train_transformer(
    miniature: Miniature, card: Card, episodes: Sequence[Episode], stage: Stage, batch: int, out: Store
) -> list[float]:
    """Train the transformer and the table of prompts over the trained autoencoder. Return each step's loss."""
    device = miniature.transformer.device

    @torch.no_grad()
    def encode(episode: Episode) -> Tensor:
        frames = card.tiling.join(episode.views())
        batches = (frames[start : start + AUTOENCODER_BATCH] for start in range(0, len(frames), AUTOENCODER_BATCH))
        return torch.cat([miniature.autoencoder.encode_frames(to_pixels(part, device)) for part in batches])

    codes = torch.cat(list(track(prefetch_map(encode, episodes), "encoding", len(episodes))))
    lengths = np.array([len(episode) for episode in episodes])
    offsets = np.cumsum(lengths) - lengths  # of each episode in `codes`
    prompt_rows = np.array([1 + (card.prompts or ()).index(episode.task) for episode in episodes])
    network = Network(miniature.transformer, predicts_x0=True)

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        chosen = rng.integers(len(episodes), size=batch)
        random_starts = rng.integers(lengths[chosen])
        starts = np.where(rng.random(batch) > FIRST_FRAME_RATIO, random_starts, 0)
        frames = starts[:, None] + np.arange(0, CHUNK_FRAMES, FRAMES_PER_CODE)
        # Past an episode's end its last frame is held, so the model learns to stop when the task is over.
        frames = np.minimum(frames, lengths[chosen, None] - 1)
        latents = pack_codes(codes[torch.from_numpy(offsets[chosen, None] + frames)])

        rows = np.where(rng.random(batch) > PROMPT_DROPOUT, prompt_rows[chosen], NO_PROMPT)
        with mixed_precision(device):
            return TRANSFORMER_LOSS(network, latents, miniature.embed_prompts(torch.from_numpy(rows).to(device)))

    return fit(nn.ModuleList([miniature.transformer, miniature.prompts]), loss, stage, out)
