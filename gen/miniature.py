"""A Cosmos small enough for a CPU: the same transformer class, with its own autoencoder and table of prompts."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from diffusers import CosmosTransformer3DModel
from numpy.typing import NDArray
from torch import Tensor, nn

from gen.autoencoder_training import autoencoder_loss, initialise
from gen.card import CARD, Card
from gen.diffusion.latent_model import LatentModel, to_pixels
from gen.diffusion.loss import PROMPT_DROPOUT, FlowMatchingLoss
from gen.diffusion.solvers import EdmSolver, fast_solver
from gen.diffusion.tile_autoencoder import FRAMES_PER_CODE, TILE_SIDE, TileAutoencoder, pack_codes
from gen.diffusion.transformer import Network
from gen.families.miniature import FAMILY, MINIATURE_WEIGHTS
from gen.family import Losses, TuningSettings
from gen.tiling import arrange
from reelkit.episode import Episode, Frames
from reelkit.parallel import prefetch_map
from reelkit.progress import log, track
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
AUTOENCODER_LR = 4e-3  # at the default `rate`, and in proportion to any other
AUTOENCODER_BATCH = 32  # frames
# A rollout knows its scene only from the start frame, in which the objects are at their smallest.
EARLY_FRAME_RATIO = 0.4  # share of the autoencoder's frames that are taken from the early part of an episode
EARLY_SHARE = 0.2  # of an episode's length
TRANSFORMER_STAGE = "transformer"
DEFAULT_BATCH = 192  # clips
TRANSFORMER_LOSS = FlowMatchingLoss(p_mean=0.6, p_std=1.5, min_time=0.3)
FIRST_FRAME_RATIO = 0.15  # share of training clips that start at frame 0, as rollouts often do

MIN_EPISODES_TO_HOLD_OUT = 10  # with fewer, each episode is worth more as training data
EPISODES_PER_HELD_OUT = 50
MAX_HELD_OUT = 16  # episodes
SCORED_FRAMES = 64
SCORED_CLIPS = 256
PIXEL_RANGE = 2  # from -1 to 1
MIN_EXPLAINED_VARIANCE = 0.5  # an autoencoder that explains less is too little trained to be of use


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
    episodes: Sequence[Episode], schema: Schema, out: Store, *, settings: TuningSettings, device: torch.device
) -> Losses:
    """Train a miniature from frames and tasks alone, and write its weights and card to `out`.

    The autoencoder is trained first, and then the transformer over its latents.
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
    torch.manual_seed(settings.seed)
    miniature = Miniature(card)
    initialise(miniature.autoencoder)
    miniature.to(device)
    training, held_out = split_held_out(episodes) if settings.holds_out else (episodes, ())
    if not held_out:
        log.info("every episode is trained on, so there are no held-out scores")

    autoencoder_lr = AUTOENCODER_LR * (settings.lr / FAMILY.default_lr)
    stage = Stage(
        AUTOENCODER_STAGE, settings.autoencoder_steps, autoencoder_lr, settings.seed, feeds=(TRANSFORMER_STAGE,)
    )
    autoencoder_losses = _train_autoencoder(miniature.autoencoder, card, training, stage, out, held_out)
    stage = Stage(TRANSFORMER_STAGE, settings.steps, settings.lr, settings.seed)
    batch = settings.batch or DEFAULT_BATCH
    transformer_losses = train_transformer(miniature, card, training, stage, batch, out, held_out)

    if rank() == 0:
        out.write(MINIATURE_WEIGHTS, to_safetensors(miniature))
        out.write(CARD, card.to_yaml())
    return {"autoencoder": autoencoder_losses, "transformer": transformer_losses}


def split_held_out(episodes: Sequence[Episode]) -> tuple[Sequence[Episode], Sequence[Episode]]:
    """Return the episodes for training, and a few others from all over the dataset.

    The first episode of each task is always trained on, since a miniature knows no other prompts.
    """
    first_of_task = {episode.task: episode for episode in reversed(episodes)}
    spare = [episode for episode in episodes if episode is not first_of_task[episode.task]]
    if len(episodes) < MIN_EPISODES_TO_HOLD_OUT or not spare:
        return episodes, ()
    count = min(math.ceil(len(episodes) / EPISODES_PER_HELD_OUT), MAX_HELD_OUT, len(spare))
    held_out = [spare[index] for index in np.linspace(len(spare) - 1, 0, count).astype(int)]
    return [episode for episode in episodes if episode not in held_out], held_out


