"""The file names, column names and feature declarations of the LeRobot format."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from reelkit.episode import Origin
from reelkit.hashing import digest
from reelkit.schema import Camera
from reelkit.video.encoding import Encoding

STATE = "observation.state"
ACTION = "action"
# The columns that say where a row belongs, with their types.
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
STATS = "meta/stats.json"
EXTRAS = "extras"  # RoboCasa's folder of side files: the dataset's own, and a folder for each episode
UNFINISHED = "meta/unfinished"
HEARTBEAT = "meta/writer-"  # followed by the token of a command that is writing
V30_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
V21_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
HOLDS_CODES = "holds_codes"  # our own key in a camera's `info`
FILES_PER_FOLDER = 1000
VIDEO_FILE_MB = 200
LEROBOT_TOLERANCE_SECONDS = 1e-4  # lerobot refuses a frame that is further than this from its row's time

Feature = dict[str, Any]  # one entry of `features` in info.json: the dtype, shape and names of a column or camera


@dataclass(frozen=True)
class Provenance:
    """The contents of `meta/dreamreel.json`: the audit and the origins, for which LeRobot has no place."""

    format: int = 1
    audit: dict[str, Any] | None = None
    origins: list[Origin] = field(default_factory=list)  # one for each episode


@dataclass(frozen=True)
class LookupTable:
    """A parquet or JSON Lines file that says what a column's numbers mean, such as `meta/subtasks.parquet`."""

    key: str
    data: bytes


@dataclass(frozen=True)
class DatasetSpec:
    """Everything about a dataset but its episodes. Stock lerobot merges two datasets only if this is equal."""

    fps: float
    robot: str | None
    features: dict[str, Feature]
    tasks: tuple[str, ...] = ()  # these keep their numbers, to which annotation columns may point
    modality: str | None = None  # GR00T's description of the columns
    state_key: str = STATE  # the column that holds `Episode.state`
    action_key: str = ACTION
    side_files: Mapping[str, bytes] = field(default_factory=dict)  # such as extras/dataset_meta.json, by key
    lookup_tables: Mapping[str, LookupTable] = field(default_factory=dict)  # by the column whose numbers each explains
    other_info: Mapping[str, Any] = field(default_factory=dict)  # keys of info.json that we do not use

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
        """Describe a dataset with these cameras, and with state and action dimensions of these names."""
        features = {camera.key: camera_feature(camera, fps, encoding) for camera in cameras}
        for key, names in (STATE, state), (ACTION, action):
            features[key] = {"dtype": "float32", "shape": [len(names)], "names": list(names)}
        return cls(fps, robot, features | bookkeeping_features())

    @property
    def fingerprint(self) -> str:
        """A hash of all that it holds."""
        files = {key: digest(data) for key, data in self.files.items()}
        return digest(replace(self, side_files={}, lookup_tables={}), files)

    @property
    def files(self) -> dict[str, bytes]:
        """The side files, and the lookup tables of the columns that are there, by key."""
        tables = [table for column, table in self.lookup_tables.items() if column in self.features]
        return {**self.side_files} | {table.key: table.data for table in tables}

    @property
    def all_cameras(self) -> tuple[Camera, ...]:
        """The colour and depth cameras, in the order in which they are declared."""
        return tuple(Camera(key, *image_size(feature)) for key, feature in self.features.items() if is_camera(feature))

    @property
    def cameras(self) -> tuple[Camera, ...]:
        """The colour cameras, which are all that models see."""
        return tuple(camera for camera in self.all_cameras if not is_depth(self.features[camera.key]))

    @property
    def depth(self) -> list[str]:
        """The keys of the depth cameras."""
        return [key for key, feature in self.features.items() if is_depth(feature)]

    @property
    def extras(self) -> list[str]:
        """The columns other than the state, the action, the cameras and the bookkeeping."""
        known = self.state_key, self.action_key, *BOOKKEEPING
        return [key for key, feature in self.features.items() if key not in known and not is_camera(feature)]

    def encoding(self, camera: str) -> Encoding:
        """Return the encoder settings that a camera declares, with our defaults for those that it does not."""
        default = Encoding()
        info = self.features[camera]["info"]
        crf = info.get("video.crf")
        preset = info.get("video.preset")
        return Encoding(
            codec=info["video.codec"],
            crf=default.crf if crf is None else int(crf),
            gop=info.get("video.g") or default.gop,
            preset=None if preset is None else str(preset),
            pix_fmt=info.get("video.pix_fmt", default.pix_fmt),
        )

    def keeping(self, extras: Collection[str]) -> "DatasetSpec":
        """Return this spec with only these extra columns and depth cameras. What has no data is never zeroed."""
        dropped = {*self.extras, *self.depth} - set(extras)
        features = {key: feature for key, feature in self.features.items() if key not in dropped}
        return replace(self, features=features)


