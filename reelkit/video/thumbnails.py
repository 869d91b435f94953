"""Small copies of frames, for comparing where things are."""

import numpy as np

from reelkit.episode import Floats, Frames, Views
from reelkit.video.images import resize

THUMBNAIL_PIXELS = 16  # pixels on a side: enough to see an arm move, too few to see grain


def thumbnails(views: Views) -> Floats:
    """Return small frames as float32 [T, cameras, 16, 16, 3], from 0 to 255, with the cameras sorted by key."""
    cameras = [resize(views[key], THUMBNAIL_PIXELS, THUMBNAIL_PIXELS) for key in sorted(views)]
    return np.stack(cameras, axis=1).astype(np.float32)


def distance(a: Floats | Frames, b: Floats) -> Floats:
    """Return the RMS difference in grey levels between images [..., H, W, 3], as [...]."""
    return np.asarray(np.sqrt(np.square(a - b).mean(axis=(-3, -2, -1))))
