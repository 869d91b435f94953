"""Still pictures: resizing, and lossless files."""

import io

import numpy as np
from PIL import Image, ImageOps

from reelkit.episode import Frames, Views
from reelkit.errors import InputError


def resize(frames: Frames, height: int, width: int) -> Frames:
    """Stretched, never cropped, so that it can be undone."""
    if frames.shape[1:3] == (height, width):
        return frames
    pictures = (Image.fromarray(frame).resize((width, height), Image.Resampling.BILINEAR) for frame in frames)
    return np.stack([np.asarray(picture) for picture in pictures])


def decode_image(data: bytes, where: str) -> Frames:
    """A PNG, a JPEG or the like, as one frame: [1, H, W, 3]."""
    try:
        return np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))[None]
    except OSError:
        raise InputError(f"{where} cannot be read as a picture") from None


def encode_image(frame: Frames, extension: str = ".png") -> bytes:
    import imageio.v3 as imageio

    return bytes(imageio.imwrite("<bytes>", frame, extension=extension, quality=92))


def side_by_side(views: Views, most_height: int = 256) -> Frames:
    """All the cameras in one row, for looking at. Sizes come out even, as video needs."""
    height = min(most_height, max(frames.shape[1] for frames in views.values())) // 2 * 2
    row = [
        resize(frames, height, round(frames.shape[2] * height / frames.shape[1] / 2) * 2) for frames in views.values()
    ]
    return np.concatenate(row, axis=2)
