# NVIDIA's GR00T-Dreams sample for GR1. Its training is not published, but NVIDIA's loader cuts consecutive frames.
family: predict2
weights: hf://nvidia/Cosmos-Predict2-14B-Video2World
revision: 03b03a377fede782647afac998f674d9f358e319
checkpoint: hf://nvidia/Cosmos-Predict2-14B-Sample-GR00T-Dreams-GR1@926f34dd83860c5406ab4b400e156c3fd6fe6c0d/model-480p-16fps.pt
ema: false
width: 768
height: 432
frames: 93
tiles: grid
steps_per_frame: 1
schedule: karras
context_time: 0.0001
prompt_template: "{task}"
