"""A scripted demonstrator that moves as a person does: at its own speed, with a tremor and occasional pauses."""

from collections.abc import Callable, Iterator

import numpy as np

from dreamreel.sandbox.scene import CLOSE_DRAWER
from dreamreel.sandbox.simulator import Simulator, rotation_error
from reelkit.episode import Floats

GRIPPER_OPEN = -1.0
GRIPPER_CLOSED = 1.0

# Distances, in metres.
HOVER_HEIGHT = 0.06  # above the handle, before the grasp
RETREAT_HEIGHT = 0.13  # above the handle, after the release
PULL_DISTANCE = 0.175  # how far the drawer is opened
PUSH_OVERSHOOT = 0.035  # closing aims this far past the stop, so that the drawer is pressed shut
SHUT_OPENING = 0.001  # the push ends once the drawer is this nearly shut
HOVER_TOLERANCE = 0.025
GRASP_TOLERANCE = 0.006
MOVE_TOLERANCE = 0.012

# Durations, in control steps.
MAX_MOVE_STEPS = 90
GRIPPER_STEPS = 9  # for the fingers to close or open
PRESS_STEPS = 3  # at the end of the drawer's travel
REST_STEPS = 8  # at the end of the episode
PAUSE_STEPS = 6, 14  # a pause takes from the first to just under the second
PAUSE_PROBABILITY = 0.2  # before the descent to the handle, and again after the grasp

# Commands, in units of the action, which runs from -1 to 1.
CRUISE_SPEEDS = 0.43, 0.66  # each demonstration draws its own from this range
APPROACH_GAIN = 14  # for each metre that is left
MIN_SPEED = 0.05
ROTATION_GAIN = 0.7  # for each radian that is left
MAX_ROTATION = 0.2
TREMOR_STD = np.repeat([0.04, 0.008], 3)  # at a speed of 1: three translations, three rotations
TREMOR_DECAY = 0.85  # the share that is left after one step
SMOOTHING = 0.5  # the share of the previous command in the next

_GRASP_ORIENTATION = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])  # in the handle's frame: from above
_UP = np.array([0.0, 0, 1])


class Expert:
    """Solves the simulator's task. Iterate to get each action, and step the simulator with it before the next.

    The same `seed` and scene always give the same actions.
    """

    def __init__(self, simulator: Simulator, seed: int) -> None:
        self.simulator = simulator
        self.rng = np.random.default_rng([seed, 1])
        self.cruise_speed = self.rng.uniform(*CRUISE_SPEEDS)
        self.command = np.zeros(6)
        self.tremor = np.zeros(6)

    def __iter__(self) -> Iterator[Floats]:
        simulator = self.simulator
        handle, handle_orientation = simulator.pose("handle")
        inward = handle_orientation[:, 0]
        is_closing = simulator.scene.task == CLOSE_DRAWER
        target_opening = -PUSH_OVERSHOOT if is_closing else PULL_DISTANCE
        end = handle + inward * (simulator.opening - target_opening)

        def is_shut() -> bool:
            return is_closing and simulator.opening < SHUT_OPENING

        yield from self._move(handle + HOVER_HEIGHT * _UP, GRIPPER_OPEN, HOVER_TOLERANCE)
        yield from self._maybe_pause(GRIPPER_OPEN)
        yield from self._move(handle, GRIPPER_OPEN, GRASP_TOLERANCE)
        yield from self._hold(GRIPPER_CLOSED, GRIPPER_STEPS)
        yield from self._maybe_pause(GRIPPER_CLOSED)
        yield from self._move(end, GRIPPER_CLOSED, MOVE_TOLERANCE, until=is_shut)
        yield from self._move(end, GRIPPER_CLOSED, tolerance=0.0, max_steps=PRESS_STEPS)
        yield from self._hold(GRIPPER_OPEN, GRIPPER_STEPS)
        release_position, _ = simulator.pose("grip")
        yield from self._move(release_position + RETREAT_HEIGHT * _UP, GRIPPER_OPEN, MOVE_TOLERANCE)
        yield from self._hold(GRIPPER_OPEN, REST_STEPS)

    def _move(
        self,
        goal: Floats,
        gripper: float,
        tolerance: float,
        until: Callable[[], bool] = lambda: False,
        max_steps: int = MAX_MOVE_STEPS,
    ) -> Iterator[Floats]:
        """Yield actions that bring the hand within `tolerance` metres of `goal`, turned to fit the handle."""
        for _ in range(max_steps):
            position, orientation = self.simulator.pose("grip")
            distance = float(np.linalg.norm(goal - position))
            if distance < tolerance or until():
                return
            handle_orientation = self.simulator.pose("handle")[1]
            angle_error = rotation_error(orientation, handle_orientation @ _GRASP_ORIENTATION)
            rotation = np.clip(ROTATION_GAIN * angle_error, -MAX_ROTATION, MAX_ROTATION)
            speed = min(self.cruise_speed, APPROACH_GAIN * distance + MIN_SPEED)
            translation = (goal - position) / distance * speed
            self.tremor = TREMOR_DECAY * self.tremor + self.rng.normal(size=6) * TREMOR_STD
            yield self._action(np.concatenate([translation, rotation]) + speed * self.tremor, gripper)

    def _hold(self, gripper: float, steps: int) -> Iterator[Floats]:
        for _ in range(steps):
            yield self._action(np.zeros(6), gripper)

    def _maybe_pause(self, gripper: float) -> Iterator[Floats]:
        if self.rng.random() < PAUSE_PROBABILITY:
            yield from self._hold(gripper, int(self.rng.integers(*PAUSE_STEPS)))

    def _action(self, arm_command: Floats, gripper: float) -> Floats:
        """Return the next action, [7], with the arm's command, [6], smoothed."""
        self.command = SMOOTHING * self.command + (1 - SMOOTHING) * arm_command
        return np.append(np.clip(self.command, -1, 1), gripper).astype(np.float32)
