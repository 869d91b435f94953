"""The rate and the `features` block, as declared wherever that is true, and corrected where it is not."""

from copy import deepcopy
from typing import Any

import numpy as np
import pyarrow as pa

from reelkit.episode import Episode, Video
from reelkit.errors import InputError
from reelkit.lerobot.layout import (
    ACTION,
    BOOKKEEPING,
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


def declare(info: Info, episodes: list[Episode], where: str, faults: list[str]) -> tuple[float, dict[str, Feature]]:
    longest = max(episodes[:20], key=len)
    fps = _rate(info, longest, where, faults)
    everywhere = set.intersection(*(set(episode.extras) for episode in episodes))
    features = {}
    for key, feature in deepcopy(info.features).items():
        if is_camera(feature):
            if key in longest.videos:
                features[key] = _camera(key, feature, longest.videos[key], fps, faults)
        elif key in BOOKKEEPING:
            features[key] = {"names": None} | feature | {"shape": [1]}
        elif key in everywhere:
            features[key] = _column(key, feature, longest.extras[key], faults)
        else:
            faults.append(f"the column {key} is declared but missing from the rows, so it is left out")
    for key in longest.extras:
        if key in everywhere and key not in features and key not in BOOKKEEPING and not key.startswith("__index"):
            faults.append(f"the column {key} is not declared, which stops lerobot from loading")
            features[key] = _column(key, {}, longest.extras[key], [])
    faults += [f"the rows have no {key} column" for key in BOOKKEEPING if key not in everywhere]
    features |= {key: feature for key, feature in bookkeeping_features().items() if key not in features}
    for feature in features.values():
        if "fps" in feature:
            feature["fps"] = fps
    return fps, features


def _rate(info: Info, episode: Episode, where: str, faults: list[str]) -> float:
    """What two of the three witnesses agree on: the metadata, the timestamps and the video."""
    rates = {"meta/info.json": info.fps}
    times = to_numpy(episode.extras["timestamp"]).ravel() if "timestamp" in episode.extras else np.zeros(1)
    if times[-1] > times[0]:
        rates["the timestamps"] = round(float((len(times) - 1) / (times[-1] - times[0])), 2)
        if abs(times[0]) > 1e-4:
            faults.append(f"timestamps start at {times[0]:g} s, not 0, so lerobot shows later frames than it should")
    clips = [video for video in episode.videos.values() if isinstance(video, Clip)]
    if clips and (video_fps := clips[0].file.index.fps):
        rates["the video"] = round(video_fps, 2)

    support = {rate: sum(abs(other / rate - 1) < 0.03 for other in rates.values()) for rate in rates.values()}
    best = max(support, key=support.__getitem__)
    if support[best] < len(rates):
        said = ", ".join(f"{rate:g} fps in {witness}" for witness, rate in rates.items())
        if support[best] == 1:
            raise InputError(f"the rate is unclear: {said}\n  correct fps in {where}")
        faults.append(f"the rates disagree ({said}); taking {best:g}")
    return int(best) if best == int(best) else best


def _camera(key: str, feature: Feature, video: Video, fps: float, faults: list[str]) -> Feature:
    """How the camera will be written: as it is declared, if it is video that we can encode."""
    if not isinstance(video, Clip):
        return camera_feature(Camera(key, *video.read([0]).shape[1:3]), fps, Encoding())
    _ = video.first  # checks the file, and fixes the size that the camera's other files must have
    index = video.file.index
    said: dict[str, Any] = feature.get("info") or feature.get("video_info") or {}
    if image_size(feature) != index.size:
        faults.append(f"{key} is declared as {feature['shape']}, and its video is {index.size[1]}x{index.size[0]}")
    if said.get("video.codec", index.codec) != index.codec:
        faults.append(f"{key} is declared as {said['video.codec']}, and its video is {index.codec}")
    true = image_size(feature) == index.size and (said.get("video.codec"), said.get("video.fps")) == (
        index.codec,
        fps,
    )
    if true and index.codec in ENCODERS and feature.get("info") and feature.get("names"):
        return feature
    encoding = Encoding(index.codec if index.codec in ENCODERS else "h264")
    return camera_feature(Camera(key, *index.size), fps, encoding)


def _column(key: str, feature: Feature, column: Any, faults: list[str]) -> Feature:
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return {"dtype": "string", "shape": [1], "names": None} | feature
    try:
        values = to_numpy(column)
    except ValueError:  # lists of varying length
        return {"dtype": "list", "shape": [None], "names": None} | feature
    shape = list(values.shape[1:]) or [1]
    if list(feature.get("shape", shape)) != shape:
        faults.append(f"{key} is declared as {feature['shape']}, and its rows are {shape}")
    declared = {"dtype": values.dtype.name, "names": None} | feature | {"shape": shape}
    if key in (STATE, ACTION) and declared["dtype"] not in ("float32", "float64"):
        declared["dtype"] = "float32"
    return declared