def _train_autoencoder(
    autoencoder: TileAutoencoder,
    card: Card,
    episodes: Sequence[Episode],
    stage: Stage,
    out: Store,
    held_out: Sequence[Episode],
) -> list[float]:
    device = next(autoencoder.parameters()).device
    frame_sampler = FrameSampler(episodes, card.tiling.join, stage.steps, AUTOENCODER_BATCH, stage.seed + rank())
    scored_pixels = to_pixels(_spread_frames(card, held_out or episodes), device)

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        buffer = frame_sampler.buffer(step)
        chosen = _choose_frames(buffer.rows, frame_sampler.starts, rng)
        with mixed_precision(device):
            return autoencoder_loss(autoencoder, to_pixels(buffer.images[chosen], device), step)

    @torch.no_grad()
    def score() -> dict[str, float]:
        decoded = autoencoder.decode_frames(autoencoder.encode_frames(scored_pixels))
        squared_error = (decoded - scored_pixels).square().mean()
        psnr = 10 * torch.log10(PIXEL_RANGE**2 / squared_error)
        # A picture that never changes explains none of the variance between frames.
        explained = 1 - squared_error / scored_pixels.var(dim=0, correction=0).mean()
        return {"psnr": psnr.item(), "explained_variance": explained.item()}

    losses = fit(autoencoder, loss, stage, out, score if held_out else None)
    explained = score()["explained_variance"]
    if rank() == 0 and explained < MIN_EXPLAINED_VARIANCE:
        log.warning(
            f"after {stage.steps} steps the autoencoder keeps {max(explained, 0):.0%} of what differs between frames, "
            "so this model's video will be of little use\n  run the same command with a higher `codec_steps`"
        )
    return losses


def _choose_frames(rows: NDArray[np.int64], starts: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
    """Return one batch of indices into a shuffle buffer's `rows`. `starts` are those of its `FrameSampler`."""
    episode = rng.integers(len(starts) - 1, size=AUTOENCODER_BATCH)
    early_rows = starts[episode] + rng.random(AUTOENCODER_BATCH) * EARLY_SHARE * np.diff(starts)[episode]
    early = np.searchsorted(rows, early_rows.astype(int)).clip(max=len(rows) - 1)
    anywhere = rng.integers(len(rows), size=AUTOENCODER_BATCH)
    return np.where(rng.random(AUTOENCODER_BATCH) < EARLY_FRAME_RATIO, early, anywhere)


def _spread_frames(card: Card, episodes: Sequence[Episode]) -> Frames:
    """Return up to SCORED_FRAMES tiled frames, from the start to the end of some of these episodes."""
    chosen = episodes[:: math.ceil(len(episodes) / MAX_HELD_OUT)]
    frames = []
    for episode in chosen:
        numbers = np.unique(np.linspace(0, len(episode) - 1, SCORED_FRAMES // len(chosen)).astype(int))
        frames.append(card.tiling.join(episode.views(numbers.tolist())))
    return np.concatenate(frames)


def train_transformer(
    miniature: Miniature,
    card: Card,
    episodes: Sequence[Episode],
    stage: Stage,
    batch: int,
    out: Store,
    held_out: Sequence[Episode] = (),
) -> list[float]:
    """Train the transformer and the table of prompts over the trained autoencoder. Return each step's loss."""
    device = miniature.transformer.device

    @torch.no_grad()
    def encode(episode: Episode) -> Tensor:
        frames = card.tiling.join(episode.views())
        batches = (frames[start : start + AUTOENCODER_BATCH] for start in range(0, len(frames), AUTOENCODER_BATCH))
        return torch.cat([miniature.autoencoder.encode_frames(to_pixels(part, device)) for part in batches])

    encoded = [*episodes, *held_out]
    codes = torch.cat(list(track(prefetch_map(encode, encoded), "encoding", len(encoded))))
    lengths = np.array([len(episode) for episode in encoded])
    offsets = np.cumsum(lengths) - lengths  # of each episode in `codes`
    prompt_rows = np.array([1 + (card.prompts or ()).index(episode.task) for episode in encoded])
    network = Network(miniature.transformer, predicts_x0=True)

    def loss_on(chosen: NDArray[np.int64], rng: np.random.Generator) -> Tensor:
        """Return the loss on one random clip from each of these episodes, which are numbered as in `encoded`."""
        random_starts = rng.integers(lengths[chosen])
        starts = np.where(rng.random(len(chosen)) > FIRST_FRAME_RATIO, random_starts, 0)
        frames = starts[:, None] + np.arange(0, CHUNK_FRAMES, FRAMES_PER_CODE)
        # Past an episode's end its last frame is held, so the model learns to stop when the task is over.
        frames = np.minimum(frames, lengths[chosen, None] - 1)
        latents = pack_codes(codes[torch.from_numpy(offsets[chosen, None] + frames)])

        rows = np.where(rng.random(len(chosen)) > PROMPT_DROPOUT, prompt_rows[chosen], NO_PROMPT)
        with mixed_precision(device):
            return TRANSFORMER_LOSS(network, latents, miniature.embed_prompts(torch.from_numpy(rows).to(device)))

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        return loss_on(rng.integers(len(episodes), size=batch), rng)

    def score() -> dict[str, float]:
        chosen = len(episodes) + np.arange(SCORED_CLIPS) % len(held_out)
        return {"loss": loss_on(chosen, np.random.default_rng(stage.seed)).item()}

    trained = nn.ModuleList([miniature.transformer, miniature.prompts])
    return fit(trained, loss, stage, out, score if held_out else None)
