# Cosmos-Predict2 2B at 480p, tuned to no robot. The diffusers folder gives the VAE and T5; the 480p weights are a file.
family: predict2
weights: hf://nvidia/Cosmos-Predict2-2B-Video2World
revision: f50c09f5d8ab133a90cac3f4886a6471e9ba3f18
checkpoint: hf://nvidia/Cosmos-Predict2-2B-Video2World@f50c09f5d8ab133a90cac3f4886a6471e9ba3f18/model-480p-16fps.pt
ema: false
width: 768
height: 432
frames: 93
tiles: grid
fps: 16
schedule: karras
context_time: 0.0001
prompt_template: "The robot arm is performing a task. {task}"
