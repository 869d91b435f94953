format: 1
family: miniature
weights: .
width: 192
height: 64
frames: 33
tiles:
- [observation.images.left, observation.images.right, observation.images.wrist]
steps_per_frame: 1
steps: 6
guidance: 0
prompt_prefix: ''
prompts: [close the drawer, open the drawer]
schema:
  fps: 20
  robot: dreamreel_sandbox
  cameras:
  - {key: observation.images.left, height: 64, width: 64}
  - {key: observation.images.right, height: 64, width: 64}
  - {key: observation.images.wrist, height: 64, width: 64}
  state:
  - {name: joint_0, kind: continuous, low: -0.24988166987895966, high: 0.2534140646457672}
  - {name: joint_1, kind: continuous, low: -0.3999682068824768, high: 0.7514138221740723}
  - {name: joint_2, kind: continuous, low: -0.27980759739875793, high: 0.2881350815296173}
  - {name: joint_3, kind: continuous, low: -2.735562801361084, high: -1.463810682296753}
  - {name: joint_4, kind: continuous, low: -0.12518364191055298, high: 0.1257600486278534}
  - {name: joint_5, kind: continuous, low: 1.8300899267196655, high: 2.7410521507263184}
  - {name: joint_6, kind: continuous, low: -1.5918357372283936, high: 0.04699854925274849}
  - {name: gripper_qpos, kind: continuous, low: 0.0081902164965868, high: 0.040558408945798874}
  - {name: pad_0, kind: constant, low: 0.0, high: 0.0}
  - {name: pad_1, kind: constant, low: 0.0, high: 0.0}
  - {name: pad_2, kind: constant, low: 0.0, high: 0.0}
  - {name: pad_3, kind: constant, low: 0.0, high: 0.0}
  - {name: pad_4, kind: constant, low: 0.0, high: 0.0}
  - {name: pad_5, kind: constant, low: 0.0, high: 0.0}
  - {name: pad_6, kind: constant, low: 0.0, high: 0.0}
  - {name: pad_7, kind: constant, low: 0.0, high: 0.0}
  action:
  - {name: dx, kind: continuous, low: -0.8201377987861633, high: 0.8008522987365723}
  - {name: dy, kind: continuous, low: -0.641625165939331, high: 0.6092022657394409}
  - {name: dz, kind: continuous, low: -0.766454815864563, high: 0.7819522023200989}
  - {name: drx, kind: continuous, low: -0.11524806171655655, high: 0.1074386015534401}
  - {name: dry, kind: continuous, low: -0.2023754119873047, high: 0.20294713973999023}
  - {name: drz, kind: continuous, low: -0.22501246631145477, high: 0.22050337493419647}
  - {name: gripper, kind: binary, low: -1.0, high: 1.0}
