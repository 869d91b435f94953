"""Several arrays or videos as one stored object, which is how real footage and labels reach and leave the workers."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dreamreel.run.records import DamagedError, get_media
from reelkit.episode import Episode
from reelkit.lerobot.layout import DatasetSpec
from reelkit.storage.store import Store
from reelkit.video.clips import Clip, VideoFile
from reelkit.video.muxer import pack, to_mp4

Arrays = Mapping[str, NDArray[Any]]


def dump_npz(arrays: Arrays, compress: bool = True) -> bytes:
    """An npz file: lossless, and the same bytes for the same arrays."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            one = io.BytesIO()
            np.save(one, np.ascontiguousarray(array))
            method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), one.getvalue(), method, compresslevel=1)
    return file.getvalue()


def load_npz(store: Store, key: str) -> Arrays:
    """Media is checked by its hash, and what the driver prepared by the archive's own checksums."""
    try:
        return dict(np.load(io.BytesIO(get_media(store, key) if key.startswith("media/") else store.read(key))))
    except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile, zlib.error):
        raise DamagedError(key) from None


def dump_videos(mp4s: Mapping[str, bytes]) -> bytes:
    return dump_npz({camera: np.frombuffer(mp4, np.uint8) for camera, mp4 in mp4s.items()}, compress=False)


def dump_episode_videos(episode: Episode, template: DatasetSpec) -> bytes:
    """An episode's videos, copied without decoding where they can be."""
    packed = {key: pack(video, template.fps, template.encoding(key)) for key, video in episode.videos.items()}
    return dump_videos({key: to_mp4(video, template.fps) for key, video in packed.items()})


def load_videos(store: Store, key: str) -> dict[str, Clip]:
    reels = {camera: VideoFile(store.where(key), mp4.tobytes()) for camera, mp4 in load_npz(store, key).items()}
    return {camera: Clip(reel, len(reel.index.stamps)) for camera, reel in reels.items()}
