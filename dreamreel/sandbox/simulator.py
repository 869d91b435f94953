"""Physics, the arm's controller, and pictures made by casting rays, which needs no GL library."""

import os
from functools import cache

import numpy as np

from dreamreel.sandbox.scene import CAMERAS, REST, XML, Scene
from reelkit.episode import Floats, Frames

os.environ.setdefault("MUJOCO_GL", "disable")  # read once, on import
import mujoco

FPS = 20
SIZE = 64  # pixels
GOAL_OFFSET = np.array([0.05] * 3 + [0.5] * 3)  # m and rad for an action of 1, as in robosuite's OSC_POSE
STIFFNESS = 150.0
FINGER_STEP, FINGER_OPEN = 0.004, 0.04  # m

_SKY = (0.75, 0.82, 0.9)
_LIGHT = np.array([-0.3, 0.25, 0.92], np.float32)


@cache
def _model() -> mujoco.MjModel:
    mujoco.set_mju_user_warning(lambda _: None)  # or a wrecked scene leaves MUJOCO_LOG.TXT in the working directory
    return mujoco.MjModel.from_xml_string(XML)


@cache
def _rays(fovy: float) -> Floats:
    """Directions in the camera's frame, four for each pixel: [4 * SIZE * SIZE, 3]."""
    across = (np.arange(2 * SIZE) + 0.5 - SIZE) / SIZE * np.tan(np.radians(fovy) / 2)
    x, y = np.meshgrid(across, -across)
    rays = np.stack([x, y, -np.ones_like(x)], axis=-1).reshape(-1, 3)
    return np.asarray(rays / np.linalg.norm(rays, axis=1, keepdims=True))


def rotation_error(start: Floats, goal: Floats) -> Floats:
    """The rotation vector, in the world's frame, that takes one [3, 3] orientation to another."""
    quaternion, turn = np.empty(4), np.empty(3)
    mujoco.mju_mat2Quat(quaternion, (goal @ start.T).ravel())
    mujoco.mju_quat2Vel(turn, quaternion, 1.0)
    return turn


def _turned(orientation: Floats, turn: Floats) -> Floats:
    quaternion, matrix = np.array([1.0, 0, 0, 0]), np.empty(9)
    mujoco.mju_quatIntegrate(quaternion, turn, 1.0)
    mujoco.mju_quat2Mat(matrix, quaternion)
    return np.asarray(matrix.reshape(3, 3) @ orientation)


class Simulator:
    """One layout, stepped at 20 Hz by actions of the heldout schema."""

    def __init__(self, layout: Scene) -> None:
        self.layout = layout
        self.model = _model()
        self.data = data = mujoco.MjData(self.model)
        data.mocap_pos[0, :2] = layout.cabinet
        data.mocap_quat[0] = np.cos(layout.yaw / 2), 0, 0, np.sin(layout.yaw / 2)
        data.qpos[:] = *layout.joints, FINGER_OPEN, FINGER_OPEN, layout.opening
        data.ctrl[:] = FINGER_OPEN
        self.refresh()

    @property
    def state(self) -> Floats:
        """Seven joints, one finger, eight zeros."""
        return np.asarray(np.concatenate([self.data.qpos[:8], np.zeros(8)]), np.float32)

    @property
    def opening(self) -> float:
        return float(self.data.qpos[9])

    @property
    def diverged(self) -> bool:
        """Wild actions made the physics diverge. MuJoCo then resets the scene, which shuts the drawer."""
        return bool(self.data.warning.number.any())

    @property
    def solved(self) -> bool:
        return not self.diverged and self.layout.solved(self.opening)

    def pose(self, site: str) -> tuple[Floats, Floats]:
        """Position [3] and orientation [3, 3] of `grip` or `handle`."""
        found = self.data.site(site)
        return found.xpos.copy(), found.xmat.reshape(3, 3).copy()

    def step(self, action: Floats) -> None:
        offset = np.clip(action[:6], -1, 1) * GOAL_OFFSET
        position, orientation = self.pose("grip")
        goal = position + offset[:3], _turned(orientation, offset[3:])
        self.data.ctrl[:] = np.clip(self.data.ctrl[0] - np.sign(action[6]) * FINGER_STEP, 0, FINGER_OPEN)
        for _ in range(5):  # control at 100 Hz, physics at 200 Hz
            if self.diverged:
                return
            self.data.qfrc_applied[:7] = self._torques(*goal)
            mujoco.mj_step(self.model, self.data, nstep=2)
        self.refresh()

    def refresh(self) -> None:
        """Bring every pose up to date with the joints."""
        mujoco.mj_forward(self.model, self.data)

    def _torques(self, goal_position: Floats, goal_orientation: Floats) -> Floats:
        """Critically damped operational-space control, with the spare joint pulled toward the rest pose."""
        model, data = self.model, self.data
        jacobian, mass = np.empty((6, model.nv)), np.empty((model.nv, model.nv))
        mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], data.site("grip").id)
        mujoco.mj_fullM(model, data, mass)
        jacobian, mass, speed = jacobian[:, :7], mass[:7, :7], data.qvel[:7]

        position, orientation = self.pose("grip")
        error = np.concatenate([goal_position - position, rotation_error(orientation, goal_orientation)])
        wanted = STIFFNESS * error - 2 * STIFFNESS**0.5 * jacobian @ speed
        posture = 10 * (REST - data.qpos[:7]) - 2 * 10**0.5 * speed
        force = np.linalg.solve(jacobian @ np.linalg.solve(mass, jacobian.T), wanted - jacobian @ posture)
        return np.asarray(jacobian.T @ force + mass @ posture + data.qfrc_bias[:7])

    def pictures(self) -> Frames:
        """What each camera sees: uint8 [3, SIZE, SIZE, 3]."""
        return np.stack([self._picture(camera) for camera in CAMERAS])

    def _picture(self, name: str) -> Frames:
        camera = self.data.camera(name)
        rays = _rays(float(self.model.cam_fovy[camera.id])) @ camera.xmat.reshape(3, 3).T
        count = len(rays)
        geoms, distances, normals = np.empty(count, np.int32), np.empty(count), np.empty(3 * count)
        mujoco.mj_multiRay(
            self.model, self.data, camera.xpos, rays.ravel(), None, True, -1, geoms, distances, normals, count, 10.0
        )
        colours = np.vstack([self.model.geom_rgba[:, :3], _SKY]).astype(np.float32)  # a miss is geom -1
        light = 0.68 + 0.32 * (normals.reshape(-1, 3).astype(np.float32) @ _LIGHT)
        shaded = (colours.take(geoms, axis=0) * light[:, None]).reshape(SIZE, 2, SIZE, 2, 3)
        rows = shaded[:, 0] + shaded[:, 1]
        return np.asarray((rows[:, :, 0] + rows[:, :, 1]) * (255 / 4) + 0.5, np.uint8)
