"""A dataset's frame rate and `features`: as `meta/info.json` declares them where that is true, and else corrected.

Each function that takes `faults` appends one line to it for each thing that it corrects.
"""

from copy import deepcopy
from typing import Any

import numpy as np
import pyarrow as pa

from reelkit.episode import Episode, Video
from reelkit.errors import InputError
from reelkit.lerobot.layout import (
    ACTION,
    BOOKKEEPING,
    LEROBOT_TOLERANCE_SECONDS,
    STATE,
    Feature,
    bookkeeping_features,
    camera_feature,
    image_size,
    is_camera,
)
from reelkit.lerobot.metadata import Info
from reelkit.lerobot.tables import to_numpy
from reelkit.schema import Camera
from reelkit.video.clips import Clip
from reelkit.video.encoding import ENCODERS, Encoding

SAMPLED_EPISODES = 20  # the longest of the first so many is checked against the declarations
FPS_TOLERANCE = 0.03  # two rates agree if they differ by less than this share


def checked_features(
    info: Info, episodes: list[Episode], where: str, faults: list[str]
) -> tuple[float, dict[str, Feature]]:
    """Return the frame rate and the features that the rows and the video really have. `where` names `info`."""
    sample = max(episodes[:SAMPLED_EPISODES], key=len)
    fps = _agreed_fps(info, sample, where, faults)
    columns = set.intersection(*(set(episode.extras) for episode in episodes))  # those that every episode has

    features = {}
    for key, feature in deepcopy(info.features).items():
        if is_camera(feature):
            if key in sample.videos:
                features[key] = _checked_camera(key, feature, sample.videos[key], fps, faults)
        elif key in BOOKKEEPING:
            features[key] = {"names": None} | feature | {"shape": [1]}
        elif key in columns:
            features[key] = _checked_column(key, feature, sample.extras[key], faults)
        else:
            faults.append(f"the column {key} is declared but missing from the rows, so it is left out")

    for key in sample.extras:
        is_known = key in features or key in BOOKKEEPING or key.startswith("__index")  # the last is pandas' own
        if key in columns and not is_known:
            faults.append(f"the column {key} is not declared, which stops lerobot from loading")
            features[key] = _checked_column(key, {}, sample.extras[key], faults=[])

    for key, feature in bookkeeping_features().items():
        if key not in columns:
            faults.append(f"the rows have no {key} column")
        features.setdefault(key, feature)

    for feature in features.values():
        if "fps" in feature:
            feature["fps"] = fps
    return fps, features


def _agreed_fps(info: Info, episode: Episode, where: str, faults: list[str]) -> float:
    """Return the frame rate on which most of the metadata, the timestamps and the video agree."""
    rates = {"meta/info.json": info.fps}
    times = to_numpy(episode.extras["timestamp"]).ravel() if "timestamp" in episode.extras else np.zeros(1)
    if times[-1] > times[0]:
        rates["the timestamps"] = round(float((len(times) - 1) / (times[-1] - times[0])), 2)
        if abs(times[0]) > LEROBOT_TOLERANCE_SECONDS:
            faults.append(f"timestamps start at {times[0]:g} s, not 0, so lerobot shows later frames than it should")
    clips = [video for video in episode.videos.values() if isinstance(video, Clip)]
    if clips and (video_fps := clips[0].file.index.fps):
        rates["the video"] = round(video_fps, 2)

    def votes(rate: float) -> int:
        return sum(abs(other / rate - 1) < FPS_TOLERANCE for other in rates.values())

    fps = max(rates.values(), key=votes)
    if votes(fps) < len(rates):
        listed = ", ".join(f"{rate:g} fps in {source}" for source, rate in rates.items())
        if votes(fps) == 1:
            raise InputError(f"the rate is unclear: {listed}\n  correct fps in {where}")
        faults.append(f"the rates disagree ({listed}); taking {fps:g}")
    return int(fps) if fps == int(fps) else fps


def _checked_camera(key: str, feature: Feature, video: Video, fps: float, faults: list[str]) -> Feature:
    """Return the feature with which a camera is written: the declared one, if it is true and we can encode it."""
    if not isinstance(video, Clip):
        height, width = video.read([0]).shape[1:3]
        return camera_feature(Camera(key, height, width), fps, Encoding())

    _ = video.first  # checks the file, and fixes the size that the camera's other files must have
    index = video.file.index
    declared: dict[str, Any] = feature.get("info") or feature.get("video_info") or {}
    has_true_size = image_size(feature) == index.size
    if not has_true_size:
        faults.append(f"{key} is declared as {feature['shape']}, and its video is {index.size[1]}x{index.size[0]}")
    if declared.get("video.codec", index.codec) != index.codec:
        faults.append(f"{key} is declared as {declared['video.codec']}, and its video is {index.codec}")

    is_true = has_true_size and declared.get("video.codec") == index.codec and declared.get("video.fps") == fps
    is_complete = feature.get("info") and feature.get("names")
    can_encode = index.codec in ENCODERS
    if is_true and is_complete and can_encode:
        return feature
    return camera_feature(Camera(key, *index.size), fps, Encoding(index.codec if can_encode else "h264"))


def _checked_column(key: str, feature: Feature, column: Any, faults: list[str]) -> Feature:
    """Return the feature of an Arrow column, with its true shape and with whatever the declaration lacks."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return {"dtype": "string", "shape": [1], "names": None} | feature
    try:
        values = to_numpy(column)
    except ValueError:  # lists of varying length
        return {"dtype": "list", "shape": [None], "names": None} | feature
    shape = list(values.shape[1:]) or [1]
    if list(feature.get("shape", shape)) != shape:
        faults.append(f"{key} is declared as {feature['shape']}, and its rows are {shape}")
    checked = {"dtype": values.dtype.name, "names": None} | feature | {"shape": shape}
    if key in (STATE, ACTION) and checked["dtype"] not in ("float32", "float64"):
        checked["dtype"] = "float32"
    return checked
