# Cosmos-Predict2 14B at 480p, tuned to no robot. The diffusers folder gives the VAE and T5; the 480p weights are a file.
family: predict2
weights: hf://nvidia/Cosmos-Predict2-14B-Video2World
revision: 03b03a377fede782647afac998f674d9f358e319
checkpoint: hf://nvidia/Cosmos-Predict2-14B-Video2World@03b03a377fede782647afac998f674d9f358e319/model-480p-16fps.pt
ema: false
width: 768
height: 432
frames: 93
tiles: grid
fps: 16
schedule: karras
context_time: 0.0001
prompt_template: "The robot arm is performing a task. {task}"
