"""Real episodes after a world model's autoencoder, which gives them the look of the video that the IDM must label.

Each is made once, by one of the training processes, and kept beside the checkpoints until training ends.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from reelkit.episode import Episode, Views
from reelkit.progress import track
from reelkit.storage.store import Store
from reelkit.training.distributed import barrier, rank, world_size
from reelkit.video.clips import Clip, VideoFile
from reelkit.video.encoding import Encoding, encode
from reelkit.video.images import resize

# Passes an episode through a world model's autoencoder, and yields all of its frames in consecutive parts.
ReconstructEpisode = Callable[[Episode], Iterator[Views]]

FOLDER = "checkpoints/reconstructed"
# crf=0 is lossless. At any other setting, x264's macroblock-tree rate control can encode the same small frames
# differently from one call to the next on a CPU with AVX-512, and the trained weights would then differ too.
ENCODING = Encoding(crf=0, gop=8, pix_fmt="yuv444p")
NOMINAL_FPS = 16  # an mp4 must state a rate, but these frames are only read by their numbers


def reconstructed_episodes(
    episodes: Mapping[int, Episode], reconstruct: ReconstructEpisode, size: int, out: Store
) -> dict[int, Episode]:
    """Return the episodes with reconstructed video of `size` x `size` pixels. Every training process must call this."""
    stored = out.sizes(FOLDER)
    own_numbers = list(episodes)[rank() :: world_size()]
    missing = [number for number in own_numbers if not set(_keys(number, episodes[number]).values()) <= stored.keys()]
    for number in track(missing, "passing episodes through the world model's autoencoder"):
        _write(number, episodes[number], reconstruct, size, out)
    barrier()
    return {number: _with_stored_video(number, episode, out) for number, episode in episodes.items()}


def remove_reconstructed(out: Store) -> None:
    """Delete the video that `reconstructed_episodes` stored."""
    for key in out.sizes(FOLDER):
        out.delete(key)


def _write(number: int, episode: Episode, reconstruct: ReconstructEpisode, size: int, out: Store) -> None:
    parts = [{camera: resize(frames, size, size) for camera, frames in part.items()} for part in reconstruct(episode)]
    real_start = episode.views([0])
    for camera, key in _keys(number, episode).items():
        frames = np.concatenate([part[camera] for part in parts])
        frames[:1] = resize(real_start[camera], size, size)  # as in a rollout, whose look changes after its first frame
        out.write(key, encode(frames, NOMINAL_FPS, ENCODING))


def _with_stored_video(number: int, episode: Episode, out: Store) -> Episode:
    videos = {}
    for camera, key in _keys(number, episode).items():
        file = VideoFile(out.where(key), partial(out.path, key))
        videos[camera] = Clip(file, len(episode))
    return replace(episode, videos=videos)


def _keys(number: int, episode: Episode) -> dict[str, str]:
    """Return the key in the store of each camera's file."""
    return {camera: f"{FOLDER}/{number}-{index}.mp4" for index, camera in enumerate(episode.videos)}
