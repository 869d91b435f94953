"""The physics, and the arm's controller."""

import os
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from dreamreel.sandbox.scene import REST, XML, Scene
from reelkit.episode import Floats

os.environ.setdefault("MUJOCO_GL", "disable")  # read once, on import
import mujoco

FPS = 20  # control steps, and frames, each second

# Positions in MuJoCo's `qpos`: seven arm joints, two fingers, and the drawer.
NUM_JOINTS = 7
FINGER = 7
DRAWER = 9
STATE_PADDING = 8  # zeros at the end of the state

GOAL_OFFSET = np.array([0.05] * 3 + [0.5] * 3)  # m and rad for an action of 1, as in robosuite's OSC_POSE
STIFFNESS = 150.0  # 1/s^2, toward the goal pose
POSTURE_STIFFNESS = 10  # 1/s^2, toward the rest pose
TORQUE_UPDATES = 5  # in each control step, so at 100 Hz
PHYSICS_STEPS = 2  # for each torque update, so at 200 Hz
FINGER_STEP = 0.004  # m in each control step
FINGER_OPEN = 0.04  # m
MAX_RAY_LENGTH = 10.0  # m


@dataclass(frozen=True)
class RayHits:
    """Where rays from one point end. Vectors are in the world's frame."""

    origin: Floats  # [3] m
    directions: Floats  # [rays, 3]
    geoms: NDArray[np.int32]  # [rays]; -1 where nothing is hit
    distances: Floats  # [rays] m
    normals: Floats  # [rays, 3]


@cache
def _model() -> mujoco.MjModel:
    mujoco.set_mju_user_warning(lambda _: None)  # or diverged physics leaves MUJOCO_LOG.TXT in the working directory
    return mujoco.MjModel.from_xml_string(XML)


def rotation_error(start: Floats, goal: Floats) -> Floats:
    """Return the rotation vector, [3] radians in the world's frame, from one [3, 3] orientation to another."""
    quaternion = np.empty(4)
    mujoco.mju_mat2Quat(quaternion, (goal @ start.T).ravel())
    rotation = np.empty(3)
    mujoco.mju_quat2Vel(rotation, quaternion, 1.0)
    return rotation


def rotated(orientation: Floats, rotation: Floats) -> Floats:
    """Return a [3, 3] orientation after a rotation vector in the world's frame is applied to it."""
    quaternion = np.array([1.0, 0, 0, 0])
    mujoco.mju_quatIntegrate(quaternion, rotation, 1.0)
    matrix = np.empty(9)
    mujoco.mju_quat2Mat(matrix, quaternion)
    return np.asarray(matrix.reshape(3, 3) @ orientation)


