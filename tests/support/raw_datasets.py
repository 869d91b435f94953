"""LeRobot datasets as other tools write them, made without dreamreel's writer."""

import io
import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.factories import episode, numbered

FPS = 20
SIDE = 32  # pixels
TOP = "observation.images.top"
DEPTH = "observation.images.depth"
ANNOTATION = "annotation.human.task_description"
V3_PATHS = {
    "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
    "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
}
V2_PATHS = {
    "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
    "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
}
EVENT = pa.struct([(name, pa.string()) for name in ("role", "content", "style", "camera")])
_ENCODER_OPTIONS = {"libx265": {"x265-params": "lossless=1:log-level=none:pools=none"}, "mpeg4": {"qmax": "2"}}


def barcodes(number, frames):
    return numbered(number, frames, size=SIDE)


def depth_codes(number, frames):
    """Values from 500 to 4,000 that differ in each pixel, frame and episode, as uint16 [T, SIDE, SIDE]."""
    return np.stack([np.random.default_rng([number, t]).integers(500, 4001, (SIDE, SIDE), np.uint16) for t in frames])


@dataclass
class RawCamera:
    storage: str = "video"  # or, for images in the rows: "struct", "bytes" or "paths"
    draw: object = barcodes  # (episode number, frame numbers) -> images
    encoder: str = "libx264"
    pix_fmt: str = "yuv420p"
    options: dict = field(default_factory=lambda: {"g": "2"})
    info: dict = field(default_factory=dict)
    fps: int = FPS


def depth_camera(storage="video", **changes):
    info = {"is_depth_map": True, "depth_unit": "mm"}
    settings = {"draw": depth_codes, "encoder": "libx265", "pix_fmt": "gray12le", "info": info}
    settings["options"] = {"g": "4", "bf": "0"}  # with B-frames, x265 is not lossless at this small size
    return RawCamera(storage, **settings | changes)


@dataclass
class RawEpisode:
    number: int  # drawn into its frames, and the seed of its state
    shown: list  # the frame at each row's timestamp
    filmed: int | None = None  # frames in its video; by default it ends with the last row
    task: str = "push"
    columns: dict = field(default_factory=dict)  # Arrow arrays
    listed: dict = field(default_factory=dict)  # more keys for the list of episodes

    def __post_init__(self):
        self.shown = list(self.shown)
        self.filmed = self.filmed or self.shown[-1] + 1
        motion = episode(self.number, self.shown[-1] + 1)
        self.state = motion.state[self.shown]
        self.action = motion.action[self.shown]


def raw_episodes(lengths=(9, 14, 7), first=0, tasks=("push",), columns=lambda number, length: {}):
    return [
        RawEpisode(first + n, range(length), task=tasks[n % len(tasks)], columns=columns(n, length))
        for n, length in enumerate(lengths)
    ]


def vectors(values):
    return pa.array(values.tolist(), pa.list_(pa.float32()))


def language_events(length):
    events = [[{"role": "user", "content": "slower", "style": "interjection"}] * (t % 3) for t in range(length)]
    return pa.array(events, pa.list_(EVENT))


