# Cosmos3-Edge, through diffusers' own pipeline, with NVIDIA's image-to-video settings. It knows only 256p and 480p.
family: cosmos3
weights: hf://nvidia/Cosmos3-Edge
revision: main
width: 832
height: 480
frames: 121
tiles: grid
fps: 24
steps: 20
guidance: 5
schedule: shift
shift: 8
prompt_template: "The robot arm is performing a task. {task}"
