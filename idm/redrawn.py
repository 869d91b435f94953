"""Real episodes as a world model would draw them, which is the video that the IDM will have to label.

Each is made once, by one of the training processes, and kept beside the checkpoints until training ends.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from reelkit.episode import Episode, Frames, Views
from reelkit.progress import track
from reelkit.storage.store import Store
from reelkit.training.loop import barrier, rank, world_size
from reelkit.video.clips import Clip, VideoFile
from reelkit.video.encoding import Encoding, encode
from reelkit.video.images import resize

Redraw = Callable[[Episode], Iterator[Views]]  # all of its frames, in parts, through a world model's autoencoder
FOLDER = "checkpoints/redrawn"
ENCODING = Encoding(crf=4, gop=8, pixels="yuv444p")  # all but lossless, and quick to read at random
FPS_LABEL = 16


def reconstructed_episodes(
    episodes: Mapping[int, Episode], redraw: Redraw, size: int, out: Store
) -> dict[int, Episode]:
    """Return the episodes with their video redrawn and scaled to `size`. Every training process must call this."""
    stored = out.sizes(FOLDER)
    own = list(episodes)[rank() :: world_size()]
    missing = [number for number in own if not set(_keys(number, episodes[number]).values()) <= stored.keys()]
    for number in track(missing, "passing episodes through the world model's autoencoder"):
        scaled = [
            {key: resize(frames, size, size) for key, frames in part.items()} for part in redraw(episodes[number])
        ]
        for camera, key in _keys(number, episodes[number]).items():
            out.write(key, encode(_frames(scaled, camera), FPS_LABEL, ENCODING))
    barrier()

    def redrawn(number: int, episode: Episode) -> Episode:
        reels = {
            camera: VideoFile(out.where(key), partial(out.path, key)) for camera, key in _keys(number, episode).items()
        }
        return replace(episode, videos={camera: Clip(reel, len(episode)) for camera, reel in reels.items()})

    return {number: redrawn(number, episode) for number, episode in episodes.items()}


def remove_reconstructed(out: Store) -> None:
    for key in out.sizes(FOLDER):
        out.delete(key)


def _keys(number: int, episode: Episode) -> dict[str, str]:
    return {camera: f"{FOLDER}/{number}-{index}.mp4" for index, camera in enumerate(episode.videos)}


def _frames(parts: Sequence[Views], camera: str) -> Frames:
    return np.concatenate([part[camera] for part in parts])
