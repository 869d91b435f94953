"""From a card to a model. The checks come first, and import no torch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from threading import Lock

from gen.card import Card
from gen.chain import WorldModel
from gen.files import local_folder
from reelkit.episode import Views
from reelkit.errors import InputError
from reelkit.schema import Camera

_COSMOS_EXTRA = "transformers", "accelerate", "torchvision", "peft", "cosmos_guardrail"


def check_runnable(card: Card, sampler: str = "exact") -> None:
    if card.family == "miniature" and sampler == "stock":
        raise InputError("sampler=stock runs a diffusers pipeline, and the miniature has none: use exact or fast")
    if card.family == "cosmos3" and sampler == "fast":
        raise InputError("Cosmos 3 runs only through diffusers' pipeline, so it has no sampler=fast: use exact")
    if card.family != "miniature" and (missing := [name for name in _COSMOS_EXTRA if not find_spec(name)]):
        raise InputError(
            f"Cosmos needs {', '.join(missing)}\n  install the extra on every machine: pip install '.[cosmos]'"
        )


def check_weights(card: Card) -> None:
    """That this machine can get at them. Only small files are fetched."""
    if card.family != "miniature":
        local_folder(card.weights, card.revision, ["model_index.json"])


@contextmanager
def enough_memory(card: Card) -> Iterator[None]:
    from torch import OutOfMemoryError

    try:
        yield
    except OutOfMemoryError:
        raise InputError(
            f"the GPU has too little free memory for {card.frames} frames of {card.width}x{card.height}\n"
            "  NVIDIA states 33 GB for a 2B model and 57 GB for a 14B. Use a larger GPU, a smaller model or a smaller "
            "size, and see with nvidia-smi whether another process holds memory"
        ) from None


def load_model(card: Card, sampler: str, prompts: Sequence[str], device: str) -> WorldModel:
    """`prompts` is every prompt that the model will be given."""
    check_runnable(card, sampler)
    import torch

    from gen.cosmos import from_pipeline, load_pipeline, precision
    from gen.miniature import load_miniature
    from gen.stock import StockModel

    where = torch.device(device)
    with enough_memory(card):
        if card.family == "miniature":
            return load_miniature(card, sampler, where)
        pipeline = load_pipeline(card, precision(where))
        if sampler == "stock" or card.family == "cosmos3":
            return StockModel(card, pipeline, where)
        return from_pipeline(card, pipeline, sampler, prompts, where)


def load_redraw(card: Card, cameras: Sequence[Camera], device: str) -> Callable[[Views], Views]:
    """A function that passes real frames through the model's tiling and codec, and so gives them its look."""
    import torch

    from gen.cosmos import load_vae
    from gen.miniature import read_miniature
    from gen.model import to_frames, to_pixels

    where = torch.device(device)
    codec = read_miniature(card, where).codec if card.family == "miniature" else load_vae(card, where)
    alone = Lock()  # the Wan VAE keeps state between calls

    def redraw(views: Views) -> Views:
        with alone, torch.no_grad():
            return card.tiling.split(to_frames(codec.redraw(to_pixels(card.tiling.join(views), where))), cameras)

    return redraw
