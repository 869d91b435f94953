"""What happens to people's files."""

from pathlib import Path


def swap_cameras(dataset):
    left, right = (Path(dataset, "videos", f"observation.images.{name}") for name in ("left", "right"))
    aside = left.rename(left.with_name("aside"))
    right.rename(left)
    aside.rename(right)


def zero_middle(path, count=40):
    data = bytearray(Path(path).read_bytes())
    data[len(data) // 2 : len(data) // 2 + count] = bytes(count)
    Path(path).write_bytes(data)


def truncate(path):
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[: len(data) // 2])


def flip_bit(path):
    """The lowest bit of the last weight in a safetensors file of half precision."""
    data = bytearray(Path(path).read_bytes())
    data[-2] ^= 1
    Path(path).write_bytes(data)
