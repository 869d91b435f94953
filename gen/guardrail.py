"""NVIDIA's guardrail. Their licence ends if it is switched off or weakened, so there is no option to.

It has two parts. The text check sees every prompt of a run once, and is then freed. The face filter sees every chunk.
"""

import gc
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.metadata import version
from unittest.mock import patch

import numpy as np

from reelkit.episode import Frames
from reelkit.errors import HardwareError, InputError
from reelkit.hardware import run_python
from reelkit.storage.hub import HubFiles, require_access

VERSION = "0.4.0.post1"  # of the package cosmos_guardrail
BLOCKLIST = HubFiles("nvidia/Cosmos-Guardrail1", "d6d4bfa899a71454a700907664f3e88f503950cf", ["blocklist/custom/*"])
TEXT_MODEL = HubFiles("mistralai/Shieldstral-1.0-3B", "003ec7e2b0bab5f0e6307edbaf186fa5822b76f5", ["*.safetensors"])
FACE_FILTER = HubFiles("nvidia/Cosmos-1.0-Guardrail", None, ["face_blur_filter/Resnet50_Final.pth"])
HUB_FILES = BLOCKLIST, TEXT_MODEL, FACE_FILTER
BLOCKED_PROMPT = "the guardrail blocked the prompt"


class BlockedError(Exception):
    """The guardrail refused. Trying again with another seed would be a way around it, so nothing does."""


def require_importable() -> None:
    """Import the package in a new process. diffusers imports it too, so tuning needs this as much as generating."""
    if (installed := version("cosmos_guardrail")) != VERSION:
        raise InputError(
            f"cosmos_guardrail is at {installed}, and dreamreel needs {VERSION}\n"
            "  install the extra again on every machine: pip install '.[cosmos]'"
        )
    if "cosmos_guardrail" in sys.modules:
        return
    try:
        run_python("import cosmos_guardrail")
    except HardwareError as error:
        if ".so" in str(error):
            advice = (
                "its OpenCV needs system libraries: apt install libgl1 libglib2.0-0\n"
                "  or, without root: pip install --force-reinstall --no-deps opencv-python-headless"
            )
        else:
            advice = "install the extra again: pip install --constraint constraints.txt '.[cosmos]'"
        raise InputError(f"NVIDIA's guardrail cannot be imported: {error}\n  {advice}") from None


def keeping_autograd() -> AbstractContextManager[object]:
    """Return a context for importing the guardrail, or a pipeline that does: that import switches autograd off."""
    import torch

    return torch.set_grad_enabled(torch.is_grad_enabled())


@contextmanager
def _loading(*needed: HubFiles) -> Iterator[None]:
    import torch

    for files in needed:
        require_access(files)
    # The package names no map_location, so weights that were saved from a GPU would all go to GPU 0.
    with patch.object(torch, "load", partial(torch.load, map_location="cpu")), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torchvision")  # about how the face filter builds its ResNet
        yield


def blocked_prompts(prompts: Iterable[str], device: str) -> list[str]:
    """Return the prompts that the blocklist or the text model refuses. The model is freed before this returns."""
    import torch

    with keeping_autograd():
        from cosmos_guardrail import CosmosSafetyChecker

    with _loading(*HUB_FILES):
        checker = CosmosSafetyChecker(model_mode="generation")  # NVIDIA's mode for making video
    checker.to(device)
    blocked = [prompt for prompt in dict.fromkeys(prompts) if not checker.check_text_safety(prompt)]
    del checker
    gc.collect()
    torch.cuda.empty_cache()
    return blocked


class Guardrail:
    """What a chain needs of the guardrail: the prompts that have passed its text check, and its face filter."""

    def __init__(self, allowed_prompts: Collection[str], device: str) -> None:
        with keeping_autograd():
            from cosmos_guardrail.cosmos_guardrail import RetinaFaceFilter

        self.allowed_prompts = frozenset(allowed_prompts)
        with _loading(FACE_FILTER):
            self.face_filter = RetinaFaceFilter().to(device)

    def require_allowed(self, prompt: str) -> None:
        """Raise BlockedError unless the prompt has passed the text check."""
        if prompt not in self.allowed_prompts:
            raise BlockedError(BLOCKED_PROMPT)

    def pixelate_faces(self, frames: Frames) -> Frames:
        """Return new frames, uint8 [T, H, W, 3]. NVIDIA's filter would change the given ones."""
        return np.asarray(self.face_filter.postprocess(frames.copy()), np.uint8)
