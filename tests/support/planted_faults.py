"""Faults that a world model could make, planted in real video."""

import numpy as np
from scipy.ndimage import gaussian_filter


def planted(chunk, later, tile, rng):
    """`chunk` starts with its context frame. `later` is the same, had 10 frames been skipped after that one."""

    def with_new(frames):
        return np.concatenate([chunk[:1], np.clip(frames, 0, 255).round().astype(np.uint8)])

    new, black = chunk[1:].astype(np.float32), chunk[1:].copy()
    black[:, :, rng.integers(chunk.shape[2] // tile) * tile :][:, :, :tile] = 0
    return {
        "frozen in mid-task": chunk[:1].repeat(len(chunk), 0),
        "15 levels of drift": with_new(new + rng.choice([-15, 15])),
        "10 frames skipped": with_new(later[1:]),
        "a black tile": with_new(black),
        "noise of 20 levels": with_new(new + rng.normal(0, 20, new.shape)),
        "blur of 3% of the width": with_new(gaussian_filter(new, (0, 0.03 * tile, 0.03 * tile, 0))),
    }
