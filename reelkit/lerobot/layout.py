"""The names and declarations of the format, which the reader and the writers share."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from reelkit.episode import Origin
from reelkit.schema import Camera
from reelkit.video.encoding import Encoding

STATE, ACTION = "observation.state", "action"
BOOKKEEPING = {
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}
INFO = "meta/info.json"  # written last: a dataset without it is not there yet
PROVENANCE = "meta/dreamreel.json"
MODALITY = "meta/modality.json"
UNFINISHED = "meta/unfinished"
HEARTBEAT = "meta/writer-"  # followed by the token of a command that is writing
V30_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
V21_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
FILES_PER_FOLDER, VIDEO_FILE_MB = 1000, 200

Feature = dict[str, Any]


@dataclass(frozen=True)
class Provenance:
    """What we know of a dataset that the format has no place for."""

    format: int = 1
    audit: dict[str, Any] | None = None
    origins: list[Origin] = field(default_factory=list)  # one for each episode


@dataclass(frozen=True)
class DatasetSpec:
    """Everything about a dataset but its episodes. Stock lerobot merges two datasets only if this is equal."""

    fps: float
    robot: str | None
    features: dict[str, Feature]
    tasks: tuple[str, ...] = ()  # these keep their numbers, to which annotation columns may point
    modality: str | None = None  # GR00T's description of the columns

    @classmethod
    def new(
        cls,
        fps: float,
        robot: str | None,
        cameras: Sequence[Camera],
        state: Sequence[str],
        action: Sequence[str],
        encoding: Encoding,
    ) -> "DatasetSpec":
        features = {camera.key: camera_feature(camera, fps, encoding) for camera in cameras}
        for key, names in (STATE, state), (ACTION, action):
            features[key] = {"dtype": "float32", "shape": [len(names)], "names": list(names)}
        return cls(fps, robot, features | bookkeeping_features())

    @property
    def cameras(self) -> tuple[Camera, ...]:
        return tuple(Camera(key, *image_size(f)) for key, f in self.features.items() if is_camera(f))

    @property
    def extras(self) -> list[str]:
        known = STATE, ACTION, *BOOKKEEPING
        return [key for key, feature in self.features.items() if key not in known and not is_camera(feature)]

    def encoding(self, camera: str) -> Encoding:
        info, default = self.features[camera]["info"], Encoding()
        crf, preset = info.get("video.crf"), info.get("video.preset")
        return Encoding(
            codec=info["video.codec"],
            crf=default.crf if crf is None else int(crf),
            gop=info.get("video.g") or default.gop,
            preset=None if preset is None else str(preset),
            pixels=info.get("video.pix_fmt", default.pixels),
        )

    def keeping(self, extras: Collection[str]) -> "DatasetSpec":
        """Without the other extra columns: data that is missing is absent, never zeros."""
        dropped = set(self.extras) - set(extras)
        return replace(self, features={key: f for key, f in self.features.items() if key not in dropped})


def place(number: int) -> dict[str, int]:
    """Where v3.0 keeps the nth file of a kind."""
    folder, file = divmod(number, FILES_PER_FOLDER)
    return {"chunk_index": folder, "file_index": file}


def is_camera(feature: Mapping[str, Any]) -> bool:
    return feature["dtype"] in ("video", "image")


def image_size(feature: Mapping[str, Any]) -> tuple[int, int]:
    shape = feature["shape"]
    height, width = shape[1:] if shape[0] in (1, 3) and shape[-1] > 4 else shape[:2]
    return height, width


def bookkeeping_features() -> dict[str, Feature]:
    return {key: {"dtype": dtype, "shape": [1], "names": None} for key, dtype in BOOKKEEPING.items()}


def camera_feature(camera: Camera, fps: float, encoding: Encoding) -> Feature:
    return {
        "dtype": "video",
        "shape": [camera.height, camera.width, 3],
        "names": ["height", "width", "channels"],
        "info": {
            "video.height": camera.height,
            "video.width": camera.width,
            "video.codec": encoding.codec,
            "video.pix_fmt": encoding.pixels,
            "video.fps": fps,
            "video.channels": 3,
            "video.g": encoding.gop,
            "video.crf": encoding.crf,
            "has_audio": False,
            "is_depth_map": False,
        },
    }


def dimension_names(feature: Mapping[str, Any], width: int) -> list[str] | None:
    """Names come as a list, a list inside a list, `{"motors": [...]}` or `{name: position}`."""
    names = feature.get("names")
    if isinstance(names, dict):
        positions = all(isinstance(value, int) for value in names.values())
        names = sorted(names, key=names.__getitem__) if positions else list(names.values())
    flat = [name for group in names or () for name in (group if isinstance(group, list) else [group])]
    return [str(name) for name in flat] if len(flat) == width else None
