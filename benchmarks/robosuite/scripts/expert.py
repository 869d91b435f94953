"""Scripted demonstrations of robosuite's Lift and Door, for a Panda under its default controller, OSC_POSE.

An expert is a generator of actions, [7]: 3 translation deltas, 3 rotation deltas, and the gripper as -1 or +1. It reads
the simulator's state, so each action must be played before the next is asked for.
"""

import numpy as np
from scipy.spatial.transform import Rotation

OPEN = -1.0
CLOSED = 1.0
UP = np.array([0.0, 0.0, 1.0])

METRES_PER_ACTION = 0.05  # how far an action of 1 puts the controller's goal from the hand
RADIANS_PER_ACTION = 0.5
MAX_SPEED_RANGE = 0.5, 0.8  # the largest length of a translation action, drawn for each episode
MAX_TURN = 0.3  # the largest length of a rotation action
GAIN = 0.8  # share of the remaining error that one action asks for
NOISE_STD = np.array([0.04, 0.04, 0.04, 0.01, 0.01, 0.01])  # of the actions, as from a hand on a joystick
NOISE_MEMORY = 0.8  # the correlation of the noise from one step to the next

WAYPOINT_METRES = 0.025  # the hand goes on when it is this near to a waypoint
GRASP_METRES = 0.008
MAX_MOVE_STEPS = 60
CLOSING_STEPS = 8
RESTING_STEPS = 6  # at the end of an episode

ABOVE_CUBE_METRES = 0.07
LIFT_METRES = 0.13
BEFORE_HANDLE_METRES = 0.08
HAND_PITCH_RADIANS = np.radians(35)  # below the horizontal, as the hand points at the door
PULL_AHEAD_METRES = 0.04
OPENED_RADIANS = 0.39  # the task asks for 0.3, and the hinge stops at 0.4


class Hand:
    """Makes the actions that take the gripper to a pose."""

    def __init__(self, env, rng):
        self.env = env
        self.rng = rng
        self.site = env.robots[0].eef_site_id["right"]
        self.max_speed = rng.uniform(*MAX_SPEED_RANGE)
        self.noise = np.zeros(len(NOISE_STD))

    @property
    def position(self):
        return self.env.sim.data.site_xpos[self.site].copy()

    @property
    def orientation(self):
        return Rotation.from_matrix(self.env.sim.data.site_xmat[self.site].reshape(3, 3))

    def toward(self, position, orientation, gripper):
        """Return one action that leads toward this pose."""
        translation = _limited(GAIN * (position - self.position) / METRES_PER_ACTION, self.max_speed)
        turn = (orientation * self.orientation.inv()).as_rotvec()
        rotation = _limited(GAIN * turn / RADIANS_PER_ACTION, MAX_TURN)
        self.noise = NOISE_MEMORY * self.noise + np.sqrt(1 - NOISE_MEMORY**2) * self.rng.normal(0, NOISE_STD)
        return np.append(np.concatenate([translation, rotation]) + self.noise, gripper)

    def move(self, position, orientation, gripper, within_metres):
        """Yield actions until the hand has arrived."""
        for _ in range(MAX_MOVE_STEPS):
            if np.linalg.norm(position - self.position) < within_metres:
                return
            yield self.toward(position, orientation, gripper)

    def grasp(self, position, orientation):
        """Yield the actions that go to this pose and close the fingers."""
        yield from self.move(position, orientation, OPEN, GRASP_METRES)
        for _ in range(CLOSING_STEPS):
            yield self.toward(position, orientation, CLOSED)

    def rest(self):
        """Yield the actions that keep the hand still and closed."""
        for _ in range(RESTING_STEPS):
            yield np.array([0, 0, 0, 0, 0, 0, CLOSED])

    def pointing(self, direction, finger_axes):
        """Return the orientation that points in a direction, with the fingers opening along the nearest of the axes."""
        candidates = [np.column_stack([axis, np.cross(direction, axis), direction]) for axis in finger_axes]
        orientations = Rotation.from_matrix(candidates)
        return orientations[int(np.argmin((orientations * self.orientation.inv()).magnitude()))]


def lift(env, rng):
    """Yield the actions that grasp the cube from above, square to its sides, and raise it."""
    hand = Hand(env, rng)
    cube = env.sim.data.body_xpos[env.cube_body_id].copy()
    cube[2] = env.table_offset[2] + env.cube.size[2]  # it starts a little above the table
    side, other_side, _ = env.sim.data.body_xmat[env.cube_body_id].reshape(3, 3).T
    orientation = hand.pointing(-UP, [side, -side, other_side, -other_side])

    yield from hand.move(cube + ABOVE_CUBE_METRES * UP, orientation, OPEN, WAYPOINT_METRES)
    yield from hand.grasp(cube, orientation)
    yield from hand.move(cube + LIFT_METRES * UP, orientation, CLOSED, WAYPOINT_METRES)
    yield from hand.rest()


def open_door(env, rng):
    """Yield the actions that grasp the handle of a door without a latch, and pull until the door is open."""
    hand = Hand(env, rng)

    def handle():
        """Return the handle's position, the direction out of the door, and the orientation that grasps it."""
        along, inward, _ = env.sim.data.get_geom_xmat("Door_handle").T
        direction = np.cos(HAND_PITCH_RADIANS) * inward - np.sin(HAND_PITCH_RADIANS) * UP
        across = np.cross(along, direction)
        return env.sim.data.get_geom_xpos("Door_handle").copy(), -inward, hand.pointing(direction, [across, -across])

    position, outward, orientation = handle()
    yield from hand.move(position - BEFORE_HANDLE_METRES * orientation.apply(UP), orientation, OPEN, WAYPOINT_METRES)
    yield from hand.grasp(position, orientation)
    for _ in range(MAX_MOVE_STEPS):
        if env.sim.data.qpos[env.hinge_qpos_addr] > OPENED_RADIANS:
            break
        position, outward, orientation = handle()
        yield hand.toward(position + PULL_AHEAD_METRES * outward, orientation, CLOSED)
    yield from hand.rest()


def _limited(vector, max_length):
    return vector * max_length / max(max_length, np.linalg.norm(vector))
