"""What stands on the table: a Panda of capsules and boxes, a cabinet with one drawer, and three cameras."""

from dataclasses import dataclass

import numpy as np

from reelkit.episode import Floats

CLOSE_DRAWER = "close the drawer"
OPEN_DRAWER = "open the drawer"
TASKS = (CLOSE_DRAWER, OPEN_DRAWER)
REST = np.array([0.0, -0.25, 0.0, -2.2, 0.0, 1.95, -0.785])  # rad; the hand points down
CAMERAS = ("left", "right", "wrist")

# The ranges from which a scene is drawn.
CABINET_POSITIONS = [0.66, -0.16], [0.76, 0.16]  # m: the lowest x and y, and the highest
MAX_CABINET_YAW = 0.3  # rad, either way
START_OPENINGS = {CLOSE_DRAWER: (0.1, 0.17), OPEN_DRAWER: (0.0, 0.02)}  # m
MAX_JOINT_OFFSETS = [0.25, 0.15, 0.08, 0.12, 0.12, 0.12, 0.25]  # rad from the rest pose, either way

# When a task is solved.
MAX_CLOSED_OPENING = 0.01  # m
MIN_OPEN_OPENING = 0.13  # m

# The Panda's kinematic chain. Each joint: offset from its parent (m), rotation about x (degrees), limits (rad).
CHAIN = (
    ((0, 0, 0.333), 0, (-2.8973, 2.8973)),
    ((0, 0, 0), -90, (-1.7628, 1.7628)),
    ((0, -0.316, 0), 90, (-2.8973, 2.8973)),
    ((0.0825, 0, 0), 90, (-3.0718, -0.0698)),
    ((-0.0825, 0.384, 0), -90, (-2.8973, 2.8973)),
    ((0, 0, 0), 90, (-0.0175, 3.7525)),
    ((0.088, 0, 0), 90, (-2.8973, 2.8973)),
)

# What is drawn of each joint's link.
_LINKS = (
    '<geom type="capsule" fromto="0 0 -.2 0 0 0" size=".055"/>',
    '<geom type="capsule" fromto="0 0 0 0 -.316 0" size=".05"/>'
    '<geom type="capsule" fromto="0 0 -.06 0 0 .06" size=".055" rgba=".2 .2 .25 1"/>',
    "",
    '<geom type="capsule" fromto="0 0 0 -.0825 .384 0" size=".042"/>'
    '<geom type="capsule" fromto="0 0 -.06 0 0 .06" size=".055" rgba=".2 .2 .25 1"/>',
    "",
    '<geom type="capsule" fromto="0 0 -.045 0 0 .045" size=".045" rgba=".2 .2 .25 1"/>',
    '<geom type="capsule" fromto="0 0 -.03 0 0 .07" size=".04"/>',
)

_FINGER = """
<body pos="0 0 .0584">
  <joint name="{name}" type="slide" axis="0 {sign} 0" range="0 .04" damping="20" armature=".5"/>
  <geom class="solid" type="box" size=".011 .005 .028" pos="0 {pad} .026" rgba=".08 .08 .1 1" mass=".05"/>
</body>"""

_HAND = f"""
<body name="hand" pos="0 0 .1065" euler="0 0 -45">
  <geom type="box" size=".025 .075 .028" pos="0 0 .028" rgba=".2 .45 .9 1" mass=".7"/>
  <site name="grip" pos="0 0 .097"/>
  <camera name="wrist" pos=".075 0 .02" xyaxes="0 1 0 .92 0 .39" fovy="100"/>
  {_FINGER.format(name="finger", sign=1, pad=0.005)}{_FINGER.format(name="thumb", sign=-1, pad=-0.005)}
</body>"""


def _arm() -> str:
    """Return the MJCF of the arm, in which each link's body holds the next, down to the hand."""
    bodies = _HAND
    for ((x, y, z), roll, (low, high)), geoms in reversed(list(zip(CHAIN, _LINKS, strict=True))):
        bodies = f"""
        <body pos="{x} {y} {z}" euler="{roll} 0 0">
          <inertial pos="0 0 0" mass="2" diaginertia=".02 .02 .02"/>
          <joint axis="0 0 1" range="{np.degrees(low)} {np.degrees(high)}" damping=".1" armature=".1"/>
          {geoms}{bodies}
        </body>"""
    return bodies


# The drawer slides along the cabinet's -x, toward the robot.
XML = f"""
<mujoco>
  <option timestep=".005" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <default>
    <geom contype="0" conaffinity="0" rgba=".95 .95 .95 1"/>
    <default class="solid"><geom contype="1" conaffinity="2"/></default>
    <default class="drawer"><geom type="box" contype="2" conaffinity="1" mass=".15"/></default>
  </default>
  <worldbody>
    <geom type="plane" size="0 0 1" rgba=".42 .47 .44 1"/>
    <camera name="left" pos=".42 1.0 .68" xyaxes="-1 0 0 0 -.29 .96" fovy="50"/>
    <camera name="right" pos=".95 -.6 .95" xyaxes=".78 .62 0 -.37 .46 .81" fovy="52"/>
    {_arm()}
    <body name="cabinet" mocap="true">
      <geom type="box" size=".11 .15 .09" pos=".11 0 .09" rgba=".55 .33 .16 1"/>
      <body>
        <joint name="drawer" type="slide" axis="-1 0 0" range="0 .2" damping="3" frictionloss=".6"/>
        <geom class="drawer" size=".1 .125 .04" pos=".092 0 .12" rgba=".95 .8 .4 1"/>
        <geom class="drawer" size=".009 .075 .009" pos="-.085 0 .135" rgba=".9 .1 .1 1"/>
        <geom type="box" size=".04 .006 .006" pos="-.045 .069 .135" rgba=".9 .1 .1 1" mass=".01"/>
        <geom type="box" size=".04 .006 .006" pos="-.045 -.069 .135" rgba=".9 .1 .1 1" mass=".01"/>
        <site name="handle" pos="-.085 0 .135"/>
      </body>
    </body>
  </worldbody>
  <equality><joint joint1="finger" joint2="thumb"/></equality>
  <actuator><position joint="finger" kp="1500"/><position joint="thumb" kp="1500"/></actuator>
</mujoco>"""


@dataclass(frozen=True)
class Scene:
    """Everything that differs between two episodes before the robot moves."""

    task: str
    cabinet: Floats  # x, y (m)
    yaw: float  # rad
    opening: float  # m
    joints: Floats  # [7] rad

    @classmethod
    def numbered(cls, number: int) -> "Scene":
        """Return the scene that a number stands for. Even numbers close the drawer, and odd ones open it."""
        rng = np.random.default_rng([number, 0])
        task = TASKS[number % 2]
        return cls(
            task=task,
            cabinet=rng.uniform(*CABINET_POSITIONS),
            yaw=rng.uniform(-MAX_CABINET_YAW, MAX_CABINET_YAW),
            opening=rng.uniform(*START_OPENINGS[task]),
            joints=REST + rng.uniform(-1, 1, len(REST)) * MAX_JOINT_OFFSETS,
        )

    def solved(self, opening: float) -> bool:
        """Tell whether the task is solved when the drawer is open by so many metres."""
        if self.task == CLOSE_DRAWER:
            return opening < MAX_CLOSED_OPENING
        return opening > MIN_OPEN_OPENING
