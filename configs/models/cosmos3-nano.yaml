# Cosmos3-Nano, through diffusers' own pipeline. The revision is a branch: put its commit here to pin it.
family: cosmos3
weights: hf://nvidia/Cosmos3-Nano
revision: main
width: 832
height: 480
frames: 93
tiles: grid
fps: 16
guidance: 6
prompt_prefix: "The robot arm is performing a task. "
