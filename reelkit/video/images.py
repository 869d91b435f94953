"""Resizing frames, and reading and writing single images."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from reelkit.episode import Frames, Views
from reelkit.errors import InputError

JPEG_QUALITY = 92  # of 100


def resize(frames: Frames, height: int, width: int) -> Frames:
    """Resize uint8 [T, H, W, 3] bilinearly. Frames are stretched and never cropped, so that it can be undone."""
    if frames.shape[1:3] == (height, width):
        return frames
    images = (Image.fromarray(frame).resize((width, height), Image.Resampling.BILINEAR) for frame in frames)
    return np.stack([np.asarray(image) for image in images])


def decode_image(data: bytes, where: str) -> Frames:
    """Return a PNG, a JPEG or another image file as one upright RGB frame, uint8 [1, H, W, 3]."""
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        return np.array(image.convert("RGB"))[None]
    except OSError:
        raise InputError(f"{where} cannot be read as an image") from None


def decode_raw_image(data: bytes, where: str) -> NDArray[Any]:
    """Return an image file's own values in their own type, such as uint16 [H, W] for a depth map."""
    try:
        return np.array(Image.open(io.BytesIO(data)))
    except OSError:
        raise InputError(f"{where} cannot be read as an image") from None


def encode_image(frame: Frames, extension: str = ".png") -> bytes:
    """Return one frame, uint8 [H, W, 3], as an image file of the type that `extension` names."""
    import imageio.v3 as imageio

    return bytes(imageio.imwrite("<bytes>", frame, extension=extension, quality=JPEG_QUALITY))


def side_by_side(views: Views, max_height: int = 256) -> Frames:
    """Return all cameras in one row at a common height, for previews. The sizes are even, as video needs."""
    height = min(max_height, max(frames.shape[1] for frames in views.values()))
    height -= height % 2
    row = []
    for frames in views.values():
        width = frames.shape[2] * height / frames.shape[1]
        row.append(resize(frames, height, 2 * round(width / 2)))
    return np.concatenate(row, axis=2)
