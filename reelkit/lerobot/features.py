"""A dataset's frame rate and `features`: as `meta/info.json` declares them where that is true, and else corrected.

Each function that takes `faults` appends one line to it for each thing that it corrects.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reelkit.episode import Episode, Floats, Video
from reelkit.errors import InputError
from reelkit.lerobot.depth import looks_like_depth, stored_values
from reelkit.lerobot.layout import (
    BOOKKEEPING,
    HOLDS_CODES,
    LEROBOT_TOLERANCE_SECONDS,
    Feature,
    bookkeeping_features,
    camera_feature,
    camera_info,
    holds_codes,
    image_size,
    is_camera,
    is_depth,
)
from reelkit.lerobot.metadata import Info
from reelkit.lerobot.tables import common_type, is_list, is_number, is_text, row_layout, to_numpy
from reelkit.schema import Camera
from reelkit.video.clips import Clip
from reelkit.video.encoding import ENCODERS, Encoding, can_encode, lossless_codec

ANY_LENGTH = -1  # in a shape, as lerobot's loader takes it
SAMPLED_EPISODES = 20  # the longest of the first so many is checked against the declarations
MAX_SAMPLED_FILES = 3  # of a camera, among which one of its declared size is looked for
FPS_TOLERANCE = 0.03  # two rates agree if they differ by less than this share
MAX_STEP_RATIO = 1.5  # a step in time that is this much longer than the median is a gap, and says nothing of the rate
_CODEC_SETTINGS = "video.crf", "video.preset", "video.extra_options"
_NAMES_CODES = re.compile(r"(?<![a-z])(depths?|seg|segmentations?|masks?)(?![a-z])", re.IGNORECASE)


def uniform_columns(episodes: list[Episode], info: Info, faults: list[str]) -> list[Episode]:
    """Return the episodes with the columns that all of them have, each in one Arrow type."""
    columns = {}
    for key in dict.fromkeys(key for episode in episodes for key in episode.extras):
        if not all(key in episode.extras for episode in episodes):
            faults.append(f"the column {key} is missing from some episodes, so it is left out")
            continue
        parts = [episode.extras[key] for episode in episodes]
        feature = info.features.get(key, {})
        if list(feature.get("shape", [1])) == [1] and all(map(_holds_lists_of_one, parts)):
            parts = [pc.list_flatten(part) for part in parts]  # lerobot expects scalars
        kind = common_type(part.type for part in parts)
        if kind is None:
            faults.append(f"the column {key} has different types in different episodes, so it is left out")
        else:
            columns[key] = [part if part.type == kind else part.cast(kind, safe=False) for part in parts]
    return [
        replace(episode, extras={key: parts[position] for key, parts in columns.items()})
        for position, episode in enumerate(episodes)
    ]


def _holds_lists_of_one(column: Any) -> bool:
    if not is_list(column.type):
        return False
    shape, element = row_layout(column)
    return shape == [1] and (is_number(element) or is_text(element))


def sample_videos(info: Info, episodes: list[Episode], errors: list[str]) -> dict[str, Video]:
    """Return the video from which each camera's format is taken.

    A camera of which no file opens has none, and its cause is added to `errors`. Raises InputError if that is all.
    """
    ranked = sorted(episodes[:SAMPLED_EPISODES], key=len, reverse=True) + episodes[SAMPLED_EPISODES:]
    samples = {}
    for camera in episodes[0].videos:
        try:
            samples[camera] = _sample_video(camera, info.features[camera], ranked)
        except InputError as error:
            errors.append(str(error))
    if episodes[0].videos and not samples:
        raise InputError(errors[0])
    return samples


def checked_features(
    info: Info,
    episodes: list[Episode],
    samples: Mapping[str, Video],
    vectors: Collection[str],
    where: str,
    faults: list[str],
) -> tuple[float, dict[str, Feature]]:
    """Return the frame rate and the features that the rows and the video really have.

    The episodes have `uniform_columns`, and `samples` are their `sample_videos`. `vectors` are the keys of the state
    and the action, and `where` names `info`.
    """
    longest = max(episodes[:SAMPLED_EPISODES], key=len)
    fps = _agreed_fps(info, longest, list(samples.values()), where, faults)
    columns = {
        key: pa.chunked_array([chunk for episode in episodes for chunk in episode.extras[key].chunks])
        for key in episodes[0].extras
    }

    features = {}
    for key, feature in deepcopy(info.features).items():
        if is_camera(feature):
            if key in samples:
                features[key] = _checked_camera(key, feature, samples[key], fps, faults)
            elif key in episodes[0].videos:  # it can only be reported and dropped
                features[key] = camera_feature(Camera(key, *image_size(feature)), fps, Encoding())
        elif key in BOOKKEEPING:
            features[key] = {"names": None} | feature | {"shape": [1]}
        elif key in columns and 0 in feature["shape"] and not len(_elements(columns[key])):
            faults.append(f"the column {key} is 0 wide, which stops lerobot from loading, so it is left out")
        elif key in columns:
            features[key] = _checked_column(key, feature, columns[key], faults)
        else:
            faults.append(f"the column {key} is declared but missing from the rows, so it is left out")

    for key, column in columns.items():
        is_known = key in info.features or key in BOOKKEEPING or key.startswith("__index")  # the last is pandas' own
        if not is_known:
            faults.append(f"the column {key} is not declared, which stops lerobot from loading")
            features[key] = _checked_column(key, {}, column, faults=[])

    for key, feature in bookkeeping_features().items():
        if key not in columns:
            faults.append(f"the rows have no {key} column")
        features.setdefault(key, feature)

    for key, feature in features.items():
        if "fps" in feature:
            feature["fps"] = fps
        if key in vectors and feature["dtype"] not in ("float32", "float64"):
            feature["dtype"] = "float32"
    return fps, features


def _sample_video(camera: str, feature: Feature, episodes: list[Episode]) -> Video:
    """Return the video from which a camera's format is taken: one of the declared size, or the first that opens."""
    sized = _with_sizes([episode.videos[camera] for episode in episodes])
    first = next(sized)
    candidates = islice(chain([first], sized), MAX_SAMPLED_FILES)
    return next((video for video, size in candidates if size == image_size(feature)), first[0])


