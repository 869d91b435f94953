"""NVIDIA's guardrail. Their licence ends if it is switched off or weakened, so there is no option to."""

from typing import Any

import numpy as np
import torch

from gen.chain import BlockedError
from reelkit.episode import Frames


class Guardrail:
    """Stays on the device: the stock pipelines move its gigabytes there and back twice for every chunk."""

    def __init__(self, checker: Any, device: torch.device) -> None:
        self.checker = checker
        self.checker.to(device)
        self._allowed: dict[str, bool] = {}

    def check_prompt(self, prompt: str) -> None:
        if prompt not in self._allowed:
            self._allowed[prompt] = bool(self.checker.check_text_safety(prompt))
        if not self._allowed[prompt]:
            raise BlockedError("the guardrail blocked the prompt")

    def check_video(self, frames: Frames) -> Frames:
        """With any faces pixelated. The chain goes on from these frames, never from the unchecked ones."""
        checked = self.checker.check_video_safety(frames)
        if checked is None:
            raise BlockedError("the guardrail blocked the video")
        return np.asarray(checked, np.uint8)
