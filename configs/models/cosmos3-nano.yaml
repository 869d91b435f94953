# Cosmos3-Nano, through diffusers' own pipeline.
family: cosmos3
weights: hf://nvidia/Cosmos3-Nano
revision: main
width: 832
height: 480
frames: 93
tiles: grid
fps: 16
guidance: 6
schedule: shift
shift: 10
prompt_template: "The robot arm is performing a task. {task}"
