# NVIDIA's GR00T-Dreams sample for DROID. Its training is not published, but NVIDIA's loader cuts consecutive frames.
family: predict2
weights: hf://nvidia/Cosmos-Predict2-14B-Video2World
revision: 03b03a377fede782647afac998f674d9f358e319
checkpoint: hf://nvidia/Cosmos-Predict2-14B-Sample-GR00T-Dreams-DROID@ebc29d30a3fab504bcc779a85bca073d14ad39f9/model-480p-16fps.pt
ema: false
width: 768
height: 432
frames: 93
tiles: grid
steps_per_frame: 1
schedule: karras
context_time: 0.0001
# The caption that the checkpoint was trained with, as NVIDIA gives it. It must match to the letter.
prompt_template: >-
  A multi-view video shows that a robot {task} The video is split into four views: The top-left view shows the robotic
  arm from the left side, the top-right view shows it from the right side, the bottom-left view shows a first-person
  perspective from the robot's end-effector (gripper), and the bottom-right view is a black screen (inactive view).
  The robot {task}
