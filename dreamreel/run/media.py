"""The files that jobs read and write. Media is named by its hash, so damage is found whenever it is read."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dreamreel.cluster.actor import DamagedError
from dreamreel.simulators.scene import Scene
from reelkit.episode import Episode, Floats
from reelkit.lerobot.layout import DatasetSpec
from reelkit.storage.store import Store
from reelkit.video.clips import Clip, VideoFile
from reelkit.video.muxer import pack, to_mp4

Arrays = Mapping[str, NDArray[Any]]
MEDIA = "media"  # the folder
HASH_DIGITS = 32
SCENE_FILE = "file/"  # begins the names of a scene's files in its npz


def _stem(data: bytes) -> str:
    return f"{MEDIA}/{hashlib.sha256(data).hexdigest()[:HASH_DIGITS]}"


def put_media(store: Store, data: bytes, extension: str) -> str:
    """Store a file, and return its key."""
    key = f"{_stem(data)}.{extension}"
    store.write(key, data)
    return key


def get_media(store: Store, key: str) -> bytes:
    """Return a file's bytes. Raises DamagedError if it is missing, or is not what its key says."""
    data = store.get(key)
    if data is None or not key.startswith(f"{_stem(data)}."):
        raise DamagedError(key)
    return data


def dump_npz(arrays: Arrays, compress: bool = True) -> bytes:
    """Return an npz file. Unlike numpy's own, it holds no date, so the same arrays give the same bytes."""
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            npy = io.BytesIO()
            np.save(npy, np.ascontiguousarray(array))
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), npy.getvalue(), method, compresslevel=1)
    return file.getvalue()


def load_npz(store: Store, key: str) -> Arrays:
    """Return a stored npz file's arrays. One that is not media is checked by the archive's own checksums."""
    try:
        data = get_media(store, key) if key.startswith(f"{MEDIA}/") else store.read(key)
        return dict(np.load(io.BytesIO(data)))
    except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile, zlib.error):
        raise DamagedError(key) from None


def dump_videos(mp4s: Mapping[str, bytes]) -> bytes:
    """Return one npz file that holds each camera's mp4."""
    return dump_npz({camera: np.frombuffer(mp4, np.uint8) for camera, mp4 in mp4s.items()}, compress=False)


def dump_episode_videos(episode: Episode, template: DatasetSpec) -> bytes:
    """Return `dump_videos` of an episode. Its packets are copied without decoding where they can be."""
    packed = {key: pack(video, template.fps, template.encoding(key)) for key, video in episode.videos.items()}
    return dump_videos({key: to_mp4(video, template.fps) for key, video in packed.items()})


def load_videos(store: Store, key: str) -> dict[str, Clip]:
    """Return each camera's video from a file that `dump_videos` made."""
    return {camera: _whole_clip(store.where(key), mp4.tobytes()) for camera, mp4 in load_npz(store, key).items()}


def dump_scene(scene: Scene, true_actions: Floats) -> bytes:
    """Return one npz file with a scene's files, and the actions of its real episode. A new scene has no actions."""
    files = {f"{SCENE_FILE}{name}": np.frombuffer(data, np.uint8) for name, data in scene.items()}
    return dump_npz({"actions": true_actions, **files}, compress=False)


def load_scene(store: Store, key: str) -> tuple[Scene, Floats]:
    """Return what `dump_scene` was given."""
    arrays = load_npz(store, key)
    scene = {name.removeprefix(SCENE_FILE): data.tobytes() for name, data in arrays.items() if name != "actions"}
    return scene, arrays["actions"]


def load_video(store: Store, key: str) -> Clip:
    """Return the video of a stored mp4."""
    return _whole_clip(store.where(key), get_media(store, key))


def _whole_clip(name: str, mp4: bytes) -> Clip:
    file = VideoFile(name, mp4)
    return Clip(file, file.num_frames)
