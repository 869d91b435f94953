# Cosmos-Predict2.5 14B, tuned to no robot. The revision is a branch: put its commit here to pin it.
family: predict2.5
weights: hf://nvidia/Cosmos-Predict2.5-14B
revision: diffusers/base/post-trained
width: 768
height: 432
frames: 93
tiles: grid
fps: 16
steps: 36
prompt_prefix: "The robot arm is performing a task. "
