"""A scripted demonstrator with a person's habits: its own pace, an unsteady hand, and the odd pause."""

from collections.abc import Callable, Iterator

import numpy as np

from dreamreel.sandbox.scene import TASKS
from dreamreel.sandbox.simulator import Simulator, rotation_error
from reelkit.episode import Floats

OPEN, SHUT = -1.0, 1.0
_GRASP = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])  # in the handle's frame: from above, a finger each side
_UP = np.array([0.0, 0, 1])
_PATIENCE = 90  # steps that one move may take


class Expert:
    """Iterate to get each action. Step the simulator with it before asking for the next."""

    def __init__(self, simulator: Simulator, number: int) -> None:
        self.simulator = simulator
        self.rng = np.random.default_rng([number, 1])
        self.pace = self.rng.uniform(0.43, 0.66)
        self.command = np.zeros(6)
        self.tremor = np.zeros(6)

    def __iter__(self) -> Iterator[Floats]:
        simulator = self.simulator
        handle, frame = simulator.pose("handle")
        inward = frame[:, 0]
        closing = simulator.layout.task == TASKS[0]
        # Closing aims past the stop, so that the drawer is pressed home.
        end = handle + inward * (simulator.opening + (0.035 if closing else -0.175))

        yield from self._move(handle + 0.06 * _UP, OPEN, within=0.025)
        yield from self._hesitate(OPEN)
        yield from self._move(handle, OPEN, within=0.006)
        yield from self._hold(SHUT, 9)
        yield from self._hesitate(SHUT)
        yield from self._move(end, SHUT, within=0.012, until=lambda: closing and simulator.opening < 0.001)
        yield from self._move(end, SHUT, within=0.0, steps=3)
        yield from self._hold(OPEN, 9)
        yield from self._move(simulator.pose("grip")[0] + 0.13 * _UP, OPEN, within=0.012)
        yield from self._hold(OPEN, 8)

    def _move(
        self,
        goal: Floats,
        gripper: float,
        within: float,
        until: Callable[[], bool] = lambda: False,
        steps: int = _PATIENCE,
    ) -> Iterator[Floats]:
        for _ in range(steps):
            position, orientation = self.simulator.pose("grip")
            distance = float(np.linalg.norm(goal - position))
            if distance < within or until():
                return
            turn = rotation_error(orientation, self.simulator.pose("handle")[1] @ _GRASP)
            speed = min(self.pace, 14 * distance + 0.05)
            self.tremor = 0.85 * self.tremor + self.rng.normal(size=6) * np.repeat([0.04, 0.008], 3)
            wanted = np.concatenate([(goal - position) / distance * speed, np.clip(0.7 * turn, -0.2, 0.2)])
            yield self._act(wanted + speed * self.tremor, gripper)

    def _hold(self, gripper: float, steps: int) -> Iterator[Floats]:
        for _ in range(steps):
            yield self._act(np.zeros(6), gripper)

    def _hesitate(self, gripper: float) -> Iterator[Floats]:
        if self.rng.random() < 0.2:
            yield from self._hold(gripper, int(self.rng.integers(6, 14)))

    def _act(self, wanted: Floats, gripper: float) -> Floats:
        self.command = 0.5 * self.command + 0.5 * wanted  # hands do not jerk
        return np.append(np.clip(self.command, -1, 1), gripper).astype(np.float32)
