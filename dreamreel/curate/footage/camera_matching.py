"""Which of a clip's videos or tiles shows which real camera. First frames decide, then names, and else the user."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import linear_sum_assignment

from dreamreel.curate.cameras import MAX_DISTANCE_RATIO, MAX_START_GREY_LEVELS, NOISE_GREY_LEVELS, SAMPLED_EPISODES
from dreamreel.curate.footage.cuts import Cut, Window, is_black, letterboxed, tile_windows, without_bars
from dreamreel.curate.footage.source import WHOLE_FRAME, Footage
from dreamreel.curate.footage.starts import RealFrames, distances
from dreamreel.curate.sampling import evenly_spaced
from gen.tiling import arrange
from reelkit.episode import Floats, Frames, Views
from reelkit.errors import InputError, choices
from reelkit.parallel import prefetch_map
from reelkit.progress import log
from reelkit.schema import Camera
from reelkit.video.images import resize
from reelkit.video.thumbnails import THUMBNAIL_PIXELS

Tiles = Literal["grid", "row"]
MIN_CROP_GAIN = 0.5  # grey levels
DREAMGEN_SHAPE = 2, 2  # rows and columns. It is tried for any robot, since the real data may have fewer cameras


@dataclass(frozen=True)
class Layout:
    """One way in which a clip may hold its views."""

    views: Mapping[str, tuple[str, Window]]  # by the name that --camera takes: the key of its video, and its window
    namesakes: Mapping[str, str]  # for a camera's key, the view that has its name, or its usual place among the tiles
    tiles: Tiles | None = None  # the option that chooses this layout


@dataclass(frozen=True)
class Comparison:
    """How much each view of a layout looks like each camera. Both are keyed by (camera key, view)."""

    layout: Layout
    cuts: Mapping[tuple[str, str], Cut]  # with or without black bars, whichever is nearer
    grey_levels: Mapping[tuple[str, str], float]  # from the nearest real frame; empty if there are no real frames


def match_cameras(
    footage: Footage,
    cameras: Sequence[Camera],
    real: RealFrames,
    renames: Sequence[str] = (),
    tiles: Tiles | None = None,
    trust_names: bool = True,
) -> tuple[Cut, ...]:
    """Return where each camera is in the clips. Raises InputError, with the options that settle it, if that is unclear.

    `renames` are the user's OLD=NEW, which are obeyed. `real` may be empty.
    """
    keys = [camera.key for camera in cameras]
    sample = evenly_spaced(footage.clips, SAMPLED_EPISODES)
    first_frames = _stacked(list(prefetch_map(lambda clip: clip.views([clip.origin.real_frames]), sample)))
    layouts = _layouts(footage, first_frames, cameras, tiles)
    comparisons = [_compare(layout, first_frames, cameras, real) for layout in layouts]
    recognised = [one for one in comparisons if _looks_real(one, _nearest_views(one, keys, list(one.layout.views)))]
    best = min(recognised, key=lambda one: _total_distance(one, keys), default=comparisons[0])
    layout = best.layout

    stated, dropped = _parse_renames(renames, layout, cameras)
    open_cameras = [key for key in keys if key not in stated]
    open_views = [view for view in layout.views if view not in (*stated.values(), *dropped)]
    if len(open_views) < len(open_cameras):
        raise InputError(
            f"{footage.location} has too few cameras: {', '.join(open_views) or 'none'} for {', '.join(open_cameras)}\n"
            "  use a real dataset and an IDM that have only the cameras which the clips show"
        )
    nearest = _nearest_views(best, open_cameras, open_views)
    by_name = {key: layout.namesakes[key] for key in open_cameras if layout.namesakes.get(key) in open_views}

    if (recognised or len(layouts) == 1) and _is_clear(best, nearest, open_views):
        chosen = stated | nearest
    elif len(layouts) == 1 and trust_names and len(by_name) == len(open_cameras):
        chosen = stated | by_name
    else:
        guess = by_name if len(by_name) == len(open_cameras) else nearest
        raise InputError(_question(footage, best, guess, open_views))

    cuts = tuple(best.cuts[camera.key, chosen[camera.key]] for camera in cameras)
    _log_cuts(cuts, chosen, layout)
    return cuts


def _stacked(first_frames: Sequence[Views]) -> Views:
    """Return each video's sampled frames as one array, at the size of the first clip."""
    return {
        key: np.concatenate([resize(views[key], *frame.shape[1:3]) for views in first_frames])
        for key, frame in first_frames[0].items()
    }


