# NVIDIA's GR00T-Dreams sample for DROID. Its time base is not published: the audit reports the pace that it finds.
family: predict2
weights: hf://nvidia/Cosmos-Predict2-14B-Video2World
revision: 03b03a377fede782647afac998f674d9f358e319
checkpoint: hf://nvidia/Cosmos-Predict2-14B-Sample-GR00T-Dreams-DROID@ebc29d30a3fab504bcc779a85bca073d14ad39f9/model-480p-16fps.pt
width: 768
height: 432
frames: 93
tiles: grid
fps: 16
prompt_prefix: "The robot arm is performing a task. "
