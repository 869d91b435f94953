"""What a file's `env_args` say about its robot, its rate and its actions."""

from dataclasses import dataclass
from typing import Any

ROBOSUITE = 1  # robomimic's number for that type of environment
ROBOSUITE_CONTROL_HZ = 20  # its default
POSE_CONTROLLER = "OSC_POSE"
# The groups of RoboCasa's modality.json, in the simulator's order, with the names of their dimensions.
ARM_ACTIONS = {
    "end_effector_position": ("dx", "dy", "dz"),
    "end_effector_rotation": ("drx", "dry", "drz"),
    "gripper_close": ("gripper",),
}
BASE_ACTIONS = {"base_motion": ("base_x", "base_y", "base_yaw", "torso"), "control_mode": ("control_mode",)}
ROBOTS_WITH_A_BASE = "PandaMobile", "PandaOmron"


@dataclass(frozen=True)
class Environment:
    """The simulator, or the real set-up, in which a file was recorded. None stands for what the file does not say."""

    name: str | None
    robot: str | None
    fps: float | None
    controller: str | None  # of the arm, such as OSC_POSE
    takes_deltas: bool

    @classmethod
    def of(cls, env_args: dict[str, Any]) -> "Environment":
        """Read the `env_args` of robosuite 1.0 to 1.5, or of any other environment."""
        settings = env_args.get("env_kwargs") or {}
        robots = settings.get("robots")
        default_fps = ROBOSUITE_CONTROL_HZ if env_args.get("type") == ROBOSUITE else None
        fps = settings.get("control_freq", default_fps)
        arm = _arm_controller(settings.get("controller_configs") or {})
        return cls(
            name=env_args.get("env_name"),
            robot="+".join(robots) if isinstance(robots, list) else robots,
            fps=None if fps is None else float(fps),
            controller=arm.get("type"),
            takes_deltas=arm.get("control_delta", True) and arm.get("input_type") != "absolute",
        )

    @property
    def action_space(self) -> str | None:
        """What the actions mean, in words."""
        return self.controller and f"{self.controller} {'deltas' if self.takes_deltas else 'targets'}"

    def action_groups(self, width: int) -> dict[str, tuple[str, ...]] | None:
        """Return the names of the dimensions of `actions`, group by group, or None if they are not known."""
        if self.controller != POSE_CONTROLLER:
            return None
        groups = ARM_ACTIONS | BASE_ACTIONS if self.robot in ROBOTS_WITH_A_BASE else ARM_ACTIONS
        if sum(map(len, groups.values())) != width:
            return None
        if self.takes_deltas:
            return dict(groups)
        return {group: tuple(name.removeprefix("d") for name in names) for group, names in groups.items()}


def _arm_controller(configs: Any) -> dict[str, Any]:
    """Return the settings of the first robot's right arm. robosuite 1.5 nests them under its body parts."""
    config = configs[0] if isinstance(configs, list) else configs
    for level in "body_parts", "body_parts_controller_configs", "arms", "right":
        config = config.get(level, config)
    return dict(config)
