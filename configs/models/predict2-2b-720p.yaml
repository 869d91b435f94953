# Cosmos-Predict2 2B at 720p, tuned to no robot. NVIDIA's recipes start from this file; the robot one tunes it at 768x432.
family: predict2
weights: hf://nvidia/Cosmos-Predict2-2B-Video2World
revision: f50c09f5d8ab133a90cac3f4886a6471e9ba3f18
checkpoint: hf://nvidia/Cosmos-Predict2-2B-Video2World@f50c09f5d8ab133a90cac3f4886a6471e9ba3f18/model-720p-16fps.pt
ema: false
width: 1280
height: 704
tuning_size: [432, 768]
frames: 93
tiles: grid
fps: 16
schedule: karras
context_time: 0.0001
prompt_template: "The robot arm is performing a task. {task}"
