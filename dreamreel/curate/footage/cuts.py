"""Cutting cameras out of a clip's frames: from a tile, from between black bars, or whole, and at the camera's size."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import av
import numpy as np

from reelkit.episode import Frames, Views
from reelkit.schema import Camera
from reelkit.video.clips import Clip

PART_FRAMES = 64  # decoded at a time, so that a clip of any length fits in memory
MAX_BAR_GREY_LEVEL = 12  # the mean of a black line, after compression
MIN_BAR_SHARE = 0.02  # of the image's side; a thinner dark edge is part of the image
# Bilinear, as `resize` is, and with the exact colour conversion of `VideoFile.decode`.
SCALE_FLAGS = "bilinear+accurate_rnd+full_chroma_int+full_chroma_inp"


@dataclass(frozen=True)
class Window:
    """A rectangle in a frame. Its edges are shares of the frame's height and width, so it fits clips of any size."""

    top: float = 0.0
    bottom: float = 1.0
    left: float = 0.0
    right: float = 1.0

    def slices(self, height: int, width: int) -> tuple[slice, slice]:
        """Return the rectangle's rows and columns in a frame of this size."""
        rows = slice(round(self.top * height), round(self.bottom * height))
        columns = slice(round(self.left * width), round(self.right * width))
        return rows, columns

    def crop(self, frames: Frames) -> Frames:
        """Return this part of uint8 [T, H, W, 3]."""
        rows, columns = self.slices(*frames.shape[1:3])
        return frames[:, rows, columns]

    def inset(self, top: float, bottom: float, left: float, right: float) -> "Window":
        """Return the rectangle without these margins, which are shares of its own height and width."""
        height = self.bottom - self.top
        width = self.right - self.left
        return Window(
            self.top + top * height, self.bottom - bottom * height, self.left + left * width, self.right - right * width
        )


@dataclass(frozen=True)
class Cut:
    """Where one camera is in a clip: in this window of the video with this key."""

    camera: Camera
    video: str
    window: Window = Window()


def tile_windows(rows: int, columns: int) -> list[Window]:
    """Return the tiles of a frame, row by row."""
    return [
        Window(row / rows, (row + 1) / rows, column / columns, (column + 1) / columns)
        for row in range(rows)
        for column in range(columns)
    ]


def is_black(window: Window, frames: Frames) -> bool:
    """Tell whether the window is black in all these frames, as an unused tile is."""
    return min(_black_margins(window.crop(frames))) == 1


def without_bars(window: Window, frames: Frames) -> Window | None:
    """Return the window without the black bars that all these frames have on two opposite sides, if they have any."""
    top, bottom, left, right = _black_margins(window.crop(frames))
    if min(top, bottom) >= MIN_BAR_SHARE and top + bottom < 1:
        return window.inset(top, bottom, 0, 0)
    if min(left, right) >= MIN_BAR_SHARE and left + right < 1:
        return window.inset(0, 0, left, right)
    return None


def letterboxed(window: Window, frames: Frames, camera: Camera) -> Window | None:
    """Return the centred part of the window that has the camera's shape, if the rest is black in all these frames."""
    images = window.crop(frames)
    height, width = images.shape[1:3]
    scale = min(height / camera.height, width / camera.width)
    spare_rows = height - round(camera.height * scale)
    spare_columns = width - round(camera.width * scale)
    margins = np.array(
        [
            spare_rows // 2 / height,
            (spare_rows - spare_rows // 2) / height,
            spare_columns // 2 / width,
            (spare_columns - spare_columns // 2) / width,
        ]
    )
    has_bars = (_black_margins(images) >= margins - MIN_BAR_SHARE).all()
    return window.inset(*margins.tolist()) if has_bars and margins.max() > MIN_BAR_SHARE else None


def _black_margins(frames: Frames) -> list[float]:
    """Return the share of the frames that is black at the top, the bottom, the left and the right."""
    brightest = frames.max(axis=(0, 3))
    margins = []
    for lines in brightest.mean(axis=1), brightest.mean(axis=0):
        lit = np.flatnonzero(lines > MAX_BAR_GREY_LEVEL)
        margins += [lit[0] / len(lines), (len(lines) - 1 - lit[-1]) / len(lines)] if len(lit) else [1, 1]
    return [float(margin) for margin in margins]


def cut_in_parts(videos: Mapping[str, Clip], cuts: Sequence[Cut]) -> Iterator[Views]:
    """Yield each camera's frames, a few at a time. Each video is decoded once, however many cameras it holds."""
    keys = dict.fromkeys(cut.video for cut in cuts)
    streams = [_cut_frames(videos[key], [cut for cut in cuts if cut.video == key]) for key in keys]
    steps = zip(*streams, strict=True)
    while part := [ChainMap(*step) for step in islice(steps, PART_FRAMES)]:
        yield {cut.camera.key: np.stack([images[cut.camera.key] for images in part]) for cut in cuts}


def _cut_frames(video: Clip, cuts: Sequence[Cut]) -> Iterator[dict[str, Frames]]:
    """Yield each frame's cameras, as uint8 [H, W, 3]. Scaling before the conversion to RGB is four times as fast."""
    graphs: dict[str, av.filter.Graph] = {}
    for frame in video.file.raw_frames(video.in_file):
        graphs = graphs or {cut.camera.key: _filter_graph(cut, frame) for cut in cuts}
        for graph in graphs.values():
            graph.vpush(frame)
        yield {camera: np.asarray(graph.vpull().to_ndarray(), np.uint8) for camera, graph in graphs.items()}


def _filter_graph(cut: Cut, like: av.VideoFrame) -> av.filter.Graph:
    rows, columns = cut.window.slices(like.height, like.width)
    crop = f"{columns.stop - columns.start}:{rows.stop - rows.start}:{columns.start}:{rows.start}:exact=1"
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(width=like.width, height=like.height, format=like.format, time_base=like.time_base),
        graph.add("crop", crop),
        graph.add("scale", f"{cut.camera.width}:{cut.camera.height}:flags={SCALE_FLAGS}:threads=1"),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph
