"""Optical flow from each frame to the next, by pyramidal Lucas-Kanade, as a coarse grid of bytes for each camera."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

MAX_SIDE = 64  # pixels; larger images are reduced to this first
CELL = 4  # pixels on each side of a cell of the grid
WINDOW = 6  # pixels on each side of the window that gives a cell its flow
DAMPING = 2e-4  # in squared gradients of colours from 0 to 1; it draws the flow toward 0 where there is no texture
MIN_TEXTURE = 0.03  # added to a mean texture, from 0 to 1, before dividing by it
MAX_SPEED = 1.25  # image widths a second; the pyramid has enough levels to follow this
MIN_LEVELS = 2
MIN_LEVEL_SIDE = 8  # pixels

# The channels of a cell, which all run from -1 to 1. The first three are square roots, which keep slow motion exact.
FLOW = slice(0, 2)  # to the right and downward, as shares of MAX_SPEED
MOTION = slice(0, 3)  # those, and how fast the colour changes, as a share of MAX_COLOUR_SPEED
TEXTURE = slice(3, 6)  # xx, xy and yy of the symmetric matrix that maps the true velocity to the damped flow
COLOUR = slice(6, 9)
CHANNELS = 9
MAX_COLOUR_SPEED = 5.0  # colour ranges a second
BYTE_SCALE = 127


def grid_side(image_side: int) -> int:
    """Return the number of cells on each side of the grid, for square images with this many pixels on each side."""
    return min(image_side, MAX_SIDE) // CELL


def channels_first(pixels: Tensor) -> Tensor:
    """Return frames [N, views, H, W, 3] as images [N * views, 3, H, W]."""
    return pixels.flatten(0, 1).movedim(-1, 1)


def video_flow(batches: Iterable[Tensor], fps: float) -> Iterator[Tensor]:
    """Yield one of the `flow_grids` for each frame of a video that comes in consecutive batches.

    The last frame has no next one. It gets the grid of the frame before it, as if the motion went on.
    """
    frames = None
    grids = None
    for batch in batches:
        frames = batch if frames is None else torch.cat([frames[-1:], batch])
        if len(frames) > 1:
            grids = flow_grids(frames, fps)
            yield grids
    assert frames is not None
    yield flow_grids(torch.cat([frames, frames]), fps) if grids is None else grids[-1:]


@torch.no_grad()
def flow_grids(pixels: Tensor, fps: float) -> Tensor:
    """Map frames [T, views, size, size, 3], from -1 to 1, to int8 [T - 1, views, CHANNELS, grid, grid].

    Speeds are in units of time and of the image's width, so they mean the same at any frame rate and size.
    """
    views = pixels.shape[1]
    images = channels_first(pixels).contiguous() / 2 + 0.5
    if images.shape[-1] > MAX_SIDE:
        images = functional.interpolate(images, MAX_SIDE, mode="bilinear", antialias=True)
    side = images.shape[-1]
    pyramid = _pyramid(images, fps)

    flow = None
    for level in reversed(pyramid):
        guess = None if flow is None else functional.interpolate(2 * flow, level.shape[-1], mode="bilinear")
        flow, texture = _lucas_kanade(level[:-views], level[views:], guess)
    assert flow is not None

    change = (pyramid[0][views:] - pyramid[0][:-views]).square().mean(dim=1, keepdim=True)
    motion = torch.cat([flow / side / MAX_SPEED, _window_mean(change).sqrt() / MAX_COLOUR_SPEED], dim=1) * fps
    colour = functional.avg_pool2d(images[:-views], CELL) * 2 - 1
    grids = torch.cat([motion.abs().sqrt().copysign(motion), texture, colour], dim=1)
    return (grids.clamp(-1, 1) * BYTE_SCALE).round().to(torch.int8).reshape(-1, views, *grids.shape[1:])


def mean_velocities(weights: Tensor, grids: Tensor) -> Tensor:
    """Return the velocity under each set of weights, as [N, sets, 2] shares of MAX_SPEED.

    `weights` is [N, sets, cells], and `grids` is [N, CHANNELS, side, side] from -1 to 1. A cell shows only some of a
    motion, such as the part across an edge. Dividing by the mean texture gives the whole, at any contrast.
    """
    roots = grids[:, FLOW]
    cells = torch.cat([roots * roots.abs(), grids[:, TEXTURE]], dim=1)
    x, y, xx, xy, yy = (weights @ cells.flatten(2).mT).unbind(dim=-1)
    xx, yy = xx + MIN_TEXTURE, yy + MIN_TEXTURE
    return torch.stack([yy * x - xy * y, xx * y - xy * x], dim=-1) / (xx * yy - xy * xy)[..., None]


def _pyramid(images: Tensor, fps: float) -> list[Tensor]:
    """Return blurred images [N, 3, side, side], and then the same at half the side, until a step is about a pixel."""
    largest_step = MAX_SPEED * images.shape[-1] / fps  # pixels
    num_levels = max(MIN_LEVELS, math.ceil(math.log2(largest_step)))
    levels = [_blur(images)]
    while len(levels) < num_levels and levels[-1].shape[-1] >= 2 * MIN_LEVEL_SIDE:
        levels.append(_blur(functional.avg_pool2d(levels[-1], 2)))
    return levels


def _lucas_kanade(first: Tensor, second: Tensor, guess: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return each cell's flow in pixels, [N, 2, grid, grid], and its texture, [N, 3, grid, grid].

    The images are [N, 3, side, side]. `guess` is the flow at each pixel that a coarser level has found.
    """
    if guess is not None:
        first, second = _warp(first, -guess / 2), _warp(second, guess / 2)
    padded = functional.pad((first + second) / 4, (1, 1, 1, 1), mode="replicate")
    dx = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    dy = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    dt = second - first
    if guess is not None:  # so that the solution is the whole flow, and not what the guess has left
        dt = dt - dx * guess[:, :1] - dy * guess[:, 1:]

    products = [(a * b).mean(dim=1) for a, b in [(dx, dx), (dx, dy), (dy, dy), (dx, dt), (dy, dt)]]
    xx, xy, yy, xt, yt = _window_mean(torch.stack(products, dim=1)).unbind(dim=1)
    xx, yy = xx + DAMPING, yy + DAMPING
    determinant = (xx * yy - xy * xy)[:, None]
    flow = torch.stack([xy * yt - yy * xt, xy * xt - xx * yt], dim=1) / determinant
    lost = DAMPING * torch.stack([yy, -xy, xx], dim=1) / determinant  # the share that the damping takes away
    return flow, lost.new_tensor([1, 0, 1]).view(3, 1, 1) - lost


def _warp(images: Tensor, shift: Tensor) -> Tensor:
    """Return images [N, 3, side, side] as they are at each pixel plus its `shift`, which is [N, 2, side, side]."""
    side = images.shape[-1]
    identity = torch.eye(2, 3, device=images.device)[None]
    grid = functional.affine_grid(identity, [1, 1, side, side], align_corners=False)
    moved = grid + shift.movedim(1, -1) * (2 / side)
    return functional.grid_sample(images, moved, padding_mode="border", align_corners=False)


def _blur(images: Tensor) -> Tensor:
    """Apply the binomial kernel of 3 x 3 pixels."""
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2] + 2 * padded[..., 1:-1] + padded[..., 2:]
    return (rows[..., :-2, :] + 2 * rows[..., 1:-1, :] + rows[..., 2:, :]) / 16


def _window_mean(values: Tensor) -> Tensor:
    values = values.contiguous(memory_format=torch.channels_last)  # several times faster on a CPU
    return functional.avg_pool2d(values, WINDOW, CELL, (WINDOW - CELL) // 2, count_include_pad=False)