def write_raw(
    folder,
    episodes=None,
    version="v3.0",
    cameras=None,
    keys=("observation.state", "action"),
    tasks=(),
    per_file=100,
    gap=0,
    info=None,
    files=None,
):
    """In v3.0, each file holds `per_file` episodes, with `gap` unused frames before each. `files` are side files."""
    folder = Path(folder)
    episodes = episodes or raw_episodes()
    cameras = {TOP: RawCamera()} if cameras is None else cameras
    tasks = list(tasks) or list(dict.fromkeys(one.task for one in episodes))
    is_v3 = version == "v3.0"
    paths = V3_PATHS if is_v3 else V2_PATHS
    tables = defaultdict(list)
    films = defaultdict(list)
    listing = []
    num_rows = 0
    for number, one in enumerate(episodes):
        length = len(one.shown)
        place = {"chunk_index": 0, "file_index": number // per_file}
        fields = place | {"episode_chunk": 0, "episode_index": number}
        rows = {key: vectors(values) for key, values in zip(keys, (one.state, one.action), strict=True) if key}
        rows |= {
            "timestamp": np.array(one.shown, np.float32) / FPS,
            "frame_index": np.arange(length),
            "episode_index": np.full(length, number),
            "index": num_rows + np.arange(length),
            "task_index": np.full(length, tasks.index(one.task)),
            **one.columns,
        }
        pointers = {f"data/{name}": value for name, value in place.items()}
        pointers |= {"dataset_from_index": num_rows, "dataset_to_index": num_rows + length}
        for key, camera in cameras.items():
            if camera.storage != "video":
                rows[key] = _image_column(folder, f"images/{key}/{number}", camera, camera.draw(one.number, one.shown))
                continue
            film = films[key, paths["video_path"].format(video_key=key, **fields)]
            if is_v3 and gap:
                film.extend(camera.draw(31, range(gap)))
            start = len(film) / camera.fps
            film.extend(camera.draw(one.number, range(one.filmed)))
            span = place | {"from_timestamp": start, "to_timestamp": len(film) / camera.fps}
            pointers |= {f"videos/{key}/{name}": value for name, value in span.items()}
        tables[paths["data_path"].format(**fields)].append(pa.table(rows))
        listing.append({"episode_index": number, "tasks": [one.task], "length": length, **one.listed})
        listing[-1] |= pointers if is_v3 else {}
        num_rows += length

    for key, parts in tables.items():
        _put(folder / key, parquet(pa.concat_tables(parts)))
    for (camera, key), images in films.items():
        _put(folder / key, _mp4(images, cameras[camera]))
    first_rows = next(iter(tables.values()))[0]
    features = {key: _feature(first_rows[key]) for key in first_rows.column_names if key not in cameras}
    features |= {key: _camera_feature(camera) for key, camera in cameras.items()}
    totals = {"total_episodes": len(episodes), "total_frames": num_rows, "total_tasks": len(tasks)}
    stated = {"codebase_version": version, "fps": FPS, "robot_type": "point", **totals, **paths, "features": features}
    _put(folder / "meta/info.json", json.dumps(stated | (info or {})))
    if is_v3:
        _put(folder / "meta/episodes/chunk-000/file-000.parquet", parquet(pa.Table.from_pylist(listing)))
        _put(folder / "meta/tasks.parquet", text_table("task", tasks))
    else:
        _put(folder / "meta/episodes.jsonl", json_lines(listing))
        _put(folder / "meta/tasks.jsonl", json_lines({"task_index": n, "task": t} for n, t in enumerate(tasks)))
    for key, content in (files or {}).items():
        _put(folder / key, content)
    return folder


def json_lines(rows):
    return "\n".join(map(json.dumps, rows))


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def text_table(name, texts):
    """The bytes of `tasks.parquet` or `subtasks.parquet`, whose texts are its pandas index."""
    described = {"name": name, "field_name": name, "pandas_type": "unicode", "numpy_type": "object", "metadata": None}
    pandas = {"index_columns": [name], "column_indexes": [], "columns": [described]}
    return parquet(pa.table({name: texts, f"{name}_index": range(len(texts))}, metadata={"pandas": json.dumps(pandas)}))


def stored_rows(folder):
    """All rows of a dataset, read without dreamreel."""
    return pa.concat_tables(pq.ParquetFile(path).read() for path in sorted(Path(folder).glob("data/*/*.parquet")))


def stored_tasks(folder):
    return pq.read_table(Path(folder) / "meta/tasks.parquet")["task"].to_pylist()


def stored_json(folder, name):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads((Path(folder) / f"meta/{name}.json").read_text(), parse_constant=refuse)


def _put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def _image_column(folder, prefix, camera, images):
    cells = []
    for position, image in enumerate(images):
        Image.fromarray(image).save(file := io.BytesIO(), "tiff" if image.dtype == np.float32 else "png")
        cells.append({"bytes": file.getvalue(), "path": f"{prefix}/{position}.png"})
    if camera.storage == "bytes":
        return pa.array([cell["bytes"] for cell in cells])
    if camera.storage == "paths":
        for cell in cells:
            _put(folder / cell["path"], cell.pop("bytes"))
    return pa.array(cells, pa.struct([("bytes", pa.binary()), ("path", pa.string())]))


def _mp4(images, camera):
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        options = camera.options | _ENCODER_OPTIONS.get(camera.encoder, {})
        height, width = images[0].shape[:2]
        stream = container.add_stream(camera.encoder, camera.fps, options, width=width, height=height)
        stream.pix_fmt = camera.pix_fmt
        for image in images:
            frame = av.VideoFrame.from_ndarray(image, format="rgb24" if image.ndim == 3 else camera.pix_fmt)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def _feature(column):
    kind = column.type
    shape = []
    while pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        cell = column[0].as_py()
        shape.append(len((cell[0] if shape else cell) or ()))
        kind = kind.value_type
    if kind == EVENT:
        return {"dtype": "language", "shape": [1], "names": None}
    dtype = {"float": "float32", "double": "float64"}.get(str(kind), str(kind))
    return {"dtype": dtype, "shape": shape or [1], "names": None}


def _camera_feature(camera):
    image = camera.draw(0, [0])[0]
    feature = {"shape": [*image.shape[:2], 3 if image.ndim == 3 else 1], "names": ["height", "width", "channels"]}
    if camera.storage != "video":
        return feature | {"dtype": "image", "info": camera.info}
    codec = av.Codec(camera.encoder, "w").canonical_name
    info = {"video.codec": codec, "video.pix_fmt": camera.pix_fmt, "video.fps": camera.fps}
    return feature | {"dtype": "video", "info": info | camera.info}
