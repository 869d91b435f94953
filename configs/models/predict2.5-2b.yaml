# Cosmos-Predict2.5 2B, post-trained, tuned to no robot.
family: predict2.5
weights: hf://nvidia/Cosmos-Predict2.5-2B
revision: diffusers/base/post-trained
ema: true
width: 1280
height: 704
tuning_size: [432, 768]
frames: 93
tiles: grid
fps: 16
steps: 36
schedule: karras
context_time: 0.0001
prompt_template: "The robot arm is performing a task. {task}"
