# Wan 2.2 TI2V-5B, tuned to no robot. It is ungated, under the Apache licence, and runs through diffusers' own pipeline.
family: wan2.2
weights: hf://Wan-AI/Wan2.2-TI2V-5B-Diffusers
revision: main
width: 1280
height: 704
frames: 121
tiles: grid
fps: 24
max_context: 1
steps: 50
guidance: 4
schedule: shift
shift: 5
prompt_template: "The robot arm is performing a task. {task}"
negative_prompt: A still, blurred or overexposed video of low quality, with subtitles, deformed objects and a moving camera.