def _with_sizes(videos: list[Video]) -> Iterator[tuple[Video, tuple[int, ...]]]:
    """Yield one video of each file that opens, with its height and width. If none does, raise the first error."""
    errors = []
    tried = set()
    for video in videos:
        source = video.file if isinstance(video, Clip) else video
        if source in tried:
            continue
        tried.add(source)
        try:
            size = video.file.index.size if isinstance(video, Clip) else video.read([0]).shape[1:3]
        except InputError as error:
            errors.append(error)
        else:
            yield video, size
    if len(errors) == len(tried):
        raise errors[0]


def _rate(times: Floats) -> float | None:
    """Return how many of these times, in seconds, fall in a second, without counting gaps. None if they stand still."""
    steps = np.diff(times)
    if not len(steps) or not np.median(steps) > 0:
        return None
    return round(float(1 / steps[steps < MAX_STEP_RATIO * np.median(steps)].mean()), 2)


def _video_rate(clip: Clip) -> float | None:
    """Return the rate of the frames that the rows show, which may be fewer than the file has."""
    seconds = clip.file.index.seconds
    try:
        return _rate(seconds[clip.in_file]) or _rate(seconds)
    except InputError:
        return _rate(seconds)


def _agreed_fps(info: Info, episode: Episode, videos: list[Video], where: str, faults: list[str]) -> float:
    """Return the frame rate on which most of the metadata, the timestamps and the video agree."""
    rates = {"meta/info.json": info.fps}
    times = to_numpy(episode.extras["timestamp"]).ravel() if "timestamp" in episode.extras else np.zeros(1)
    times = times.astype(np.float64)
    if row_rate := _rate(times):
        rates["the timestamps"] = row_rate
        if abs(times[0]) > LEROBOT_TOLERANCE_SECONDS:
            faults.append(f"timestamps start at {times[0]:g} s, not 0")
    clips = [video for video in videos if isinstance(video, Clip)]
    if clips and (video_rate := _video_rate(clips[0])):
        rates["the video"] = video_rate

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
    if not is_depth(feature) and looks_like_depth(video):
        faults.append(f"{key} has one channel of over 8 bits, so it is taken for a depth map, though not declared so")
        feature = feature | {"info": camera_info(feature) | {"is_depth_map": True}}
    if not is_depth(feature) and not isinstance(video, Clip) and _NAMES_CODES.search(key):
        faults.append(f"the name of {key} says that its pixels are codes and not colours, so it is treated as depth")
        feature = feature | {"info": camera_info(feature) | {HOLDS_CODES: True}}
    if is_depth(feature):
        return _checked_depth(key, feature, video, fps, faults)
    if not isinstance(video, Clip):
        height, width = video.read([0]).shape[1:3]
        return camera_feature(Camera(key, height, width), fps, Encoding())

    index = video.file.index
    declared = camera_info(feature)
    has_true_size = _has_size(key, feature, index.size, faults)
    if declared.get("video.codec", index.codec) != index.codec:
        faults.append(f"{key} is declared as {declared['video.codec']}, and its video is {index.codec}")

    if declared.get("has_audio"):
        faults.append(f"{key} has sound, which lerobot does not load and a copy leaves out")
        feature = feature | {"info": declared | {"has_audio": False}}

    is_true = has_true_size and declared.get("video.codec") == index.codec and declared.get("video.fps") == fps
    is_complete = "video.codec" in (feature.get("info") or {}) and feature.get("names")
    encoding = Encoding(index.codec, pix_fmt=declared.get("video.pix_fmt", Encoding.pix_fmt))
    is_encodable = can_encode(encoding.codec, encoding.pix_fmt) and encoding.for_size(*index.size) == encoding
    if is_true and is_complete and is_encodable:
        return feature
    return camera_feature(Camera(key, *index.size), fps, Encoding(index.codec if index.codec in ENCODERS else "h264"))


