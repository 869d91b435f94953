"""The variants in which training shows an episode, so that the IDM can also read generated video."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from idm.augment import photometric_jitter
from idm.model import INFERENCE_BATCH, Idm
from reelkit.episode import Episode, Frames, in_parts
from reelkit.parallel import prefetch_map
from reelkit.progress import track

# As it was filmed, with photometric jitter, or after a pass through a world model's autoencoder.
Variant = Literal["real", "jittered", "reconstructed"]
REAL_VARIANTS: tuple[Variant, ...] = "real", "jittered"
ALL_VARIANTS: tuple[Variant, ...] = "real", "jittered", "reconstructed"

ALL_VARIANTS_BELOW_EPISODES = 300  # from this many episodes on, each is shown in only one variant


@dataclass(frozen=True, eq=False)
class EncodedVideo:
    """One variant of one episode, after the frame encoder."""

    frame_predictions: Tensor  # [T, the frame encoder's outputs]
    targets: Tensor  # [T, varying], standardised


def variant_in_turn(number: int, variants: Sequence[Variant] = ALL_VARIANTS) -> Variant:
    """Return the variant of the episode with this number, where each episode has only one."""
    return variants[number % len(variants)]


def variants_of(number: int, num_episodes: int, variants: Sequence[Variant] = ALL_VARIANTS) -> Sequence[Variant]:
    """Return the variants in which the temporal network is shown the episode with this number."""
    if num_episodes < ALL_VARIANTS_BELOW_EPISODES:
        return variants
    return [variant_in_turn(number, variants)]


def encode_variants(
    idm: Idm, episodes: Sequence[Episode], reconstructed: Mapping[int, Episode], seed: int
) -> list[EncodedVideo]:
    """Run the frame encoder over the variants of each episode. `reconstructed` is by episode number, or empty."""
    available = ALL_VARIANTS if reconstructed else REAL_VARIANTS

    def decode(number: int) -> dict[Variant, Frames]:
        variants = variants_of(number, len(episodes), available)
        sources = {
            variant: reconstructed[number] if variant == "reconstructed" else episodes[number] for variant in variants
        }
        images = {source: _all_images(idm, source) for source in set(sources.values())}  # each is decoded once
        return {variant: images[source] for variant, source in sources.items()}

    videos: list[EncodedVideo] = []
    decoded = prefetch_map(decode, range(len(episodes)))
    for episode, images_by_variant in zip(track(episodes, "encoding episodes"), decoded, strict=True):
        for variant, images in images_by_variant.items():
            frame_predictions = _encode(idm, images, variant, seed + len(videos))
            videos.append(EncodedVideo(frame_predictions, idm.targets(episode)))
    return videos


def _all_images(idm: Idm, episode: Episode) -> Frames:
    return np.concatenate([idm.images(part) for part in in_parts(episode.videos)])


@torch.no_grad()
def _encode(idm: Idm, images: Frames, variant: Variant, seed: int) -> Tensor:
    batches = []
    for start in range(0, len(images), INFERENCE_BATCH):
        pixels = idm.pixels(images[start : start + INFERENCE_BATCH])
        if variant == "jittered":
            torch.manual_seed(seed)  # again for each batch, so that the whole video has the same jitter
            pixels = photometric_jitter(pixels, same_for_all_frames=True)
        batches.append(idm.frame_encoder(pixels))
    return torch.cat(batches)
