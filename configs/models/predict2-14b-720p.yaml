# Cosmos-Predict2 14B at 720p, tuned to no robot. NVIDIA's recipes start from this file; the robot one tunes it at 768x432.
family: predict2
weights: hf://nvidia/Cosmos-Predict2-14B-Video2World
revision: 03b03a377fede782647afac998f674d9f358e319
checkpoint: hf://nvidia/Cosmos-Predict2-14B-Video2World@03b03a377fede782647afac998f674d9f358e319/model-720p-16fps.pt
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