class Simulator:
    """The robot and the drawer of one scene, stepped at 20 Hz."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.model = _model()
        self.data = mujoco.MjData(self.model)
        self.data.mocap_pos[0, :2] = scene.cabinet
        self.data.mocap_quat[0] = np.cos(scene.yaw / 2), 0, 0, np.sin(scene.yaw / 2)
        self.data.qpos[:] = *scene.joints, FINGER_OPEN, FINGER_OPEN, scene.opening
        self.data.ctrl[:] = FINGER_OPEN
        self.refresh()

    @property
    def state(self) -> Floats:
        """The robot's state, float32 [16]: seven joint angles (rad), one finger's position (m), and eight zeros."""
        return np.asarray(np.concatenate([self.data.qpos[: FINGER + 1], np.zeros(STATE_PADDING)]), np.float32)

    @property
    def opening(self) -> float:
        """How far the drawer is open, in metres."""
        return float(self.data.qpos[DRAWER])

    @property
    def diverged(self) -> bool:
        """Whether the physics has become unstable. MuJoCo then resets the scene, which shuts the drawer."""
        return bool(self.data.warning.number.any())

    @property
    def solved(self) -> bool:
        """Whether the drawer is now where the task wants it."""
        return not self.diverged and self.scene.solved(self.opening)

    def pose(self, site: str) -> tuple[Floats, Floats]:
        """Return the position [3] and orientation [3, 3] of the site `grip` or `handle`, in the world's frame."""
        site_data = self.data.site(site)
        return site_data.xpos.copy(), site_data.xmat.reshape(3, 3).copy()

    def step(self, action: Floats) -> None:
        """Play one action, [7] from -1 to 1: the hand's translation, its rotation, and the gripper, where 1 closes."""
        offset = np.clip(action[:6], -1, 1) * GOAL_OFFSET
        position, orientation = self.pose("grip")
        goal_position = position + offset[:3]
        goal_orientation = rotated(orientation, offset[3:])
        finger_goal = self.data.ctrl[0] - np.sign(action[6]) * FINGER_STEP
        self.data.ctrl[:] = np.clip(finger_goal, 0, FINGER_OPEN)
        for _ in range(TORQUE_UPDATES):
            if self.diverged:
                return
            self.data.qfrc_applied[:NUM_JOINTS] = self._torques(goal_position, goal_orientation)
            mujoco.mj_step(self.model, self.data, nstep=PHYSICS_STEPS)
        self.refresh()

    def refresh(self) -> None:
        """Bring every pose up to date with the joints."""
        mujoco.mj_forward(self.model, self.data)

    def cast_rays(self, origin: Floats, directions: Floats) -> RayHits:
        """Return what rays hit that leave `origin`, [3], along unit vectors [rays, 3]."""
        geoms = np.empty(len(directions), np.int32)
        distances = np.empty(len(directions))
        normals = np.empty(3 * len(directions))
        mujoco.mj_multiRay(
            self.model,
            self.data,
            pnt=origin,
            vec=directions.ravel(),
            geomgroup=None,
            flg_static=True,
            bodyexclude=-1,
            geomid=geoms,
            dist=distances,
            normal=normals,
            nray=len(directions),
            cutoff=MAX_RAY_LENGTH,
        )
        return RayHits(origin, directions, geoms, distances, normals.reshape(-1, 3))

    def _torques(self, goal_position: Floats, goal_orientation: Floats) -> Floats:
        """Return the joint torques, [7], of critically damped operational-space control.

        The arm has one joint more than a pose needs, and that freedom is used to pull it toward the rest pose.
        """
        jacobian, mass = self._jacobian_and_mass()
        velocity = self.data.qvel[:NUM_JOINTS]
        position, orientation = self.pose("grip")
        pose_error = np.concatenate([goal_position - position, rotation_error(orientation, goal_orientation)])
        posture_error = REST - self.data.qpos[:NUM_JOINTS]

        hand_acceleration = STIFFNESS * pose_error - 2 * STIFFNESS**0.5 * jacobian @ velocity
        posture_acceleration = POSTURE_STIFFNESS * posture_error - 2 * POSTURE_STIFFNESS**0.5 * velocity
        inverse_hand_inertia = jacobian @ np.linalg.solve(mass, jacobian.T)
        force = np.linalg.solve(inverse_hand_inertia, hand_acceleration - jacobian @ posture_acceleration)
        return np.asarray(jacobian.T @ force + mass @ posture_acceleration + self.data.qfrc_bias[:NUM_JOINTS])

    def _jacobian_and_mass(self) -> tuple[Floats, Floats]:
        """Return the hand's Jacobian, [6, 7], and the arm's mass matrix, [7, 7]."""
        jacobian = np.empty((6, self.model.nv))
        mujoco.mj_jacSite(self.model, self.data, jacobian[:3], jacobian[3:], self.data.site("grip").id)
        mass = np.empty((self.model.nv, self.model.nv))
        mujoco.mj_fullM(self.model, self.data, mass)
        return jacobian[:, :NUM_JOINTS], mass[:NUM_JOINTS, :NUM_JOINTS]
