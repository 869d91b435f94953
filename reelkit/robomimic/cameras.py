"""The colour and depth cameras among the observations of a set of demos."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from reelkit.episode import Frames, Video
from reelkit.errors import InputError
from reelkit.lerobot.layout import Feature, camera_feature
from reelkit.lerobot.parquet_images import IMAGE_TYPE
from reelkit.robomimic.demos import OBSERVATIONS, Array, Demo, usual_arrays
from reelkit.robomimic.hdf5 import read_rows
from reelkit.schema import Camera
from reelkit.video.encoding import Encoding
from reelkit.video.images import resize

CAMERA_PREFIX = "observation.images."
DEPTH_UNITS = {"float32": "m", "uint16": "mm"}  # by type, as lerobot takes them; robomimic stores metres

_PICTURE_SUFFIX = re.compile(r"_(image|rgb)$")


def camera_name(path: str) -> str:
    """Return the name of the camera behind an observation, such as `agentview` for `obs/agentview_image`."""
    return _PICTURE_SUFFIX.sub("", _flat_name(path))


def _flat_name(path: str) -> str:
    return path.removeprefix(OBSERVATIONS).replace("/", "_")


def _camera_keys(paths: Iterable[str]) -> dict[str, str]:
    """Return each observation's key in a LeRobot dataset. Those that would share one keep their whole names."""
    names = {path: camera_name(path) for path in paths}
    uses = Counter(names.values())
    return {path: CAMERA_PREFIX + (name if uses[name] == 1 else _flat_name(path)) for path, name in names.items()}


def _is_depth(path: str, array: Array) -> bool:
    """Tell whether an array holds depth maps, [T, H, W] or [T, H, W, 1], of a type that lerobot stores unchanged."""
    is_one_channel = len(array.shape) >= 3 and array.shape[3:] in ((), (1,))
    return "depth" in path and is_one_channel and array.dtype.name in DEPTH_UNITS


def _is_camera(path: str, array: Array) -> bool:
    return path.startswith(OBSERVATIONS) and (array.is_rgb or _is_depth(path, array))


@dataclass(frozen=True, slots=True)
class _Pictures:
    """The array at `path` in a demo, which holds a picture for each step."""

    demo: Demo
    path: str

    def __len__(self) -> int:
        return self.demo.length

    def _upright(self, numbers: Sequence[int] | None) -> NDArray[Any]:
        """Return the pictures with these rising numbers, or all, as [T, H, W] or [T, H, W, channels]."""
        recording = self.demo.recording
        with recording.file.open(f"{self.demo.member}/{self.path}") as array:
            pictures = read_rows(array, range(len(self)) if numbers is None else numbers)
        if self.demo.arrays[self.path].has_channels_first:
            pictures = pictures.transpose(0, 2, 3, 1)
        return pictures[:, ::-1] if recording.is_upside_down else pictures


@dataclass(frozen=True, slots=True)
class ColourPictures(_Pictures):
    """A `Video` made of a demo's RGB observation."""

    size: tuple[int, int]  # the height and width at which frames are returned

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        """Return the frames with these rising numbers, or all frames, as uint8 [T, H, W, 3]."""
        return resize(self._upright(numbers), *self.size)


class DepthPictures(_Pictures):
    """A demo's depth observation, which is written as one TIFF file in each row, as lerobot does it."""

    def read(self, numbers: Sequence[int] | None = None) -> NDArray[Any]:
        """Return the depth maps with these rising numbers, or all of them, as [T, H, W] in their own type."""
        maps = self._upright(numbers)
        return maps.reshape(maps.shape[:3])

    def raw_images(self, numbers: Sequence[int]) -> Iterator[NDArray[Any]]:
        """Yield these depth maps."""
        return iter(self.read(numbers))

    def embedded(self) -> pa.Array:
        """Return a column that holds each depth map as an image file."""
        return pa.array([{"bytes": _as_tiff(depth), "path": None} for depth in self.read()], IMAGE_TYPE)


def _as_tiff(depth: NDArray[Any]) -> bytes:
    file = io.BytesIO()
    Image.fromarray(depth).save(file, "TIFF")
    return file.getvalue()


@dataclass(frozen=True)
class MissingVideo:
    """A `Video` that a demo lacks. Reading it fails, so the demo can be used only without that camera."""

    length: int
    cause: str

    def __len__(self) -> int:
        return self.length

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        """Raise InputError with the cause."""
        raise InputError(self.cause)


class Cameras:
    """Every camera that any of the demos has, at its usual size, or with all colour cameras at `size`."""

    def __init__(self, demos: Sequence[Demo], size: tuple[int, int] | None) -> None:
        self._size = size
        self._usual = usual_arrays(demos, _is_camera)
        self.keys = _camera_keys(self._usual)  # by path
        self._has_true_depth = not any(demo.recording.is_from_libero for demo in demos)  # LIBERO's is OpenGL's 0 to 1

    def features(self, fps: float) -> dict[str, Feature]:
        """Return the declaration of each camera, by its key."""
        return {key: self._feature(key, self._usual[path], fps) for path, key in self.keys.items()}

    def colour(self, demo: Demo) -> dict[str, Video]:
        """Return a demo's video from each colour camera."""
        return {key: self._video(demo, path) for path, key in self.keys.items() if self._usual[path].is_rgb}

    def depth(self, demo: Demo) -> dict[str, Video]:
        """Return a demo's depth maps from each depth camera."""
        return {key: self._video(demo, path) for path, key in self.keys.items() if not self._usual[path].is_rgb}

    def _feature(self, key: str, array: Array, fps: float) -> Feature:
        if array.is_rgb:
            return camera_feature(Camera(key, *(self._size or array.image_size)), fps, Encoding())
        unit = {"depth_unit": DEPTH_UNITS[array.dtype.name]} if self._has_true_depth else {}
        return {
            "dtype": "image",
            "shape": [*array.image_size, 1],
            "names": ["height", "width", "channels"],
            "info": {"is_depth_map": True, **unit},
        }

    def _video(self, demo: Demo, path: str) -> Video:
        if cause := self._why_unusable(demo, path):
            return MissingVideo(demo.length, f"{demo} {cause}")
        usual = self._usual[path]
        return ColourPictures(demo, path, self._size or usual.image_size) if usual.is_rgb else DepthPictures(demo, path)

    def _why_unusable(self, demo: Demo, path: str) -> str | None:
        usual = self._usual[path]
        array = demo.arrays.get(path)
        drop = f"--camera {self.keys[path].removeprefix(CAMERA_PREFIX)}= leaves that camera out"
        if array is None or not _is_camera(path, array) or array.dtype != usual.dtype:
            return f"has no {usual.dtype} pictures in {path}; {drop}"
        if array.shape[0] != demo.length:
            return f"has {array.shape[0]} frames in {path}, and {demo.length} actions"
        if array.image_size == usual.image_size or (usual.is_rgb and self._size):
            return None
        own_size, usual_size = ("x".join(map(str, each.image_size)) for each in (array, usual))
        remedy = f"--size {usual_size} resizes it" if usual.is_rgb else drop
        return f"has {path} at {own_size}, where others have {usual_size}; {remedy}"