def _layouts(footage: Footage, first_frames: Views, cameras: Sequence[Camera], tiles: Tiles | None) -> list[Layout]:
    """Return the layouts that the clips may have, with the most usual one first."""
    videos = list(first_frames)
    if tiles and len(videos) != 1:
        raise InputError(f"--tiles is for clips of one video, and {footage.location} has {len(videos)}\n  leave it out")
    is_tiled = len(videos) == 1 and (len(cameras) > 1 or videos[0] == WHOLE_FRAME)
    if not is_tiled:
        namesakes = {
            camera.key: key for camera in cameras if (key := _find(camera.key, videos) or _find(camera.name, videos))
        }
        return [Layout({key: (key, Window()) for key in videos}, namesakes)]

    def tiled(rows: int, columns: int, places: Sequence[str | None] = (), option: Tiles | None = None) -> Layout:
        views = {f"tile{n}": (videos[0], window) for n, window in enumerate(tile_windows(rows, columns), 1)}
        namesakes = {key: view for key, view in zip(places, views, strict=False) if key}
        used = {view: (key, window) for view, (key, window) in views.items() if not is_black(window, first_frames[key])}
        return Layout(used if len(used) >= len(cameras) else views, namesakes, option)

    by_shape: dict[tuple[int, int], Layout] = {}
    options: Sequence[Tiles] = [tiles] if tiles else ["grid", "row"]
    for option in options:
        grid = arrange(cameras, option)
        shape = len(grid), len(grid[0])
        by_shape.setdefault(shape, tiled(*shape, [key for row in grid for key in row], option))
    if not tiles:
        for shape in DREAMGEN_SHAPE, (len(cameras), 1):
            if shape[0] * shape[1] >= len(cameras):
                by_shape.setdefault(shape, tiled(*shape))
    return list(by_shape.values())


def _find(name: str, keys: Sequence[str]) -> str | None:
    """Return the key that a name stands for: the key itself, or its end after a dot if only one key has that."""
    if name in keys:
        return name
    ending = [key for key in keys if key.endswith(f".{name}")]
    return ending[0] if len(ending) == 1 else None


def _parse_renames(
    renames: Sequence[str], layout: Layout, cameras: Sequence[Camera]
) -> tuple[dict[str, str], set[str]]:
    """Return the view that the user has given each camera key, and the views that `OLD=` leaves out."""
    views = list(layout.views)
    keys = [camera.key for camera in cameras]
    stated: dict[str, str] = {}
    dropped: set[str] = set()
    for rename in renames:
        old, equals, new = rename.partition("=")
        if not equals:
            raise InputError(f'--camera "{rename}" must be OLD=NEW, such as {views[0]}={keys[0]}')
        view = _find(old, views)
        if view is None:
            raise InputError(f'--camera "{rename}": the clips have no camera "{old}": {choices(old, views)}')
        key = _find(new, keys)
        if new and key is None:
            raise InputError(f'--camera "{rename}": the labels have no camera "{new}": {choices(new, keys)}')
        if key in stated or view in (*stated.values(), *dropped):
            raise InputError(f'--camera "{rename}" repeats a camera of an earlier --camera\n  name each one once')
        if key:
            stated[key] = view
        else:
            dropped.add(view)
    return stated, dropped