def _checked_depth(key: str, feature: Feature, video: Video, fps: float, faults: list[str]) -> Feature:
    """Return a depth camera's feature. It keeps its unit and quantisation, and stays images or video."""
    if isinstance(video, Clip):
        index = video.file.index
        height, width = index.size
        codec = lossless_codec(index.codec, index.pix_fmt)
        info = camera_info(feature) | {"video.codec": codec, "video.pix_fmt": index.pix_fmt, "video.fps": fps}
        if codec != index.codec:  # lerobot refuses the old codec's settings for the new one
            info = {name: value for name, value in info.items() if name not in _CODEC_SETTINGS}
        feature = {name: value for name, value in feature.items() if name != "video_info"} | {"info": info}
    else:
        height, width = next(stored_values(video, [0])).shape[:2]
    if not _has_size(key, feature, (height, width), faults):
        channels = 3 if holds_codes(feature) else 1
        feature = feature | {"shape": [height, width, channels], "names": ["height", "width", "channels"]}
    return feature


def _has_size(key: str, feature: Feature, size: tuple[int, int], faults: list[str]) -> bool:
    if image_size(feature) != size:
        faults.append(f"{key} is declared as {feature['shape']}, and its frames are {size[1]}x{size[0]}")
    return image_size(feature) == size


def _checked_column(key: str, feature: Feature, column: Any, faults: list[str]) -> Feature:
    """Return the feature of an Arrow column, with whatever the declaration lacks. Numbers get their true shape."""
    shape, element = row_layout(column)
    dtype = np.dtype(element.to_pandas_dtype()).name if is_number(element) else str(element)
    if is_text(column.type):
        return {"shape": [1], "names": None} | feature | {"dtype": "string"}
    if shape is None or not is_number(element):
        if feature.get("shape") == [None]:  # lerobot takes None only in a shape of several axes
            feature = feature | {"shape": [ANY_LENGTH]}
        return {"dtype": dtype, "shape": [ANY_LENGTH if is_list(column.type) else 1], "names": None} | feature
    shape = shape or [1]
    if list(feature.get("shape", shape)) != shape:
        faults.append(f"{key} is declared as {feature['shape']}, and its rows are {shape}")
    if not _fits(column, feature.get("dtype", dtype)):
        faults.append(f"{key} is declared as {feature['dtype']}, and its rows are {dtype}")
        feature = feature | {"dtype": dtype}
    return {"dtype": dtype, "names": None} | feature | {"shape": shape}


def _elements(column: Any) -> Any:
    """Return all that a column's lists hold, at any depth."""
    return _elements(pc.list_flatten(column)) if is_list(column.type) else column


def _fits(column: Any, dtype: str) -> bool:
    """Tell whether a column of numbers keeps its values, up to a float's precision, when it is loaded as `dtype`."""
    if dtype.startswith("float"):
        return True
    values = _elements(column)
    try:
        return bool(values.cast(dtype).cast(values.type).equals(values))
    except (pa.ArrowException, ValueError):
        return False
