"""Clips and datasets laid out as NVIDIA's batch script and GR00T-Dreams' `IDM_dump` leave them."""

import json
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

PREFIX = "The robot arm is performing a task. "
PLACEHOLDER_WIDTH = 44


def write_mp4(path, frames, fps=16, codec="libx264"):
    """With the encoder's defaults, as other tools write: B-frames, and one keyframe."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, options={"preset": "veryfast"} if codec == "libx264" else {})
        stream.height, stream.width = frames.shape[1:3]
        stream.codec_context.thread_count = 1
        for image in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")))
        container.mux(stream.encode())


def stretched(frames, height, width):
    return np.stack([Image.fromarray(frame).resize((width, height), Image.Resampling.BICUBIC) for frame in frames])


def tiled(views, grid, tile=(48, 80)):
    """Return the views in one frame. `grid` has rows of camera keys, with None for a black tile."""
    black = np.zeros((len(next(iter(views.values()))), *tile, 3), np.uint8)
    rows = [np.concatenate([stretched(views[key], *tile) if key else black for key in row], axis=2) for row in grid]
    return np.concatenate(rows, axis=1)


def padded(frames, side, height):
    """Return the frames stretched to `height` by `side`, in the middle of a black square."""
    above = (side - height) // 2
    return np.pad(stretched(frames, height, side), [(0, 0), (above, side - height - above), (0, 0), (0, 0)])


def continuation(real, item, length):
    """Return the views that a perfect world model would generate for a batch item."""
    episode = real.episode(item["heldout_ep_idx"])
    return episode.views(np.minimum(item["init_frame"] + np.arange(length), len(episode) - 1).tolist())


def batch_items(real, starts):
    """Return an item for each (episode, frame), whose file names are out of order when they are sorted as text."""
    return [
        {
            "heldout_ep_idx": episode,
            "init_frame": frame,
            "seed": 100 + entry,
            "prompt": PREFIX + real.episode(episode).task,
            "input_video": f"starts/{entry}.png",
            "output_video": f"results/clips/clip_{entry}.mp4",
        }
        for entry, (episode, frame) in enumerate(starts)
    ]


def write_json(path, value):
    Path(path).write_text(json.dumps(value))
    return Path(path)


def write_clips(folder, real, items, grid, length, tile=(48, 80)):
    """Write each item's tiled clip, under the name that the item gives it."""
    for item in items:
        write_mp4(folder / Path(item["output_video"]).name, tiled(continuation(real, item, length), grid, tile))
    return folder


def dump_order(file_names):
    """Return the file in each episode of a dump. Its scripts sort names as text, number them from 1, and sort again."""
    renamed = {f"{number}": name for number, name in enumerate(sorted(file_names), 1)}
    return [renamed[number] for number in sorted(renamed)]


def write_dump(folder, clips, rows):
    """Write a dataset with `rows` rows of zeros for each clip, which is (its instruction, each camera's frames).

    As in the original, it has no version, says 8 fps where it has 16, and names no frames.
    """
    tasks = list(dict.fromkeys(task for task, _ in clips))
    zeros = [[0.0] * PLACEHOLDER_WIDTH] * rows
    data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    (folder / "data/chunk-000").mkdir(parents=True)
    (folder / "meta").mkdir()
    for number, (task, views) in enumerate(clips):
        columns = {
            "observation.state": zeros,
            "action": zeros,
            "timestamp": np.arange(rows) / 16,
            "episode_index": [number] * rows,
            "index": number * rows + np.arange(rows),
            "task_index": [tasks.index(task)] * rows,
            "annotation.human.action.task_description": [[tasks.index(task)]] * rows,
        }
        pq.write_table(pa.table(columns), folder / data_path.format(episode_chunk=0, episode_index=number))
        for key, frames in views.items():
            write_mp4(folder / video_path.format(episode_chunk=0, video_key=key, episode_index=number), frames)

    vector = {"dtype": "float32", "shape": [PLACEHOLDER_WIDTH], "names": [f"motor_{n}" for n in range(len(zeros[0]))]}
    features = {"observation.state": vector, "action": vector}
    features["annotation.human.action.task_description"] = {"dtype": "int64", "shape": [1]}
    for key, frames in clips[0][1].items():
        features[key] = {"dtype": "video", "shape": frames.shape[1:], "video_info": {"video.fps": 16.0}}
    paths = {"data_path": data_path, "video_path": video_path}
    totals = {"total_episodes": len(clips), "total_frames": rows * len(clips)}
    write_json(folder / "meta/info.json", {"robot_type": "dream", "fps": 8, "features": features} | paths | totals)
    listings = {
        "tasks": [{"task_index": index, "task": f"<DREAM>{task}"} for index, task in enumerate(tasks)],
        "episodes": [{"episode_index": n, "tasks": [task], "length": rows} for n, (task, _) in enumerate(clips)],
    }
    for name, lines in listings.items():
        (folder / f"meta/{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder
