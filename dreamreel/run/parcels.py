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
from reelkit.lerobot.layout import Template
from reelkit.remux import pack, to_mp4
from reelkit.store import Store
from reelkit.video import Clip, Reel

Arrays = Mapping[str, NDArray[Any]]


def parcel(arrays: Arrays, compress: bool = True) -> bytes:
    """An npz file: lossless, and the same bytes for the same arrays."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            one = io.BytesIO()
            np.save(one, np.ascontiguousarray(array))
            method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), one.getvalue(), method, compresslevel=1)
    return file.getvalue()


def open_parcel(store: Store, key: str) -> Arrays:
    """Media is checked by its hash, and what the driver prepared by the archive's own checksums."""
    try:
        return dict(np.load(io.BytesIO(get_media(store, key) if key.startswith("media/") else store.read(key))))
    except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile, zlib.error):
        raise DamagedError(key) from None


def video_parcel(mp4s: Mapping[str, bytes]) -> bytes:
    return parcel({camera: np.frombuffer(mp4, np.uint8) for camera, mp4 in mp4s.items()}, compress=False)


def episode_parcel(episode: Episode, template: Template) -> bytes:
    """An episode's videos, copied without decoding where they can be."""
    packed = {key: pack(video, template.fps, template.encoding(key)) for key, video in episode.videos.items()}
    return video_parcel({key: to_mp4(video, template.fps) for key, video in packed.items()})


def open_videos(store: Store, key: str) -> dict[str, Clip]:
    reels = {camera: Reel(store.where(key), mp4.tobytes()) for camera, mp4 in open_parcel(store, key).items()}
    return {camera: Clip(reel, len(reel.index.stamps)) for camera, reel in reels.items()}
