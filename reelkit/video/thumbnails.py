"""Small copies of frames, for comparing where things are."""

import numpy as np

from reelkit.episode import Floats, Frames, Views
from reelkit.video.images import resize

THUMBNAIL_PIXELS = 16  # pixels on a side: enough to see an arm move, too few to see grain


def thumbnails(views: Views) -> Floats:
    """[T, cameras, 16, 16, 3], in order of camera key."""
    return np.stack([resize(views[key], THUMBNAIL_PIXELS, THUMBNAIL_PIXELS) for key in sorted(views)], axis=1).astype(
        np.float32
    )


def distance(a: Floats | Frames, b: Floats) -> Floats:
    """Between thumbnails, for each camera, in grey levels."""
    return np.asarray(np.sqrt(np.square(a - b).mean(axis=(-3, -2, -1))))