def _compare(layout: Layout, first_frames: Views, cameras: Sequence[Camera], real: RealFrames) -> Comparison:
    """Each first frame is compared with the nearest real frame, so the order of the clips does not matter."""
    cuts = {}
    grey_levels = {}
    for position, camera in enumerate(sorted(cameras, key=lambda camera: camera.key)):
        real_images = np.array([images[position] for images in real.values()])
        for view, (video, window) in layout.views.items():
            frames = first_frames[video]
            fitted = letterboxed(window, frames, camera)
            if real:
                # Black edges stay unless the real images are nearer without them.
                windows = [one for one in (window, fitted, without_bars(window, frames)) if one]
                measured = {one: _median_distance(one.crop(frames), real_images) for one in windows}
                fitted = next(one for one in windows if measured[one] <= min(measured.values()) + MIN_CROP_GAIN)
                grey_levels[camera.key, view] = measured[fitted]
            cuts[camera.key, view] = Cut(camera, video, fitted or window)
    return Comparison(layout, cuts, grey_levels)


def _median_distance(frames: Frames, real_images: Floats) -> float:
    small = resize(frames, THUMBNAIL_PIXELS, THUMBNAIL_PIXELS).astype(np.float32)
    return float(np.median(distances(small, real_images).min(axis=1)))


def _nearest_views(comparison: Comparison, keys: Sequence[str], views: Sequence[str]) -> dict[str, str]:
    """Return a view for each camera key, so that the sum of their distances is least."""
    costs = [[comparison.grey_levels.get((key, view), 0) for view in views] for key in keys]
    rows, columns = linear_sum_assignment(np.reshape(costs, (len(keys), len(views))))
    return {keys[row]: views[column] for row, column in zip(rows, columns, strict=True)}


def _total_distance(comparison: Comparison, keys: Sequence[str]) -> float:
    nearest = _nearest_views(comparison, keys, list(comparison.layout.views))
    return sum(comparison.grey_levels[pair] for pair in nearest.items())


def _looks_real(comparison: Comparison, chosen: Mapping[str, str]) -> bool:
    return all(comparison.grey_levels.get(pair, np.inf) <= MAX_START_GREY_LEVELS for pair in chosen.items())


def _is_clear(comparison: Comparison, chosen: Mapping[str, str], views: Sequence[str]) -> bool:
    """Tell whether each camera's view looks like it, and every other view looks much less like it."""
    levels = comparison.grey_levels
    return _looks_real(comparison, chosen) and all(
        levels[key, other] > MAX_DISTANCE_RATIO * levels[key, view] + NOISE_GREY_LEVELS
        for key, view in chosen.items()
        for other in views
        if other != view
    )


def _question(footage: Footage, comparison: Comparison, guess: Mapping[str, str], views: Sequence[str]) -> str:
    lines = [f"it is not clear which camera is which in {footage.location}"]
    if comparison.grey_levels:
        for key in guess:
            levels = ", ".join(f"{view} by {comparison.grey_levels[key, view]:.0f}" for view in views)
            lines.append(f"the real {key} differs from {levels} grey levels")
        lines.append("give the --real REAL and --batch FILE from which the clips were generated, or check those")
    else:
        lines.append("with --real REAL --batch FILE, the cameras are matched by their images")
    options = ["--tiles", comparison.layout.tiles] if comparison.layout.tiles else []
    for key, view in guess.items():
        options += ["--camera", f"{view}={key}"]
    order = " (tiles are counted row by row)" if comparison.layout.tiles else ""
    lines.append(f"or look at a clip{order}, correct this guess, and add: {shlex.join(options)}")
    return "\n  ".join(lines)


def _log_cuts(cuts: Sequence[Cut], chosen: Mapping[str, str], layout: Layout) -> None:
    for cut in cuts:
        view = chosen[cut.camera.key]
        _, window = layout.views[view]
        if view != cut.camera.key or cut.window != window:
            log.info(f"{cut.camera.key} is {view}{'' if cut.window == window else ', without its black bars'}")
    if unused := [view for view in layout.views if view not in chosen.values()]:
        log.info(f"left out, since the labels have no such camera: {', '.join(unused)}")
