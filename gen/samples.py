"""What a tuned model draws, beside the real video, with a score for each stage. It shows which stage is at fault."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gen.card import Card
from gen.chain import next_chunk, reconstructed_chunks
from gen.family import SAMPLES_PICTURE, SAMPLES_SCORES
from gen.world_model import Reconstruct, WorldModel
from reelkit.episode import Episode, Frames
from reelkit.hashing import seed_from
from reelkit.progress import log
from reelkit.serialization import to_json
from reelkit.storage.store import Store
from reelkit.video.images import encode_image, resize

MAX_EPISODES = 4
MAX_CHUNKS = 3  # from the start of each episode
SHOWN_FRAMES = 7  # of each video
MAX_SHOWN_HEIGHT = 160  # pixels
CAPTION_WIDTH = 80  # pixels
WHITE = 255
MIN_SQUARED_ERROR = 1 / 12  # that of rounding to whole grey levels, which keeps a PSNR finite

Videos = Mapping[str, Frames]  # tiled frames of one episode, by what made them


def write_samples(
    card: Card,
    training: Sequence[Episode],
    held_out: Sequence[Episode],
    reconstruct: Reconstruct,
    model: WorldModel | None,
    out: Store,
) -> None:
    """Draw and score some held-out episodes, or else some training episodes. With no model, make no rollouts."""
    episodes = held_out or training
    chosen = episodes[:: math.ceil(len(episodes) / MAX_EPISODES)]
    samples = [_videos(card, episode, reconstruct, model) for episode in chosen]

    errors: dict[str, list[float]] = {}
    for videos in samples:
        real = videos["real"]
        compared = {**videos, "first_frame_held": np.broadcast_to(real[0], real.shape)}
        del compared["real"]
        for name, frames in compared.items():
            errors.setdefault(name, []).extend(map(_squared_error, frames, real))
    psnr = {name: _psnr(squared_errors) for name, squared_errors in errors.items()}

    out.write(SAMPLES_PICTURE, encode_image(contact_sheet(samples)))
    out.write(SAMPLES_SCORES, to_json({"episodes": len(chosen), "held_out": bool(held_out), "psnr": psnr}, indent=2))
    listed = ", ".join(f"{name.replace('_', ' ')} {value:.1f} dB" for name, value in psnr.items())
    log.info(
        f"PSNR on {len(chosen)} of the {'held-out' if held_out else 'training'} episodes: {listed}\n"
        f"  look at {out.where(SAMPLES_PICTURE)}"
    )


def reconstruct_video(card: Card, reconstruct: Reconstruct, real: Frames) -> Frames:
    """Return tiled frames, uint8 [T, H, W, 3], after they have passed through the autoencoder chunk by chunk."""
    first, *later = reconstructed_chunks(reconstruct, lambda numbers: real[numbers], range(len(real)), card.frames)
    frames: Frames = np.concatenate([first, *(chunk[1:] for chunk in later)])
    return frames[: len(real)]


def generate_video(model: WorldModel, start: Frames, prompt: str, num_chunks: int, seed: int) -> Frames:
    """Return the tiled frame `start`, uint8 [1, H, W, 3], and a chain from it with no gates and no guardrail."""
    frames = [start]
    tail = start
    for position in range(num_chunks):
        chunk = next_chunk(model, tail, prompt, seed_from(seed, position), context=1, guardrail=None)
        frames.append(chunk.frames)
        tail = chunk.tail
    return np.concatenate(frames)


def contact_sheet(samples: Sequence[Videos]) -> Frames:
    """Return one picture, uint8 [H, W, 3], with a row for each video. An episode's rows show the same times."""
    rows = []
    for videos in samples:
        shown = np.linspace(0, min(map(len, videos.values())) - 1, SHOWN_FRAMES).astype(int)
        for name, frames in videos.items():
            height, width = frames.shape[1:3]
            scale = min(1, MAX_SHOWN_HEIGHT / height)
            small = resize(frames[shown], round(height * scale), round(width * scale))
            rows.append(np.hstack([_caption(name, small.shape[1]), *small]))
    return np.vstack(rows)


def _videos(card: Card, episode: Episode, reconstruct: Reconstruct, model: WorldModel | None) -> Videos:
    new_frames = card.frames - 1
    length = min(len(episode), 1 + MAX_CHUNKS * new_frames)
    real = card.tiling.join(episode.views(range(length)))
    videos = {"real": real, "autoencoder": reconstruct_video(card, reconstruct, real)}
    if model:
        num_chunks = math.ceil((length - 1) / new_frames)
        videos["rollout"] = generate_video(model, real[:1], card.prompt(episode.task), num_chunks, seed=0)[:length]
    return videos


def _squared_error(frame: Frames, real: Frames) -> float:
    return float(np.square(frame.astype(np.float32) - real).mean())


def _psnr(squared_errors: Sequence[float]) -> float:
    return 10 * math.log10(WHITE**2 / max(float(np.mean(squared_errors)), MIN_SQUARED_ERROR))


def _caption(text: str, height: int) -> Frames:
    from PIL import Image, ImageDraw

    picture = Image.new("RGB", (CAPTION_WIDTH, height), "white")
    ImageDraw.Draw(picture).text((CAPTION_WIDTH / 2, height / 2), text, fill="black", anchor="mm")
    return np.asarray(picture)
