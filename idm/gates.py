"""What is measured on a rollout's labels, with no simulator: only the real episodes say what is plausible."""

from typing import TYPE_CHECKING

import numpy as np

from reelkit.gates import Margin
from reelkit.lerobot.reader import Dataset
from reelkit.motion import ActionStateRegression

if TYPE_CHECKING:
    from idm.protocol import Labels

# How far past the worst real episode a rollout may go.
MARGINS = dict.fromkeys(["uncertain", "range", "speed", "start", "unexplained"], Margin(1))


class LabelGates:
    def __init__(self, real: Dataset) -> None:
        self.motion = ActionStateRegression(real.episodes, real.schema)
        state = real.state[:, self.motion.live]
        self.low, self.high = state.min(axis=0), state.max(axis=0)
        judged = self.motion.judged
        self.action_scale = np.sqrt(np.square(real.action[:, judged] - self.motion.zero[judged]).mean(axis=0))

    def measure(self, labels: "Labels") -> dict[str, float]:
        state, span = labels.state[:, self.motion.live], self.high - self.low
        measures = {
            "uncertain": np.quantile(labels.uncertainty, 0.9),
            "range": (np.abs(state - (self.low + self.high) / 2) / span).max() * 2,  # 1 at the edge of the real range
            "speed": (np.abs(np.diff(state, axis=0, prepend=state[:1])) / span).max(),
        }
        if labels.start_error is not None:
            measures["start"] = labels.start_error
        given, expected = self.motion.compare(labels.state, labels.action)
        if given.size:
            measures["unexplained"] = np.sqrt(np.square((given - expected) / self.action_scale).mean())
        return {name: round(float(value), 5) for name, value in measures.items()}