def file_indices(number: int) -> dict[str, int]:
    """Return the `chunk_index` (a folder) and `file_index` under which v3.0 keeps the nth data or video file."""
    folder, file = divmod(number, FILES_PER_FOLDER)
    return {"chunk_index": folder, "file_index": file}


def episode_folder(number: int) -> str:
    """Return the folder of an episode's side files."""
    return f"{EXTRAS}/episode_{number:06d}"


def is_camera(feature: Mapping[str, Any]) -> bool:
    """Tell whether a feature holds frames, as video files or as images in the rows."""
    return feature["dtype"] in ("video", "image")


def camera_info(feature: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a camera declares about its video. Older datasets call it `video_info`."""
    return (feature.get("video_info") or {}) | (feature.get("info") or {})


def is_depth(feature: Mapping[str, Any]) -> bool:
    """Tell whether a feature is a camera that is declared as a depth map, or that `holds_codes`."""
    if not is_camera(feature):
        return False
    info = camera_info(feature)
    return bool(info.get("is_depth_map") or info.get("video.is_depth_map")) or holds_codes(feature)


def holds_codes(feature: Mapping[str, Any]) -> bool:
    """Tell whether a camera's 8-bit pixels are codes, as in a segmentation mask. lerobot loads them as colours."""
    return bool(camera_info(feature).get(HOLDS_CODES))


def image_size(feature: Mapping[str, Any]) -> tuple[int, int]:
    """Return a camera's declared height and width, from a shape of [H, W, C] or [C, H, W]."""
    shape = feature["shape"]
    has_channels_first = shape[0] in (1, 3) and shape[-1] > 4
    height, width = shape[1:] if has_channels_first else shape[:2]
    return height, width


def bookkeeping_features() -> dict[str, Feature]:
    """Return the declarations of the `BOOKKEEPING` columns."""
    return {key: {"dtype": dtype, "shape": [1], "names": None} for key, dtype in BOOKKEEPING.items()}


def camera_feature(camera: Camera, fps: float, encoding: Encoding) -> Feature:
    """Return the declaration of a camera that is stored as video."""
    encoding = encoding.for_size(camera.height, camera.width)
    return {
        "dtype": "video",
        "shape": [camera.height, camera.width, 3],
        "names": ["height", "width", "channels"],
        "info": {
            "video.height": camera.height,
            "video.width": camera.width,
            "video.codec": encoding.codec,
            "video.pix_fmt": encoding.pix_fmt,
            "video.fps": fps,
            "video.channels": 3,
            "video.g": encoding.gop,
            "video.crf": encoding.crf,
            "has_audio": False,
            "is_depth_map": False,
        },
    }


def dimension_names(feature: Mapping[str, Any], width: int) -> list[str] | None:
    """Return the names of a column's dimensions, or None unless it declares exactly `width` of them.

    Datasets declare them as a list, a list inside a list, `{"motors": [...]}` or `{name: position}`.
    """
    declared = feature.get("names") or []
    if isinstance(declared, dict):
        holds_positions = all(isinstance(value, int) for value in declared.values())
        declared = sorted(declared, key=declared.__getitem__) if holds_positions else list(declared.values())
    names = []
    for item in declared:
        names += item if isinstance(item, list) else [item]
    return [str(name) for name in names] if len(names) == width else None
