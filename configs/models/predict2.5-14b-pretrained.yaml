# Cosmos-Predict2.5 14B, pre-trained. NVIDIA's robot recipe starts from it, and tunes it at 768x432.
family: predict2.5
weights: hf://nvidia/Cosmos-Predict2.5-14B
revision: diffusers/base/pre-trained
ema: true
width: 1280
height: 704
tuning_size: [432, 768]
frames: 93
tiles: grid
fps: 16
steps: 35
schedule: shift
shift: 5
context_time: current
prompt_template: "The robot arm is performing a task. {task}"
